// A pair is a token and one of its slots. Pairs are sorted by expert and cut into tiles of rows,
// and the matmul loops run on each tile. Bad ids count as one more expert, whose rows are zeros.
#pragma once

#include <set>

#include "builtin.hpp"
#include "heddle/ops/matmul_loop.hpp"

namespace heddle::ops::expert_linear {

/// Whether pairs of this shape are sorted, or each taken alone.
bool should_group(const OpCall& call, const Shape& ids, const Dim& experts);
/// The product of rows of `x` with their experts.
MatmulProblem routed_problem(const OpCall& call, const Element& x, const TensorType& weights,
                             bool grouped);
/// Sorts the call's `ids`, and lists their tiles of each of these heights.
Program sort_pairs(const BuildContext& context, std::string_view name, const Dim& experts,
                   const std::set<uint32_t>& tile_rows);

/// The tiles as a matmul's batch, within one program. Without the schedule's `grouped`, each is one
/// pair.
class RoutedTiles {
 public:
  RoutedTiles(const BuildContext& context, Builder& builder, const Dim& experts,
              uint32_t tile_rows);

  /// A tensor of [n,size] or [n,k,size], as [tiles,rows,size].
  template <class Tensor>
  Tensor gathered(const Tensor& tensor) const {
    const auto place = [pair = pair_, ids = ids_, rank = tensor.shape().size()](const Coords& at) {
      Coords coords = unflatten(pair(at[0], at[1]), ids);
      coords.resize(rank);
      coords.back() = at[2];
      return coords;
    };
    return tensor.view({count_, most_rows_, tensor.extent(-1)}, place, true);
  }
  /// Each tile's expert, of weights that are [E,N,K].
  Source chosen(const Source& weights) const;
  /// Adds that operand of [E,N] to a sum, if it is given.
  std::function<Expr(Expr sum, const Coords& at)> biased(std::string_view operand) const;
  /// Stores through `own`, or for a bad id, which has no bias or scale to read, zeros to `y`.
  Sink or_zeros(const Sink& own, const Sink& y) const;
  Products::Groups groups() const;

 private:
  Expr exists(Expr tile) const { return expert_(tile) < experts_; }

  const BuildContext& context_;
  Extents ids_;
  Expr experts_;
  Extent count_, most_rows_;
  std::function<Expr(Expr tile)> expert_, rows_;
  std::function<Expr(Expr tile, Expr row)> pair_;
};

}  // namespace heddle::ops::expert_linear
