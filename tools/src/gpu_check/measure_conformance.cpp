// Conformance, a kind of schedule at a time.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "measure.hpp"

namespace heddle::tools {
namespace {

/// Each pass goes up to so many runs of every op on every kind.
constexpr std::array<size_t, 3> kPasses = {4, 32, SIZE_MAX};

using Group = std::pair<std::string, std::string>;  ///< An op, and a kind of schedule.

/// What the parent has been told, and so what a fresh child knows.
struct Record {
  std::map<std::string, Group> planned;  ///< By the command that repeats each run.
  std::set<std::string> finished;
  std::set<Group> lost;  ///< They took a process with them.
};

Json to_message(const CaseResult& run) {
  using enum CaseResult::Status;
  if (run.status == passed) return {{"run", run.command}, {"count", "passed"}};
  return {{"run", run.command},
          {"count", run.status == failed ? "failures" : "skipped"},
          {"text", fmt::format("{} {} '{}': {}\n  {}", run.status == failed ? "FAILED" : "skipped",
                               run.op, run.name, run.message, run.command)}};
}

/// One child's work on a device.
class Prover {
 public:
  Prover(const Bench& bench, Supervisor& supervisor, const Record& record)
      : bench_(bench), supervisor_(supervisor), record_(record), device_(bench.open()) {}

  void run() {
    plan();
    for (size_t pass = 0; pass < kPasses.size(); ++pass) {
      for (const std::string& kind : kinds_) run_kind(pass, kind);
    }
  }

 private:
  struct OutOfTime {};

  ConformanceOptions options_for(const std::string& ops) const {
    return {.ops = ops, .sample = bench_.reduced ? 0.0 : 1.0, .threads = bench_.jobs};
  }

  void plan() {
    Json planned = Json::array();
    ConformanceOptions options = options_for(bench_.ops);
    options.wanted = [&](const CaseResult& run) {
      const std::string kind = parse_schedule(run.schedule).kind;
      if (std::ranges::count(kinds_, kind) == 0) kinds_.push_back(kind);
      runs_[{run.op, kind}].push_back(run.command);
      planned.push_back({run.command, run.op, kind});
      return false;
    };
    // Its results are those of the cases that cannot even be planned.
    const ConformanceReport report = run_conformance(registry_, {device_}, options);
    if (!record_.planned.empty()) return;
    supervisor_.send({{"planned", planned}});
    for (const CaseResult& result : report.results) supervisor_.send(to_message(result));
  }

  /// All ops together fill the cores. Only once that has failed do they go apart, to show which.
  void run_kind(size_t pass, const std::string& kind) {
    if (supervisor_.has_given_up(kind)) return;
    const Json together = {{"pass", pass}, {"kind", kind}};
    std::set<std::string> all;
    for (const auto& [group, commands] : runs_) {
      if (group.second != kind || record_.lost.contains(group)) continue;
      std::set<std::string> due;
      for (size_t i = pass == 0 ? 0 : kPasses[pass - 1];
           i < std::min(kPasses[pass], commands.size()); ++i) {
        if (!record_.finished.contains(commands[i])) due.insert(commands[i]);
      }
      if (supervisor_.has_failed(together))
        take({{{"pass", pass}, {"kind", kind}, {"op", group.first}}, kind}, group.first, due);
      all.merge(due);
    }
    take({together}, bench_.ops, all);
  }

  void take(const Step& step, const std::string& ops, const std::set<std::string>& due) {
    // However short the time, something is run.
    if (due.empty() || (bench_.is_out_of_time() && (has_begun_ || !record_.finished.empty())))
      return;
    has_begun_ = true;
    ConformanceOptions options = options_for(ops);
    options.wanted = [&](const CaseResult& run) { return due.contains(run.command); };
    options.on_result = [&](const CaseResult& run, size_t, size_t) {
      if (!due.contains(run.command)) return;
      // After one kernel's fault every run fails. That ends the step, and none of them is blamed.
      if (run.status == CaseResult::Status::failed) wait_for(device_);
      supervisor_.send(to_message(run));
      if (bench_.is_out_of_time()) throw OutOfTime();
    };
    supervisor_.take(step, [&] {
      try {
        run_conformance(registry_, {device_}, options);
      } catch (const OutOfTime&) {  // NOLINT(bugprone-empty-catch): the parent counts what is left.
      }
      return Json::object();
    });
  }

  const Bench& bench_;
  Supervisor& supervisor_;
  const Record& record_;
  Device device_;
  Registry registry_ = builtin_ops();
  std::vector<std::string> kinds_;
  std::map<Group, std::vector<std::string>> runs_;
  bool has_begun_ = false;
};

/// The parent's counts.
class Tally {
 public:
  explicit Tally(std::string device) : device_(std::move(device)) {}

  void add(const Json& message) {
    if (message.contains("planned")) {
      for (const Json& run : message["planned"])
        record.planned.emplace(run[0], Group(run[1], run[2]));
      counts["out_of_time"] = record.planned.size();
    }
    if (message.contains("run")) {
      raise(message["count"]);
      if (record.planned.contains(message["run"])) record.finished.insert(message["run"]);
      counts["out_of_time"] = record.planned.size() - record.finished.size();
    }
    if (message.contains("text")) counts["problems"].push_back(message["text"]);
    if (message.value("failed", false)) add_loss(message);
    counts["failed"] = counts["failures"] != 0;
  }

  /// Tells the runs that a failure cost from those that the clock did.
  void close(const Supervisor& supervisor) {
    size_t abandoned = 0;
    for (const auto& [command, group] : record.planned) {
      const bool is_lost = record.lost.contains(group) || supervisor.has_given_up(group.second);
      if (is_lost && !record.finished.contains(command)) ++abandoned;
    }
    counts["abandoned"] = abandoned;
    counts["out_of_time"] = record.planned.size() - record.finished.size() - abandoned;
  }

  Record record;
  Json counts = {{"passed", 0},    {"failures", 0},    {"skipped", 0},
                 {"abandoned", 0}, {"out_of_time", 0}, {"problems", Json::array()}};

 private:
  void raise(const std::string& count) { counts[count] = counts[count].get<size_t>() + 1; }

  void add_loss(const Json& step) {
    const std::string kind = step["kind"];
    const std::string problem = step["problem"];
    raise("failures");
    if (!step.contains("op")) {
      counts["problems"].push_back(
          fmt::format("FAILED the {} schedules, whose ops were then run apart: {}", kind, problem));
      return;
    }
    const std::string op = step["op"];
    record.lost.emplace(op, kind);
    counts["problems"].push_back(fmt::format(
        "FAILED {0} on {1}: {2}\n  heddle conform {0} --device {3} --schedule {1} --jobs 1", op,
        kind, problem, device_));
  }

  std::string device_;
};

}  // namespace

Stop measure_conformance(const Bench& bench, Supervisor& supervisor,
                         const Supervisor::Listener& listener) {
  Tally tally(bench.id);
  Stop stop = supervisor.run([&] { Prover(bench, supervisor, tally.record).run(); },
                             [&](const Json& message) {
                               tally.add(message);
                               listener(tally.counts);
                             });
  tally.close(supervisor);
  listener(tally.counts);
  return stop;
}

}  // namespace heddle::tools
