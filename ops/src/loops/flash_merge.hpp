// What ends flash attention: normalising, and merging the states of workgroups that split the keys.
#pragma once

#include <optional>

#include "heddle/ops/parts.hpp"

namespace heddle::ops {

/// Each split's running state and the weighted mean of its values. The split is one more axis of
/// `y`, before its last.
struct Partials {
  Partials(const BuildContext& context, Builder& builder, uint32_t splits, Access access);

  Scratch states, outputs;
};

/// The state of a row's keys with its sink counted too, if it has one.
SoftmaxState with_sink(const SoftmaxState& keys, const std::optional<Source>& sinks, Expr head);
/// How much of a row's weight lies in one part of it.
Expr share_of(const SoftmaxState& part, const SoftmaxState& whole);

Program merge_splits(const BuildContext& context, std::string_view name, uint32_t splits);

inline Coords followed_by(Coords coords, std::initializer_list<Expr> more) {
  coords.insert(coords.end(), more);
  return coords;
}

}  // namespace heddle::ops
