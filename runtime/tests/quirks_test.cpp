// What a known driver gets wrong, and legalisation mends. CTest runs these on SwiftShader too.
#include <cmath>

#include "heddle/codegen/codegen.hpp"
#include "testing/support.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

void on_vulkan(const std::function<void(const Device&)>& test) {
  for (const char* id : {"vulkan", "vulkan:portable"}) {
    INFO("on " << id);
    if (const std::optional<Device> device = try_open(id)) test(*device);
  }
}

/// An index whose load would be 2 GiB past a buffer.
constexpr uint32_t kNoIndex = 1U << 29;

/// Stores the sum of what `body` adds, where `links` is given and `values[i]` is 10 + i.
Program summing(const std::function<void(Builder&, Memory links, Memory values, Var sum)>& body) {
  Builder b("sum", Workgroup{8});
  const Memory links = b.input("links", u32, 4);
  const Memory values = b.input("values", u32, 4);
  const Var sum = b.var(0);
  body(b, links, values, sum);
  b.output("sums", u32, 8).store(b.local_index(), sum.get());
  return b.finish();
}

void check_sum(const Program& program, const Words& links, uint32_t argument, uint32_t sum) {
  on_vulkan([&](const Device& device) {
    CHECK(run(device, program, {links, {10, 11, 12, 13}, Words(8)}, {argument})[2] ==
          Words(8, sum));
  });
}

}  // namespace

TEST_CASE("float functions take NaN, infinity and zero as IEEE 754 does") {
  struct Function {
    const char* name;
    Expr (*device)(Expr);
    float (*host)(float);
  };
  const std::vector<Function> functions = {
      {"exp", heddle::exp, std::exp},
      {"exp2", heddle::exp2, std::exp2},
      {"log", heddle::log, std::log},
      {"log2", heddle::log2, std::log2},
      {"sqrt", heddle::sqrt, std::sqrt},
      {"rsqrt", heddle::rsqrt, [](float x) { return 1 / std::sqrt(x); }},
      {"tanh", heddle::tanh, std::tanh},
      {"erf", heddle::erf, std::erf},
      {"sin", heddle::sin, std::sin},
      {"cos", heddle::cos, std::cos},
      {"floor", heddle::floor, std::floor},
      {"ceil", heddle::ceil, std::ceil},
      {"trunc", heddle::trunc, std::trunc},
      {"round", heddle::round, std::nearbyint},
      {"abs", heddle::abs, std::abs}};
  Words in = {0x7f800001, 0x7fffffff};
  for (const float x : {NAN, HUGE_VALF, 0.0F, 0.25F, 1.0F, 200.0F, 3e38F})
    in.insert(in.end(), {bits(x), bits(-x)});
  on_each_device([&](const Device& device) {
    const auto out = map_words(device, {in}, [&](const std::vector<Expr>& words) {
      std::vector<Expr> results;
      for (const Function& function : functions)
        results.push_back(function.device(bitcast(f32, words[0])));
      return results;
    });
    for (size_t f = 0; f < functions.size(); ++f) {
      for (size_t i = 0; i < in.size(); ++i) {
        const float expected = functions[f].host(as_float(in[i]));
        const float actual = as_float(out[f][i]);
        INFO(functions[f].name << " of " << as_float(in[i]) << " is " << actual);
        CHECK(std::isnan(actual) == std::isnan(expected));
        if (std::isinf(expected)) CHECK(actual == expected);
        if (expected == 0 && std::abs(as_float(in[i])) > 1) CHECK(actual == 0);
        if (std::isfinite(expected)) CHECK(std::isfinite(actual));
      }
    }
  });
}

TEST_CASE("no driver rearranges float arithmetic") {
  const Words in = {bits(0),        bits(0x1p-100F), bits(1.5F),
                    bits(0x1p100F), bits(HUGE_VALF), bits(NAN)};
  const auto formulas = [](auto x) {
    return std::vector{x - x,
                       x + -x,
                       x * 0,
                       0 / x,
                       x + 0x1p30F - 0x1p30F,
                       x * 0x1p100F * 0x1p100F,
                       x * 0x1p-100F * 0x1p-100F,
                       3 - x * 4,
                       x * 8 - 3,
                       0x1p127F / (x + 0x1p127F)};
  };
  on_each_device([&](const Device& device) {
    const auto out = map_words(device, {in}, [&](const std::vector<Expr>& words) {
      return formulas(bitcast(f32, words[0]));
    });
    for (size_t i = 0; i < in.size(); ++i) {
      const std::vector<float> expected = formulas(as_float(in[i]));
      for (size_t f = 0; f < expected.size(); ++f) {
        const bool is_finite = std::isfinite(as_float(in[i])) && !std::isnan(expected[f]);
        if (!is_finite && !device.target().f32_keeps_specials) continue;
        const float actual = as_float(out[f][i]);
        INFO("formula " << f << " of " << as_float(in[i]) << " is " << actual);
        CHECK((std::isnan(expected[f]) ? std::isnan(actual) : actual == expected[f]));
      }
    }
  });
}

TEST_CASE("a loop loads nothing after its last round") {
  const Program program = summing([](Builder& b, Memory links, Memory values, Var sum) {
    b.loop(0, b.param("n"), 1, [&](Expr i) { sum.set(sum.get() + values.load(links.load(i))); });
  });
  check_sum(program, {3, 1, kNoIndex, 0}, 2, 24);
  check_sum(program, {kNoIndex, 0, 0, 0}, 0, 0);
}

TEST_CASE("a loop of no rounds loads nothing after an inner loop") {
  const Program program = summing([](Builder& b, Memory links, Memory values, Var sum) {
    b.loop(0, b.param("n"), 1, [&](Expr i) {
      const Var at = b.var(i);
      b.while_([&] { return links.load(at.get()) != 0; }, [&] { at.set(at.get() + 1); });
      sum.set(sum.get() + values.load(at.get()) + links.load(at.get() + 1));
    });
  });
  check_sum(program, {1, 1, 0, 5}, 0, 0);
  check_sum(program, {1, 1, 0, 5}, 2, 34);
}

TEST_CASE("a branch that no lane takes loads nothing") {
  const Program program = summing([](Builder& b, Memory, Memory values, Var sum) {
    const Expr offset = b.param("offset");
    sum.set(values.load(0));
    b.if_(offset + b.local_index() < 32, [&] { sum.set(values.load_bytes(u32, offset, 4)); });
  });
  check_sum(program, Words(4), 12, 13);
  check_sum(program, Words(4), 4 * kNoIndex, 10);
}

TEST_CASE("a while loop loads nothing after any of its tests fails") {
  const Program program = parse_program(R"(heddle 1
    program "chase" workgroup(8) {
      param $first: u32
      input @links: u32[4u]
      input @values: u32[4u]
      output @sums: u32[8u]
      grid 1u
      %sum: u32 = var 0u
      %at: u32 = var $first
      while {
        %here: u32 = get %at
        %is_inside: bool = lt %here, 4u
        break_unless %is_inside
        %next: u32 = load @links, %here
        %has_next: bool = ne %next, 536870912u
        break_unless %has_next
        %value: u32 = load @values, %next
        %before: u32 = get %sum
        %after: u32 = add %before, %value
        set %sum, %after
        set %at, %next
      }
      %total: u32 = get %sum
      store @sums, local_index, %total
    })");
  check_sum(program, {2, kNoIndex, 1, 0}, 0, 23);
  check_sum(program, Words(4), kNoIndex, 0);
}

TEST_CASE("a card's code has none of the software drivers' guards") {
  const Program program = summing([](Builder& b, Memory links, Memory, Var sum) {
    b.loop(0, b.param("n"), 1,
           [&](Expr i) { sum.set(bitcast(u32, round(exp(log(bitcast(f32, links.load(i))))))); });
  });
  for (const Target& target : known_targets()) {
    INFO(target.name);
    const std::string text = to_text(legalise(program, target).program);
    CHECK((occurrences(text, "select") != 0) == (target.name == "portable"));
    CHECK(occurrences(text, "if ") + occurrences(text, "min ") == 0);
  }
}
