#include <fmt/format.h>

#include <array>

#include "commands.hpp"
#include "heddle/tensor/files.hpp"
#include "options.hpp"
#include "output.hpp"

namespace heddle::tools {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<MetadataValue>> kValueTypes = {
    "u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "array", "u64", "i64", "f64"};

/// Such as `u32` or `string[49152]`.
std::string type_of(const MetadataValue& value) {
  const auto* array = std::get_if<MetadataArray>(&value);
  if (array == nullptr) return std::string(kValueTypes[value.index()]);
  return fmt::format("{}[{}]", kValueTypes[array->items.index()],
                     std::visit([](const auto& items) { return items.size(); }, array->items));
}

std::string shortened(std::string text) {
  size_t end = 60;
  if (text.size() <= end) return text;
  while ((text[end] & 0xc0) == 0x80) --end;  // Not within a character.
  return text.substr(0, end) + "...";
}

std::string type_of(const TensorFile::Entry& entry) {
  return entry.element_name + to_string(entry.shape);
}

Json document_of(const TensorFile& file, uint64_t bytes) {
  Json document = {{"tensors", Json::array()}, {"bytes", bytes}, {"metadata", Json::object()}};
  for (const TensorFile::Entry& entry : file.entries()) {
    Json shape = Json::array();
    for (const Dim& dim : entry.shape) shape.push_back(dim.size);
    document["tensors"].push_back({{"name", entry.name},
                                   {"type", type_of(entry)},
                                   {"element", entry.element_name},
                                   {"shape", shape},
                                   {"bytes", entry.bytes},
                                   {"readable", entry.element.has_value()},
                                   {"note", entry.note}});
  }
  for (const auto& [key, value] : file.metadata())
    document["metadata"][key] = Json::parse(to_json_text(value));
  return document;
}

}  // namespace

int tensors_command(const Options& options) {
  const TensorFile file(options.subject, registry_of(options).formats);
  uint64_t bytes = 0;
  for (const TensorFile::Entry& entry : file.entries()) bytes += entry.bytes;
  if (options.json) {
    print_json(document_of(file, bytes));
    return kSuccess;
  }
  if (!file.metadata().empty()) {
    std::vector<std::vector<std::string>> rows = {{"metadata", "type", "value"}};
    for (const auto& [key, value] : file.metadata())
      rows.push_back({printable(key), type_of(value), printable(shortened(to_json_text(value)))});
    print_table(rows);
    fmt::print("\n");
  }
  std::vector<std::vector<std::string>> rows = {{"tensor", "type", "size", "note"}};
  for (const TensorFile::Entry& entry : file.entries()) {
    rows.push_back({printable(entry.name), printable(type_of(entry)), size_text(entry.bytes)});
    if (!entry.note.empty()) rows.back().push_back(printable(entry.note));
  }
  print_table(rows);
  fmt::print("\n{} tensor{}, {}\n", file.entries().size(), file.entries().size() == 1 ? "" : "s",
             size_text(bytes));
  return kSuccess;
}

}  // namespace heddle::tools
