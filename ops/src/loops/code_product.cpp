#include "heddle/ops/code_product.hpp"

#include <numeric>

#include "loops/matmul_loops.hpp"
#include "reject.hpp"

namespace heddle {
namespace {

using namespace ops;

/// The operand's scheme, if it has one scale for each line along K and no zero point.
const Scheme* steady_scheme(const TensorType& type, Scheme::Level line) {
  const Scheme* scheme =
      type.element.format() == nullptr ? nullptr : type.element.format()->scheme();
  if (scheme == nullptr || scheme->is_affine()) return nullptr;
  using enum Scheme::Level;
  return scheme->level == line || scheme->level == tensor || scheme->level == none ? scheme
                                                                                   : nullptr;
}

Fp8 fp8_of(const Scheme& scheme) {
  if (scheme.axis != 0) return Fp8::none;
  return scheme.value == Scheme::Value::e4m3   ? Fp8::e4m3
         : scheme.value == Scheme::Value::e5m2 ? Fp8::e5m2
                                               : Fp8::none;
}

/// How many values along K share a scale, if it has signed codes that 8-bit units can take.
uint32_t block_of(const TensorType& type, bool as_fp8) {
  constexpr uint32_t kLeast = 32, kMost = 128;
  const Format* format = type.element.format();
  const std::optional<Encoding> encoding = format == nullptr ? std::nullopt : format->encoding();
  if (!encoding || format->is_tiled() || encoding->has_zero || encoding->has_offset ||
      encoding->group % kLeast != 0)
    return 0;
  const bool suits = as_fp8 ? format->scheme() != nullptr && fp8_of(*format->scheme()) != Fp8::none
                            : encoding->code == Encoding::Code::signed_integer;
  return suits ? std::gcd(encoding->group, kMost) : 0;
}

/// Either scale may be empty. The smaller goes first, so nothing overflows unless the result does.
Expr scaled(Expr sum, Expr left, Expr right) {
  if (left.empty()) return right.empty() ? sum : sum * right;
  if (right.empty()) return sum * left;
  const Expr is_left_smaller = abs(left) < abs(right);
  return sum * select(is_left_smaller, left, right) * select(is_left_smaller, right, left);
}

}  // namespace

const Source& ops::bytes_of(const Source& source) {
  if (source.code_bytes() == nullptr) reject("fp8 units take codes only as they lie in memory");
  return *source.code_bytes();
}

Source ops::codes_of(const Source& source, Scalar type, bool singly) {
  return {source.builder(), type, source.shape(), source.longest_run(),
          [source, singly](Coords at, uint32_t count) {
            if (!singly) return Codes{source.load_codes(at, count)[0].codes};
            Codes found;
            for (uint32_t i = 0; i < count; ++i, at.back() = at.back() + 1)
              found.codes.push_back(source.load_codes(at, 1)[0].codes[0]);
            return found;
          }};
}

CodeProduct::CodeProduct(const TensorType& a, const TensorType& b, bool transpose_b) {
  const Scheme* left = steady_scheme(a, Scheme::Level::row);
  const Scheme* right = steady_scheme(b, transpose_b ? Scheme::Level::row : Scheme::Level::col);
  if (left == nullptr || right == nullptr) {
    for (const bool as_fp8 : {false, true}) {
      if (!transpose_b || block_of(a, as_fp8) == 0 || block_of(b, as_fp8) == 0) continue;
      block_ = std::min(block_of(a, as_fp8), block_of(b, as_fp8));
      if (as_fp8)
        fp8_ = {fp8_of(*a.element.format()->scheme()), fp8_of(*b.element.format()->scheme())};
    }
    return;
  }
  by_column_ = right->level == Scheme::Level::col;
  // So many products of -128 and -128 would pass an i32.
  constexpr int64_t kTooDeep = 1 << 17;
  const bool fits = (a.dim(-1).is_named() ? a.dim(-1).bound : a.dim(-1).size) < kTooDeep;
  type_ = left->is_signed() && right->is_signed() && fits ? i8 : f16;
  if (transpose_b && fp8_of(*left) != Fp8::none && fp8_of(*right) != Fp8::none)
    fp8_ = {fp8_of(*left), fp8_of(*right)};
}

MatmulProblem CodeProduct::apply(MatmulProblem problem) const {
  problem.has_fp8_bytes = fp8_[0] != Fp8::none;
  problem.block = block_;
  if (type_ == Scalar::none) return problem;
  problem.a = problem.b = type_;
  problem.is_copyable = false;
  problem.has_float_codes = is_float(type_);
  return problem;
}

MatmulOperands CodeProduct::apply(const MatmulOperands& operands, const Schedule& schedule) const {
  if (block_ != 0 && schedule.kind.ends_with(fp8_[0] == Fp8::none ? "_int8" : "_fp8")) {
    MatmulOperands blocks = operands;
    blocks.options.fp8 = fp8_;
    blocks.options.block = block_;
    return blocks;
  }
  if (type_ == Scalar::none) return operands;
  const auto finish = [*this, operands](Expr sum, const Coords& at) {
    return scale(sum, operands.a, operands.b, operands.transpose_b, at);
  };
  MatmulOperands codes{codes_of(operands.a, type_, false), codes_of(operands.b, type_, by_column_),
                       operands.transpose_b, operands.y.map(finish), operands.options};
  if (fp8_[0] != Fp8::none && schedule.kind.ends_with("_fp8")) {
    codes.a = bytes_of(operands.a);
    codes.b = bytes_of(operands.b);
    codes.options.fp8 = fp8_;
  }
  return codes;
}

Expr CodeProduct::scale(Expr sum, const Source& a, const Source& b, bool transpose_b,
                        const Coords& at) const {
  if (type_ == Scalar::none) return sum;
  Coords row = at;
  Coords col = at;
  row.back() = col[col.size() - 2] = 0;
  if (transpose_b) std::swap(col[col.size() - 2], col.back());
  return scaled(cast(f32, sum), a.load_codes(row, 1)[0].scale, b.load_codes(col, 1)[0].scale);
}

}  // namespace heddle
