// How a run that did not pass is shown, by a report and by the command.
#pragma once

#include <filesystem>
#include <string>

#include "heddle/conformance/conformance.hpp"

namespace heddle::detail::inline conformance {

/// What follows a value's name: `differs from the golden vector in 2 places. The first is …`.
std::string describe_mismatch(const Comparison& result, std::string_view against);

/// Its case, its reason and, if it failed, the command that repeats it. No newline ends it.
std::string describe_problem(const CaseResult& result);

/// Makes the command that repeats it load this op library too.
void repeat_with_library(CaseResult& result, const std::filesystem::path& library);

}  // namespace heddle::detail::inline conformance
