// The IR's arithmetic on every device, against docs/ir.md and the host's own hardware.
#include <cfloat>
#include <climits>
#include <cmath>
#include <random>

#include "testing/support.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Function = std::function<Expr(Expr, Expr)>;

struct Row {
  double a, b, expected;
};

/// Checks each row with its operands loaded, and again with them as literals, which fold.
void check_rows(Scalar type, Scalar result, const Function& function,
                const std::vector<Row>& rows) {
  std::vector<Words> columns(2);
  for (const Row& row : rows) {
    columns[0].push_back(to_bits(type, row.a));
    columns[1].push_back(to_bits(type, row.b));
  }
  on_each_device([&](const Device& device) {
    const auto results = map_words(device, columns, [&](const std::vector<Expr>& in) {
      Builder& b = in[0].builder();
      std::vector<Expr> out = {function(bitcast(type, in[0]), bitcast(type, in[1]))};
      for (const Row& row : rows)
        out.push_back(function(b.constant(type, row.a), b.constant(type, row.b)));
      return out;
    });
    for (size_t i = 0; i < rows.size(); ++i) {
      INFO("a = " << rows[i].a << ", b = " << rows[i].b);
      CHECK(from_bits(result, results[0][i]) == rows[i].expected);
      CHECK(from_bits(result, results[1 + i][0]) == rows[i].expected);
    }
  });
}

/// Every class of float, and many with few significant bits, which land on ties.
Words assorted_floats(uint32_t seed, size_t count) {
  const Words special = {0,          0x80000000, 1,          0x80000003, 0x7fffff,   0x800000,
                         0x3f800000, 0xbf800000, 0x7f7fffff, 0x7f800000, 0xff800000, 0x7fc00000};
  std::mt19937 random(seed);
  Words words;
  for (size_t i = 0; i < count; ++i) {
    const auto any = uint32_t(random());
    const uint32_t near_one = (any & 0x81ffffff) | 0x3e000000;
    const std::array kinds = {special[random() % special.size()], any, near_one,
                              near_one & 0xfffff000, any & 0x81ffffff};
    words.push_back(kinds[random() % kinds.size()]);
  }
  return words;
}

bool same_float(uint32_t word, float expected) {
  return std::isnan(expected) ? std::isnan(as_float(word)) : word == bits(expected);
}

/// The nearest of all the type's values, found by search, with ties to the even one.
uint32_t nearest_short_float(Scalar type, double value) {
  const uint32_t infinity = type == f16 ? 0x7c00 : 0x7f80;
  const int fraction = type == f16 ? 10 : 7;
  const auto magnitude = [&](uint32_t code) {
    const int exponent = int(code >> fraction);
    return std::ldexp(code % (1U << fraction) + (exponent > 0 ? 1U << fraction : 0),
                      std::max(exponent, 1) - (type == f16 ? 25 : 134));
  };
  uint32_t below = 0;
  for (uint32_t step = 0x4000; step > 0; step /= 2)
    below += below + step < infinity && magnitude(below + step) <= std::abs(value) ? step : 0;
  const double middle = (magnitude(below) + magnitude(below + 1)) / 2;
  return (std::signbit(value) ? 0x8000 : 0) |
         (below +
          (std::abs(value) > middle || (std::abs(value) == middle && below % 2 == 1) ? 1 : 0));
}

}  // namespace

TEST_CASE("integer division and remainder") {
  const Function divide = [](Expr a, Expr b) { return a / b; };
  const Function remainder = [](Expr a, Expr b) { return a % b; };
  check_rows(
      i32, i32, divide,
      {{-7, 2, -3}, {7, -2, -3}, {-7, -2, 3}, {5, 0, -1}, {-5, 0, -1}, {INT_MIN, -1, INT_MIN}});
  check_rows(i32, i32, remainder,
             {{-1, 768, -1}, {-7, 3, -1}, {7, -3, 1}, {5, 0, 0}, {INT_MIN, -1, 0}});
  check_rows(u32, u32, divide, {{5, 0, UINT_MAX}, {UINT_MAX, 2, INT_MAX}});
  check_rows(u32, u32, remainder, {{5, 0, 0}, {UINT_MAX, 10, 5}});
  check_rows(u32, u32, ceil_div, {{0, 7, 0}, {7, 7, 1}, {8, 7, 2}, {UINT_MAX, 2, 0x80000000}});
}

TEST_CASE("integers wrap and shift counts are masked") {
  check_rows(u32, u32, [](Expr a, Expr b) { return a << b; },
             {{1, 32, 1}, {1, 33, 2}, {3, 31, 0x80000000}});
  check_rows(i32, i32, [](Expr a, Expr b) { return a >> b; },
             {{-8, 1, -4}, {-8, 32, -8}, {INT_MIN, -1, -1}});
  check_rows(i32, i32, [](Expr a, Expr b) { return abs(a + b); },
             {{INT_MAX, 1, INT_MIN}, {-3, 1, 2}});
  check_rows(u32, u32, mul_high, {{UINT_MAX, UINT_MAX, 0xfffffffe}, {0x10000, 0x30000, 3}});
  check_rows(u32, u32, [](Expr a, Expr b) { return popcount(a) * 100 + leading_zeros(b); },
             {{0, 0, 32}, {UINT_MAX, 1, 3231}, {6, UINT_MAX, 200}});
  check_rows(i32, i32,
             [](Expr a, Expr) { return cast(i32, cast(i8, a)) + cast(i32, cast(u16, a)); },
             {{384, 0, -128 + 384}, {-1, 0, 65534}});
}

TEST_CASE("float to integer saturates, and NaN gives 0") {
  for (const Scalar via : {f32, f16}) {
    check_rows(f32, i32, [&](Expr a, Expr) { return cast(i32, cast(i8, cast(via, a))); },
               {{NAN, 0, 0}, {HUGE_VAL, 0, 127}, {510, 0, 127}, {-200, 0, -128}, {-1.75, 0, -1}});
  }
  check_rows(
      f32, i32, [](Expr a, Expr) { return cast(i32, a); },
      {{NAN, 0, 0}, {0x1p31, 0, INT_MAX}, {0x1p31 - 128, 0, 0x1p31 - 128}, {-1e20, 0, INT_MIN}});
  check_rows(f32, u32, [](Expr a, Expr) { return cast(u32, a); },
             {{NAN, 0, 0}, {-1, 0, 0}, {0x1p32, 0, UINT_MAX}, {3e9, 0, 3e9}});
  check_rows(f32, u32, [](Expr a, Expr) { return cast(u32, cast(boolean, a)); },
             {{NAN, 0, 1}, {-0.0, 0, 0}, {1e-44, 0, 1}});
}

TEST_CASE("ties go to even") {
  check_rows(f32, f32, [](Expr a, Expr) { return round(a); },
             {{0.5, 0, 0}, {1.5, 0, 2}, {2.5, 0, 2}, {-3.5, 0, -4}});
  check_rows(f32, f32, [](Expr a, Expr) { return cast(f32, cast(f16, a)); },
             {{2049, 0, 2048}, {2051, 0, 2052}, {65519, 0, 65504}, {65520, 0, HUGE_VAL}});
  check_rows(
      i32, f32, [](Expr a, Expr) { return cast(f32, a); },
      {{0x1000001, 0, 0x1000000}, {-0x1000003, 0, -0x1000004}, {INT_MIN, 0, INT_MIN}, {0, 0, 0}});
  check_rows(u32, f32, [](Expr a, Expr) { return cast(f32, a); },
             {{0x80000081, 0, 0x80000100}, {UINT_MAX, 0, 0x1p32}});
  // Through f32 first, the last bit would be lost and this would be a tie.
  check_rows(i32, f32, [](Expr a, Expr) { return cast(f32, cast(bf16, a)); },
             {{0x40400001, 0, 0x40800000}, {-257, 0, -256}});
}

TEST_CASE("narrowing rounds even when the value is widened again through a variable or an array") {
  const std::vector<Row> rows = {{2049, 1, 2048}, {65520, 1, HUGE_VAL}};
  check_rows(
      f32, f32,
      [](Expr a, Expr b) {
        const Var half = a.builder().var(cast(f16, b));
        a.builder().if_(b > 0, [&] { half.set(cast(f16, a)); });
        return cast(f32, half.get());
      },
      rows);
  check_rows(
      f32, f32,
      [](Expr a, Expr) {
        const Memory pair = a.builder().local("pair", f16, 2);
        pair.store(0, cast(f16, pack(std::array{a, a})));
        return cast(f32, pair.load(0));
      },
      rows);
}

TEST_CASE("min and max pass over NaN, and tanh saturates") {
  check_rows(f32, f32, [](Expr a, Expr b) { return min(a, b) + 10 * max(a, b); },
             {{NAN, 2, 22}, {2, NAN, 22}, {1, 2, 21}});
  check_rows(f32, f32, [](Expr a, Expr) { return tanh(a); },
             {{100, 0, 1}, {-100, 0, -1}, {HUGE_VAL, 0, 1}, {0, 0, 0}});
}

TEST_CASE("literals keep their bits") {
  on_each_device([](const Device& device) {
    const std::vector<float> floats = {1.0F / 3, -0.0F,   HUGE_VALF, NAN,
                                       FLT_MAX,  FLT_MIN, 1e-45F,    7.038531e-26F};
    Builder b("literals", Workgroup{1});
    const Memory reals = b.output("reals", f32, floats.size());
    for (size_t i = 0; i < floats.size(); ++i) reals.store(i, floats[i]);
    b.output("whole", i32, 1).store(0, INT_MIN);
    const auto out = run(device, b.finish(), {Words(floats.size()), {0}});
    for (size_t i = 0; i < floats.size(); ++i) CHECK(same_float(out[0][i], floats[i]));
    CHECK(out[1][0] == 0x80000000);
  });
}

TEST_CASE("strict arithmetic has the host's bits") {
  const std::vector<Words> in = {assorted_floats(1, 100000), assorted_floats(2, 100000)};
  on_each_device([&](const Device& device) {
    const auto out = map_words(device, in, [](const std::vector<Expr>& words) {
      const Expr a = bitcast(f32, words[0]);
      const Expr b = bitcast(f32, words[1]);
      return std::vector{strict_add(a, b), strict_sub(a, b),    strict_mul(a, b),
                         strict_div(a, b), cast(f32, words[0]), cast(f32, bitcast(i32, words[0]))};
    });
    for (size_t i = 0; i < in[0].size(); ++i) {
      const float a = as_float(in[0][i]);
      const float b = as_float(in[1][i]);
      const std::array expected = {a + b, a - b,           a * b,
                                   a / b, float(in[0][i]), float(int32_t(in[0][i]))};
      for (size_t op = 0; op < expected.size(); ++op) {
        if (!same_float(out[op][i], expected[op]))
          FAIL("operation " << op << " on " << a << " and " << b << " gave "
                            << as_float(out[op][i]));
      }
    }
    SUCCEED();
  });
}

TEST_CASE("short floats widen exactly and narrow to the nearest") {
  Words in = assorted_floats(3, 20000);
  for (uint32_t i = 0; i < 0x10000; ++i)
    in.push_back(((i * 0x1000 + 0x33000000) & 0xfffff000) ^ (i % 3 == 0 ? 0 : i));
  on_each_device([&](const Device& device) {
    const auto out = map_words(device, {in}, [](const std::vector<Expr>& words) {
      const auto narrowed = [&](Scalar type) {
        return cast(u32, bitcast(u16, cast(type, bitcast(f32, words[0]))));
      };
      return std::vector{narrowed(f16), narrowed(bf16),
                         cast(f32, bitcast(f16, cast(u16, words[0])))};
    });
    for (size_t i = 0; i < in.size(); ++i) {
      const float value = as_float(in[i]);
      const float widened = as_float(out[2][i]);
      const bool narrows = std::isnan(value)
                               ? (out[0][i] & 0x7fff) > 0x7c00 && (out[1][i] & 0x7fff) > 0x7f80
                               : out[0][i] == nearest_short_float(f16, value) &&
                                     out[1][i] == nearest_short_float(bf16, value);
      const bool widens =
          (in[i] & 0x7fff) > 0x7c00
              ? std::isnan(widened)
              : nearest_short_float(f16, widened) == (in[i] & 0xffff) && (out[2][i] & 0x1fff) == 0;
      if (!narrows || !widens)
        FAIL("the word " << in[i] << " gave " << out[0][i] << ", " << out[1][i] << " and "
                         << widened);
    }
    SUCCEED();
  });
}

TEST_CASE("float functions keep their stated bounds") {
  struct Bounded {
    const char* name;
    Expr (*device)(Expr);
    double (*host)(double);
    double largest;
    double (*bound)(double x, double y);
  };
  const auto absolute = [](double, double) { return 0x1p-11; };
  const auto logarithmic = [](double, double y) {
    return std::max(0x1p-21, 3 * 0x1p-23 * std::abs(y));
  };
  const auto exponential = [](double x, double y) { return (3 + 2 * std::abs(x)) * 0x1p-23 * y; };
  const std::vector<Bounded> functions = {
      {"exp", heddle::exp, std::exp, 80, exponential},
      {"exp2", heddle::exp2, std::exp2, 120, exponential},
      {"log", heddle::log, std::log, 1e30, logarithmic},
      {"log2", heddle::log2, std::log2, 1e30, logarithmic},
      {"sqrt", heddle::sqrt, std::sqrt, 1e30, [](double, double y) { return 5 * 0x1p-23 * y; }},
      {"tanh", heddle::tanh, std::tanh, 100,
       [](double, double y) { return 12 * 0x1p-23 * std::abs(y); }},
      {"erf", heddle::erf, std::erf, 100,
       [](double, double y) { return 16 * 0x1p-23 * std::abs(y); }},
      {"sin", heddle::sin, std::sin, 3e38, absolute},
      {"cos", heddle::cos, std::cos, 3e38, absolute},
  };
  on_each_device([&](const Device& device) {
    for (const Bounded& function : functions) {
      Words in = {bits(std::min(131071.0F, float(function.largest)))};
      for (int i = 0; i < 4000; ++i)
        in.push_back(bits(
            float((i % 2 == 0 ? 1 : -1) * 1e-4 * std::pow(function.largest * 1e4, i / 4000.0))));
      const Words out = map_words(device, {in}, [&](const std::vector<Expr>& words) {
        return std::vector{function.device(bitcast(f32, words[0]))};
      })[0];
      double worst = 0;
      for (size_t i = 0; i < in.size(); ++i) {
        const double expected = function.host(as_float(in[i]));
        const double share =
            std::abs(as_float(out[i]) - expected) / function.bound(as_float(in[i]), expected);
        if (!std::isnan(expected) && !(share <= worst))
          worst = std::isnan(share) ? HUGE_VAL : share;
      }
      INFO(function.name);
      CHECK(worst <= 1);
    }
  });
}
