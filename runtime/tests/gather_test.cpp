// On a CPU, legalisation turns some loads into one for each lane.
#include <algorithm>

#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::Words;

namespace {

constexpr uint32_t kLanes = 8, kRounds = 5, kNowhere = 1U << 28;

/// Each invocation adds up the row that `rows` names for it. If `skips`, some name none.
Program row_sums(bool skips) {
  Builder b("row_sums", {kLanes});
  b.grid(2);
  const Memory rows = b.input("rows", u32, 2 * kLanes);
  const Memory values = b.input("values", u32, 3 * kRounds);
  const Memory sums = b.output("sums", u32, 2 * kLanes);
  const Expr self = b.group_id(0) * kLanes + b.local_index();
  const Expr row = rows.load(self);
  const Var sum = b.var(0);
  b.loop(
      0, kRounds, 1,
      [&](Expr i) {
        b.if_(skips ? row != kNowhere : true,
              [&] { sum.set(sum.get() + values.load(row * kRounds + i)); });
      },
      Unroll::never);
  sums.store(self, sum.get());
  return b.finish();
}

int64_t loads_on_a_cpu(const Program& program) {
  Target cpu = find_target("rdna2");
  cpu.cpu_class = true;
  cpu.subgroup_size = kLanes;
  return std::ranges::count_if(legalise(program, cpu).program.nodes, detail::is_load,
                               &detail::Node::op);
}

}  // namespace

TEST_CASE("a load is made for each lane only where every lane makes it") {
  CHECK(loads_on_a_cpu(row_sums(false)) == 2 * kLanes);
  CHECK(loads_on_a_cpu(row_sums(true)) == 2);
}

TEST_CASE("each lane gets the values at its own addresses") {
  const Words values = {1, 1, 1, 1, 1, 1, 2, 3, 4, 5, 100, 0, 20, 0, 3};
  const Words totals = {5, 15, 123};
  testing::on_each_device([&](const Device& device) {
    for (const bool skips : {false, true}) {
      Words rows, expected;
      for (uint32_t i = 0; i < 2 * kLanes; ++i) {
        rows.push_back(skips && i % 5 == 0 ? kNowhere : i * i / 2 % 3);
        expected.push_back(rows.back() == kNowhere ? 0 : totals[rows.back()]);
      }
      CHECK(testing::run(device, row_sums(skips), {rows, values, Words(rows.size())})[2] ==
            expected);
    }
  });
}
