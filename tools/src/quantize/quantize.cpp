#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <utility>

#include "../commands.hpp"
#include "../output.hpp"
#include "../registry.hpp"
#include "convert.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"
#include "heddle/tensor/files.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

/// What happens to one tensor.
struct Step {
  const TensorFile::Entry* entry;
  TensorType type;
  std::string note;
  bool is_fallback = false;
  bool stays_wide = false;  ///< It is f64 or i64, and is copied as such.
  Loss loss;

  bool converts() const { return type.element != *entry->element; }
};

Element parse_target(std::string_view option, const std::string& text, const Formats& formats) {
  const Element element = parse_element(text, formats);
  if (!is_float(element.scalar()))
    reject("{} is {}, and must be a format such as q4_0 or q8s/row, or a float type", option, text);
  return element;
}

/// Matrices and up, but for the biases and scales that some models keep in that shape.
bool is_weight(const TensorFile::Entry& entry) {
  const std::string last = entry.name.substr(entry.name.rfind('.') + 1);
  return entry.shape.size() >= 2 && is_float(entry.element->scalar()) && !last.ends_with("bias") &&
         last.find("scale") == std::string::npos;
}

/// Those are blocked as [O, all the rest], and a file of that shape would have lost the kernel's.
bool is_convolution(const TensorFile::Entry& entry) {
  return entry.shape.size() >= 3 && entry.shape.back().size < 16;
}

bool fits(const TensorType& type) {
  const Format* format = type.element.format();
  return format == nullptr || type.dim(-1).size % format->block_length() == 0;
}

Step plan(const TensorFile::Entry& entry, const Element& format, const Element& fallback) {
  if (!entry.element) reject("tensor '{}' cannot be converted: {}", entry.name, entry.note);
  Step step{&entry, {*entry.element, entry.shape}};
  if (!is_weight(entry)) {
    step.note = "kept: not a weight";
  } else if (format.format() != nullptr && is_convolution(entry)) {
    step.note = "kept: a convolution's weights";
  } else if (fits({format, entry.shape})) {
    step.type.element = format;
  } else {
    step.is_fallback = fits({fallback, entry.shape});
    if (step.is_fallback) step.type.element = fallback;
    step.note =
        fmt::format("{}: rows of {} do not fit {}{}", step.is_fallback ? "fallback" : "kept",
                    entry.shape.back().size, to_string(format),
                    step.is_fallback ? "" : " or the fallback " + to_string(fallback));
  }
  step.stays_wide = entry.read_wide && !step.note.empty() && !step.is_fallback;
  if (!entry.note.empty() && !step.stays_wide)
    step.note += (step.note.empty() ? "" : "; ") + entry.note;
  return step;
}

/// GGUF's `general.file_type` for a model that is mostly in each format.
constexpr std::array<std::pair<std::string_view, uint32_t>, 16> kFileTypes = {{{"f32", 0},
                                                                               {"f16", 1},
                                                                               {"q4_0", 2},
                                                                               {"q4_1", 3},
                                                                               {"q8_0", 7},
                                                                               {"q5_0", 8},
                                                                               {"q5_1", 9},
                                                                               {"q2_k", 10},
                                                                               {"q3_k", 11},
                                                                               {"q4_k", 14},
                                                                               {"q5_k", 16},
                                                                               {"q6_k", 18},
                                                                               {"iq4_nl", 25},
                                                                               {"iq4_xs", 30},
                                                                               {"bf16", 32},
                                                                               {"mxfp4", 38}}};

/// The same keys, but those that tell how a GGUF file is stored must be true of the new one.
Metadata carry_metadata(const Metadata& metadata, const Element& format) {
  Metadata carried;
  for (const MetadataEntry& entry : metadata) {
    if (entry.key == "general.file_type") {
      for (const auto& [name, number] : kFileTypes) {
        if (name == to_string(format)) carried.push_back({entry.key, number});
      }
      continue;
    }
    carried.push_back(entry);
    // Safetensors hold these numbers as text.
    const auto* text = std::get_if<std::string>(&entry.value);
    if (text != nullptr &&
        (entry.key == "general.alignment" || entry.key == "general.quantization_version")) {
      if (const auto number = detail::parse_integer(*text);
          number && std::in_range<uint32_t>(*number))
        carried.back().value = uint32_t(*number);
    }
  }
  return carried;
}

uint64_t bytes_of(const TensorType& type) {
  uint64_t bytes = 0;
  for (const View& plane : contiguous_planes(type)) bytes += plane.count() * size_of(plane.type);
  return bytes;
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

void write_model(const Options& options, const TensorFile& file, const Metadata& metadata,
                 std::vector<Step>& steps) {
  const DeferredSignals signals;
  Progress progress;
  int64_t total = 0;
  int64_t done = 0;
  std::vector<PlannedTensor> tensors;
  for (Step& step : steps) {
    total += step.type.count();
    const auto advance = [&](int64_t values) {
      DeferredSignals::check();
      done += values;
      const int64_t percent = done * 100 / std::max<int64_t>(total, 1);
      progress.show(fmt::format("[{:20}] {:3}% {}", std::string(percent / 5, '#'), percent,
                                printable(step.entry->name)));
    };
    if (step.stays_wide) {
      tensors.push_back({step.entry->name, step.type, {}, [&, advance] {
                           advance(step.type.count());
                           return step.entry->read_wide();
                         }});
      continue;
    }
    tensors.push_back({step.entry->name, step.type, [&, advance] {
                         advance(step.converts() ? 0 : step.type.count());
                         HostTensor tensor = file.read(step.entry->name);
                         if (!step.converts()) return tensor;
                         const Converted converted =
                             convert_in_pieces(tensor, step.type.element, options.jobs, advance);
                         step.loss = converted.loss;
                         if (!std::isfinite(step.loss.squared_error))
                           step.note += (step.note.empty() ? "" : "; ") +
                                        std::string("its values overflow this format");
                         return HostTensor(converted.tensor);
                       }});
  }
  stream_tensors(options.path, tensors, metadata);
}

void report(const Options& options, const std::vector<Step>& steps) {
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows = {
      {"tensor", "was", "format", "error", "largest", "note"}};
  uint64_t bytes_in = 0;
  uint64_t bytes_out = 0;
  for (const Step& step : steps) {
    std::string held = step.entry->element_name;
    if (step.entry->read_wide) held = *step.entry->element == f32 ? "f64" : "i64";
    const std::string format = step.stays_wide ? held : to_string(step.type.element);
    const std::string was = held + to_string(step.type.shape);
    bytes_in += step.entry->bytes;
    bytes_out += step.stays_wide ? step.entry->bytes : bytes_of(step.type);
    list.push_back({{"name", step.entry->name},
                    {"from", was},
                    {"type", format + to_string(step.type.shape)},
                    {"format", format},
                    {"fallback", step.is_fallback},
                    {"error", step.loss.relative()},
                    {"largest_error", step.loss.largest_error},
                    {"note", step.note}});
    rows.push_back({printable(step.entry->name), was, format,
                    fmt::format("{:.3g}%", 100 * step.loss.relative()),
                    fmt::format("{:.3g}", step.loss.largest_error)});
    if (!step.note.empty()) rows.back().push_back(step.note);
  }
  const auto converted = std::ranges::count_if(steps, &Step::converts);
  const auto fallbacks = std::ranges::count_if(steps, &Step::is_fallback);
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
  const Formats formats = registry_of(options).formats;
  const Element format = parse_target("--format", options.format, formats);
  const Element fallback = parse_target("--fallback", options.fallback, formats);
  const TensorFile file(options.subject, formats);
  std::vector<Step> steps;
  for (const TensorFile::Entry& entry : file.entries())
    steps.push_back(plan(entry, format, fallback));
  write_model(options, file, carry_metadata(file.metadata(), format), steps);
  report(options, steps);
  return kSuccess;
}

}  // namespace heddle::tools
