// Attention as its definition reads, a query at a time. It reads the attributes for itself, so
// that a slip in the kernels' masking cannot also be here.
#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <utility>

#include "attention/attention.hpp"
#include "heddle/ops/attention.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::attention {

/// The narrowest type that anything may be rounded to. A format is no such type itself.
Scalar activations_of(const OpCall& call) {
  const Element& q = call.input("q").element;
  if (q == f32 && is_fast(call)) {
    const auto fits_f16 = [](const Element& cache) {
      return cache == f16 || cache.format() != nullptr;
    };
    return fits_f16(call.input("k").element) && fits_f16(value_type(call).element) ? f16 : bf16;
  }
  if (q.format() == nullptr) return q.scalar();
  if (call.outputs[0].element == bf16) return bf16;
  return call.outputs[0].element == f16 || is_fast(call) ? f16 : f32;
}

class HostAttention {
 public:
  HostAttention(const OpCall& call, const Named<HostTensor>& inputs)
      : call_(call),
        heads_(size("q", 1)),
        queries_(size("q", 2)),
        depth_(size("q", 3)),
        kv_heads_(size("k", 1)),
        keys_(size("k", 2)),
        width_(value_type(call).dim(3).size),
        activations_(activations_of(call)),
        causal_(call.attributes.text("causal")),
        window_(call.attributes.integer("window")),
        softcap_(call.attributes.real("softcap")),
        values_(values_of(inputs)) {
    const double usual = 1 / std::sqrt(double(std::max<int64_t>(depth_, 1)));
    scale_ = call.attributes.has("scale") ? rounded(call.attributes.real("scale"))
                                          : Estimate(usual, 2 * kF32Ulp * usual);
  }

  std::vector<Expected> run() const {
    std::vector<Expected> expected(call_.outputs.size());
    for (int64_t row = 0; row * width_ < call_.outputs[0].count(); ++row) {
      const int64_t head = row / queries_ % heads_;
      const int64_t batch = row / queries_ / heads_;
      const int64_t first_slot = (batch * kv_heads_ + head / (heads_ / kv_heads_)) * keys_;
      const int64_t length =
          call_.has("kv_len") ? std::clamp<int64_t>(int64_t(values_.at("kv_len")[batch]), 0, keys_)
                              : keys_;
      // An excerpt has only some of the queries, and says where they stand.
      const int64_t position =
          call_.has("positions")
              ? int64_t(values_.at("positions")[batch * queries_ + row % queries_])
              : position_on_host(call_, row % queries_, queries_, length);
      std::vector<Estimate> logits;
      for (int64_t key = 0; key < length; ++key)
        logits.push_back(sees(position, key) ? logit(row, key, first_slot + key, position)
                                             : -kInfinity);
      if (call_.has("sinks")) logits.emplace_back(values_.at("sinks")[head]);
      mix(logits, length, first_slot, expected[0].values);
      if (expected.size() > 1) expected[1].values.push_back(log_sum(logits));
    }
    return expected;
  }

 private:
  int64_t size(const char* operand, int axis) const { return call_.input(operand).dim(axis).size; }

  bool sees(int64_t position, int64_t key) const {
    if (causal_ == "none" || causal_ == "false") return true;
    return key <= position && (window_ == 0 || position - key < window_);
  }

  static Estimate log_sum(const std::vector<Estimate>& logits) {
    double largest = -kInfinity;
    for (const Estimate& each : logits)
      largest = each.value > largest || std::isnan(each.value) ? each.value : largest;
    if (!std::isfinite(largest)) return largest < 0 ? largest : NAN;
    std::vector<Estimate> weights;
    for (const Estimate& each : logits) weights.push_back(exp(each - largest));
    const Estimate total = sum_on_host(weights) * Estimate(1, softmax_on_host(logits).rescaling);
    // A kernel may scale the largest product apart from the others.
    return Estimate(largest, 3 * kF32Ulp * (std::abs(largest) + 16)) + log(total);
  }

  Estimate logit(int64_t row, int64_t key, int64_t slot, int64_t position) const {
    const auto q = std::span(values_.at("q")).subspan(row * depth_, depth_);
    const auto k = std::span(values_.at("k")).subspan(slot * depth_, depth_);
    Estimate score = dot_in_range(q, k, activations_);
    for (int64_t d = 0; call_.input("q").element != activations_ && d < depth_; ++d) {
      score.error +=
          rounding_loss(activations_, q[d]) * (std::abs(k[d]) + rounding_loss(activations_, k[d]));
    }
    score = scale_ * score;
    if (softcap_ != 0) score = rounded(softcap_) * tanh(score / rounded(softcap_));
    if (has_alibi(call_))
      score = score - values_.at("slopes")[row / queries_ % heads_] *
                          rounded(double(std::abs(position - key)));
    if (!call_.has("mask")) return score;
    const TensorType& mask = call_.input("mask");
    const double entry = values_.at("mask")[broadcast_index(
        mask.shape, {size("q", 0), heads_, queries_, keys_}, row * keys_ + key)];
    if (mask.element == boolean) return entry != 0 ? score : -kInfinity;
    return entry == -kInfinity ? entry : score + entry;
  }

  /// One value of a query's result.
  struct Mean {
    Terms terms;
    Terms by_weights, by_values;  ///< What the errors of each may add.
    double largest = 0;
  };

  /// Both the weights and the values may be rounded to the activations' type before they multiply.
  void mix(const std::vector<Estimate>& logits, int64_t length, int64_t first_slot,
           std::vector<Estimate>& out) const {
    const HostSoftmax softmax = softmax_on_host(logits);
    const double narrowing = rounding_error(activations_) + kF32Ulp;
    // Weights are boosted before they become f16, whose smallest number is then this.
    const double least_weight = activations_ == f16 ? 0x1p-39 : 0;
    const char* operand = call_.has("v") ? "v" : "k";
    const auto row_of = [&, v = std::span(values_.at(operand)), pitch = size(operand, 3)](
                            int64_t key) { return v.subspan((first_slot + key) * pitch, width_); };
    std::vector<int64_t> keys;
    std::vector<Mean> means(width_);
    for (int64_t key = 0; key < length; ++key) {
      const Estimate weight = softmax.shares[key];
      if (weight.value == 0 && weight.error == 0) continue;
      keys.push_back(key);
      auto mean = means.begin();
      for (const double value : row_of(key)) {
        mean->terms.add(weight.value * value);
        mean->largest = std::max(mean->largest, std::abs(value));
        if (const double change = change_to_digits(activations_, value); change != 0)
          mean->by_values.add((weight.value + weight.error) * change);
        ++mean;
      }
    }

    // Equal logits have equal errors, so their keys count as one.
    const auto logit_of = [&](int64_t key) {
      return std::bit_cast<std::array<int64_t, 2>>(logits[key]);
    };
    std::ranges::sort(keys, {}, logit_of);
    std::vector<double> alike(width_);
    for (size_t i = 0; i < keys.size(); ++i) {
      const Estimate weight = softmax.shares[keys[i]];
      const double most = weight.value + weight.error;
      const double error = weight.error + narrowing * most + std::min(most, least_weight);
      const std::span<const double> values = row_of(keys[i]);
      for (int64_t e = 0; e < width_; ++e) alike[e] += error * values[e];
      if (i + 1 < keys.size() && logit_of(keys[i + 1]) == logit_of(keys[i])) continue;
      for (int64_t e = 0; e < width_; ++e) means[e].by_weights.add(std::exchange(alike[e], 0));
    }

    const double growth = std::exp(softmax.rescaling + softmax.normalising + narrowing);
    for (const Mean& mean : means) {
      const double size = std::abs(mean.terms.sum());
      const double error = mean.terms.rounding_bound() + softmax.normalising * size +
                           softmax.rescaling * mean.terms.weighted_bound() +
                           mean.by_weights.weighted_bound() + mean.by_values.weighted_bound();
      // However wrong the weights are, the result is a mean of the values.
      const double most =
          size + growth * (mean.largest + rounding_loss(activations_, mean.largest));
      out.emplace_back(mean.terms.sum(), growth * std::min(error, most + FLT_MIN));
    }
  }

  const OpCall& call_;
  int64_t heads_, queries_, depth_, kv_heads_, keys_, width_;
  Scalar activations_;
  std::string causal_;
  int64_t window_;
  double softcap_;
  Estimate scale_;
  Named<std::vector<double>> values_;
};

/// [B,first,second,size] becomes [B,second,first,size].
template <class Value>
std::vector<Value> swap_axes(const std::vector<Value>& values, int64_t first, int64_t second,
                             int64_t size) {
  std::vector<Value> swapped(values.size());
  for (int64_t i = 0; i < int64_t(values.size()); ++i) {
    const int64_t line = i / size;
    swapped[((line / second / first * second + line % second) * first + line / second % first) *
                size +
            i % size] = values[i];
  }
  return swapped;
}

std::vector<Expected> multi_head_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const OpCall inner = by_heads(call);
  Named<HostTensor> apart = inputs;
  for (auto& [name, tensor] : apart) {
    const Shape& shape = inner.input(name).shape;
    if (has_heads(name))
      tensor = HostTensor::from_values(
          {f32, shape}, swap_axes(tensor.values(), shape[2].size, shape[1].size, shape[3].size));
  }
  const Shape& y = inner.outputs[0].shape;
  std::vector<Expected> outputs = attention_on_host(inner, apart);
  outputs[0].values = swap_axes(outputs[0].values, y[1].size, y[2].size, y[3].size);
  return outputs;
}

int64_t position_on_host(const OpCall& call, int64_t query, int64_t queries, int64_t length) {
  return call.attributes.text("causal") == "bottom_right" ? query + length - queries : query;
}

std::vector<Expected> attention_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  return HostAttention(call, inputs).run();
}

void add_references(Entries& ops) {
  for (const char* id : {"nn.attention", "nn.flash_attention"})
    ops[id].reference = SampledReference{attention_on_host, attention_excerpt};
  ops["nn.multi_head_attention"].reference =
      SampledReference{multi_head_on_host, multi_head_excerpt};
}

}  // namespace heddle::ops::attention
