// Attention as its definition reads, a query at a time. It reads the attributes for itself, so
// that a slip in the kernels' masking cannot also be here.
#include <algorithm>

#include "builtin.hpp"
#include "nn/attention.hpp"
#include "nn/softmax_reference.hpp"

namespace heddle::detail {
namespace {

/// The narrowest type that anything may be rounded to. A format is no such type itself.
Scalar activations_of(const OpCall& call) {
  const Element& q = call.input("q").element;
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
        width_(size("v", 3)),
        activations_(activations_of(call)),
        causal_(call.attributes.text("causal")),
        window_(call.attributes.integer("window")),
        softcap_(call.attributes.real("softcap")) {
    for (const auto& [name, tensor] : inputs) values_[name] = tensor.values();
    const double usual = 1 / std::sqrt(double(std::max<int64_t>(depth_, 1)));
    scale_ = call.attributes.has("scale") ? rounded(call.attributes.real("scale"))
                                          : Estimate(usual, 2 * kF32Ulp * usual);
  }

  Expected run() const {
    Expected expected;
    for (int64_t row = 0; row * width_ < call_.outputs[0].count(); ++row) {
      const int64_t head = row / queries_ % heads_;
      const int64_t batch = row / queries_ / heads_;
      const int64_t first_slot = (batch * kv_heads_ + head / (heads_ / kv_heads_)) * keys_;
      const int64_t length =
          call_.has("kv_len") ? std::clamp<int64_t>(int64_t(values_.at("kv_len")[batch]), 0, keys_)
                              : keys_;
      std::vector<Estimate> logits;
      for (int64_t key = 0; key < length; ++key)
        logits.push_back(sees(row % queries_, key, length) ? logit(row, key, first_slot + key)
                                                           : -kInfinity);
      if (call_.has("sinks")) logits.emplace_back(values_.at("sinks")[head]);
      mix(softmax_on_host(logits), length, first_slot, expected.values);
    }
    return expected;
  }

 private:
  int64_t size(const char* operand, int axis) const { return call_.input(operand).dim(axis).size; }

  bool sees(int64_t query, int64_t key, int64_t length) const {
    if (causal_ == "none" || causal_ == "false") return true;
    const int64_t position = causal_ == "bottom_right" ? query + length - queries_ : query;
    return key <= position && (window_ == 0 || position - key < window_);
  }

  Estimate logit(int64_t row, int64_t key, int64_t slot) const {
    const auto q = std::span(values_.at("q")).subspan(row * depth_, depth_);
    const auto k = std::span(values_.at("k")).subspan(slot * depth_, depth_);
    Estimate score = dot(q, k, activations_);
    for (int64_t d = 0; call_.input("q").element != activations_ && d < depth_; ++d) {
      score.error +=
          rounding_loss(activations_, q[d]) * (std::abs(k[d]) + rounding_loss(activations_, k[d]));
    }
    score = scale_ * score;
    if (softcap_ != 0) score = rounded(softcap_) * tanh(score / rounded(softcap_));
    if (!call_.has("mask")) return score;
    const TensorType& mask = call_.input("mask");
    const double entry = values_.at("mask")[broadcast_index(
        mask.shape, {size("q", 0), heads_, queries_, keys_}, row * keys_ + key)];
    if (mask.element == boolean) return entry != 0 ? score : -kInfinity;
    return entry == -kInfinity ? entry : score + entry;
  }

  /// Both the weights and the values may be rounded to the activations' type before they multiply.
  void mix(const std::vector<Estimate>& weights, int64_t length, int64_t first_slot,
           std::vector<Estimate>& out) const {
    const std::vector<double>& v = values_.at("v");
    const double relative = std::expm1(double(length + 1) * kF32Ulp) + rounding_error(activations_);
    std::vector<Estimate> sums(width_);
    for (int64_t key = 0; key < length; ++key) {
      const Estimate& weight = weights[key];
      for (int64_t e = 0; (weight.value != 0 || weight.error != 0) && e < width_; ++e) {
        const double value = v[(first_slot + key) * width_ + e];
        sums[e].value += weight.value * value;
        const double most = weight.value + weight.error;
        const double loss = rounding_loss(activations_, value);
        sums[e].error += (weight.error + relative * most) * (std::abs(value) + loss) + most * loss;
      }
    }
    out.insert(out.end(), sums.begin(), sums.end());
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

}  // namespace

std::vector<Expected> attention_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  return {HostAttention(call, inputs).run()};
}

}  // namespace heddle::detail
