// Safetensors: a length, a JSON table of tensors, and their data. A quantised tensor is one entry
// for each plane, tied together by the metadata entry `NAME.type`.
#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "files/readers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadata = "__metadata__";
/// The version of the convention for quantised tensors. Files without the entry are version 1.
constexpr std::string_view kVersionKey = "heddle.version";
constexpr std::string_view kVersion = "1";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

struct Dtype {
  std::string_view name;
  Scalar scalar;
};

constexpr std::array<Dtype, 10> kDtypes = {{{"F32", f32},
                                            {"F16", f16},
                                            {"BF16", bf16},
                                            {"I32", i32},
                                            {"U32", u32},
                                            {"I8", i8},
                                            {"U8", u8},
                                            {"BOOL", boolean},
                                            {"F64", f32},
                                            {"I64", i32}}};

struct Stored {
  uint64_t start = 0;
  std::function<StoredArray()> array;  ///< Fails for a type that heddle does not have.
  std::string note;
};

Stored parse_entry(const std::string& name, const Json& entry, const Bytes& data) {
  const auto [start, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
  if (start > end) reject("tensor '{}' ends before it starts", name);
  if (end > data.size())
    reject("it is truncated: tensor '{}' ends at byte {} of the data, which has {}", name, end,
           data.size());
  const auto dtype = entry.at("dtype").get<std::string>();
  const auto* known = std::ranges::find(kDtypes, dtype, &Dtype::name);
  if (known == kDtypes.end())
    return {start, [dtype]() -> StoredArray {
              reject("its type {} is not one that heddle reads", dtype);
            }};

  const auto sizes = entry.at("shape").get<std::vector<int64_t>>();
  const StoredArray array{{known->scalar, {sizes.begin(), sizes.end()}},
                          data.slice(start, end - start),
                          dtype.ends_with("64")};
  validate(array.type);
  if (array.expected_bytes() != end - start)
    reject("tensor '{}' is {}, which needs {} bytes, but it has {}", name, to_string(array.type),
           array.expected_bytes(), end - start);
  return {start, [array] { return StoredArray(array); }, array.note()};
}

HostTensor assemble(const std::string& name, const TensorType& type,
                    const std::map<std::string, Stored>& parts) {
  const std::vector<Plane> planes = planes_of(type.element);
  const std::vector<View> views = contiguous_planes(type);
  std::vector<Bytes> bytes;
  for (size_t i = 0; i < planes.size(); ++i) {
    const TensorType expected{views[i].type, {views[i].shape.begin(), views[i].shape.end()}};
    const auto part = parts.find(name + planes[i].suffix);
    if (part == parts.end() || part->second.array().type != expected) {
      reject("as {} it needs a tensor '{}{}' of {}", to_string(type), name, planes[i].suffix,
             to_string(expected));
    }
    bytes.push_back(part->second.array().bytes);
  }
  return {type, bytes};
}

std::vector<TensorFile::Entry> list_entries(const Json& table, const Bytes& data,
                                            const Formats& formats) {
  const Json metadata =
      table.contains(kMetadata) && !table[kMetadata].is_null() ? table[kMetadata] : Json::object();
  if (const auto version = metadata.value(kVersionKey, std::string(kVersion));
      version != kVersion) {
    reject("its quantised tensors have version {}, and this heddle reads version {}", version,
           kVersion);
  }
  // Other programs may use the same key, for something that is no type.
  const auto type_of = [&](const std::string& name) {
    const std::string type = metadata.value(name + ".type", "");
    return type.ends_with(']') ? type : "";
  };
  const auto parts = std::make_shared<std::map<std::string, Stored>>();
  for (const auto& [name, entry] : table.items()) {
    if (name != kMetadata) parts->emplace(name, parse_entry(name, entry, data));
  }

  std::vector<std::pair<uint64_t, TensorFile::Entry>> found;
  for (const auto& [name, stored] : *parts) {
    if (name.ends_with(".scales") || name.ends_with(".zeros")) {
      if (const std::string owner = name.substr(0, name.rfind('.'));
          parts->contains(owner) && !type_of(owner).empty())
        continue;
    }
    const std::string type = type_of(name);
    found.emplace_back(
        stored.start,
        TensorFile::Entry{name, stored.note, [parts, type, formats, key = name] {
                            return type.empty() ? parts->at(key).array().read()
                                                : assemble(key, parse_type(type, formats), *parts);
                          }});
  }
  std::ranges::stable_sort(found, {}, [](const auto& pair) { return pair.first; });
  std::vector<TensorFile::Entry> entries;
  for (auto& pair : found) entries.push_back(std::move(pair.second));
  return entries;
}

}  // namespace

std::vector<TensorFile::Entry> read_safetensors(const Bytes& file, const Formats& formats) {
  uint64_t length = 0;
  std::memcpy(&length, file.span().data(), sizeof length);
  if (length > file.size() - 8)
    reject("it is truncated: its header has {} bytes, and the file {}", length, file.size());
  if (length > kMaxHeaderBytes)
    reject("its header has {} bytes, and the limit is {}", length, kMaxHeaderBytes);
  const auto limit_depth = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > 8) reject("its header is nested too deeply to be a table of tensors");
    return true;
  };
  try {
    return list_entries(Json::parse(as_text(file).substr(8, length), limit_depth),
                        file.slice(8 + length, file.size() - 8 - length), formats);
  } catch (const Json::exception& error) {
    reject("its header is not a table of tensors: {}", error.what());
  }
}

std::string safetensors_header(const std::vector<NamedTensor>& tensors) {
  Json table = Json::object();
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::vector<Plane> planes = planes_of(tensor.type().element);
    const std::vector<View> views = contiguous_planes(tensor.type());
    for (size_t i = 0; i < planes.size(); ++i) {
      const std::string key = name + planes[i].suffix;
      const auto* dtype = std::ranges::find(kDtypes, views[i].type, &Dtype::scalar);
      if (dtype == kDtypes.end())
        reject("'{}' holds {}, which heddle does not write", key, views[i].type);
      if (key == kMetadata || table.contains(key)) reject("the name '{}' is taken", key);
      const uint64_t end = offset + tensor.planes()[i].size();
      table[key] = {
          {"dtype", dtype->name}, {"shape", views[i].shape}, {"data_offsets", {offset, end}}};
      offset = end;
    }
    if (tensor.type().element.format() == nullptr) continue;
    table[kMetadata][name + ".type"] = to_string(tensor.type());
    table[kMetadata][kVersionKey] = kVersion;
  }
  std::string text;
  try {
    text = table.dump();
  } catch (const Json::exception&) {
    reject("tensor names must be UTF-8");
  }
  text.append((8 - text.size() % 8) % 8, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace heddle::detail
