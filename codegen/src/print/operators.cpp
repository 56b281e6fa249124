// How each dialect spells the arithmetic that survives legalisation.
#include <algorithm>
#include <array>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "print/dialect.hpp"

namespace heddle::detail {
namespace {

constexpr ScalarSet kAny = 0xffff;
constexpr ScalarSet kBool = only(boolean);
constexpr ScalarSet kFloat = only(f32);
constexpr ScalarSet kSigned = only(i32);
constexpr ScalarSet kNarrow = only(u8) | only(u16);

/// In a pattern `{}` is the next operand, in parentheses if need be, and `{.}` is it bare.
struct Spelling {
  Op op;
  ScalarSet operand;
  std::string_view glsl;
  std::string_view cuda = {};  ///< Empty: as in GLSL.
  ScalarSet result = kAny;
};

// The first row that fits is used. Signed overflow is undefined in C, hence the casts.
// clang-format off
constexpr std::array kSpellings = std::to_array<Spelling>({
    {Op::add, kSigned, "{} + {}", "int(uint({.}) + uint({.}))"},
    {Op::sub, kSigned, "{} - {}", "int(uint({.}) - uint({.}))"},
    {Op::mul, kSigned, "{} * {}", "int(uint({.}) * uint({.}))"},
    {Op::shl, kSigned, "{} << {}", "int(uint({.}) << {})"},
    {Op::neg, kSigned, "-{}", "int(0u - uint({.}))"},
    {Op::abs, kSigned, "abs({.})", "int(__sad({.}, 0, 0u))"},
    {Op::add, kAny, "{} + {}"},
    {Op::sub, kAny, "{} - {}"},
    {Op::mul, kAny, "{} * {}"},
    {Op::div, kAny, "{} / {}"},
    {Op::rem, only(u32), "{} % {}"},
    {Op::neg, kAny, "-{}"},
    {Op::mul_high, kAny, "mul_high({.}, {.})", "__umulhi({.}, {.})"},
    {Op::abs, kFloat, "abs({.})", "fabsf({.})"},
    {Op::min, kFloat, "nmin({.}, {.})", "fminf({.}, {.})"},
    {Op::max, kFloat, "nmax({.}, {.})", "fmaxf({.}, {.})"},
    {Op::min, kAny, "min({.}, {.})"},
    {Op::max, kAny, "max({.}, {.})"},
    {Op::bit_and, kBool, "{} && {}"},
    {Op::bit_or, kBool, "{} || {}"},
    {Op::bit_xor, kBool, "{} != {}"},
    {Op::bit_not, kBool, "!{}"},
    {Op::bit_and, kAny, "{} & {}"},
    {Op::bit_or, kAny, "{} | {}"},
    {Op::bit_xor, kAny, "{} ^ {}"},
    {Op::bit_not, kAny, "~{}"},
    {Op::shl, kAny, "{} << {}"},
    {Op::shr, kAny, "{} >> {}"},
    {Op::popcount, kAny, "uint(bitCount({.}))", "uint(__popc({.}))"},
    {Op::leading_zeros, kAny, "uint(31 - findMSB({.}))", "uint(__clz(int({.})))"},
    {Op::eq, kAny, "{} == {}"},
    {Op::ne, kAny, "{} != {}"},
    {Op::lt, kAny, "{} < {}"},
    {Op::le, kAny, "{} <= {}"},
    {Op::is_nan, kAny, "isnan({.})"},
    {Op::select, kAny, "{} ? {} : {}"},
    {Op::cast, kNarrow, "uint({.})"},
    {Op::cast, kAny, "{} & 255u", {}, only(u8)},
    {Op::cast, kAny, "{} & 65535u", {}, only(u16)},
    {Op::cast, kFloat, "int({.})", "__float2int_rz({.})", kSigned},
    {Op::cast, kFloat, "uint({.})", "__float2uint_rz({.})"},
    {Op::cast, kAny, "float({.})", {}, kFloat},
    {Op::cast, kAny, "int({.})", {}, kSigned},
    {Op::cast, kAny, "uint({.})"},
    {Op::bitcast, kFloat, "floatBitsToInt({.})", "__float_as_int({.})", kSigned},
    {Op::bitcast, kFloat, "floatBitsToUint({.})", "__float_as_uint({.})"},
    {Op::bitcast, kSigned, "intBitsToFloat({.})", "__int_as_float({.})", kFloat},
    {Op::bitcast, kAny, "uintBitsToFloat({.})", "__uint_as_float({.})", kFloat},
    {Op::bitcast, kSigned, "uint({.})"},
    {Op::bitcast, kAny, "int({.})"},
    {Op::unpack_f16, kAny, "float(unpackFloat2x16({.}).x)", "unpack_f16({.})"},
    {Op::pack_f16, kAny, "packFloat2x16(f16vec2({.}, 0.0f))", "pack_f16({.})"},
    {Op::fma, kAny, "fma({.}, {.}, {.})", "fmaf({.}, {.}, {.})"},
    {Op::sqrt, kAny, "sqrt({.})", "sqrtf({.})"},
    {Op::rsqrt, kAny, "inversesqrt({.})", "rsqrtf({.})"},
    {Op::exp, kAny, "exp({.})", "__expf({.})"},
    {Op::exp2, kAny, "exp2({.})", "exp2f({.})"},
    {Op::log, kAny, "log({.})", "logf({.})"},
    {Op::log2, kAny, "log2({.})", "log2f({.})"},
    {Op::tanh, kAny, {}, "tanhf({.})"},
    {Op::erf, kAny, {}, "erff({.})"},
    {Op::sin, kAny, "sin({.})", "sinf({.})"},
    {Op::cos, kAny, "cos({.})", "cosf({.})"},
    {Op::floor, kAny, "floor({.})", "floorf({.})"},
    {Op::ceil, kAny, "ceil({.})", "ceilf({.})"},
    {Op::trunc, kAny, "trunc({.})", "truncf({.})"},
    {Op::round, kAny, "roundEven({.})", "rintf({.})"},
});

constexpr std::array kStrictSpellings = std::to_array<Spelling>({
    {Op::add, kFloat, {}, "__fadd_rn({.}, {.})"},
    {Op::sub, kFloat, {}, "__fsub_rn({.}, {.})"},
    {Op::mul, kFloat, {}, "__fmul_rn({.}, {.})"},
    {Op::div, kFloat, {}, "__fdiv_rn({.}, {.})"},
});
// clang-format on

std::string_view find_pattern(Api api, const Node& node, Scalar operand) {
  const std::span<const Spelling> rows =
      (node.flags & Node::kStrict) != 0 ? std::span<const Spelling>(kStrictSpellings) : kSpellings;
  const auto row = std::ranges::find_if(rows, [&](const Spelling& spelling) {
    return spelling.op == node.op && (spelling.operand & only(operand)) != 0 &&
           (spelling.result & only(node.type.scalar)) != 0;
  });
  if (row == rows.end()) return {};
  return api == Api::cuda && !row->cuda.empty() ? row->cuda : row->glsl;
}

}  // namespace

Code spell(Api api, const Node& node, Scalar operand, std::span<const Code> operands) {
  std::string_view pattern = find_pattern(api, node, operand);
  if (pattern.empty())
    fail(ErrorKind::internal, "{} on {} was not legalised for this target", info(node.op).name,
         operand);
  Code code{.compound = !pattern.ends_with(')')};
  for (const Code& argument : operands) {
    const size_t open = pattern.find('{');
    const size_t close = pattern.find('}');
    code.text.append(pattern.substr(0, open))
        .append(close == open + 1 ? argument.tight() : argument.text);
    pattern.remove_prefix(close + 1);
  }
  code.text += pattern;
  return code;
}

}  // namespace heddle::detail
