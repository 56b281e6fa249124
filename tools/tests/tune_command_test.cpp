#include "shell.hpp"

using heddle::testing::occurrences;
using heddle::testing::Shell;

namespace {

constexpr const char* kSoftmax = " nn.softmax --in 'x=f32[3,70]' --device reference --json";

}  // namespace

TEST_CASE("run takes its schedule from the file that tune writes") {
  const Shell shell;
  const std::string subject = kSoftmax;
  const nlohmann::json tuned =
      Json::parse(shell.succeeds("tune" + subject + " --seconds 0.3 --tuning t.json"));
  const nlohmann::json& call = tuned["calls"].at(0);
  CHECK(call["call"] == "nn.softmax(x: f32[3,70]) -> f32[3,70]");
  CHECK(call["wrong"].empty());
  const auto schedule = [&](const std::string& more, const std::string& environment = "") {
    return Json::parse(shell.succeeds("run" + subject + more, environment))["schedule"];
  };
  CHECK(schedule(" --tuning t.json --check") == call["schedule"]);
  CHECK(schedule("", "HEDDLE_TUNING_FILE=t.json") == call["schedule"]);
  CHECK(schedule(" --tuning none", "HEDDLE_TUNING_FILE=t.json") == call["rule"]);
  shell.succeeds("tune" + subject + " --seconds 0", "HEDDLE_TUNING_FILE=none");
  CHECK(!std::filesystem::exists(shell.path() / "none"));
}

TEST_CASE("tune refuses bad options before it searches") {
  const Shell shell;
  const std::string subject = kSoftmax;
  shell.fails(2, "tune" + subject + " --schedule rows", "takes no --schedule");
  shell.fails(2, "tune" + subject + " --seconds 86400 --tuning absent/t.json", "absent/t.json");
  shell.fails(2, "run" + subject + " --tuning absent.json", "there is no file absent.json");
  shell.fails(2, "run" + subject + " --tuning .", "is a folder");
  shell.fails(2, "tune math.sum --in 'x=i32[4,9]' --device reference", "--in x=FILE");
  CHECK(occurrences(shell.succeeds("tune math.relu --device reference --tuning none"),
                    "only one schedule") == 1);
}
