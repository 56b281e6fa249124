#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "../commands.hpp"
#include "../options.hpp"
#include "../output.hpp"
#include "convert.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/file_guard.hpp"
#include "heddle/tensor/files.hpp"
#include "heddle/tensor/format.hpp"
#include "model.hpp"
#include "plan.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

Element parse_target(std::string_view option, const std::string& text, const Formats& formats) {
  const Element element = parse_element(text, formats);
  if (!is_float(element.scalar()))
    reject("{} is {}, and must be a format such as q4_0 or q8s/row, or a float type", option, text);
  return element;
}

HostTensor make_tensor(Conversion& step, uint32_t jobs,
                       const std::function<void(int64_t)>& advance) try {
  advance(step.converts() ? 0 : step.type.count());
  HostTensor tensor = step.entry->read();
  if (!step.converts()) return tensor;
  Converted converted = convert_in_pieces(tensor, step.type.element, jobs, advance);
  step.loss = converted.loss;
  return std::move(converted.tensor);
} catch (const Error& error) {
  detail::fail(error.kind(), "tensor '{}': {}", printable(step.entry->name), error.what());
}

/// Puts off a signal until the half-written file has been removed. A second one acts at once.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      if (std::signal(number, receive) == SIG_IGN) static_cast<void>(std::signal(number, SIG_IGN));
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() {
    if (received_ != 0) static_cast<void>(std::raise(received_));
  }

  static void check() {
    if (received_ != 0) reject("interrupted");
  }

 private:
  static void receive(int number) {
    received_ = number;
    static_cast<void>(std::signal(number, SIG_DFL));
  }

  static inline std::atomic<int> received_ = 0;
};

void write_model(const Options& options, const Metadata& metadata, std::vector<Conversion>& steps) {
  const DeferredSignals signals;
  Progress progress;
  int64_t total = 0;
  int64_t done = 0;
  std::vector<PlannedTensor> tensors;
  for (Conversion& step : steps) {
    total += step.type.count();
    const auto advance = [&](int64_t values) {
      DeferredSignals::check();
      done += values;
      const int64_t percent = done * 100 / std::max<int64_t>(total, 1);
      progress.show(fmt::format("[{:20}] {:3}% {}", std::string(percent / 5, '#'), percent,
                                printable(step.entry->name)));
    };
    if (step.stays_wide) {
      tensors.push_back({step.name, step.type, {}, [&, advance] {
                           advance(step.type.count());
                           return step.entry->read_wide();
                         }});
      continue;
    }
    tensors.push_back(
        {step.name, step.type, [&, advance] { return make_tensor(step, options.jobs, advance); }});
  }
  stream_tensors(options.path, tensors, metadata);
}

void report(const Options& options, const std::vector<Conversion>& steps) {
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows = {
      {"tensor", "was", "format", "error", "largest", "note"}};
  uint64_t bytes_in = 0;
  uint64_t bytes_out = 0;
  for (const Conversion& step : steps) {
    const std::string held = step.entry->read_wide ? "f64" : step.entry->element_name;
    const std::string format = step.stays_wide ? held : to_string(step.type.element);
    const std::string was = held + to_string(step.type.shape);
    bytes_in += step.entry->bytes;
    bytes_out += step.stays_wide ? step.entry->bytes : bytes_of(step.type);
    list.push_back({{"name", step.name},
                    {"from", was},
                    {"type", format + to_string(step.type.shape)},
                    {"format", format},
                    {"fallback", step.is_fallback},
                    {"error", step.loss.relative()},
                    {"largest_error", step.loss.largest_error},
                    {"note", step.note}});
    rows.push_back({printable(step.name), was, format,
                    fmt::format("{:.3g}%", 100 * step.loss.relative()),
                    fmt::format("{:.3g}", step.loss.largest_error)});
    if (!step.note.empty()) rows.back().push_back(step.note);
  }
  const auto converted = std::ranges::count_if(steps, &Conversion::converts);
  const auto fallbacks = std::ranges::count_if(steps, &Conversion::is_fallback);
  if (options.json) {
    return print_json({{"tensors", list},
                       {"converted", converted},
                       {"fallbacks", fallbacks},
                       {"bytes_in", bytes_in},
                       {"bytes_out", bytes_out}});
  }
  print_table(rows);
  fmt::print("\nConverted {} of {} tensors{}: {} became {} in {}\n", converted, steps.size(),
             fallbacks == 0 ? "" : fmt::format(", {} with the fallback", fallbacks),
             size_text(bytes_in), size_text(bytes_out), printable(options.path));
}

}  // namespace

int quantize_command(const Options& options) {
  detail::FileGuard guard;
  guard.add_output(options.path);
  const Formats formats = registry_of(options).formats;
  const Element format = parse_target("--format", options.format, formats);
  const Element fallback = parse_target("--fallback", options.fallback, formats);
  const TensorFile file(options.subject, formats);
  check_whole(file, options.subject);
  std::vector<Conversion> steps =
      plan_conversions(file, {format, fallback, options.skips, options.path.ends_with(".gguf")});
  write_model(options, carry_metadata(file.metadata(), format), steps);
  report(options, steps);
  return kSuccess;
}

}  // namespace heddle::tools
