// The rule's choices for a CPU, which docs/benchmarks.md times.
#include "heddle/ops/parts.hpp"
#include "testing/support.hpp"

using namespace heddle;

namespace {

Schedule choice(const MatmulProblem& problem) {
  Target cpu = find_target("portable");
  cpu.cpu_class = true;
  return matmul_schedules(problem, cpu).at(0);
}

}  // namespace

TEST_CASE("a CPU takes a linear's rows at most eight at a time, in even shares") {
  for (const auto& [rows, share] : {std::pair{0, 1}, {1, 1}, {8, 8}, {9, 5}, {17, 6}, {128, 8}}) {
    CAPTURE(rows);
    const Schedule schedule = choice({1, rows, 1024, 1024, true, f32, parse_element("q4_0")});
    CHECK(schedule.kind == "rows");
    CHECK(int(schedule["m"]) == share);
  }
}

TEST_CASE("a CPU takes tiles for many rows of integers, or where b runs along N") {
  CHECK(choice({1, 128, 1024, 1024, true, i8, i8}).kind == "tiled");
  CHECK(choice({1, 128, 1024, 1024, false, f32, f32}).kind == "tiled");
}
