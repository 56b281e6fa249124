#include "heddle/conformance/detail/results.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/support/timing.hpp"

namespace heddle::detail::inline conformance {

std::vector<const OpEntry*> matching_ops(const Registry& registry, const std::string& glob) {
  std::vector<std::string> ids;
  std::vector<const OpEntry*> ops;
  for (const auto& [id, op] : registry.ops()) {
    if (matches_glob(glob, ids.emplace_back(id))) ops.push_back(&op);
  }
  if (ops.empty()) reject("no op matches '{}'. {}", glob, suggest(glob, ids));
  return ops;
}

std::vector<Case> cases_of(const OpEntry& op) {
  return op.cases ? op.cases() : std::vector<Case>();
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](char c) {
    return is_identifier_character(c) ||
           std::string_view(".,:=/-").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char character : text) word += character == '\'' ? "'\\''" : std::string(1, character);
  return word + "'";
}

std::optional<ErrorKind> record_outcome(CaseResult& result,
                                        const std::function<std::string()>& work) {
  using enum CaseResult::Status;
  std::optional<ErrorKind> kind;
  const double start = seconds_now();
  try {
    result.message = work();
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const Error*>(&error);
    kind = own != nullptr ? own->kind() : ErrorKind::internal;
    result.message = error.what();
  }
  result.seconds = seconds_now() - start;
  if (kind || !result.message.empty())
    result.status = kind == ErrorKind::unsupported ? skipped : failed;
  return kind;
}

std::string describe_problem(const CaseResult& result) {
  const bool failed = result.status == CaseResult::Status::failed;
  return fmt::format("{} {} '{}' on {}\n  {}{}", failed ? "FAILED" : "skipped", result.op,
                     result.name, result.device, result.message,
                     failed && !result.command.empty() ? "\n  repeat it: " + result.command : "");
}

void repeat_with_library(CaseResult& result, const std::filesystem::path& library) {
  if (!result.command.empty()) result.command += " --load " + shell_word(library.string());
}

}  // namespace heddle::detail::inline conformance
