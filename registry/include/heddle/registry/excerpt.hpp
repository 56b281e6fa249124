// A large call is checked by samples: its op says which smaller call gives some of its outputs.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "heddle/registry/op.hpp"

namespace heddle {

/// Some indices of each axis. They stand for the values at all their combinations.
using Picks = std::vector<std::vector<int64_t>>;

/// Every index of an axis.
std::vector<int64_t> every_index(const Dim& dim);
Picks every_index(const Shape& shape);

/// A call of an op's reference on parts of another call's operands. Formats arrive decoded to f32,
/// while the call's types still name them, and an output in a format is given as its values.
struct Excerpt {
  std::vector<Picks> outputs;      ///< What it gives of each output, with the indices ascending.
  Named<Picks> operands;           ///< What it takes of each operand. One that is absent is whole.
  Named<HostTensor> indices = {};  ///< Operands that it renumbers, or adds.
  Attributes attributes = {};      ///< Those that it changes.
  int64_t terms = 1;  ///< About how many multiply-adds the reference spends on each value.
  /// An output that is updated in place does not change outside the picks of its first axis.
  bool covers_update = false;
};

struct ExcerptRequest {
  const OpCall& call;  ///< It has no named dimension.
  size_t output;
  const Picks& wanted;  ///< Of that output: at least one index of each axis, ascending.
  /// The values of an operand that holds indices.
  std::function<std::vector<double>(std::string_view operand)> read;
};

/// A value for `OpEntry::reference` that can also give a part of its answer. An op that is copied
/// and given another reference loses the rule with the old one.
struct SampledReference {
  decltype(OpEntry::reference) whole;
  /// An excerpt that gives at least what is wanted.
  std::function<Excerpt(const ExcerptRequest&)> excerpt;

  std::vector<Expected> operator()(const OpCall& call, const Named<HostTensor>& inputs) const {
    return whole(call, inputs);
  }
};

/// What an operand that broadcasts to some last axes needs for these picks of them.
Picks broadcast_picks(const Shape& operand, std::span<const std::vector<int64_t>> picks);
/// For an op of one output, to which all its operands broadcast.
Excerpt elementwise_excerpt(const ExcerptRequest& request);

}  // namespace heddle
