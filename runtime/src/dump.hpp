#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "heddle/codegen/detail/simplifier.hpp"
#include "heddle/ir/error.hpp"

namespace heddle::detail::inline runtime {

/// The stages of one compile, as files in a folder of their own. It fails if it cannot write one.
class Dump {
 public:
  /// The folder that was chosen, or else `HEDDLE_DUMP_DIR`. Empty: none.
  static std::filesystem::path folder_for(const std::optional<std::filesystem::path>& chosen);

  /// One that writes nothing.
  Dump() = default;
  /// Makes the kernel's folder in `root`, unless that is empty, and writes the program as built.
  Dump(const std::filesystem::path& root, const Program& program, const Target& target,
       Simplifier simplifier);

  bool is_on() const { return !folder_.empty(); }
  void write(std::string_view file, std::string_view contents) const;
  /// Writes each pass's result, numbered. It refers to this dump.
  PassObserver pass_observer();
  /// Never fails, because `error` matters more.
  void write_failure(const Error& error) const;

 private:
  void write_stage(std::string_view name, const Program& program);

  std::filesystem::path folder_;
  int stages_ = 0;
};

}  // namespace heddle::detail::inline runtime
