// What the harness, the fuzzer and the command share in making results and showing them.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/conformance/conformance.hpp"

namespace heddle::detail::inline conformance {

/// Fails, with the nearest id, if there are none.
std::vector<const OpEntry*> matching_ops(const Registry& registry, const std::string& glob);

/// None if it has no `cases`.
std::vector<Case> cases_of(const OpEntry& op);

/// Its case, its reason and, if it failed, the command that repeats it. No newline ends it.
std::string describe_problem(const CaseResult& result);
/// Makes the command that repeats it load this op library too.
void repeat_with_library(CaseResult& result, const std::filesystem::path& library);
/// Quoted if a shell would need it.
std::string shell_word(std::string_view text);

/// Times `work`, which gives what went wrong or nothing, and sets the result's status and message.
/// An op's own code may throw anything, and that too is only one failed case. Gives its kind.
std::optional<ErrorKind> record_outcome(CaseResult& result,
                                        const std::function<std::string()>& work);

}  // namespace heddle::detail::inline conformance
