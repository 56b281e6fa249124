#include <algorithm>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle {
namespace {

/// XML cannot hold most control characters at all, so they become a question mark.
std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    if (std::string_view("<>&\"'\n\t").find(character) != std::string_view::npos) {
      escaped += fmt::format("&#{};", int(character));
    } else {
      escaped += static_cast<unsigned char>(character) < 0x20 ? '?' : character;
    }
  }
  return escaped;
}

}  // namespace

size_t ConformanceReport::count(CaseResult::Status status) const {
  return std::ranges::count(results, status, &CaseResult::status);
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
