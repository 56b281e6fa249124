#include "gpu_check/supervisor.hpp"

#include <unistd.h>

#include <csignal>

#include "testing/support.hpp"

using namespace heddle;
using namespace heddle::tools;
using testing::occurrences;

namespace {

Json hang() {
  while (true) pause();
}

}  // namespace

TEST_CASE("a step that fails, crashes or exits costs only itself", "[gpu-check]") {
  Supervisor supervisor(600);
  bool is_spoilt = false;
  const std::vector<std::function<Json()>> works = {
      [&]() -> Json {
        is_spoilt = true;
        throw Error(ErrorKind::device_lost, "it is lost \xff");
      },
      [] { return Json(std::raise(SIGKILL)); }, []() -> Json { _exit(0); },
      []() -> Json { throw Error(ErrorKind::out_of_memory, "no room"); },
      [&] { return Json{{"is_spoilt", is_spoilt}, {"long", std::string(1 << 20, 'x')}}; }};
  std::vector<Json> results;
  const auto script = [&] {
    for (size_t i = 0; i < works.size(); ++i) supervisor.take({{{"step", i}}}, works[i]);
    throw Error(ErrorKind::device, "between steps");
  };
  CHECK(supervisor.run(script, [&](const Json& result) { results.push_back(result); }) ==
        "between steps");

  REQUIRE(results.size() == works.size());
  const std::vector<std::string> problems = {"it is lost", "signal 9", "status 0", "no room"};
  for (size_t i = 0; i < problems.size(); ++i) {
    CHECK(results[i].at("step") == i);
    CHECK(occurrences(results[i].value("problem", ""), problems[i]) == 1);
    CHECK(results[i].at("failed") == (i < 3));
  }
  CHECK(results[4].at("is_spoilt") == false);
  CHECK(results[4].value("long", "").size() == 1 << 20);
}

TEST_CASE("a kind that keeps hanging is given up, and the others go on", "[gpu-check]") {
  // Only the steps that hang are short of time.
  constexpr double kPatience = 600, kShortfall = 0.05 - kPatience;
  Supervisor supervisor(kPatience);
  std::vector<Json> results;
  const auto script = [&] {
    for (int i = 0; i < 4; ++i) {
      supervisor.take({{{"step", i}}, "bad", i < 3 ? kShortfall : 0}, hang);
      supervisor.take({{{"other", i}}, "good"}, [] { return Json{{"ms", 1}}; });
    }
  };
  CHECK_FALSE(supervisor.run(script, [&](const Json& result) { results.push_back(result); }));
  REQUIRE(results.size() == 8);
  for (size_t i = 0; i < 4; ++i) {
    CHECK(occurrences(results[2 * i].value("problem", ""), i < 3 ? "it hung" : "bad has hung") ==
          1);
    CHECK(results[2 * i + 1].contains("ms"));
  }
  CHECK(occurrences(Supervisor(0.05).run(hang, {}).value_or(""), "it hung") == 1);
}
