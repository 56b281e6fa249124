// What ends flash attention: normalising, and merging the states of workgroups that split the keys.
#pragma once

#include <optional>

#include "heddle/ops/parts.hpp"

namespace heddle::detail {

/// Each split's running state and its output before normalising. The split is one more axis of `y`,
/// before its last.
struct Partials {
  Partials(const BuildContext& context, Builder& builder, uint32_t splits, Access access);

  Scratch states, outputs;
};

std::optional<Source> sinks_of(const BuildContext& context, Builder& builder);
/// What to multiply a row's summed values by, once all its keys and its sink are counted.
Expr normaliser(const SoftmaxState& keys, const std::optional<Source>& sinks, Expr head);

Program merge_splits(const BuildContext& context, std::string_view name, uint32_t splits);

inline Coords followed_by(Coords coords, std::initializer_list<Expr> more) {
  coords.insert(coords.end(), more);
  return coords;
}

}  // namespace heddle::detail
