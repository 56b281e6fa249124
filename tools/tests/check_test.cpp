// What `--check`, `bench` and `tune` make of large, indexed and undecidable calls.
#include <algorithm>

#include "heddle/tensor/files.hpp"
#include "shell.hpp"

using namespace heddle;
using nlohmann::json;
using testing::occurrences;
using testing::Shell;

namespace {

constexpr const char* kLongContext =
    "nn.flash_attention --in 'q=f32[1,1,1,16]' --in 'k=f16[1,1,131072,16]' --in "
    "'v=f16[1,1,131072,16]'";

}  // namespace

TEST_CASE("a check that could not fail is inconclusive, in the exit status and in JSON") {
  const Shell shell;
  // Beside 1e9 an f32 has no room for the scores, so any weights are right.
  write_tensors(shell.path() / "mask.npy",
                {{"mask", HostTensor::from_values(parse_type("f32[8]"), std::vector(8, -1e9))}});
  const std::string call =
      " nn.attention --in 'q=f32[1,1,2,4]' --in 'k=f32[1,1,8,4]' --in 'v=f32[1,1,8,4]' --in "
      "mask=mask.npy --device reference";
  for (const char* command : {"run --check", "bench --seconds 0"}) {
    const Shell::Result result = shell.heddle(command + call + " --json");
    CHECK(result.status == 4);
    const json check = json::parse(result.out).at("check");
    CHECK(check.at("passed") == false);
    CHECK(check.at("inconclusive") == "values 10% too large would pass");
  }
  CHECK(occurrences(shell.heddle("run --check" + call).out, "INCONCLUSIVE") == 1);
}

TEST_CASE("a long context is checked and tuned") {
  const Shell shell;
  shell.succeeds(std::string("run --check ") + kLongContext);
  const json tuned = json::parse(
      shell.succeeds(std::string("tune --seconds 0 --tuning none --json ") + kLongContext));
  CHECK(tuned.at("calls").at(0).value("skipped", "").empty());
}

TEST_CASE("a large output is checked by a sample") {
  const json run =
      json::parse(Shell().succeeds("run math.relu --in 'x=f16[2048,1100]' --check --json"));
  CHECK(run.at("check").at("sampled") == true);
  CHECK(run.at("check").at("passed") == true);
}

TEST_CASE("random page tables, lengths and ids are valid ones") {
  const Shell shell;
  shell.write(
      "paged.hd",
      R"(graph paged(q: f32[n,2,8], k: f16[6,4,1,8], v: f16[6,4,1,8], table: i32[2,3], kv_len: i32[2], q_start: i32[3]) -> (y) {
    y = nn.paged_attention(q, k, v, table, kv_len, q_start, causal=bottom_right)
  })");
  for (const std::string subject :
       {"paged.hd --set n=5", "nn.embedding --in 'table=f32[3,4]' --in 'ids=i32[9]'",
        "nn.expert_linear --in 'x=f32[5,8]' --in 'w=f32[4,3,8]' --in 'ids=i32[5,2]'"}) {
    shell.succeeds("run " + subject + " --check --out y=y.npy --device reference");
    CHECK(std::ranges::count(TensorFile(shell.path() / "y.npy").read().values(), 0) == 0);
  }
}
