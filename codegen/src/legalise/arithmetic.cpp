// Gives each operation the IR's meaning where the dialect leaves it undefined or loose. The
// guards are unconditional: the simplifier drops those that ranges prove idle.
#include <array>
#include <limits>
#include <numbers>

#include "heddle/ir/detail/facts.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "heddle/ir/profile.hpp"
#include "legalise/passes.hpp"
#include "legalise/soft_float.hpp"

namespace heddle::detail::inline codegen {
namespace {

/// Signed division works on magnitudes, because Vulkan leaves negative remainders undefined.
Expr guarded_division(Opcode op, Expr a, Expr b) {
  const bool is_signed = a.type() == i32;
  const Expr dividend = bitcast(u32, is_signed ? abs(a) : a);
  const Expr divisor = bitcast(u32, is_signed ? abs(b) : b);
  Expr result = apply(op, {dividend, max(divisor, 1)});
  if (is_signed) result = select((op == Opcode::div ? a ^ b : a) < 0, -result, result);
  return bitcast(a.type().scalar, select(divisor == 0, op == Opcode::div ? ~0U : 0, result));
}

/// A card multiplies by the reciprocal, which past 2¹²⁶ is subnormal and may be flushed.
Expr divide_by_any(Expr a, Expr b) {
  const Expr scale = select(abs(b) > 0x1p126, b.builder().constant(f32, 0.25), 1);
  return (a * scale) / (b * scale);
}

Expr dot_by_bytes(Expr a, Expr b, Expr sum) {
  for (uint32_t above = 0; above < 32; above += 8)
    sum = bitcast(i32, a << above >> 24) * bitcast(i32, b << above >> 24) + sum;
  return sum;
}

/// Coefficients from the highest power down.
Expr polynomial(Expr x, std::initializer_list<double> coefficients) {
  Expr sum;
  for (const double coefficient : coefficients)
    sum = sum.empty() ? Expr(coefficient) : fma(sum, x, coefficient);
  return sum;
}

/// An odd function from its value at |x|, or from its series where that would cancel.
Expr odd_function(Expr x, double series_below, std::initializer_list<double> series,
                  Expr at_magnitude) {
  return select(abs(x) < series_below, x * polynomial(x * x, series),
                select(x < 0, -at_magnitude, at_magnitude));
}

/// Drivers divide two exponentials, which overflow.
Expr bounded_tanh(Expr x) {
  const Expr decay = exp(abs(x) * -2);
  const Expr far = select(abs(x) > 10, 1.0F, (1 - decay) / (1 + decay));
  return odd_function(x, 0.4, {-1382.0 / 155925, 62.0 / 2835, -17.0 / 315, 2.0 / 15, -1.0 / 3, 1},
                      far);
}

/// Formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
Expr approximate_erf(Expr x) {
  constexpr double kSlope = 2 * std::numbers::inv_sqrtpi;
  const Expr t = 1 / fma(min(abs(x), 8), 0.3275911, 1);
  const Expr far =
      1 - t * polynomial(t, {1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592}) *
              exp(-(x * x));
  return odd_function(
      x, 0.5, {-kSlope / 1320, kSlope / 216, -kSlope / 42, kSlope / 10, -kSlope / 3, kSlope}, far);
}

class ArithmeticLowering {
 public:
  explicit ArithmeticLowering(LegalProgram& legal)
      : legal_(legal),
        source_(legal.program),
        facts_(analyse(source_)),
        uses_(source_.nodes.size()),
        builder_(source_.name),
        rewriter_(source_, builder_) {
    for (const Id operand : source_.operands) ++uses_[operand];
  }

  Program run() {
    rewriter_.replay(0, Id(source_.nodes.size()),
                     [this](Id id, std::span<const Expr> operands) { return lower(id, operands); });
    return rewriter_.finish();
  }

 private:
  std::optional<Expr> lower(Id id, std::span<const Expr> operands) {
    const Node& node = source_.nodes[id];
    if (!is_arithmetic(node.op)) return std::nullopt;
    const Expr a = operands.front();
    const Expr b = operands.back();
    if (node.op == Opcode::shl || node.op == Opcode::shr) return apply(node.op, {a, b & 31});
    if (node.type != f32 && (node.op == Opcode::div || node.op == Opcode::rem))
      return guarded_division(node.op, a, b);
    if (node.op == Opcode::cast && node.type == boolean)
      return (a.type() == f32 ? bitcast(u32, a) << 1 : a) != 0;
    if ((node.op == Opcode::dot4 || node.op == Opcode::dot4_mixed) && !legal_.target.int8_dot) {
      note_emulated(legal_, "packed dot products, byte by byte");
      return dot_by_bytes(a, operands[1], b);
    }
    if (legal_.target.api == Api::cuda) return std::nullopt;
    if ((node.flags & Node::kStrict) != 0) return strict(node.op, a, b);
    return for_vulkan(id, a, b);
  }

  std::optional<Expr> for_vulkan(Id id, Expr a, Expr b) {
    const Node& node = source_.nodes[id];
    switch (node.op) {
      case Opcode::add:
      case Opcode::sub: return node.type == f32 ? fuse(id) : std::nullopt;
      case Opcode::div:
        if (profile_of(legal_.target).full_range_division) return std::nullopt;
        return divide_by_any(a, b);
      case Opcode::tanh: return bounded_tanh(a);
      case Opcode::erf: return approximate_erf(a);
      case Opcode::sin:
      case Opcode::cos: return apply(node.op, {reduce_angle(a)});
      case Opcode::is_nan: return test_nan(a);
      case Opcode::unpack_f16:
      case Opcode::pack_f16:
        if (legal_.target.exact_f16) return std::nullopt;
        note_emulated(legal_, "f16 conversions, in integer code");
        return node.op == Opcode::pack_f16 ? soft_pack_f16(a) : soft_unpack_f16(a);
      case Opcode::cast:
        if (a.type() == f32) return saturate(node.type.scalar, a);
        if (node.type != f32 || legal_.target.f32_round_to_even ||
            fits_f32(source_.operands_of(id)[0]))
          return std::nullopt;
        note_emulated(legal_, "rounding of large integers to f32, in integer code");
        return soft_to_f32(a);
      default: return std::nullopt;
    }
  }

  /// The SPIR-V forbids a driver to rearrange arithmetic, and so to fuse it.
  std::optional<Expr> fuse(Id sum) {
    const std::span<const Id> terms = source_.operands_of(sum);
    const auto with_sign = [&](size_t side, Id value) {
      const bool is_subtracted = source_.nodes[sum].op == Opcode::sub && side == 1;
      return is_subtracted ? -rewriter_[value] : rewriter_[value];
    };
    for (const size_t side : {1, 0}) {
      const Node& product = source_.nodes[terms[side]];
      const bool must_stay = product.flags != 0 || product.name != 0 || uses_[terms[side]] != 1;
      if (product.op != Opcode::mul || must_stay) continue;
      const std::span<const Id> factors = source_.operands_of(terms[side]);
      const Expr fused = fma(with_sign(side, factors[0]), rewriter_[factors[1]],
                             with_sign(1 - side, terms[1 - side]));
      return (source_.nodes[sum].flags & Node::kOrdered) != 0 ? in_order(fused) : fused;
    }
    return std::nullopt;
  }

  Expr strict(Opcode op, Expr a, Expr b) {
    note_emulated(legal_, "strict f32 arithmetic, in integer code");
    if (op == Opcode::mul) return soft_mul(a, b);
    if (op == Opcode::div) return soft_div(a, b);
    return soft_add(a, op == Opcode::add ? b : bitcast(f32, bitcast(u32, b) ^ 0x80000000U));
  }

  Expr test_nan(Expr value) const {
    return legal_.target.f32_keeps_specials ? is_nan(value) : soft_is_nan(value);
  }

  /// The facts hold no negative ranges, so a sign-extended field is known by its shift.
  bool fits_f32(Id integer) const {
    return facts_[integer].high <= 1U << 24 ||
           (source_.nodes[integer].op == Opcode::shr &&
            facts_[source_.operands_of(integer)[1]].is_constant() &&
            (facts_[source_.operands_of(integer)[1]].low & 31) >= 8);
  }

  Expr saturate(Scalar type, Expr value) const {
    const double limit = type == i32 ? 0x1p31 : 0x1p32;
    const Expr inside = cast(type, clamp(value, type == i32 ? -limit : 0, limit * (1 - 0x1p-24)));
    return select(test_nan(value), 0, select(value >= limit, limit - 1, inside));
  }

  /// The same angle within ±π, the only range that Vulkan promises. The significand times the
  /// window of 1/2π that the exponent picks is the fraction of a turn, however large the angle.
  Expr reduce_angle(Expr angle) {
    constexpr std::array<double, 7> kInverseTwoPi = {0,          0x28be60db, 0x9391054a, 0x7f09d5f4,
                                                     0x7d4d3770, 0x36d8a566, 0x4f10e410};
    if (!inverse_two_pi_) inverse_two_pi_ = builder_.table("inverse_two_pi", u32, kInverseTwoPi);
    const Expr bits = bitcast(u32, angle);
    const Expr exponent = bits >> 23 & 0xff;
    const Expr position = max(exponent, 118) - 118;
    const auto window = [&](uint32_t word) {
      const Expr index = position / 32 + word;
      return inverse_two_pi_->load(index) << (position & 31) |
             inverse_two_pi_->load(index + 1) >> 1 >> (~position & 31);
    };
    const Expr significand = (bits & 0x7fffff) | 0x800000;
    const Expr turns = bitcast(i32, significand * window(0) + mul_high(significand, window(1)));
    const Expr reduced = cast(f32, select(angle < 0, -turns, turns)) * (std::numbers::pi * 0x1p-31);
    return select(exponent == 0xff, std::numeric_limits<float>::quiet_NaN(),
                  select(abs(angle) < 3.14159, angle, reduced));
  }

  LegalProgram& legal_;
  const Program& source_;
  std::vector<Facts> facts_;
  std::vector<uint32_t> uses_;
  Builder builder_;
  Rewriter rewriter_;
  std::optional<Memory> inverse_two_pi_;
};

}  // namespace

void lower_arithmetic(LegalProgram& legal) { legal.program = ArithmeticLowering(legal).run(); }

}  // namespace heddle::detail::inline codegen
