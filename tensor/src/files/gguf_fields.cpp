#include "files/gguf_fields.hpp"

#include <type_traits>

namespace heddle::detail::inline tensor {
namespace {

/// Arrays are read and written by recursion, so their depth needs a limit.
constexpr int kMaxDepth = 32;
constexpr uint64_t kMaxHeaderBytes = 256 << 20;

/// The variant, holding an empty value of the alternative that GGUF gives this number.
template <class Variant, size_t kIndex = 0>
Variant of_type(uint32_t number) {
  if constexpr (kIndex == std::variant_size_v<Variant>) {
    reject("its metadata has a value of type {}, which GGUF does not define", number);
  } else {
    return number == kIndex ? Variant(std::in_place_index<kIndex>)
                            : of_type<Variant, kIndex + 1>(number);
  }
}

MetadataArray read_array(GgufReader& reader, int depth);

template <class Item>
Item read_item(GgufReader& reader, int depth) {
  if constexpr (std::is_same_v<Item, MetadataArray>)
    return read_array(reader, depth + 1);
  else if constexpr (std::is_same_v<Item, std::string>)
    return reader.string();
  else if constexpr (std::is_same_v<Item, bool>)
    return reader.number<uint8_t>() != 0;
  else
    return reader.number<Item>();
}

MetadataArray read_array(GgufReader& reader, int depth) {
  if (depth > kMaxDepth) reject("its metadata has arrays nested over {} deep", kMaxDepth);
  MetadataArray array{of_type<decltype(array.items)>(reader.number<uint32_t>())};
  std::visit(
      [&]<class Item>(std::vector<Item>& items) {
        const uint64_t count =
            reader.count("items in an array", std::is_arithmetic_v<Item> ? sizeof(Item) : 8);
        for (uint64_t i = 0; i < count; ++i) items.push_back(read_item<Item>(reader, depth));
      },
      array.items);
  return array;
}

void write_array(GgufWriter& writer, const MetadataArray& array, int depth);

template <class Item>
void write_item(GgufWriter& writer, const Item& item, int depth) {
  if constexpr (std::is_same_v<Item, MetadataArray>)
    write_array(writer, item, depth + 1);
  else if constexpr (std::is_same_v<Item, std::string>)
    writer.string(item);
  else
    writer.number(item);
}

void write_array(GgufWriter& writer, const MetadataArray& array, int depth) {
  if (depth > kMaxDepth) reject("its metadata has arrays nested over {} deep", kMaxDepth);
  writer.number(uint32_t(array.items.index()));
  std::visit(
      [&]<class Item>(const std::vector<Item>& items) {
        writer.number<uint64_t>(items.size());
        for (const Item& item : items) write_item(writer, item, depth);
      },
      array.items);
}

}  // namespace

uint64_t GgufReader::count(std::string_view what, size_t least_bytes) {
  const auto count = number<uint64_t>();
  if (count > left() / least_bytes)
    reject("it is truncated: its header lists {} {}, and {} bytes follow", count, what, left());
  check_limit(count * least_bytes);
  return count;
}

void GgufReader::check_limit(uint64_t more) const {
  if (whole_ - left() + more > kMaxHeaderBytes)
    reject("its header is past the limit of {} bytes", kMaxHeaderBytes);
}

MetadataValue GgufReader::value() {
  auto read = of_type<MetadataValue>(number<uint32_t>());
  std::visit([&]<class Item>(Item& item) { item = read_item<Item>(*this, 0); }, read);
  return read;
}

void GgufWriter::value(const MetadataValue& value) {
  number(uint32_t(value.index()));
  std::visit([&](const auto& item) { write_item(*this, item, 0); }, value);
}

}  // namespace heddle::detail::inline tensor
