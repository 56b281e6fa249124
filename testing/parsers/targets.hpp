// A fuzz target for each of heddle's own parsers. `./dev fuzz` gives them to libFuzzer.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/registry/op.hpp"

namespace heddle::testing {

/// Both functions get a folder that is the target's own, and that only its user can write.
struct FuzzTarget {
  std::string name;
  /// Whether the input was accepted. Whatever it throws is a finding.
  std::function<bool(std::string_view input, const std::filesystem::path& folder)> run;
  /// Inputs that are accepted.
  std::function<std::vector<std::string>(const std::filesystem::path& folder)> seeds;
};

std::vector<FuzzTarget> text_targets();
std::vector<FuzzTarget> tensor_file_targets();
std::vector<FuzzTarget> cache_targets();
std::vector<FuzzTarget> fuzz_targets();

const Registry& fuzzed_ops();
/// Without the care of `write_file`, which would take most of the time.
void overwrite(const std::filesystem::path& path, std::string_view bytes);

inline void expect(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("broken: ") + promise);
}

/// Nothing if it is refused with an `Error`.
template <class Parse>
auto unless_refused(const Parse& parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    expect(error.kind() == ErrorKind::input, "bad input is called bad input");
    return std::nullopt;
  }
}

}  // namespace heddle::testing
