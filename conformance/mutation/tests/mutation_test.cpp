// The tester's verdicts, on a kernel whose mutants' meanings are known.
#include <algorithm>

#include "heddle/ops/ops.hpp"
#include "judge.hpp"
#include "mutations.hpp"
#include "testing/support.hpp"

using namespace heddle;
using namespace heddle::mutation;

namespace {

using Body = std::function<Expr(Builder& b, Expr x, Expr i)>;

Expr doubled(Builder&, Expr x, Expr) { return x * 2; }

/// An op that should give y = 2x. Its one case has eight values from 1 to 2.
OpEntry doubling(const Body& body) {
  Registry registry;
  registry.add({
      .id = "test.double",
      .inputs = {{"x"}},
      .infer = [](const OpCall& call) { return std::vector{call.input("x")}; },
      .build =
          [body](const BuildContext& context) {
            Builder b("double", Workgroup{8});
            const Memory x = context.planes(b, "x", Access::read)[0].memory;
            const Memory y = context.planes(b, "y", Access::write)[0].memory;
            y.store(b.local_index(), body(b, x.load(b.local_index()), b.local_index()));
            return std::vector{b.finish()};
          },
      .reference =
          [](const OpCall&, const Named<HostTensor>& inputs) {
            Expected y;
            for (const double value : inputs.at("x").values())
              y.values.emplace_back(value * 2, std::abs(value) / 1000);
            return std::vector{y};
          },
      .cases = [] { return std::vector<Case>{{"eight", {{"x", "f32[8]", data::uniform(1, 2)}}}}; },
  });
  return registry.find("test.double");
}

Subject first_subject(const OpEntry& op) {
  return subjects_of(op, Device::open("reference")).at(0);
}
Program kernel_of(const Body& body) { return first_subject(doubling(body)).kernels().at(0); }

Verdict verdict_on(const Body& mutant, const Body& original = doubled) {
  return judge(first_subject(doubling(original)), kernel_of(original), kernel_of(mutant)).verdict;
}

}  // namespace

TEST_CASE("each verdict is given to a mutant that deserves it") {
  CHECK(verdict_on([](Builder&, Expr x, Expr) { return x * 3; }) == Verdict::caught);
  CHECK(verdict_on([](Builder&, Expr x, Expr) { return abs(x) * 2; }) == Verdict::missed);
  CHECK(verdict_on([](Builder&, Expr x, Expr) { return x * 2.0001F; }) == Verdict::tolerated);
  CHECK(verdict_on([](Builder&, Expr x, Expr) { return x * 4 * 0.5F; }) == Verdict::same_bits);
  CHECK(verdict_on([](Builder&, Expr x, Expr i) { return select(i < 9, x * 2, x); }) ==
        Verdict::same_program);
  CHECK(verdict_on([](Builder& b, Expr x, Expr) {
          const Var sum = b.var(x);
          b.loop(0, 1 << 24, 1,
                 [&](Expr) { b.loop(0, 1 << 24, 1, [&](Expr) { sum.set(sum.get() + x); }); });
          return sum.get();
        }) == Verdict::endless);
}

TEST_CASE("an op that fails with no mutation is an error, not a catch") {
  testing::check_error([] { verdict_on(doubled, [](Builder&, Expr x, Expr) { return x; }); },
                       {"fails 'eight' with no mutation"}, ErrorKind::check);
}

TEST_CASE("each kind of mutation makes the change that it names") {
  const auto exchange = [](bool waits) {
    return [=](Builder& b, Expr x, Expr i) {
      const Memory cells = b.shared("cells", f32, 8);
      cells.store(i, x);
      if (waits) b.barrier();
      return cells.load(i ^ 1);
    };
  };
  const auto check = [](Kind kind, const Body& from, const Body& to) {
    const Program kernel = kernel_of(from);
    CHECK(std::ranges::any_of(mutations_of(kernel, kind), [&](const Mutation& mutation) {
      return simplify(mutate(kernel, mutation)) == simplify(kernel_of(to));
    }));
  };
  const auto below = [](uint32_t limit) {
    return [=](Builder&, Expr x, Expr i) { return select(i < limit, x, -x); };
  };
  check(Kind::barrier, exchange(true), exchange(false));
  check(Kind::bound, below(4), below(5));
  check(Kind::bound, below(4), below(3));
  check(Kind::swap, below(4), [](Builder&, Expr x, Expr i) { return select(i < 4, -x, x); });
  check(Kind::constant, doubled, [](Builder&, Expr x, Expr) { return x * 2.125F; });
}

TEST_CASE("a mutant takes its kernel's place in every op") {
  const Registry registry = builtin_ops();
  for (const auto& [id, op] : registry.ops()) {
    INFO(id);
    Subject subject = first_subject(op);
    const Program kernel = subject.kernels().at(0);
    Program renamed = kernel;
    renamed.name = "mutant";
    const OpEntry mutated = with_mutant(op, kernel, renamed);
    subject.op = &mutated;
    CHECK(subject.kernels().at(0).name == "mutant");
  }
}
