#pragma once

#include <array>

#include "builtin.hpp"

namespace heddle::ops::linear {

/// The operands of one linear layer of `x`, and the output that it goes into.
struct Layer {
  const char *weight, *bias, *output;
};
using Layers = std::span<const Layer>;

inline constexpr std::array kSiblings = {Layer{"w", "bias", "y"}, Layer{"w2", "bias2", "y2"},
                                         Layer{"w3", "bias3", "y3"}};
inline constexpr std::array kGated = {Layer{"gate", "gate_bias", "y"}, Layer{"up", "up_bias", "y"}};
inline constexpr Layers kSingle = Layers(kSiblings).first(1);
inline constexpr Layers kPair = Layers(kSiblings).first(2);

/// An output for each layer.
std::vector<TensorType> infer_layers(const OpCall& call, Constraints& needs, Layers layers);

}  // namespace heddle::ops::linear
