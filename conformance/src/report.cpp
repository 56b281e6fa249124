#include <algorithm>
#include <bit>
#include <ostream>

#include "heddle/conformance/conformance.hpp"
#include "heddle/conformance/detail/results.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle {
namespace {

/// The bytes of the first character, or 0 if it is not UTF-8 or XML cannot hold it.
size_t character_size(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const auto size = size_t(std::countl_one(first));
  if (size == 0) return first >= 0x20 ? 1 : 0;
  if (size == 1 || size > 4 || size > text.size()) return 0;
  uint32_t code = first & (0x7fU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const uint32_t least = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;
  const bool is_reserved = (code >= 0xd800 && code < 0xe000) || code == 0xfffe || code == 0xffff;
  return code < least || code > 0x10ffff || is_reserved ? 0 : size;
}

/// What XML cannot hold at all, such as most control characters, becomes question marks.
std::string xml_text(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const size_t size = character_size(text);
    if (std::string_view("<>&\"'\n\r\t").find(text[0]) != std::string_view::npos) {
      escaped += fmt::format("&#{};", int(text[0]));
    } else {
      escaped += size == 0 ? "?" : text.substr(0, size);
    }
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return escaped;
}

}  // namespace

size_t ConformanceReport::count(CaseResult::Status status) const {
  return std::ranges::count(results, status, &CaseResult::status);
}

ConformanceReport::operator bool() const {
  return count(CaseResult::Status::passed) > 0 && count(CaseResult::Status::failed) == 0;
}

std::ostream& operator<<(std::ostream& stream, const ConformanceReport& report) {
  using enum CaseResult::Status;
  constexpr size_t kShown = 10;
  stream << fmt::format("{} passed, {} failed, {} skipped", report.count(passed),
                        report.count(failed), report.count(skipped));
  size_t problems = 0;
  for (const CaseResult::Status status : {failed, skipped}) {
    for (const CaseResult& result : report.results) {
      if (result.status != status || ++problems > kShown) continue;
      stream << '\n' << detail::describe_problem(result);
    }
  }
  return problems > kShown ? stream << fmt::format("\nand {} more", problems - kShown) : stream;
}

std::string ConformanceReport::to_junit() const {
  using enum CaseResult::Status;
  std::string xml = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"heddle "
      "conform\" tests=\"{}\" failures=\"{}\" skipped=\"{}\">\n",
      results.size(), count(failed), count(skipped));
  for (const CaseResult& result : results) {
    xml += fmt::format(
        R"(    <testcase classname="{}" name="{}" time="{:.3f}">)", xml_text(result.op),
        xml_text(fmt::format("{} on {} ({})", result.name, result.device, result.schedule)),
        result.seconds);
    if (result.status == failed)
      xml += fmt::format(R"(<failure message="{}">{}</failure>)", xml_text(result.message),
                         xml_text(result.command));
    if (result.status == skipped)
      xml += fmt::format(R"(<skipped message="{}"/>)", xml_text(result.message));
    xml += "</testcase>\n";
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace heddle
