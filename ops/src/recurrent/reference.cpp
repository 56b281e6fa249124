// The recurrences as their definitions read, a token at a time.
#include <algorithm>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle::ops::recurrent {

struct HostSequence {
  int64_t first, end;
  int64_t slot;  ///< -1 if it has none.
};

std::vector<HostSequence> sequences_of(const OpCall& call, const std::vector<double>& slots,
                                       std::vector<double> starts) {
  for (double& start : starts) start = std::clamp(start, 0.0, double(call.outputs[0].dim(0).size));
  std::vector<HostSequence> all;
  double first = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    first = std::max(first, starts[i]);
    bool has_slot = slots[i] >= 0 && slots[i] < double(call.input("state").dim(0).size);
    for (size_t later = i + 1; later < slots.size(); ++later)
      has_slot = has_slot && (slots[later] != slots[i] || starts[later] >= starts[later + 1]);
    if (starts[i + 1] > first)
      all.push_back({int64_t(first), int64_t(starts[i + 1]), has_slot ? int64_t(slots[i]) : -1});
  }
  return all;
}

class HostRecurrence {
 public:
  HostRecurrence(const OpCall& call, const Named<HostTensor>& inputs)
      : call_(call),
        values_(values_of(inputs)),
        is_delta_(call.has("beta")),
        heads_(call.outputs[0].dim(1).size),
        width_(call.outputs[0].dim(2).size),
        groups_(call.input(is_delta_ ? "k" : "b").dim(1).size),
        depth_(call.input(is_delta_ ? "k" : "b").dim(2).size),
        y_(call.outputs[0].count()),
        state_(values_.at("state").begin(), values_.at("state").end()) {
    const auto is_bf16 = [&](const char* delta, const char* scan) {
      return call.input(is_delta_ ? delta : scan).element == bf16;
    };
    const bool may_round =
        is_fast(call) || (is_bf16("q", "c") && is_bf16("k", "b") && is_bf16("v", "x"));
    // In chunks, both factors of a product may be rounded. An f32's three terms lose a few ulp.
    rounding_ = {1, 2 * (may_round ? rounding_error(bf16) : 4 * kF32Ulp)};
    scale_ = rounded(call.attributes.has("scale") ? call.attributes.real("scale")
                                                  : 1 / std::sqrt(double(depth_)));
  }

  std::vector<Expected> run() && {
    for (const HostSequence& sequence :
         sequences_of(call_, values_.at("slots"), values_.at("q_start"))) {
      for (int64_t column = 0; column < heads_ * width_; ++column)
        run_column(sequence, column / width_, column % width_);
    }
    return {{std::move(y_)}, {std::move(state_)}};
  }

 private:
  std::span<const double> row_of(const char* delta, const char* scan, int64_t token,
                                 int64_t head) const {
    return std::span(values_.at(is_delta_ ? delta : scan))
        .subspan((token * groups_ + head / (heads_ / groups_)) * depth_, depth_);
  }

  Estimate times(const std::vector<Estimate>& column, std::span<const double> vector) const {
    std::vector<Estimate> terms;
    for (int64_t i = 0; i < depth_; ++i) terms.push_back(column[i] * vector[i] * rounding_);
    return sum_on_host(terms) * rounding_;
  }

  void run_column(const HostSequence& sequence, int64_t head, int64_t col) {
    const auto stored = [&](int64_t key) -> Estimate& {
      return state_[(sequence.slot * heads_ + head) * depth_ * width_ +
                    (is_delta_ ? key * width_ + col : col * depth_ + key)];
    };
    std::vector<Estimate> column(depth_);
    for (int64_t key = 0; key < depth_ && sequence.slot >= 0; ++key) column[key] = stored(key);
    for (int64_t token = sequence.first; token < sequence.end; ++token) {
      const int64_t own = token * heads_ + head;
      const double value = values_.at(is_delta_ ? "v" : "x")[own * width_ + col];
      const std::span<const double> k = row_of("k", "b", token, head);
      const Estimate decay =
          exp(is_delta_ ? values_.at("g")[own]
                        : Estimate(values_.at("dt")[own]) * values_.at("a")[head]);
      for (Estimate& entry : column) entry = entry * decay;
      const Estimate update =
          rounding_ * (is_delta_ ? values_.at("beta")[own] * (value * rounding_ - times(column, k))
                                 : Estimate(values_.at("dt")[own]) * value);
      for (int64_t key = 0; key < depth_; ++key)
        column[key] = column[key] + k[key] * update * rounding_;
      Estimate& y = y_[own * width_ + col] = times(column, row_of("q", "c", token, head));
      if (is_delta_) y = y * scale_;
      if (call_.has("d")) y = y + Estimate(values_.at("d")[head]) * value;
    }
    for (int64_t key = 0; key < depth_ && sequence.slot >= 0; ++key) stored(key) = column[key];
  }

  const OpCall& call_;
  Named<std::vector<double>> values_;
  bool is_delta_;
  int64_t heads_, width_, groups_, depth_;
  Estimate rounding_, scale_;
  std::vector<Estimate> y_, state_;
};

/// Some columns of some heads, for every token.
Excerpt recurrence_excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const bool is_delta = call.has("beta");
  const Shape& k = call.input(is_delta ? "k" : "b").shape;
  const size_t stored_cols = is_delta ? 3 : 2;
  const std::vector<int64_t>& heads = request.wanted[1];
  const std::vector<int64_t>& cols = request.wanted[request.output == 0 ? 2 : stored_cols];
  const std::vector<int64_t> tokens = every_index(k[0]);
  Picks state = every_index(call.input("state").shape);
  state[1] = heads;
  state[stored_cols] = cols;
  const Picks keys = {tokens, divided(heads, call.outputs[0].dim(1).size / k[1].size),
                      every_index(k[2])};
  Excerpt excerpt{.outputs = {{tokens, heads, cols}, state}, .operands = {{"state", state}}};
  for (const auto& [name, type] : call.inputs) {
    if (name == "state" || name == "slots" || name == "q_start") continue;
    excerpt.operands[name] = name == "v" || name == "x" ? excerpt.outputs[0]
                             : type.rank() == 3         ? keys
                             : type.rank() == 2         ? Picks{tokens, heads}
                                                        : Picks{heads};
  }
  // The reference is run again to measure its bounds, and each value of a state follows every
  // token.
  excerpt.terms =
      200 * (request.output == 0
                 ? k[2].size
                 : divide_up(k[0].size, std::max<int64_t>(call.input("state").dim(0).size, 1)));
  return excerpt;
}

std::vector<Expected> conv_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  Named<std::vector<double>> values = values_of(inputs);
  const int64_t channels = call.input("x").dim(1).size;
  const int64_t past = call.input("state").dim(2).size;
  std::vector<Estimate> y(call.outputs[0].count());
  std::vector<double> state = values["state"];
  for (const HostSequence& sequence : sequences_of(call, values["slots"], values["q_start"])) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t kept = (sequence.slot * channels + channel) * past;
      std::vector<double> history(past);
      if (sequence.slot >= 0) std::copy_n(state.begin() + kept, past, history.begin());
      for (int64_t token = sequence.first; token < sequence.end; ++token) {
        history.push_back(values["x"][token * channels + channel]);
        std::vector<Estimate> terms = {call.has("bias") ? values["bias"][channel] : 0};
        for (int64_t tap = 0; tap <= past; ++tap)
          terms.push_back(Estimate(history[token - sequence.first + tap]) *
                          values["w"][channel * (past + 1) + tap]);
        y[token * channels + channel] =
            activate_on_host(call.attributes.text("activation"), sum_on_host(terms));
      }
      if (sequence.slot >= 0) std::copy(history.end() - past, history.end(), state.begin() + kept);
    }
  }
  return {{y}, {{state.begin(), state.end()}}};
}

/// Some channels, for every token.
Excerpt conv_excerpt(const ExcerptRequest& request) {
  Excerpt excerpt{.terms = request.call.input("w").dim(-1).size};
  for (const auto& [name, type] : request.call.inputs) {
    if (name == "slots" || name == "q_start") continue;
    (excerpt.operands[name] = every_index(type.shape))[name == "w" || name == "bias" ? 0 : 1] =
        request.wanted[1];
  }
  excerpt.outputs = {excerpt.operands["x"], excerpt.operands["state"]};
  return excerpt;
}

void add_references(Entries& ops) {
  const auto whole = [](const OpCall& call, const Named<HostTensor>& inputs) {
    return HostRecurrence(call, inputs).run();
  };
  for (const char* id : {"nn.gated_delta_rule", "nn.selective_scan"})
    ops[id].reference = SampledReference{whole, recurrence_excerpt};
  ops["nn.causal_conv1d"].reference = SampledReference{conv_on_host, conv_excerpt};
}

}  // namespace heddle::ops::recurrent
