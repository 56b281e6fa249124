#include "dump.hpp"

#include <algorithm>
#include <cstdlib>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/pending_file.hpp"
#include "heddle/ir/detail/strings.hpp"

namespace heddle::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFailureFile = "error.txt";

/// One plain, visible component of a path, whatever the name holds.
std::string safe_name(std::string_view name) {
  constexpr size_t kLongest = 80;
  std::string safe(name.substr(0, kLongest));
  std::ranges::replace_if(
      safe, [](char letter) { return letter != '.' && !is_identifier_character(letter); }, '_');
  return safe.empty() || safe[0] == '.' ? '_' + safe : safe;
}

}  // namespace

fs::path Dump::folder_for(const std::optional<fs::path>& chosen) {
  if (chosen) return *chosen;
  const char* named = std::getenv("HEDDLE_DUMP_DIR");
  return named == nullptr ? "" : named;
}

Dump::Dump(const fs::path& root, const Program& program, const Target& target,
           Simplifier simplifier) {
  if (root.empty()) return;
  const std::string identity =
      digest(fmt::format("{} {} {}", hash(program), target.name, int(simplifier)));
  folder_ = root / fmt::format("{}-{}", safe_name(program.name), identity.substr(0, 12));
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) reject("cannot dump '{}' into {}: {}", program.name, root.string(), error.message());
  fs::remove(folder_ / kFailureFile, error);
  write_stage("built", program);
}

void Dump::write(std::string_view file, std::string_view contents) const {
  if (!is_on()) return;
  const fs::path path = folder_ / file;
  // Not flushed: there are twenty files to a kernel, and all can be made again.
  PendingFile pending(path, 0666, path.string());
  pending.append(contents);
  pending.commit();
}

void Dump::write_stage(std::string_view name, const Program& program) {
  write(fmt::format("{:02}-{}.hd", stages_++, name), to_text(program));
}

PassObserver Dump::pass_observer() {
  if (!is_on()) return {};
  return [this](std::string_view pass, const Program& program) { write_stage(pass, program); };
}

void Dump::write_failure(const Error& error) const try {
  write(kFailureFile, fmt::format("{}\n", error.what()));
} catch (const Error&) {
  return;
}

}  // namespace heddle::detail
