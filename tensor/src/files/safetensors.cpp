// Safetensors: a length, a JSON table of arrays, and their data.
#include "files/safetensors.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/json.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline tensor {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadata = "__metadata__";
/// The version of the convention for quantised tensors. Files without the entry are version 1.
constexpr std::string_view kVersionKey = "heddle.version";
constexpr std::string_view kVersion = "1";
constexpr uint64_t kMaxJsonBytes = 100'000'000;

struct Dtype {
  std::string_view name;
  Scalar scalar;
};

/// The first with each scalar is the one that is written.
constexpr std::array<Dtype, 14> kDtypes = {{{"F32", f32},
                                            {"F16", f16},
                                            {"BF16", bf16},
                                            {"I32", i32},
                                            {"U32", u32},
                                            {"I16", i16},
                                            {"U16", u16},
                                            {"I8", i8},
                                            {"U8", u8},
                                            {"BOOL", boolean},
                                            {"F64", f32},
                                            {"I64", i64},
                                            {"F8_E4M3", u8},
                                            {"F8_E5M2", u8}}};

SafeArray parse_array(const std::string& name, const Json& entry, const Bytes& data) {
  for (const char* key : {"data_offsets", "shape"}) {
    if (!std::ranges::all_of(entry.at(key), &Json::is_number_integer))
      reject("tensor '{}' needs whole numbers in its {}", name, key);
  }
  const auto [start, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
  if (start > end) reject("tensor '{}' ends before it starts", name);
  if (end > data.size())
    reject("it is truncated: tensor '{}' ends at byte {} of the data, which has {}", name, end,
           data.size());
  const auto sizes = entry.at("shape").get<std::vector<int64_t>>();
  SafeArray array{entry.at("dtype").get<std::string>(),
                  {sizes.begin(), sizes.end()},
                  data.slice(start, end - start)};
  const auto* known = std::ranges::find(kDtypes, array.dtype, &Dtype::name);
  if (known == kDtypes.end()) return array;

  const StoredArray stored{{known->scalar, array.shape}, array.bytes, array.dtype == "F64"};
  validate(stored.type);
  if (stored.expected_bytes() != end - start)
    reject("tensor '{}' is {}, which needs {} bytes, but it has {}", name, to_string(stored.type),
           stored.expected_bytes(), end - start);
  array.stored = stored;
  return array;
}

SafeArrays parse_table(const Json& table, const Bytes& data) {
  SafeArrays arrays;
  for (const auto& [name, entry] : table.items()) {
    if (name != kMetadata) {
      arrays.by_name.emplace(arrays.order.emplace_back(name), parse_array(name, entry, data));
    } else if (!entry.is_null()) {
      for (const auto& [key, value] : entry.items()) {
        if (value.is_structured()) reject("its metadata entry '{}' is not a string", key);
        arrays.metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
      }
    }
  }
  std::ranges::stable_sort(arrays.order, {}, [&](const std::string& name) {
    const Bytes& bytes = arrays.by_name.at(name).bytes;
    return std::pair(bytes.span().data(), bytes.size());
  });
  const auto version = arrays.metadata.extract(std::string(kVersionKey));
  if (version && version.mapped() != kVersion) {
    reject("its quantised tensors have version {}, and this heddle reads version {}",
           version.mapped(), kVersion);
  }
  return arrays;
}

Json table_of(const std::vector<PlannedTensor>& tensors, const Metadata& metadata) {
  Json table = Json::object();
  for (const auto& [key, value] : metadata) {
    const auto* text = std::get_if<std::string>(&value);
    table[kMetadata][key] = text != nullptr ? *text : json_of(value).dump();
  }
  uint64_t offset = 0;
  for (const PlannedTensor& tensor : tensors) {
    const std::vector<Plane> planes = planes_of(tensor.type.element);
    const std::vector<View> views = contiguous_planes(tensor.type);
    for (size_t i = 0; i < planes.size(); ++i) {
      const std::string key = tensor.name + planes[i].suffix;
      const auto* dtype = std::ranges::find(kDtypes, views[i].type, &Dtype::scalar);
      if (tensor.make_wide) dtype = std::ranges::find(kDtypes, "F64", &Dtype::name);
      if (dtype == kDtypes.end())
        reject("'{}' holds {}, which heddle does not write", key, views[i].type);
      if (key == kMetadata || table.contains(key)) reject("the name '{}' is taken", key);
      const uint64_t end =
          offset + uint64_t(views[i].count()) * (tensor.make_wide ? 8 : size_of(views[i].type));
      table[key] = {
          {"dtype", dtype->name}, {"shape", views[i].shape}, {"data_offsets", {offset, end}}};
      offset = end;
    }
    if (tensor.type.element.format() == nullptr) continue;
    const std::string key = tensor.name + std::string(kTypeSuffix);
    if (table[kMetadata].contains(key)) reject("the metadata key '{}' is taken", key);
    table[kMetadata][key] = to_string(tensor.type);
    table[kMetadata][kVersionKey] = kVersion;
  }
  return table;
}

}  // namespace

const SafeArray& SafeArrays::at(const std::string& name) const {
  const SafeArray& array = by_name.at(name);
  if (!array.fault.empty()) reject("its part '{}' is in {}", name, array.fault);
  return array;
}

std::string_view as_json_text(const Bytes& bytes) {
  if (bytes.size() > kMaxJsonBytes)
    reject("it is JSON of {} bytes, and the limit is {}", bytes.size(), kMaxJsonBytes);
  return as_text(bytes);
}

SafeArrays list_arrays(const Bytes& file) try {
  uint64_t length = 0;
  std::memcpy(&length, file.span().data(), sizeof length);
  if (length > file.size() - 8)
    reject("it is truncated: its header has {} bytes, and the file {}", length, file.size());
  if (length > kMaxJsonBytes)
    reject("its header has {} bytes, and the limit is {}", length, kMaxJsonBytes);
  const std::string_view header = as_text(file).substr(8, length);
  return parse_table(parse_json(header), file.slice(8 + length, file.size() - 8 - length));
} catch (const Json::exception& error) {
  reject("its header is not a table of tensors: {}", error.what());
}

Contents read_safetensors(const Bytes& file, const std::filesystem::path& path,
                          const Formats& formats) {
  SafeArrays arrays = list_arrays(file);
  const bool is_one_shard = borrow_from_other_shards(path, arrays);
  Contents contents = join_arrays(std::move(arrays), path.parent_path(), formats);
  contents.is_one_shard = is_one_shard;
  return contents;
}

Header safetensors_header(const std::vector<PlannedTensor>& tensors, const Metadata& metadata) try {
  std::string text = table_of(tensors, metadata).dump();
  text.resize(round_up(text.size(), 8), ' ');
  const uint64_t length = text.size();
  if (length > kMaxJsonBytes)
    reject("its header would have {} bytes, and the limit is {}", length, kMaxJsonBytes);
  return {std::string(reinterpret_cast<const char*>(&length), sizeof length) + text};
} catch (const Json::exception&) {
  reject("tensor names and metadata must be UTF-8");
}

}  // namespace heddle::detail::inline tensor
