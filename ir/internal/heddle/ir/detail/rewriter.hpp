#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "heddle/ir/detail/draft.hpp"

namespace heddle::detail::inline ir {

/// Replays one program's nodes into a builder, so that a pass can replace some on the way.
class Rewriter {
 public:
  /// Gives the node's replacement, or nothing to have it copied.
  using Replace = std::function<std::optional<Expr>(Id id, std::span<const Expr> operands)>;

  /// Replays into `builder`, which takes over the source's launch shape and declarations.
  Rewriter(const Program& source, Builder& builder);
  /// Replays into a builder with declarations of its own, under its current region.
  Rewriter(const Program& source, Builder& builder, std::vector<uint32_t> buffers,
           std::vector<Expr> params);

  /// Replays nodes [first, last).
  void replay(Id first, Id last, const Replace& replace = {});
  /// Appends the node as it is, with other operands.
  Expr copy(Id id, std::span<const Expr> operands);
  /// Makes the nodes emitted next belong to the region of source node `id`.
  void enter_region_of(Id id);

  Expr& operator[](Id id) { return values_[id]; }
  /// Maps the grid and the buffers' counts, and finishes the builder.
  Program finish();

 private:
  const Program& source_;
  Builder& builder_;
  std::vector<Expr> values_;
  std::vector<uint32_t> buffers_;
  std::vector<Expr> params_;
  std::vector<uint32_t> regions_;
};

/// A whole pass: replays `source` into `builder`, and finishes it.
Program rewrite(const Program& source, Builder& builder, const Rewriter::Replace& replace);

}  // namespace heddle::detail::inline ir
