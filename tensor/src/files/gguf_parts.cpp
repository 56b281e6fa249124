// A split model is several GGUF files, numbered in their names. The first has the metadata.
#include <algorithm>

#include "files/readers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline tensor {
namespace {

std::optional<int64_t> number_in(const Contents& file, std::string_view key) {
  const MetadataValue* value = find_value(file.metadata, key);
  return value == nullptr ? std::nullopt : parse_integer(to_json_text(*value));
}

std::string ending_of(int64_t part, int64_t parts) {
  return fmt::format("-{:05}-of-{:05}.gguf", part + 1, parts);
}

}  // namespace

void add_later_parts(Contents& first, const std::filesystem::path& path, const Formats& formats) {
  const int64_t parts = number_in(first, "split.count").value_or(1);
  if (parts <= 1 || number_in(first, "split.no").value_or(0) != 0) return;
  std::string stem = path;
  const std::string ending = ending_of(0, parts);
  if (!stem.ends_with(ending))
    reject("it is the first part of a split model, so its name must end in {}", ending);
  stem.resize(stem.size() - ending.size());
  for (int64_t part = 1; part < parts; ++part) {
    const std::string name = stem + ending_of(part, parts);
    try {
      const Bytes file = map_file(name);
      Contents next = kind_of(file) == FileKind::gguf ? read_gguf(file, formats) : Contents{};
      if (number_in(next, "split.no") != part)
        reject("it is not part {} of a split model", part + 1);
      std::ranges::move(next.entries, std::back_inserter(first.entries));
    } catch (const Error& error) {
      reject("part {} of the split model, {}: {}", part + 1, name, error.what());
    }
  }
  if (const auto listed = number_in(first, "split.tensors.count");
      listed && listed != std::ssize(first.entries))
    reject("the split model has {} tensors, and its parts hold {}", *listed, first.entries.size());
  // They are true of the part, and not of what has been read.
  std::erase_if(first.metadata,
                [](const MetadataEntry& entry) { return entry.key.starts_with("split."); });
}

}  // namespace heddle::detail::inline tensor
