// Sizes as expressions.
#include <algorithm>
#include <random>

#include "heddle/tensor/view.hpp"
#include "testing/support.hpp"

using namespace heddle;

namespace {

/// An expression, beside its values at each of some sizes, as plain arithmetic gives them.
struct Evaluated {
  Dim dim;
  std::vector<int64_t> values;
};

Evaluated random_step(std::mt19937& random, const Evaluated& a, const Evaluated& b) {
  const auto each = [&](const Dim& dim, int64_t (*op)(int64_t, int64_t)) {
    Evaluated made{dim};
    for (size_t i = 0; i < a.values.size(); ++i)
      made.values.push_back(op(a.values[i], b.values[i]));
    return made;
  };
  using N = int64_t;
  switch (random() % 12) {
    case 0:
    case 1: return each(a.dim + b.dim, [](N x, N y) { return x + y; });
    case 2:
    case 3: return each(a.dim * b.dim, [](N x, N y) { return x * y; });
    case 4: return each(a.dim - b.dim, [](N x, N y) { return std::max<N>(x - y, 0); });
    case 5: return each(a.dim / b.dim, [](N x, N y) { return y == 0 ? 0 : x / y; });
    case 6: return each(a.dim % b.dim, [](N x, N y) { return y == 0 ? x : x % y; });
    case 7: return each(min(a.dim, b.dim), [](N x, N y) { return std::min(x, y); });
    case 8: return each(max(a.dim, b.dim), [](N x, N y) { return std::max(x, y); });
    case 9: return each(equal(a.dim, b.dim).holds, [](N x, N y) { return N(x == y); });
    case 10: return each(at_most(a.dim, b.dim).holds, [](N x, N y) { return N(x <= y); });
    default:
      for (size_t i = 0; i < a.values.size(); ++i) {
        if (b.values[i] == 0 || a.values[i] % b.values[i] != 0) return a;
      }
      return each(exact_div(a.dim, b.dim), [](N x, N y) { return x / y; });
  }
}

}  // namespace

TEST_CASE("random expressions keep their values, bounds and divisors in canonical form") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same cases each time.
  for (int trial = 0; trial < 400; ++trial) {
    std::vector<Named<int64_t>> points(6);
    std::vector<Evaluated> pool = {{Dim::named("a", 12)}, {Dim::named("b")}, {Dim::named("c", 40)}};
    for (Named<int64_t>& point : points) {
      // Where `c` is a multiple of 4, a quarter of it is exact.
      point = {{"a", random() % 13}, {"b", trial % 2 + random() % 9}, {"c", 4 * (random() % 11)}};
      for (Evaluated& name : pool) name.values.push_back(point.at(name.dim.name));
    }
    for (const int64_t number : {0, 1, 2, 4, 6}) pool.push_back({number, std::vector(6, number)});
    for (int step = 0; step < 14; ++step) {
      const Evaluated made =
          random_step(random, pool[random() % pool.size()], pool[random() % pool.size()]);
      if (std::ranges::max(made.values) > 10000) continue;
      INFO(to_string(made.dim));
      for (size_t i = 0; i < points.size(); ++i) {
        REQUIRE(made.dim.at(points[i]) == made.values[i]);
        REQUIRE(made.values[i] <= made.dim.most());
        REQUIRE(made.values[i] % made.dim.multiple_of == 0);
      }
      pool.push_back(made);
    }
  }
}

TEST_CASE("two ways to one size give one expression") {
  const Dim b = Dim::named("b", 4), s = Dim::named("s", 512);
  CHECK(b * s * 8 == s * 8 * b);
  CHECK(to_string(b * s * 8) == "b*s*8<=16384");
  CHECK(exact_div(b * s * 8, s * 2) == b * 4);
  CHECK(exact_div(s * 6, 4) * 4 == s * 6);
  CHECK((b + s) * 2 == s + b + b + s);
  CHECK(b + s + 3 - s == b + 3);
  CHECK(s - 1 - 1 == s - 2);
  CHECK(min(s, 4096) == s);
  CHECK(broadcast(broadcast(b, s), b) == broadcast(s, b));
  CHECK(equal(b + 1, b).never());
  CHECK(at_most(b, 4).always());
  CHECK(!divides(32, s).always());
  CHECK((s * 2).most() == 1024);
  CHECK((Dim::named("n") / 2).bound == kMaxDim);
  testing::check_error([&] { (b * s).at({{"b", 1}}); }, {"'s' needs a value"});
  testing::check_error([] { Dim(int64_t{1} << 40) * (int64_t{1} << 40); }, {"too large"});
}

TEST_CASE("a view with named sizes spans what it does at each of them") {
  DimView heads(f16, {Dim::named("h"), Dim::named("n"), 8});
  CHECK(heads.is_contiguous());
  heads.strides = {8, heads.shape[0] * 8, 1};
  CHECK(!heads.is_contiguous());
  CHECK(heads.at({{"h", 3}, {"n", 5}}) == View{f16, {3, 5, 8}, {8, 24, 1}});
  CHECK(heads.extent().at({{"h", 3}, {"n", 5}}) == 120);
  CHECK(heads.extent().at({{"h", 3}, {"n", 0}}) == 0);
}
