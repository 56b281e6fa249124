#include <random>

#include "heddle/ir/detail/draft.hpp"
#include "testing/support.hpp"

using namespace heddle;
using detail::Opcode;

namespace {

std::string program_with(const std::string& body) {
  return "heddle 1\nprogram \"p\" workgroup(64) {\nparam $n: u32\nparam $k: u32 multiple_of=32 "
         "max=4096\nparam $x: f32\n"
         "input @in: u32[$n]\ninout @out: u32[$n]\noutput @real: f32[$n]\ngrid 4u\n" +
         body + "\n}\n";
}

void check_becomes(const std::string& before, const std::string& after) {
  const Program simplified = simplify(parse_program(program_with(before)));
  CHECK(to_text(simplified) == to_text(parse_program(program_with(after))));
  CHECK(simplify(simplified) == simplified);
}

void check_stays(const std::string& body) { check_becomes(body, body); }

}  // namespace

TEST_CASE("constants fold") {
  check_becomes("%a: u32 = mul 6u, 7u\n%b: u32 = div %a, 0u\nstore @out, %a, %b",
                "store @out, 42u, 4294967295u");
}

TEST_CASE("equal values merge, but not across a store to their buffer or out of a block") {
  check_becomes(
      "%1: u32 = load @in, $n\n%2: u32 = load @in, $n\n%3: u32 = mul %1, %2\nstore @out, 0u, %3",
      "%1: u32 = load @in, $n\n%3: u32 = mul %1, %1\nstore @out, 0u, %3");
  check_stays(
      "%1: u32 = load @out, 0u\nstore @out, $n, %1\n%2: u32 = load @out, 0u\nstore @out, 1u, %2");
  check_stays(
      "%c: bool = lt $n, 5u\nif %c {\n%1: u32 = load @in, $n\nstore @out, 0u, %1\n}\n%2: u32 = "
      "load @in, $n\nstore @out, 1u, %2");
}

TEST_CASE("dead variables and the loops that only feed them go") {
  check_becomes(
      "%v: u32 = var 0u\n%i: u32 = for 0u, $n step=1 {\n%1: u32 = get %v\n%2: u32 = add %1, "
      "%i\nset %v, %2\n}\nstore @out, 0u, 1u",
      "store @out, 0u, 1u");
}

TEST_CASE("a loop that runs once, and a branch that ranges decide, dissolve") {
  check_becomes(
      "%v: u32 = var 5u\n%i: u32 = for local_index, 64u step=64 {\n%c: bool = lt group_id.x, "
      "4u\nif %c {\nset %v, %i\n} else {\nbarrier\n}\n}\n%1: u32 = get %v\nstore @out, 0u, %1",
      "store @out, 0u, local_index");
}

TEST_CASE("addresses become a base and a constant") {
  check_becomes(
      "%1: u32 = add $k, 32u\n%2: u32 = div %1, 32u\n%3: u32 = mul %2, 18u\n%4: u32 = rem $k, "
      "16u\nstore @out, %3, %4",
      "%1: u32 = shr $k, 5u\n%2: u32 = mul %1, 18u\n%3: u32 = add %2, 18u\nstore @out, %3, 0u");
  check_stays("%1: u32 = add $n, 32u\n%2: u32 = shr %1, 5u\nstore @out, 0u, %2");
}

TEST_CASE("float arithmetic is not reassociated, and adding zero is kept") {
  check_stays(
      "%1: f32 = add $x, 1f\n%2: f32 = add %1, 2f\n%3: f32 = add %2, 0f\n%4: f32 = sub %3, "
      "%3\nstore @real, 0u, %4");
}

TEST_CASE("a long chain needs no deep stack") {
  Builder b("chain");
  Expr sum = b.param("n");
  for (int i = 0; i < 100000; ++i) sum = sum * 3 + i;
  b.output("out", u32, 1).store(0, sum);
  CHECK(simplify(b.finish()).nodes.size() < 10);
}

// The plain interpreter runs a program as it was written, and every other device as simplified.
TEST_CASE("random integer programs keep their meaning") {
  constexpr std::array kOps = {
      Opcode::add, Opcode::add, Opcode::sub, Opcode::mul,     Opcode::mul,    Opcode::div,
      Opcode::rem, Opcode::min, Opcode::max, Opcode::bit_and, Opcode::bit_or, Opcode::bit_xor,
      Opcode::shl, Opcode::shr, Opcode::shr, Opcode::lt,      Opcode::le,     Opcode::eq};
  constexpr std::array kConstants = {
      0U,  1U,  2U,   3U,       4U,          5U,          8U,          15U,        18U,
      32U, 36U, 255U, 0x10000U, 0x7fffffffU, 0x80000000U, 0xfffffff0U, 0xffffffffU};
  const Device written = Device::open("reference");
  const Device simplified = Device::open("reference:sm_80");
  testing::Words inputs(kConstants.begin(), kConstants.end());
  for (uint32_t i = 0; i < 111; ++i) inputs.push_back(i * 0x9e3779b9);

  for (uint32_t seed = 0; seed < 1500; ++seed) {
    const auto program = [&](const std::vector<Expr>& loaded) {
      std::mt19937 random(seed);
      Builder& b = loaded[0].builder();
      std::vector<Expr> values = {loaded[0], b.local_index(), b.group_id(0), loaded[0] & 0xff0,
                                  b.local_index() * 32};
      const auto earlier = [&] {
        return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 6)];
      };
      for (int i = 0; i < 24; ++i) {
        const Opcode op = kOps[random() % kOps.size()];
        const Scalar type = random() % 3 == 0 ? i32 : u32;
        const Expr left = bitcast(type, earlier());
        const Expr right = random() % 3 == 0
                               ? earlier()
                               : b.constant(u32, kConstants[random() % kConstants.size()]);
        const Expr result = detail::apply(op, {left, bitcast(type, right)});
        const Expr other = earlier();
        values.push_back(
            result.type() == boolean
                ? select(result, bitcast(u32, left), other)
                : bitcast(u32, random() % 16 == 0 ? cast(i32, cast(i8, result)) : result));
      }
      return values;
    };
    INFO("seed " << seed);
    const bool same = testing::map_words(simplified, {inputs}, program) ==
                      testing::map_words(written, {inputs}, program);
    REQUIRE(same);
  }
}

TEST_CASE("parts of one word that are put back where they were are that word") {
  const std::string halves = "%low: u32 = and $n, 65535u\n%high: u32 = shr $n, 16u\n";
  check_becomes(
      halves + "%up: u32 = shl %high, 16u\n%both: u32 = or %low, %up\nstore @out, 0u, %both",
      "store @out, 0u, $n");
  check_stays(
      "%1: u32 = and $n, 65535u\n%2: u32 = shr $n, 16u\n%3: u32 = shl %2, 15u\n%4: u32 = or %1, "
      "%3\nstore @out, 0u, %4");
}

TEST_CASE("a mask drops the terms of a nested sum that cannot reach it") {
  const auto masked = [](const char* factor) {
    return std::string("%1: u32 = mul $n, ") + factor +
           "\n%2: u32 = add $n, %1\n%3: u32 = add %2, 19u\n%4: u32 = and %3, 15u\nstore @out, 0u, "
           "%4";
  };
  check_becomes(masked("16u"), "%1: u32 = add $n, 3u\n%2: u32 = and %1, 15u\nstore @out, 0u, %2");
  check_becomes(masked("8u"),
                "%1: u32 = mul $n, 8u\n%2: u32 = add $n, %1\n%3: u32 = add %2, 3u\n%4: u32 = and "
                "%3, 15u\nstore @out, 0u, %4");
}
