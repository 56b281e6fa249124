// What the harness and the fuzzer share in making results.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/conformance/conformance.hpp"

namespace heddle::detail::inline conformance {

/// Fails, with the nearest id, if there are none.
std::vector<const OpEntry*> matching_ops(const Registry& registry, const std::string& glob);

/// Quoted if a shell would need it.
std::string shell_word(std::string_view text);

/// An op's own code may throw anything, and that too is only one failed case. Gives the kind.
template <class Work>
std::optional<ErrorKind> record_errors(CaseResult& result, Work work) try {
  work();
  return std::nullopt;
} catch (const std::exception& error) {
  using enum CaseResult::Status;
  const auto* own = dynamic_cast<const Error*>(&error);
  const ErrorKind kind = own != nullptr ? own->kind() : ErrorKind::internal;
  result.status = kind == ErrorKind::unsupported ? skipped : failed;
  result.message = error.what();
  return kind;
}

}  // namespace heddle::detail::inline conformance
