// The expected values are worked out from the semantics in the PTX manual.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "simulator.hpp"

using namespace heddle::testing;

namespace {

using Cases = std::vector<std::pair<std::string, uint64_t>>;

/// Each case leaves its result in one of %r0, %h0, %w0 and %p0.
void check_results(const Cases& cases) {
  const Simulator simulator("sm_90a");
  for (const auto& [code, expected] : cases) {
    INFO(code);
    const auto uses = [&, &text = code](const char* name) { return occurrences(text, name) != 0; };
    const std::string store = uses("%w0")   ? "st.global.u64 [%buffer], %w0;"
                              : uses("%h0") ? "st.global.u16 [%buffer], %h0;"
                              : uses("%p0") ? "@%p0 st.global.u32 [%buffer], 1;"
                                            : "st.global.u32 [%buffer], %r0;";
    const Words words = simulator.run(code + store, {0, 0}, {.threads = 1}).words;
    CHECK(fmt::format("{:#x}", words[0] | uint64_t{words[1]} << 32) ==
          fmt::format("{:#x}", expected));
  }
}

struct Format {
  std::string name;
  int fraction_bits;
  int bias;
  uint32_t largest;
  uint32_t sign;

  float value(uint32_t code) const {
    const int exponent = int(code >> fraction_bits);
    const uint32_t fraction = code & ((1U << fraction_bits) - 1);
    return std::ldexp(float(fraction + (exponent == 0 ? 0 : 1U << fraction_bits)),
                      std::max(exponent, 1) - bias - fraction_bits);
  }
};

/// `code` turns %r1 into %r0.
Words transform_words(const Simulator& simulator, const std::string& code, Words words) {
  const size_t count = words.size();
  words.resize((count + 255) / 256 * 256);
  const std::string body =
      "mov.u32 %r2, %ctaid.x; mad.wide.u32 %mine, %r2, 1024, %mine;"
      "ld.global.u32 %r1, [%mine];" +
      code + "st.global.u32 [%mine], %r0;";
  words = simulator.run(body, words, {256, unsigned(words.size() / 256)}).words;
  words.resize(count);
  return words;
}

size_t first_difference(const Words& a, const Words& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

/// Tries each code, the point halfway to the next, and the floats on both sides of that.
void check_narrowing(const Simulator& simulator, const Format& format, const std::string& rounding,
                     bool is_negative) {
  const bool is_nearest = rounding == "rn";
  const bool is_outward = rounding == (is_negative ? "rm" : "rp");
  Words inputs;
  Words expected;
  const auto add = [&](uint32_t input, uint32_t code) {
    inputs.push_back(input | (is_negative ? 1U << 31 : 0));
    expected.push_back(code | (is_negative ? format.sign : 0));
  };
  for (uint32_t code = 0; code < format.largest; ++code) {
    const uint32_t middle = bits(format.value(code) / 2 + format.value(code + 1) / 2);
    add(bits(format.value(code)), code);
    add(middle - 1, code + is_outward);
    add(middle, code + (is_nearest ? code % 2 : is_outward));
    add(middle + 1, code + (is_nearest || is_outward));
  }
  const std::string convert =
      format.sign == 0x80
          ? fmt::format("cvt.rn.satfinite.{}x2.f32 %h0, 0f00000000, %r1;", format.name)
          : fmt::format("cvt.{}.{}.f32 %h0, %r1;", rounding, format.name);
  INFO(convert << (is_negative ? " negative" : ""));
  CHECK(first_difference(transform_words(simulator, convert + "cvt.u32.u16 %r0, %h0;", inputs),
                         expected) == expected.size());
}

const std::vector<Format> kFormats = {{"f16", 10, 15, 0x7bff, 0x8000},
                                      {"bf16", 7, 127, 0x7f7f, 0x8000},
                                      {"e4m3", 3, 7, 0x7e, 0x80},
                                      {"e5m2", 2, 15, 0x7b, 0x80}};

}  // namespace

TEST_CASE("integer arithmetic") {
  check_results({
      {"add.s32 %r0, 0x7fffffff, 1;", 0x80000000},
      {"add.s64 %w0, 0xffffffff, 1;", 0x100000000},
      {"sub.s16 %h0, 1, 2;", 0xffff},
      {"mul.lo.s16 %h0, -1, -1;", 1},
      {"mul.hi.s32 %r0, -2, 3;", 0xffffffff},
      {"mul.hi.u32 %r0, 0xfffffffe, 3;", 2},
      {"mul.hi.u64 %w0, 0x8000000000000000, 6;", 3},
      {"mul.wide.s32 %w0, -2, 3;", uint64_t(-6)},
      {"mul.wide.u16 %r0, 0xffff, 0xffff;", 0xfffe0001},
      {"mad.wide.u32 %w0, 0x80000000, 4, 5;", 0x200000005},
      {"mad.lo.s32 %r0, -3, 4, 20;", 8},
      {"div.s32 %r0, -7, 2;", uint32_t(-3)},
      {"div.s32 %r0, 0x80000000, -1;", 0x80000000},
      {"rem.s32 %r0, -7, 3;", uint32_t(-1)},
      {"rem.u32 %r0, -7, 10;", 9},
      {"min.s32 %r0, -1, 1;", 0xffffffff},
      {"min.u32 %r0, -1, 1;", 1},
      {"max.s16 %h0, 0x8000, 1;", 1},
      {"abs.s32 %r0, -5;", 5},
      {"neg.s64 %w0, 1;", ~uint64_t{0}},
      {"dp4a.s32.s32 %r0, 0xff02fd04, 0x05fa0708, 100;", 100 - 5 - 12 - 21 + 32},
      {"dp2a.lo.u32.u32 %r0, 0xffff0002, 0x09090103, 1;", 0x10006},
      {"dp2a.hi.s32.s32 %r0, 0xffff0002, 0x05fe0909, 1;", uint32_t(1 - 4 - 5)},
      {"sad.s32 %r0, -3, 4, 10;", 17},
      {"dp4a.u32.s32 %r0, 0xff000000, 0xff000000, 0;", uint32_t(-255)},
  });
}

TEST_CASE("logic, shifts and fields") {
  check_results({
      {"shl.b32 %r0, 1, 32;", 0},
      {"shl.b64 %w0, 3, 31;", 0x180000000},
      {"shr.s32 %r0, 0x80000000, 40;", 0xffffffff},
      {"shr.u32 %r0, 0x80000000, 31;", 1},
      {"not.b16 %h1, 0; shr.u16 %h0, %h1, 8;", 0xff},
      {"shf.l.wrap.b32 %r0, 0x89abcdef, 0x01234567, 40;", 0x23456789},
      {"shf.r.wrap.b32 %r0, 0x89abcdef, 0x01234567, 8;", 0x6789abcd},
      {"shf.r.clamp.b32 %r0, 0x89abcdef, 0x01234567, 40;", 0x01234567},
      {"bfe.u32 %r0, 0xabcd, 4, 8;", 0xbc},
      {"bfe.s32 %r0, 0xabcd, 4, 8;", 0xffffffbc},
      {"bfe.s32 %r0, 0x80000000, 28, 8;", 0xfffffff8},
      {"bfe.s32 %r0, -1, 4, 0;", 0},
      {"bfi.b32 %r0, 0x1234, 0xffffffff, 8, 8;", 0xffff34ff},
      {"bfi.b64 %w0, 1, 2, 32, 32;", 0x100000002},
      {"prmt.b32 %r0, 0x33221100, 0x77665544, 0x7140;", 0x77114400},
      {"prmt.b32 %r0, 0x00007f80, 0, 0x9180;", 0x007fff80},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a;", 0x6a},
      {"lop3.b32 %r0, 0x1234, 0x0f0f, 0x6400, 0xea;", 0x6604},
      {"bmsk.clamp.b32 %r0, 4, 40;", 0xfffffff0},
      {"bmsk.wrap.b32 %r0, 4, 40;", 0xff0},
      {"szext.wrap.s32 %r0, 0x1c, 4;", 0xfffffffc},
      {"popc.b64 %r0, 0xf00000001;", 5},
      {"clz.b32 %r0, 0;", 32},
      {"brev.b32 %r0, 6;", 0x60000000},
      {"bfind.s32 %r0, -16;", 3},
      {"bfind.shiftamt.u32 %r0, 16;", 27},
      {"mov.pred %p1, -1; not.pred %p2, %p1; xor.pred %p0, %p1, %p2;", 1},
      {"mov.b64 {%r1, %r2}, 0x100000002; mov.b64 %w0, {%r2, %r1};", 0x200000001},
      {"mov.b32 {_, %h0}, 0x12345678;", 0x1234},
  });
}

TEST_CASE("f32 and f64 arithmetic") {
  check_results({
      // (1 + 2⁻¹²)² − (1 + 2⁻¹¹) is 2⁻²⁴, which a rounded product loses.
      {"fma.rn.f32 %r0, 0f3F800800, 0f3F800800, 0fBF801000;", 0x33800000},
      {"add.rn.f32 %r0, 1.0, 0f30000000;", 0x3f800000},
      {"add.rp.f32 %r0, 1.0, 0f30000000;", 0x3f800001},
      {"sub.rz.f32 %r0, 1.0, 0f30000000;", 0x3f7fffff},
      {"fma.rm.f32 %r0, -1.0, 1.0, 0fB0000000;", 0xbf800001},
      {"div.rn.f32 %r0, 1.0, 3.0;", 0x3eaaaaab},
      {"div.rz.f32 %r0, 1.0, 3.0;", 0x3eaaaaaa},
      {"div.approx.f32 %r0, 0f7F000000, 0f7F000000;", 0},
      {"mul.f32 %r0, 0f00800000, 0.5;", 0x00400000},
      {"mul.ftz.f32 %r0, 0f80800000, 0.5;", 0x80000000},
      {"add.sat.f32 %r0, 0.75, 0.75;", 0x3f800000},
      {"mul.f32 %r0, 0f7F800000, 0.0;", 0x7fffffff},
      {"min.f32 %r0, 0.0, -0.0;", 0x80000000},
      {"max.f32 %r0, 2.0, 0f7FC00000;", 0x40000000},
      {"max.f32 %r0, 0f7FC00000, 2.0;", 0x40000000},
      {"max.NaN.f32 %r0, 2.0, 0f7FC00000;", 0x7fffffff},
      {"copysign.f32 %r0, -1.0, 2.0;", 0xc0000000},
      {"sqrt.rn.f32 %r0, 2.0;", 0x3fb504f3},
      {"ex2.approx.ftz.f32 %r0, -3.0;", 0x3e000000},
      {"ex2.approx.ftz.f32 %r0, -130.0;", 0},
      {"lg2.approx.f32 %r0, 8.0;", 0x40400000},
      {"rcp.approx.f32 %r0, 4.0;", 0x3e800000},
      {"rsqrt.approx.f32 %r0, 16.0;", 0x3e800000},
      {"fma.rn.f64 %w0, 1.5, 2.0, 1.0e+0;", 0x4010000000000000},
      {"setp.lt.f32 %p0, 0f7FC00000, 1.0;", 0},
      {"setp.ltu.f32 %p0, 0f7FC00000, 1.0;", 1},
      {"setp.ne.f32 %p0, 0f7FC00000, 1.0;", 0},
      {"setp.ge.f32 %p0, -0.0, 0.0;", 1},
      {"setp.lt.s32 %p0, -1, 0;", 1},
      {"setp.lt.u64 %p0, 0x100000000, 1;", 0},
      {"testp.infinite.f32 %p0, 0fFF800000;", 1},
  });
}

TEST_CASE("the caller's rounding mode neither reaches a kernel nor changes") {
  std::fesetround(FE_UPWARD);
  check_results({{"add.f32 %r0, 0f3F800000, 0f30000000;", 0x3f800000},
                 {"add.rm.f32 %r0, 0f3F800000, 0f30000000;", 0x3f800000}});
  const int afterwards = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(afterwards == FE_UPWARD);
}

TEST_CASE("packed f16 and bf16 arithmetic") {
  const auto on = [](const char* opcode, const Words& inputs) {
    std::string moves;
    std::string operands;
    for (size_t i = 0; i < inputs.size(); ++i) {
      moves += fmt::format("mov.b32 %r{}, {};", i + 1, inputs[i]);
      operands += fmt::format(", %r{}", i + 1);
    }
    return fmt::format("{} {} %r0{};", moves, opcode, operands);
  };
  check_results({
      {on("add.f16x2", {0x68003c00, 0x3c004000}), 0x68004200},  // 2048 + 1 is a tie.
      {on("sub.f16x2", {0x64076400, 0x64086408}), 0xbc00c800},
      {on("mul.f16x2", {0x7bff0400, 0x40003800}), 0x7c000200},
      {on("mul.ftz.f16x2", {0x3c000400, 0x40003800}), 0x40000000},
      {on("fma.rn.f16x2", {0x3c013c00, 0x3c014000, 0xbc024200}), 0x00104500},
      {on("fma.rn.relu.f16x2", {0xbc003c00, 0x40004000, 0}), 0x00004000},
      // 1.5 × (1 + 2⁻⁷) is a tie that the tiny addend breaks, though no double holds the sum.
      {on("fma.rn.bf16x2", {0x3fc03fc0, 0x3f813f81, 0x80800000}), 0x3fc13fc2},
      {on("add.bf16x2", {0x43803f80, 0x3f804000}), 0x43804040},
      {on("min.f16x2", {0x7e000000, 0x3c008000}), 0x3c008000},
      {on("max.bf16x2", {0xbf804000, 0x3f803f80}), 0x3f804000},
      {on("neg.f16x2", {0x3c008000}), 0xbc000000},
  });
}

TEST_CASE("conversions at the edges") {
  check_results({
      {"cvt.s32.s8 %r0, 0x180;", 0xffffff80},
      {"cvt.s64.s32 %w0, -2;", uint64_t(-2)},
      {"cvt.u64.u32 %w0, -2;", 0xfffffffe},
      {"cvt.u32.u64 %r0, 0x500000007;", 7},
      {"cvt.sat.s8.s32 %r0, -200;", 0xffffff80},
      {"cvt.sat.u16.s32 %h0, 70000;", 0xffff},
      {"cvt.rzi.s32.f32 %r0, -2.75;", uint32_t(-2)},
      {"cvt.rni.s32.f32 %r0, 2.5;", 2},
      {"cvt.rmi.s32.f32 %r0, -2.25;", uint32_t(-3)},
      {"cvt.rzi.s32.f32 %r0, 0f7F800000;", 0x7fffffff},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0},
      {"cvt.rzi.s64.f32 %w0, 0f7FC00000;", 0x8000000000000000},
      {"cvt.rzi.u32.f32 %r0, -1.0;", 0},
      {"cvt.rzi.u32.f32 %r0, 0f4F000000;", 0x80000000},
      {"cvt.rn.f32.u32 %r0, 0xffffffff;", 0x4f800000},
      {"cvt.rz.f32.u32 %r0, 0xffffffff;", 0x4f7fffff},
      {"cvt.rn.f32.s16 %r0, 0xffff;", 0xbf800000},
      {"cvt.rn.f16.s32 %h0, -2051;", 0xe802},
      {"cvt.rni.f32.f32 %r0, 1.5;", 0x40000000},
      {"cvt.sat.f32.f32 %r0, 0f7FC00000;", 0},
      {"cvt.rp.f32.f64 %r0, 0d3FF0000000000001;", 0x3f800001},
      {"cvt.rn.f16.f32 %h0, 65519.0;", 0x7bff},
      {"cvt.rn.f16.f32 %h0, 65520.0;", 0x7c00},
      {"cvt.rz.f16.f32 %h0, 1.0e+9;", 0x7bff},
      {"cvt.rz.f16.f32 %h0, 0fFF800000;", 0xfc00},
      {"cvt.rn.satfinite.f16.f32 %h0, 0f7F800000;", 0x7bff},
      {"cvt.rn.bf16.f32 %h0, 0f7FC00000;", 0x7fff},
      {"cvt.rn.f16x2.f32 %r0, 1.0, -2.0;", 0x3c00c000},
      {"cvt.rn.relu.bf16x2.f32 %r0, 1.0, -2.0;", 0x3f800000},
      {"cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3f802000},
      {"cvt.rn.tf32.f32 %r0, 0f3F801000;", 0x3f800000},
      {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, 0f7FC00000;", 0x7e7f},
      {"mov.b32 %r1, 0x3c00fc00; cvt.rn.satfinite.e5m2x2.f16x2 %h0, %r1;", 0x3cfb},
      {"mov.b16 %h1, 0x7f38; cvt.rn.f16x2.e4m3x2 %r0, %h1;", 0x7fff3c00},
      {"mov.b16 %h1, 0xfc00; cvt.f32.f16 %r0, %h1;", 0xff800000},
  });
}

TEST_CASE("every f16, bf16 and fp8 value widens exactly") {
  const Simulator simulator("sm_90a");
  for (const Format& format : kFormats) {
    INFO(format.name);
    const std::string convert =
        format.sign == 0x80
            ? fmt::format("cvt.rn.f16x2.{}x2 %r3, %h0; cvt.u16.u32 %h1, %r3; cvt.f32.f16 %r0, %h1;",
                          format.name)
            : fmt::format("cvt.f32.{} %r0, %h0;", format.name);
    const size_t count = 2 * (format.largest + 1);
    const Words codes = words_from(count, [&](uint32_t i) { return i / 2 + i % 2 * format.sign; });
    const Words values =
        words_from(count, [&](uint32_t i) { return bits(format.value(i / 2)) | i % 2 << 31; });
    CHECK(first_difference(transform_words(simulator, "cvt.u16.u32 %h0, %r1;" + convert, codes),
                           values) == count);
  }
}

TEST_CASE("narrowing rounds rightly beside every value") {
  const Simulator simulator("sm_90a");
  for (const Format& format : kFormats)
    for (const std::string rounding : {"rn", "rz", "rm", "rp"})
      for (const bool is_negative : {false, true})
        if (format.sign != 0x80 || rounding == "rn")
          check_narrowing(simulator, format, rounding, is_negative);
}
