#include <algorithm>
#include <numeric>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::mixture {

/// The best few of some candidates, in order.
struct Best {
  Best(const std::vector<Estimate>& merits, std::vector<size_t> candidates, size_t count)
      : ids(std::move(candidates)) {
    std::ranges::stable_sort(ids, [&](size_t a, size_t b) {
      return !std::isnan(merits[b].value) && !(merits[a].value <= merits[b].value);
    });
    // Equal estimates come from equal operands, so a device finds them equal too.
    for (size_t i = 0; i < count; ++i) {
      for (size_t j = i + 1; j < ids.size(); ++j) {
        const Estimate a = merits[ids[i]];
        const Estimate b = merits[ids[j]];
        is_certain = is_certain && !(a.value != b.value && a.value - a.error <= b.value + b.error);
      }
    }
    ids.resize(count);
  }

  std::vector<size_t> ids;
  bool is_certain = true;  ///< No rounding could change them.
};

std::vector<size_t> ids_from(size_t first, size_t count) {
  std::vector<size_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

class HostRouter {
 public:
  HostRouter(const OpCall& call, const Named<HostTensor>& inputs)
      : call_(call),
        values_(values_of(inputs)),
        experts_((call.has("w") ? call.input("w").dim(0) : call.input("x").dim(1)).size) {}

  std::vector<Expected> run() const {
    std::vector<Expected> outputs(2);
    for (int64_t token = 0; token < call_.outputs[0].dim(0).size; ++token)
      route(logits_of(token), outputs);
    return outputs;
  }

 private:
  std::vector<Estimate> logits_of(int64_t token) const {
    const int64_t depth = call_.input("x").dim(1).size;
    const auto x = std::span(values_.at("x")).subspan(token * depth, depth);
    std::vector<Estimate> logits;
    for (size_t expert = 0; expert < experts_; ++expert) {
      const Estimate logit = call_.has("w")
                                 ? dot(x, std::span(values_.at("w")).subspan(expert * depth, depth))
                                 : x[expert];
      logits.push_back(call_.has("bias") ? logit + values_.at("bias")[expert] : logit);
    }
    return logits;
  }

  std::vector<Estimate> scores_of(const std::vector<Estimate>& logits) const {
    const HostSoftmax softmax = softmax_on_host(logits);
    std::vector<Estimate> scores;
    for (size_t i = 0; i < experts_; ++i)
      scores.push_back(call_.attributes.text("scores") == "softmax"
                           ? softmax.share(i)
                           : activate_on_host("sigmoid", logits[i]));
    return scores;
  }

  /// Gives their experts.
  Best best_groups(const std::vector<Estimate>& merits) const {
    const auto groups = size_t(call_.attributes.integer("groups"));
    const size_t size = experts_ / groups;
    std::vector<Estimate> sums(groups);
    for (size_t group = 0; group < groups && groups > 1; ++group) {
      for (const size_t id :
           Best(merits, ids_from(group * size, size), call_.attributes.integer("group_k")).ids)
        sums[group] = sums[group] + merits[id];
    }
    Best kept(sums, ids_from(0, groups), call_.attributes.integer("top_groups"));
    std::vector<size_t> experts;
    for (const size_t group : kept.ids)
      std::ranges::copy(ids_from(group * size, size), std::back_inserter(experts));
    std::ranges::sort(experts);
    kept.ids = experts;
    return kept;
  }

  void route(const std::vector<Estimate>& logits, std::vector<Expected>& outputs) const {
    const std::vector<Estimate> scores = scores_of(logits);
    std::vector<Estimate> merits = scores;
    for (size_t i = 0; call_.has("choice_bias") && i < experts_; ++i)
      merits[i] = merits[i] + values_.at("choice_bias")[i];
    const Best groups = best_groups(merits);
    const Best chosen(call_.has("choice_bias") ? merits : logits, groups.ids,
                      call_.outputs[0].dim(1).size);
    std::vector<Estimate> terms = {1e-20};
    for (const size_t id : chosen.ids) terms.push_back(scores[id]);
    const double scale = call_.attributes.real("scale");
    // Where rounding decides the choice, any passes.
    const double doubt = groups.is_certain && chosen.is_certain ? 0 : 1;
    for (const size_t id : chosen.ids) {
      const Estimate weight =
          (call_.attributes.flag("renormalise") ? scores[id] / sum_on_host(terms) : scores[id]) *
          rounded(scale);
      outputs[0].values.emplace_back(weight.value, weight.error + doubt * std::abs(scale));
      outputs[1].values.emplace_back(double(id), doubt * double(experts_));
    }
  }

  const OpCall& call_;
  Named<std::vector<double>> values_;
  size_t experts_;
};

Excerpt router_excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const Picks outputs = {request.wanted[0], every_index(call.outputs[0].dim(1))};
  return {.outputs = {outputs, outputs},
          .operands = {{"x", {request.wanted[0], every_index(call.input("x").dim(1))}}},
          .terms = call.has("w") ? call.input("w").count() / call.outputs[0].dim(1).size
                                 : call.input("x").dim(1).size};
}

class HostExperts {
 public:
  HostExperts(const OpCall& call, const Named<HostTensor>& inputs)
      : call_(call), values_(values_of(inputs)), type_(call.input("x").element.scalar()) {}

  Expected run() const {
    const int64_t slots = call_.input("ids").dim(1).size;
    const int64_t cols = call_.outputs[0].dim(1).size;
    Expected y;
    for (int64_t token = 0; token < call_.outputs[0].dim(0).size; ++token) {
      std::vector<std::vector<Estimate>> terms(cols);
      for (int64_t pair = token * slots; pair < (token + 1) * slots; ++pair) {
        const double expert = values_.at("ids")[pair];
        if (expert < 0 || expert >= double(call_.input("gate").dim(0).size)) continue;
        const std::vector<Estimate> hidden = hidden_of(token, int64_t(expert));
        for (int64_t col = 0; col < cols; ++col)
          terms[col].push_back(stored(product("down", hidden, int64_t(expert), col)) *
                               values_.at("weights")[pair]);
      }
      for (const std::vector<Estimate>& own : terms) y.values.push_back(sum_on_host(own));
    }
    return y;
  }

 private:
  /// Between the kernels, values have the type of `x`.
  Estimate stored(Estimate value) const {
    if (!std::isfinite(rounded_to(type_, value.value))) return rounded_to(type_, value.value);
    return {value.value, value.error +
                             rounding_error(type_) * (std::abs(value.value) + value.error) +
                             (type_ == f16 ? 0x1p-25 : 0)};
  }

  Estimate product(const std::string& name, const std::vector<Estimate>& x, int64_t expert,
                   int64_t row) const {
    const int64_t place = expert * call_.input(name).dim(1).size + row;
    const auto w = std::span(values_.at(name)).subspan(place * x.size(), x.size());
    std::vector<double> factors;
    Terms inherited;
    for (size_t i = 0; i < x.size(); ++i) {
      factors.push_back(x[i].value);
      inherited.add(x[i].error * w[i]);
    }
    Estimate sum = dot_in_range(factors, w, type_, call_.precision());
    // A device rounds its own factors, which may fall the other way.
    if (name == "down" && is_fast(call_)) sum.error += rounding_error(bf16) * spread_of(factors, w);
    sum.error += inherited.weighted_bound();
    return call_.has(name + "_bias") ? sum + values_.at(name + "_bias")[place] : sum;
  }

  static double spread_of(std::span<const double> a, std::span<const double> b) {
    Terms terms;
    for (size_t i = 0; i < a.size(); ++i) terms.add(a[i] * b[i]);
    return terms.weighted_bound();
  }

  std::vector<Estimate> hidden_of(int64_t token, int64_t expert) const {
    const int64_t depth = call_.input("x").dim(1).size;
    const std::vector<Estimate> x(values_.at("x").begin() + token * depth,
                                  values_.at("x").begin() + (token + 1) * depth);
    const double limit =
        call_.attributes.has("limit") ? rounded_to(f32, call_.attributes.real("limit")) : kInfinity;
    const std::string& activation = call_.attributes.text("activation");
    std::vector<Estimate> hidden;
    for (int64_t row = 0; row < call_.input("gate").dim(1).size; ++row) {
      Estimate gate = product("gate", x, expert, row);
      Estimate up = product("up", x, expert, row);
      gate.value = std::min(gate.value, limit);
      up.value = std::clamp(up.value, -limit, limit);
      hidden.push_back(
          stored(activation == "swiglu_oai"
                     ? gate * activate_on_host("sigmoid", gate * rounded(1.702)) * (up + 1)
                     : activate_on_host(activation, gate) * up));
    }
    return hidden;
  }

  const OpCall& call_;
  Named<std::vector<double>> values_;
  Scalar type_;
};

Excerpt experts_excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const Picks pairs = {request.wanted[0], every_index(call.input("ids").dim(1))};
  const auto [experts, ids] = renumbered(request, "ids", pairs, call.input("gate").dim(0));
  Excerpt excerpt{{request.wanted}, {}, {{"ids", ids}}};
  for (const auto& [name, type] : call.inputs) {
    if (name == "ids") continue;
    Picks& picks = excerpt.operands[name] = every_index(type.shape);
    picks[0] = name == "x" || name == "weights" ? request.wanted[0] : experts;
    if (name.starts_with("down")) picks[1] = request.wanted[1];
  }
  const Shape& gate = call.input("gate").shape;
  excerpt.terms =
      std::ssize(pairs[1]) * gate[1].size * (1 + 2 * gate[2].size / std::ssize(request.wanted[1]));
  return excerpt;
}

void add_references(Entries& ops) {
  ops["nn.router"].reference =
      SampledReference{[](const OpCall& call, const Named<HostTensor>& inputs) {
                         return HostRouter(call, inputs).run();
                       },
                       router_excerpt};
  ops["nn.experts"].reference =
      SampledReference{[](const OpCall& call, const Named<HostTensor>& inputs) {
                         return std::vector{HostExperts(call, inputs).run()};
                       },
                       experts_excerpt};
}

}  // namespace heddle::ops::mixture
