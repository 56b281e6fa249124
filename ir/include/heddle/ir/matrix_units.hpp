// For kernels that lay out their own tiles and fragments to suit a target's matrix units.
#pragma once

#include <array>
#include <optional>

#include "heddle/ir/fragment.hpp"
#include "heddle/ir/target.hpp"

namespace heddle {

/// A layout of fragments that the target's instruction of this shape takes, if there is one. Each
/// lane has a word of K and two accumulators at a time.
std::optional<Spread> matrix_spread(const MatrixShape& shape, const Target& target);
/// The workgroup memory through which a subgroup reaches the elements of a cooperative matrix.
uint32_t scratch_bytes(const MatrixShape& shape);

/// Where (row, col) lies in a tile.
Expr tile_index(const TileLayout& layout, Expr row, Expr col);
/// How many neighbouring elements a lane holds along one axis of a fragment.
uint32_t piece_length(const Spread& spread, Type fragment, bool down);

/// A warpgroup is four subgroups. Its instruction makes so many rows, at most so many
/// columns, and goes so many bytes along K.
inline constexpr Spread kWarpgroupSpread{32, 4, 2};
inline constexpr uint32_t kWarpgroupRows = 64;
inline constexpr uint32_t kWarpgroupCols = 256;
inline constexpr uint32_t kWarpgroupDepthBytes = 32;

/// A layout from which a warpgroup can multiply pieces of `piece` columns, if there is one.
std::optional<TileLayout> warpgroup_layout(Scalar type, uint32_t cols, uint32_t piece);

/// Which float a byte holds, if any.
enum class Fp8 : uint8_t { none, e4m3, e5m2 };

/// `multiply_add` of u8 fragments that hold such floats. It is never exact: matrix units keep fewer
/// digits than an f32's, so they sum this product alone, and that is added to the accumulator.
Expr multiply_add_fp8(Expr a, Expr b, Expr accumulator, std::array<Fp8, 2> types);

/// The exponent of a power of two that a number is certainly a multiple of, by how it was made: 0
/// for an integer, and −24 for an integer times an f16. For any f32 at all it is −149 or less. It
/// tells whether an operand can be too small for the type that matrix units take.
int lowest_bit(Expr number);

}  // namespace heddle
