// NumPy's format: a magic string, a version, a length, a Python dictionary, and the data.
#include <algorithm>
#include <array>

#include "files/readers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/view.hpp"

namespace heddle::detail::inline tensor {
namespace {

constexpr size_t kMaxNpyHeaderBytes = 1 << 20;

struct NumpyType {
  std::string_view code;
  Scalar scalar;
};

constexpr std::array<NumpyType, 9> kNumpyTypes = {{{"f4", f32},
                                                   {"f2", f16},
                                                   {"i4", i32},
                                                   {"u4", u32},
                                                   {"i1", i8},
                                                   {"u1", u8},
                                                   {"b1", boolean},
                                                   {"f8", f32},
                                                   {"i8", i64}}};

/// The header's text from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == header.npos) reject("its header has no '{}'", key);
  return trim(header.substr(colon + 1));
}

Shape parse_shape(std::string_view text) {
  const size_t close = text.find(')');
  if (!text.starts_with('(') || close == text.npos) reject("its header's shape is not a tuple");
  Shape shape;
  for (std::string_view part : split(text.substr(1, close - 1), ',')) {
    part = trim(part);
    if (part.empty()) continue;
    const std::optional<int64_t> size =
        parse_integer(part.ends_with('L') ? part.substr(0, part.size() - 1) : part);
    if (!size) reject("its header's shape holds '{}', which is not a size", part);
    shape.emplace_back(*size);
  }
  return shape;
}

/// The array in row-major order, least significant byte first.
Bytes rearrange(const StoredArray& array, bool fortran_order, bool big_endian) {
  std::vector<int64_t> reversed;
  std::vector<size_t> order;
  for (size_t axis = array.type.rank(); axis-- > 0;) {
    reversed.push_back(array.type.shape[axis].size);
    order.push_back(axis);
  }
  const View columns_first = View::contiguous(u8, reversed).permute(order);
  const size_t size = array.element_size();
  const Bytes stored = borrow_pages(array.bytes);
  std::vector<std::byte> bytes(array.bytes.size());
  for (size_t i = 0; i < bytes.size() / size; ++i) {
    const size_t from = fortran_order ? columns_first.place_of(int64_t(i)) : i;
    for (size_t byte = 0; byte < size; ++byte)
      bytes[i * size + byte] = stored.span()[from * size + (big_endian ? size - 1 - byte : byte)];
  }
  return bytes;
}

}  // namespace

Contents read_npy(const Bytes& file, const std::string& name) {
  if (file.size() < 12) reject("it is truncated within its header");
  const double version = file.at(u8, 6);
  if (version < 1 || version > 3)
    reject("it has version {} of the .npy format, and 1 to 3 can be read", version);
  const size_t start = version == 1 ? 10 : 12;
  const auto length = size_t(version == 1 ? file.at(u16, 4) : file.at(u32, 2));
  if (length > file.size() - start) reject("it is truncated within its header");
  if (length > kMaxNpyHeaderBytes)
    reject("its header has {} bytes, and the limit is {}", length, kMaxNpyHeaderBytes);
  const std::string_view header = as_text(file).substr(start, length);

  const std::string_view quoted = value_of(header, "descr");
  const std::string_view description =
      quoted.empty() ? quoted : quoted.substr(1, quoted.find(quoted[0], 1) - 1);
  const auto* type = std::ranges::find(kNumpyTypes, description.substr(description.empty() ? 0 : 1),
                                       &NumpyType::code);
  if (type == kNumpyTypes.end()) {
    reject(
        "its elements are '{}'. Save it as float16, float32, float64, int8, uint8, int32, uint32, "
        "int64 or bool",
        description.substr(0, 32));
  }
  StoredArray array{{type->scalar, parse_shape(value_of(header, "shape"))}, {}, type->code == "f8"};
  validate(array.type);
  const size_t held = file.size() - start - length;
  if (held < array.expected_bytes())
    reject("it is truncated: {} needs {} bytes, and it holds {}", to_string(array.type),
           array.expected_bytes(), held);
  array.bytes = file.slice(start + length, array.expected_bytes());

  const bool fortran_order = value_of(header, "fortran_order").starts_with("True");
  const bool big_endian = description.starts_with('>');
  TensorFile::Entry entry = array.entry(name);
  if (fortran_order || big_endian) {
    entry.read = [=] {
      return StoredArray{array.type, rearrange(array, fortran_order, big_endian), array.wide}
          .read();
    };
    if (array.wide) entry.read_wide = [=] { return rearrange(array, fortran_order, big_endian); };
  }
  return {{entry}};
}

Header npy_header(const std::vector<PlannedTensor>& tensors, const Metadata& metadata) {
  if (tensors.size() != 1)
    reject("a .npy file holds one tensor, not {}. Use .safetensors", tensors.size());
  const TensorType& type = tensors[0].type;
  const auto* known = std::ranges::find(kNumpyTypes, type.element.scalar(), &NumpyType::scalar);
  if (tensors[0].make_wide) known = std::ranges::find(kNumpyTypes, "f8", &NumpyType::code);
  if (type.element.format() != nullptr || known == kNumpyTypes.end())
    reject("a .npy file cannot hold {}. Use .safetensors", to_string(type.element));
  if (!metadata.empty()) reject("a .npy file cannot hold metadata. Use .safetensors");
  std::string dictionary = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                                       known->code.ends_with('1') ? '|' : '<', known->code);
  for (const Dim& dim : type.shape) dictionary += fmt::format("{}, ", dim.size);
  dictionary += "), }";
  // The data starts at a multiple of 64, after the 10 bytes before the dictionary and a newline.
  dictionary.append(63 - (dictionary.size() + 10) % 64, ' ') += '\n';
  return {std::string("\x93NUMPY\x01") + '\0' + char(dictionary.size()) +
          char(dictionary.size() >> 8) + dictionary};
}

}  // namespace heddle::detail::inline tensor
