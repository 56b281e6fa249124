// Sampling by a sort. Where rounding could decide a token, any id between the two choices passes.
#include <algorithm>
#include <cfloat>
#include <numeric>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::sample {

struct Settings {
  double u, temperature, top_k, top_p, min_p;
};

class HostRow {
 public:
  HostRow(std::vector<double> logits, Settings settings)
      : settings_(settings), order_(logits.size()), weights_(logits.size()) {
    if (!(settings.temperature >= FLT_MIN)) settings_.temperature = settings_.top_k = 1;
    for (double& logit : logits) logit = std::isnan(logit) ? -kInfinity : logit;
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(), [&](size_t token) { return logits[token]; });
    if (settings_.top_k > 0 && settings_.top_k < double(order_.size()))
      order_.resize(size_t(settings_.top_k));
    for (const size_t token : order_) {
      const double top = logits[order_[0]];
      const double exponent =
          logits[token] == top
              ? 0
              : (logits[token] - top) / std::min<double>(settings_.temperature, FLT_MAX);
      if (!(exponent > -100)) continue;
      // A subtraction, a division and exp; then fixed point.
      weights_[token] = {
          std::exp(exponent),
          exponent == 0 ? 0 : std::exp(exponent) * (3 - 6 * exponent) * kF32Ulp + 0x1p-40};
    }
  }

  Estimate token() const {
    std::vector<double> tokens;
    for (const double leaning : {-1, 1}) {
      for (const double other : {-1, 1}) {
        const std::vector<size_t> own = kept(leaning, other);
        for (const double last : {-1, 1})
          tokens.push_back(double(own[reaching(own, settings_.u, last, true)]));
      }
    }
    const auto [least, most] = std::ranges::minmax(tokens);
    return {(least + most) / 2, (most - least) / 2};
  }

 private:
  /// The place at which the tokens' mass reaches or passes a share, with all errors leaning one
  /// way.
  size_t reaching(const std::vector<size_t>& tokens, double share, double leaning,
                  bool must_pass) const {
    Estimate total;
    for (const size_t token : tokens)
      total = {total.value + weights_[token].value, total.error + weights_[token].error};
    const double product = total.value * (share > 0 ? std::min(share, 1.0) : 0);
    const double doubt = total.error == 0 && double(float(product)) == product
                             ? 0
                             : total.error + 3 * kF32Ulp * product;
    const double wanted = product + leaning * doubt;
    double sum = 0;
    size_t last = 0;
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (weights_[tokens[i]].value == 0) continue;
      sum += weights_[tokens[last = i]].value;
      if (must_pass ? sum > wanted : sum >= wanted) break;
    }
    return last;
  }

  /// In the order of their ids.
  std::vector<size_t> kept(double top_p_leaning, double min_p_leaning) const {
    std::vector<size_t> tokens = order_;
    if (settings_.top_p < 1)
      tokens.resize(reaching(order_, settings_.top_p, top_p_leaning, false) + 1);
    std::erase_if(tokens, [&](size_t token) {
      return token != order_[0] && weights_[token].value + min_p_leaning * weights_[token].error <
                                       std::min(settings_.min_p, 1.0);
    });
    std::ranges::sort(tokens);
    return tokens;
  }

  Settings settings_;
  std::vector<size_t> order_;  ///< Of those that `top_k` keeps.
  std::vector<Estimate> weights_;
};

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const Named<std::vector<double>> values = values_of(inputs);
  const int64_t tokens = call.input("logits").dim(1).size;
  Expected y;
  for (int64_t row = 0; row < call.outputs[0].count(); ++row) {
    const auto own = [&](const std::string& name) {
      if (call.has(name)) return values.at(name)[row % values.at(name).size()];
      return name == "top_k" ? call.attributes.real(name)
                             : double(float(call.attributes.real(name)));
    };
    const auto first = values.at("logits").begin() + row * tokens;
    const Settings settings{own("u"), own("temperature"), own("top_k"), own("top_p"), own("min_p")};
    y.values.push_back(HostRow({first, first + tokens}, settings).token());
  }
  return {y};
}

Excerpt excerpt(const ExcerptRequest& request) {
  const Dim& tokens = request.call.input("logits").dim(1);
  Excerpt excerpt{.outputs = {request.wanted}, .terms = 50 * tokens.size};
  for (const auto& [name, type] : request.call.inputs)
    excerpt.operands[name] = name == "logits" ? Picks{request.wanted[0], every_index(tokens)}
                                              : broadcast_picks(type.shape, request.wanted);
  return excerpt;
}

void add_references(Entries& ops) {
  ops["nn.sample"].reference = SampledReference{reference, excerpt};
}

}  // namespace heddle::ops::sample
