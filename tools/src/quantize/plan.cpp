#include "plan.hpp"

#include <algorithm>
#include <map>

#include "../output.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/format.hpp"
#include "kept.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

/// Matrices and up, but for the biases and scales that some models keep in that shape.
bool is_weight(const TensorFile::Entry& entry, const std::string& name) {
  const std::string last = name.substr(name.rfind('.') + 1);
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

/// An AWQ or GPTQ layer goes by its module's name, and any other weight by its own.
std::string weight_name(const TensorFile::Entry& entry) {
  const bool is_layer = planes_of(*entry.element)[0].suffix == ".qweight";
  return is_layer && !entry.name.ends_with(".weight") ? entry.name + ".weight" : entry.name;
}

bool has_parts(const Element& element) {
  return planes_of(element).size() > 1 ||
         (element.format() != nullptr && element.format()->scheme() != nullptr);
}

bool is_skipped(const TensorFile::Entry& entry, const std::vector<std::string>& globs) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return detail::matches_glob(glob, entry.name) || detail::matches_glob(glob, weight_name(entry));
  });
}

struct Planner : Request {
  std::string architecture;

  /// Empty if it is to be converted.
  std::string_view why_kept(const TensorFile::Entry& entry) const {
    const std::string name = weight_name(entry);
    if (is_skipped(entry, skips)) return "--skip";
    if (!is_weight(entry, name)) return "not a weight";
    if (format.format() != nullptr && is_convolution(entry)) return "a convolution's weights";
    // Widening loses nothing, and whoever dequantises a model wants all of it in floats.
    if (format == f32 || (format.format() == nullptr && entry.element->format() != nullptr))
      return "";
    return sensitive_kind(name, entry.shape, architecture);
  }

  Conversion plan(const TensorFile::Entry& entry) const {
    if (!entry.element) reject("tensor '{}' cannot be converted: {}", entry.name, entry.note);
    Conversion step{&entry, entry.name, {*entry.element, entry.shape}};
    if (const std::string_view why = why_kept(entry); !why.empty()) {
      step.note = fmt::format("kept: {}", why);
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
    // GGUF holds only blocks that have their scales in them. In f32 the values are the same.
    if (is_for_gguf && !step.converts() && has_parts(step.type.element)) step.type.element = f32;
    if (step.converts()) step.name = weight_name(entry);
    step.stays_wide = entry.read_wide && !step.note.empty() && !step.is_fallback;
    if (!entry.note.empty() && !step.stays_wide)
      step.note += (step.note.empty() ? "" : "; ") + entry.note;
    return step;
  }
};

/// A mistyped glob would leave converted what it was meant to keep.
void check_skips(const std::vector<std::string>& globs, const std::vector<Conversion>& steps) {
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(
            steps, [&](const Conversion& step) { return is_skipped(*step.entry, {glob}); }))
      reject("--skip '{}' matches no tensor's whole name", printable(glob));
  }
}

/// A program may save a weight's parts as tensors of its own, so they can be read. But converted
/// one by one they would no longer make that weight.
void check_no_loose_parts(const std::vector<Conversion>& steps,
                          const std::vector<std::string>& skips) {
  const auto module_of = [](const std::string& name) {
    return name.substr(0, name.rfind('.') + 1);
  };
  std::map<std::string, std::string> scales;
  for (const Conversion& step : steps) {
    if (step.name.find("scale", step.name.rfind('.')) != std::string::npos)
      scales[module_of(step.name)] = step.name;
  }
  for (const Conversion& step : steps) {
    const Scalar scalar = step.type.element.scalar();
    const auto beside = scales.find(module_of(step.name));
    if (beside == scales.end() || is_float(scalar) || scalar == boolean || scalar == i64 ||
        step.type.rank() < 2 || step.name.ends_with("bias") || is_skipped(*step.entry, skips))
      continue;
    reject(
        "'{}' and '{}' are codes and scales in a layout that heddle does not know. "
        "--skip '{}*' copies the layer",
        printable(step.name), printable(beside->second), printable(beside->first));
  }
}

}  // namespace

std::vector<Conversion> plan_conversions(const TensorFile& file, const Request& request) {
  const auto* architecture =
      std::get_if<std::string>(find_value(file.metadata(), "general.architecture"));
  const Planner planner{request, architecture != nullptr ? *architecture : ""};
  std::vector<Conversion> steps;
  for (const TensorFile::Entry& entry : file.entries()) steps.push_back(planner.plan(entry));
  check_skips(request.skips, steps);
  check_no_loose_parts(steps, request.skips);
  return steps;
}

}  // namespace heddle::tools
