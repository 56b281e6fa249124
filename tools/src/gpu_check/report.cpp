#include <fmt/format.h>

#include <algorithm>

#include "heddle/ir/detail/strings.hpp"
#include "measure.hpp"

namespace heddle::tools {
namespace {

constexpr std::string_view kMethod =
    "Each result was checked before it was timed. A time is the median of up to five rounds, and "
    "the spread is their range. GB/s counts each operand once. A ratio above 1× means that heddle "
    "is the faster.\n";

/// A driver's or a library's words, kept from being read as Markdown.
std::string escaped(const Json& text) {
  std::string plain;
  for (const char character : text.get<std::string>()) {
    if (std::string_view("\\`*[]<>|&").find(character) != std::string_view::npos) plain += '\\';
    plain += character == '\n' ? ' ' : character;
  }
  return plain;
}

/// Indented, so that it is shown as it is.
std::string verbatim(const std::vector<std::string>& texts) {
  std::string block = texts.empty() ? "" : "\n";
  for (const std::string& text : texts) {
    for (const std::string_view line : detail::split(text, '\n'))
      block += fmt::format("    {}\n", line);
  }
  return block;
}

std::string problem_of(const Json& result) {
  return (result.value("failed", false) ? "FAILED: " : "not run: ") + escaped(result["problem"]);
}

std::string render_conformance(const Json& result, bool reduced) {
  const auto count = [&](const char* name) { return result[name].get<size_t>(); };
  return fmt::format(
             "\nConformance{}: {} passed, {} failed, {} skipped, {} left for lack of time.\n",
             reduced ? ", golden vectors only" : "", count("passed"), count("failures"),
             count("skipped"), count("out_of_time")) +
         verbatim(result["problems"]);
}

std::string render_rivals(const Json& row) {
  std::vector<std::string> parts;
  for (const Json& rival : row["rivals"]) {
    const double ms = rival.value("ms", 0.0);
    parts.push_back(escaped(rival["name"]) + ": " +
                    (rival.contains("problem")
                         ? "not timed, " + escaped(rival["problem"])
                         : fmt::format("{:.4g} ms, {:.2f}×", ms, ms / row["ms"].get<double>())));
  }
  return detail::join(parts, "; ");
}

std::string render_rows(const Json& rows, double copy_rate) {
  std::string table =
      "\n| Row | ms | Spread | TFLOP/s | GB/s | Of copy | Beside |\n"
      "| --- | --- | --- | --- | --- | --- | --- |\n";
  std::vector<std::string> schedules;
  for (const Json& row : rows) {
    const std::string name = row["name"];
    if (row.contains("schedule"))
      schedules.push_back(name + ": " + row["schedule"].get<std::string>());
    if (row.contains("problem")) {
      table += fmt::format("| {} | | | | | | {} |\n", name, problem_of(row));
      continue;
    }
    const auto number = [&](const char* key) { return row[key].get<double>(); };
    const double rate = 1000 * number("bytes") / number("ms");
    table += fmt::format(
        "| {} | {:.4g} | {:.0f}% | {:.3g} | {:.4g} | {} | {} |\n", name, number("ms"),
        100 * (number("slowest_ms") - number("fastest_ms")) / number("ms"),
        number("operations") / number("ms") * 1e-9, rate * 1e-9,
        copy_rate > 0 ? fmt::format("{:.0f}%", 100 * rate / copy_rate) : "", render_rivals(row));
  }
  return table + (schedules.empty() ? "" : "\nSchedules:\n") + verbatim(schedules);
}

std::string render_device(const Json& device) {
  std::string text =
      fmt::format("\n## {}\n\n{}\n", escaped(device["id"]), escaped(device["description"]));
  if (device.contains("problem")) return text + "\n" + problem_of(device) + "\n";
  if (device["software"]) text += "\n**A software device. Its times say nothing about a GPU.**\n";
  if (device["reduced"]) text += "\n**Reduced sizes, which fit in a cache.**\n";
  if (device.contains("conformance"))
    text += render_conformance(device["conformance"], device["reduced"]);
  if (!device.contains("copy")) return text;
  const double copy_rate = device["copy"].value("bytes_per_second", 0.0);
  text += "\nCopy bandwidth: " +
          (copy_rate > 0 ? fmt::format("{:.4g} GB/s, read plus written.", copy_rate * 1e-9)
                         : problem_of(device["copy"])) +
          "\n";
  return device["rows"].empty() ? text : text + render_rows(device["rows"], copy_rate);
}

}  // namespace

std::string render_report(const Json& document) {
  std::string text = fmt::format("# heddle {} gpu-check\n\n**{}** after {:.0f} seconds.\n\n{}",
                                 escaped(document["version"]), escaped(document["verdict"]),
                                 document["seconds"].get<double>(), kMethod);
  for (const Json& device : document["devices"]) text += render_device(device);
  return text;
}

}  // namespace heddle::tools
