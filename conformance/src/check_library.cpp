#include "heddle/conformance/check_library.hpp"

#include <algorithm>

#include "format_cases.hpp"
#include "heddle/conformance/detail/results.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/op_library.hpp"

namespace heddle {
namespace {

/// The new ops, and the old ones that formats have cases in, without their own cases.
Registry additions(const Registry& base, const Registry& loaded) {
  Registry added;
  added.formats = loaded.formats;
  const std::vector<Element> formats = detail::added_formats(loaded.formats);
  for (const auto& entry : loaded.ops()) {
    OpEntry op = entry.second;
    const auto has_cases = [&](const Element& format) {
      return !detail::format_cases(op, format, loaded.formats).empty();
    };
    if (base.ops().contains(op.id)) {
      if (std::ranges::none_of(formats, has_cases)) continue;
      op.cases = {};
    }
    added.add(std::move(op));
  }
  return added;
}

}  // namespace

ConformanceReport check_op_library(const Registry& base, const std::filesystem::path& library,
                                   const std::vector<Device>& devices,
                                   const ConformanceOptions& options) {
  Registry loaded = base;
  load_op_library(loaded, library);
  const Registry added = additions(base, loaded);
  if (added.ops().empty()) detail::reject("{} adds nothing to check", library.string());

  ConformanceOptions naming_library = options;
  naming_library.on_result = [&](CaseResult result, size_t done, size_t total) {
    detail::repeat_with_library(result, library);
    if (options.on_result) options.on_result(result, done, total);
  };
  ConformanceReport report = run_conformance(added, devices, naming_library);
  for (CaseResult& result : report.results) detail::repeat_with_library(result, library);
  return report;
}

}  // namespace heddle
