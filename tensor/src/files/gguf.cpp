// GGUF: a header with typed metadata and a list of tensors, then their data, each aligned. It lists
// a tensor's dimensions innermost first.
#include <algorithm>
#include <array>
#include <set>

#include "files/gguf_fields.hpp"
#include "files/readers.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline tensor {
namespace {

/// Each tensor of a converted file is padded to it. This is the size of a huge page.
constexpr uint32_t kMaxAlignment = 2 << 20;
constexpr size_t kMaxWrittenRank = 4;
/// ggml keeps a name in 64 bytes, with the zero that ends it.
constexpr size_t kMaxWrittenName = 63;
constexpr std::string_view kQuantizationVersionKey = "general.quantization_version";
constexpr uint32_t kQuantizationVersion = 2;

struct GgmlType {
  uint32_t id;
  std::string_view name;  ///< A format of this name reads it, if there is one.
  uint32_t block_length, block_bytes;
};

constexpr std::array<GgmlType, 36> kTypes = {{
    {0, "f32", 1, 4},         {1, "f16", 1, 2},         {2, "q4_0", 32, 18},
    {3, "q4_1", 32, 20},      {6, "q5_0", 32, 22},      {7, "q5_1", 32, 24},
    {8, "q8_0", 32, 34},      {9, "q8_1", 32, 36},      {10, "q2_k", 256, 84},
    {11, "q3_k", 256, 110},   {12, "q4_k", 256, 144},   {13, "q5_k", 256, 176},
    {14, "q6_k", 256, 210},   {15, "q8_k", 256, 292},   {16, "iq2_xxs", 256, 66},
    {17, "iq2_xs", 256, 74},  {18, "iq3_xxs", 256, 98}, {19, "iq1_s", 256, 50},
    {20, "iq4_nl", 32, 18},   {21, "iq3_s", 256, 110},  {22, "iq2_s", 256, 82},
    {23, "iq4_xs", 256, 136}, {24, "i8", 1, 1},         {25, "i16", 1, 2},
    {26, "i32", 1, 4},        {27, "i64", 1, 8},        {28, "f64", 1, 8},
    {29, "iq1_m", 256, 56},   {30, "bf16", 1, 2},       {34, "tq1_0", 256, 54},
    {35, "tq2_0", 256, 66},   {39, "mxfp4", 32, 17},    {40, "nvfp4", 64, 36},
    {41, "q1_0", 128, 18},    {42, "q2_0", 64, 18},     {43, "e4m3/none/native", 1, 1},
}};

std::optional<Element> element_of(const GgmlType& type, const Formats& formats) {
  if (type.name == "f64") return f32;
  if (type.block_length == 1)
    return type.name.find('/') == type.name.npos ? parse_scalar(type.name)
                                                 : std::optional(parse_element(type.name));
  for (const auto& format : formats.named()) {
    if (format->name() == type.name) return format;
  }
  return std::nullopt;
}

uint64_t bytes_of(const GgmlType& type, const Shape& shape) {
  const TensorType plain{f32, shape};
  validate(plain);
  if ((shape.empty() ? 1 : shape.back().size) % type.block_length != 0) {
    reject("{}{} needs a last axis that is a multiple of {}", type.name, to_string(shape),
           type.block_length);
  }
  return uint64_t(plain.count()) / type.block_length * type.block_bytes;
}

uint64_t alignment_of(const Metadata& metadata) {
  const MetadataValue* value = find_value(metadata, "general.alignment");
  if (value == nullptr) return 32;
  const auto* alignment = std::get_if<uint32_t>(value);
  if (alignment == nullptr || *alignment == 0 || *alignment > kMaxAlignment)
    reject("general.alignment must be a u32 from 1 to {}", kMaxAlignment);
  return *alignment;
}

template <class Item>
void require_distinct(const std::vector<Item>& items, std::string Item::* name, const char* what) {
  std::set<std::string_view> seen;
  for (const Item& item : items) {
    if (!seen.insert(item.*name).second) reject("it has the {} '{}' twice", what, item.*name);
  }
}

struct Listed {
  std::string name;
  Shape shape;
  uint32_t type_id = 0;
  uint64_t offset = 0;
};

Listed read_listed(GgufReader& reader) {
  Listed listed{reader.string()};
  const auto rank = reader.number<uint32_t>();
  if (rank > kMaxRank)
    reject("tensor '{}' has {} axes, and the limit is {}", listed.name, rank, kMaxRank);
  for (uint32_t axis = 0; axis < rank; ++axis) listed.shape.emplace_back(reader.number<int64_t>());
  std::ranges::reverse(listed.shape);
  listed.type_id = reader.number<uint32_t>();
  listed.offset = reader.number<uint64_t>();
  return listed;
}

TensorFile::Entry entry_of(const Listed& listed, const Bytes& data, const Formats& formats) try {
  const auto* type = std::ranges::find(kTypes, listed.type_id, &GgmlType::id);
  const bool known = type != kTypes.end();
  const uint64_t size = known ? bytes_of(*type, listed.shape) : 0;
  if (listed.offset > data.size() || size > data.size() - listed.offset) {
    reject("the file is truncated: this has {} bytes from byte {} of the data, which has {}", size,
           listed.offset, data.size());
  }
  if (const auto element = known ? element_of(*type, formats) : std::nullopt) {
    return StoredArray{
        {*element, listed.shape}, data.slice(listed.offset, size), type->name == "f64"}
        .entry(listed.name);
  }
  const std::string name = known ? std::string(type->name) : fmt::format("ggml_{}", listed.type_id);
  return unreadable(listed.name, name, listed.shape, size,
                    fmt::format("its type {} is not one that heddle reads", name));
} catch (const Error& error) {
  reject("tensor '{}': {}", listed.name, error.what());
}

void read_version(GgufReader& reader) {
  const auto version = reader.number<uint32_t>();
  if (version != 0 && version % (1U << 24) == 0)
    reject("it is a big-endian GGUF file. Convert it with gguf-convert-endian");
  if (version != 2 && version != 3)
    reject("it has version {} of GGUF, and 2 and 3 can be read", version);
}

const GgmlType& written_type(const PlannedTensor& tensor) {
  const std::string element = tensor.make_wide ? "f64" : to_string(tensor.type.element);
  const auto* type = std::ranges::find(kTypes, element, &GgmlType::name);
  if (type == kTypes.end())
    reject("a GGUF file cannot hold {}, which '{}' is. Use .safetensors", element, tensor.name);
  if (tensor.type.rank() > kMaxWrittenRank) {
    reject("a GGUF file cannot hold '{}', which has {} axes: the limit is {}. Use .safetensors",
           tensor.name, tensor.type.rank(), kMaxWrittenRank);
  }
  if (tensor.name.size() > kMaxWrittenName) {
    reject("a GGUF file cannot hold the name '{}': the limit is {} bytes. Use .safetensors",
           tensor.name, kMaxWrittenName);
  }
  if (tensor.make_wide) return *type;
  const std::vector<View> planes = contiguous_planes(tensor.type);
  if (planes.size() != 1 ||
      uint64_t(planes[0].count()) * size_of(planes[0].type) != bytes_of(*type, tensor.type.shape))
    reject("the format {} of '{}' is not laid out as GGUF's is", element, tensor.name);
  return *type;
}

}  // namespace

Contents read_gguf(const Bytes& file, const Formats& formats) {
  GgufReader reader(as_text(file).substr(4));
  read_version(reader);
  const uint64_t tensor_count = reader.count("tensors", 24);
  const uint64_t key_count = reader.count("metadata keys", 13);
  Contents contents;
  for (uint64_t i = 0; i < key_count; ++i) {
    std::string key = reader.string();
    contents.metadata.push_back({std::move(key), reader.value()});
  }
  require_distinct(contents.metadata, &MetadataEntry::key, "metadata key");
  std::vector<Listed> list;
  for (uint64_t i = 0; i < tensor_count; ++i) list.push_back(read_listed(reader));
  require_distinct(list, &Listed::name, "tensor");

  // A file with no data may end before its padding.
  const uint64_t start = std::min<uint64_t>(
      round_up(file.size() - reader.left(), alignment_of(contents.metadata)), file.size());
  const Bytes data = file.slice(start, file.size() - start);
  for (const Listed& listed : list) contents.entries.push_back(entry_of(listed, data, formats));
  return contents;
}

Header gguf_header(const std::vector<PlannedTensor>& tensors, const Metadata& metadata) {
  require_distinct(metadata, &MetadataEntry::key, "metadata key");
  require_distinct(tensors, &PlannedTensor::name, "tensor");
  const uint64_t alignment = alignment_of(metadata);
  const bool add_version = find_value(metadata, kQuantizationVersionKey) == nullptr &&
                           std::ranges::any_of(tensors, [](const PlannedTensor& tensor) {
                             return tensor.type.element.format() != nullptr;
                           });
  GgufWriter writer{"GGUF"};
  writer.number<uint32_t>(3);
  writer.number<uint64_t>(tensors.size());
  writer.number<uint64_t>(metadata.size() + (add_version ? 1 : 0));
  for (const auto& [key, value] : metadata) {
    writer.string(key);
    writer.value(value);
  }
  if (add_version) {
    writer.string(kQuantizationVersionKey);
    writer.value(kQuantizationVersion);
  }
  uint64_t offset = 0;
  for (const PlannedTensor& tensor : tensors) {
    const GgmlType& type = written_type(tensor);
    writer.string(tensor.name);
    writer.number(uint32_t(tensor.type.rank()));
    for (size_t axis = tensor.type.rank(); axis-- > 0;) writer.number(tensor.type.shape[axis].size);
    writer.number(type.id);
    writer.number(offset);
    offset += round_up(bytes_of(type, tensor.type.shape), alignment);
  }
  return {std::move(writer.bytes), tensors.empty() ? 1 : alignment};
}

}  // namespace heddle::detail::inline tensor
