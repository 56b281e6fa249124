#include "dump.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/pending_file.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFailureFile = "error.txt";

/// One plain, visible component of a path, whatever the name holds.
std::string safe_name(std::string_view name) {
  constexpr size_t kLongest = 80;
  std::string safe(name.substr(0, kLongest));
  std::ranges::replace_if(
      safe, [](char letter) { return letter != '.' && !is_identifier_character(letter); }, '_');
  return safe.empty() || safe[0] == '.' ? '_' + safe : safe;
}

/// Tells apart the targets that one device has with different features enabled.
std::string features_of(const Target& target) {
  return fmt::format("{} {} {} {} {} {} {} {} {} {}", target.name, target.subgroup_size,
                     target.device_addresses, target.storage_8bit, target.storage_16bit,
                     target.exact_f16, target.int8_dot, target.matrix_shapes.size(),
                     target.f32_round_to_even, target.f32_keeps_specials);
}

/// An earlier dump's files would pass for stages that this compile did not reach.
void remove_stages(const fs::path& folder) {
  const std::array globs = {"[0-9][0-9]-*.hd", "kernel.comp",  "kernel.spv",
                            "kernel.spvasm",   "kernel.cu",    "kernel.ptx",
                            "kernel.cubin",    "compiler.log", kFailureFile};
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    const std::string name = file->path().filename();
    if (std::ranges::any_of(globs, [&](const char* glob) { return matches_glob(glob, name); }))
      fs::remove(file->path(), error);
  }
}

/// The printer refuses a broken program. The compile goes on to say so itself.
std::string text_or_reason(const Program& program) try {
  return to_text(program);
} catch (const Error& error) {
  return fmt::format("It cannot be printed: {}\n", error.what());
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
      digest(fmt::format("{} {} {}", hash(program), features_of(target), int(simplifier)));
  folder_ = root / fmt::format("{}-{}", safe_name(program.name), identity.substr(0, 12));
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) reject("cannot dump '{}' into {}: {}", program.name, root.string(), error.message());
  remove_stages(folder_);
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
  write(fmt::format("{:02}-{}.hd", stages_++, name), text_or_reason(program));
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

}  // namespace heddle::detail::inline runtime
