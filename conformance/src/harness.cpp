#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <future>

#include "format_cases.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "results.hpp"
#include "trial.hpp"

namespace heddle {
namespace {

using namespace detail;
using Status = CaseResult::Status;

struct Job {
  Trial* trial = nullptr;  ///< Null if the result is already known.
  const Device* device = nullptr;
  Schedule schedule;
  CaseResult result;
};

class Harness {
 public:
  Harness(const Registry& registry, const std::vector<Device>& devices,
          const ConformanceOptions& options)
      : registry_(registry), devices_(devices), options_(options) {
    for (const OpEntry* op : matching_ops(registry, options.ops)) plan_op(*op);
    if (options.schedule && !any_of_the_kind_ && !trials_.empty())
      reject("no case has a schedule of the kind '{}' here", options.schedule->kind);
    if (jobs_.empty() && report_.not_sampled == 0)
      reject("no case matches '{}'. {}", options.cases, suggest(options.cases, case_names_));
  }

  ConformanceReport run() {
    std::vector<std::future<void>> helpers;
    for (uint32_t i = 1; i < options_.threads; ++i)
      helpers.push_back(std::async(std::launch::async, [this] { work(); }));
    work();
    for (std::future<void>& helper : helpers) helper.get();
    for (Job& job : jobs_) report_.results.push_back(std::move(job.result));
    return std::move(report_);
  }

 private:
  void plan_op(const OpEntry& op) {
    const size_t earlier = case_names_.size();
    for (const Case& definition : op.cases ? op.cases() : std::vector<Case>())
      plan_case(op, definition);
    for (const Element& format : added_formats(registry_.formats)) {
      for (const Case& definition : format_cases(op, format, registry_.formats))
        plan_case(op, definition, &format);
    }
    if (case_names_.size() == earlier)
      jobs_.push_back(
          {.result = {.op = op.id, .status = Status::skipped, .message = "the op has no cases"}});
  }

  void plan_case(const OpEntry& op, const Case& definition, const Element* format = nullptr) {
    if (!matches_glob(options_.cases, case_names_.emplace_back(definition.name))) return;
    Trial* trial = nullptr;
    for (const Device& device : devices_) {
      CaseResult planning{op.id, definition.name, device.info().id};
      record_errors(planning, [&] {
        if (format != nullptr) require_random_data(*format);
        if (trial == nullptr)
          trial = &trials_.emplace_back(op, definition, registry_.formats, options_.seed);
        plan_runs(*trial, device);
      });
      if (planning.status != Status::passed) jobs_.push_back({.result = planning});
    }
  }

  void plan_runs(Trial& trial, const Device& device) {
    std::vector<Schedule> schedules = trial.schedules(device.target());
    if (options_.schedule) {
      // A kind may suit only some cases, as matrix units suit only some types.
      if (std::ranges::count(schedules, options_.schedule->kind, &Schedule::kind) == 0) {
        fail(ErrorKind::unsupported, "it has no schedule of the kind '{}'",
             options_.schedule->kind);
      }
      any_of_the_kind_ = true;
      schedules = {*options_.schedule};
    }
    for (const Schedule& schedule : schedules) {
      CaseResult result{trial.op().id, trial.definition().name, device.info().id,
                        to_string(schedule)};
      result.command = fmt::format(
          "heddle conform {} --case {} --device {} --schedule {} --seed {}", shell_word(result.op),
          shell_word(result.name), result.device, shell_word(result.schedule), options_.seed);
      const bool required = !trial.definition().golden.empty() && &schedule == &schedules.front();
      const double draw =
          double(std::stoul(digest(result.command).substr(0, 8), nullptr, 16)) * 0x1p-32;
      if ((required || draw < options_.sample) && (!options_.wanted || options_.wanted(result))) {
        jobs_.push_back({&trial, &device, schedule, result});
      } else {
        ++report_.not_sampled;
      }
    }
  }

  void work() {
    for (size_t index = next_++; index < jobs_.size(); index = next_++) {
      Job& job = jobs_[index];
      if (job.trial != nullptr) run_job(job);
      const std::scoped_lock lock(mutex_);
      if (options_.on_result) options_.on_result(job.result, ++done_, jobs_.size());
    }
  }

  void run_job(Job& job) const {
    CaseResult& result = job.result;
    const auto start = std::chrono::steady_clock::now();
    const std::optional<ErrorKind> error = record_errors(result, [&] {
      result.message = job.trial->run(*job.device, job.schedule);
      if (result.message.empty() && !job.trial->doubt().empty())
        result.message = "inconclusive: " + job.trial->doubt();
      if (!result.message.empty()) result.status = Status::failed;
    });
    if (options_.schedule && error == ErrorKind::input) throw Error(*error, result.message);
    // An op that offers a schedule for a target has promised that it fits.
    if (error == ErrorKind::unsupported && !options_.schedule && job.trial->op().schedules)
      result.status = Status::failed;
    result.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (result.status == Status::passed && !job.trial->op().reference)
      result.message = "the op has no host reference, so the reference device stood in";
  }

  const Registry& registry_;
  const std::vector<Device>& devices_;
  const ConformanceOptions& options_;
  std::vector<std::string> case_names_;
  std::deque<Trial> trials_;
  std::vector<Job> jobs_;
  ConformanceReport report_;
  std::atomic<size_t> next_ = 0;
  std::mutex mutex_;
  size_t done_ = 0;
  bool any_of_the_kind_ = false;
};

}  // namespace

ConformanceReport run_conformance(const Registry& registry, const std::vector<Device>& devices,
                                  const ConformanceOptions& options) {
  if (devices.empty()) reject("conformance needs a device");
  return Harness(registry, devices, options).run();
}

}  // namespace heddle
