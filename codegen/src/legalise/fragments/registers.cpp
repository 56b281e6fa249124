// The lanes that hold a fragment form a grid. A lane holds its own rows of `a` and its own columns
// of `b`, each for all of K, so a product needs nothing from other lanes.
#include <algorithm>

#include "legalise/fragments/lowering.hpp"

namespace heddle::detail::inline codegen {
namespace {

class RegisterLowering final : public FragmentLowering {
 public:
  RegisterLowering(const Program& source, bool has_dot)
      : FragmentLowering(source, false), has_dot_(has_dot) {}

 private:
  Part multiply_add(Id id, Part& a, Part& b, Part accumulators) override {
    if (!is_fp8(id)) return multiply(a, b, accumulators);
    std::array wide = {a, b};
    for (size_t side = 0; side < wide.size(); ++side) {
      for (Expr& value : wide[side].values) value = widen_fp8(element_of(id, side).fp8, value);
    }
    return multiply(wide[0], wide[1], accumulators);
  }

  /// K runs innermost over a block of accumulators that fits in registers, even if the whole does
  /// not.
  Part multiply(Part& a, Part& b, Part accumulators) const {
    constexpr uint32_t kBlock = 16;
    const uint32_t block_cols =
        std::min(accumulators.cols, std::max(4U, kBlock / accumulators.rows));
    const uint32_t block_rows = std::max(1U, kBlock / block_cols);
    const Scalar type = a.values[0].type().scalar;
    const uint32_t step = has_dot_ && (type == i8 || type == u8) && a.cols % 4 == 0 ? 4 : 1;
    for (uint32_t top = 0; top < accumulators.rows; top += block_rows) {
      for (uint32_t left = 0; left < accumulators.cols; left += block_cols) {
        for (uint32_t k = 0; k < a.cols; k += step) {
          for (uint32_t row = top; row < std::min(top + block_rows, accumulators.rows); ++row) {
            for (uint32_t col = left; col < std::min(left + block_cols, accumulators.cols); ++col)
              accumulators.at(row, col) =
                  in_order(add(accumulators.at(row, col), a, b, {row, col, k}, step));
          }
        }
      }
    }
    return accumulators;
  }

  static Expr add(Expr sum, Part& a, Part& b, std::array<uint32_t, 3> at, uint32_t count) {
    const auto [row, col, k] = at;
    if (count == 4) {
      const std::array column = {b.at(k, col), b.at(k + 1, col), b.at(k + 2, col),
                                 b.at(k + 3, col)};
      return dot4(pack({&a.at(row, k), 4}), pack(column), sum);
    }
    const Scalar type = sum.type().scalar;
    const Expr x = cast(type, a.at(row, k));
    const Expr y = cast(type, b.at(k, col));
    return type == f32 ? fma(x, y, sum) : x * y + sum;
  }

  bool has_dot_;
};

}  // namespace

Program lower_to_registers(const Program& program, const Target& target) {
  return RegisterLowering(program, target.int8_dot).run();
}

}  // namespace heddle::detail::inline codegen
