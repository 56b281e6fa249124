#include "heddle/tensor/tensor_type.hpp"

#include <algorithm>
#include <array>

#include "formats/builtin.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/detail/tiled.hpp"

namespace heddle {
namespace {

using detail::reject;
using detail::trim;

constexpr int64_t kMaxCount = int64_t{1} << 48;

/// What NumPy, PyTorch and C call the plain types. `float` is left out: they disagree on it.
constexpr std::array<std::pair<std::string_view, Scalar>, 12> kOtherNames = {
    {{"float32", f32},
     {"fp32", f32},
     {"float16", f16},
     {"fp16", f16},
     {"half", f16},
     {"bfloat16", bf16},
     {"int32", i32},
     {"uint32", u32},
     {"int64", i64},
     {"int8", i8},
     {"uint8", u8},
     {"boolean", boolean}}};

/// In lower case, with no blanks around its parts, and with heddle's names for plain types.
std::string tidy_element(std::string_view text) {
  std::vector<std::string> parts;
  for (const std::string_view part : detail::split(text, '/')) {
    std::vector<std::string> words;
    for (const std::string_view word : detail::split(part, ':')) {
      std::string& tidy = words.emplace_back(detail::lower_case(trim(word)));
      for (const auto& [name, scalar] : kOtherNames) {
        if (tidy == name) tidy = to_string(scalar);
      }
    }
    parts.push_back(detail::join(words, ":"));
  }
  return detail::join(parts, "/");
}

Element tiled_or_refused(const Element& element) {
  if (auto tiled = detail::tiled_format(element)) return tiled;
  reject(
      "{} has no tiled form. That takes a format that gives its encoding, in groups of 16, 32, 64 "
      "or a multiple of 128 values along a row, or of whole rows",
      to_string(element));
}

Dim parse_dim(std::string_view text, std::string_view whole) {
  const size_t sign = text.find("<=");
  const std::string_view name = trim(text.substr(0, sign));
  const std::optional<int64_t> number =
      detail::parse_integer(sign == text.npos ? name : trim(text.substr(sign + 2)));
  const bool fits = number && *number >= 0 && *number <= kMaxDim;
  if (sign == text.npos && fits) return *number;
  if (detail::is_identifier(name) && (sign == text.npos || fits))
    return Dim::named(name, number.value_or(kMaxDim));
  reject("'{}' in '{}' is not a dimension: give a number from 0 to {}, a name such as m, or m<=512",
         trim(text), whole, kMaxDim);
}

}  // namespace

bool operator==(const Element& a, const Element& b) {
  if (a.format() == nullptr || b.format() == nullptr)
    return a.format() == b.format() && a.scalar() == b.scalar();
  return a.format() == b.format() || a.format()->name() == b.format()->name();
}

bool TensorType::has_names() const { return std::ranges::any_of(shape, &Dim::is_named); }

int64_t TensorType::count() const {
  if (has_names()) reject("{} has a named dimension, so its size is not known", to_string(*this));
  int64_t product = 1;
  for (const Dim& axis : shape) product *= axis.size;
  return product;
}

Formats::Formats() : named_(detail::gguf_formats()) {
  std::ranges::copy(detail::grid_formats(), std::back_inserter(named_));
  named_.push_back(detail::tq1_0_format());
  named_.push_back(detail::scaled_nvfp4_format());
  for (const uint32_t bits : {4, 3}) named_.push_back(detail::mlc_format(bits));
}

void Formats::add(std::shared_ptr<const Format> format) {
  if (!format) reject("a format cannot be null");
  const std::string name = format->name();
  const std::string tidy = tidy_element(name);
  if (tidy.ends_with("/tiled")) reject("'{}' ends in /tiled, as only heddle's own names do", name);
  const auto has_name = [&](const auto& other) { return tidy_element(other->name()) == tidy; };
  if (std::ranges::any_of(added(), has_name) || std::ranges::count(named_, format) != 0 ||
      parse_scalar(tidy) || detail::parse_scheme(tidy) || detail::parse_layer_format(tidy) ||
      detail::parse_planar_format(tidy))
    reject("there already is a format or type '{}'", name);
  std::erase_if(named_, has_name);
  named_.push_back(std::move(format));
  ++added_;
}

Element parse_element(std::string_view text, const Formats& formats) {
  text = trim(text);
  const std::string tidy = tidy_element(text);
  std::vector<std::string> names;
  for (const Scalar plain : {f32, f16, bf16, i32, u32, i64, i8, u8, boolean}) {
    if (names.emplace_back(to_string(plain)) == tidy) return plain;
  }
  for (const auto& format : formats.named()) {
    const std::string& name = names.emplace_back(format->name());
    if (name == text || detail::lower_case(name) == tidy) return format;
  }
  if (tidy.ends_with("/tiled"))
    return tiled_or_refused(parse_element(text.substr(0, text.rfind('/')), formats));
  if (auto scheme = detail::parse_scheme(tidy)) return scheme;
  if (auto layer = detail::parse_layer_format(tidy)) return layer;
  if (auto planar = detail::parse_planar_format(tidy)) return planar;
  names.insert(names.end(), {"awq/b128", "gptq4/b128", "gptq8/b128", "mlx4/b64/bf16", "nf4/b64"});
  for (const std::string& value : detail::scheme_value_names()) names.push_back(value);
  reject("there is no type or format '{}'. {}", text, detail::suggest(text, names));
}

TensorType parse_type(std::string_view text, const Formats& formats) {
  text = trim(text);
  const size_t open = text.find('[');
  if (open == text.npos || !text.ends_with(']'))
    reject("'{}' is not a type: write ELEMENT[DIMS], such as f16[1,4096]", text);
  TensorType type{parse_element(text.substr(0, open), formats)};
  const std::string_view dims = trim(text.substr(open + 1, text.size() - open - 2));
  if (!dims.empty()) {
    for (const std::string_view dim : detail::split(dims, ','))
      type.shape.push_back(parse_dim(dim, text));
  }
  validate(type);
  return type;
}

void validate(const TensorType& type) {
  if (type.element.scalar() == Scalar::none) reject("a tensor needs an element type");
  if (type.rank() > kMaxRank)
    reject("{} has {} axes, and the limit is {}", to_string(type), type.rank(), kMaxRank);
  double count = 1;
  for (const Dim& dim : type.shape) {
    if (dim.size < 0 || dim.size > kMaxDim)
      reject("{} has an axis outside 0 to {}", to_string(type), kMaxDim);
    if (!dim.is_named()) count *= double(std::max<int64_t>(dim.size, 1));
  }
  if (count > double(kMaxCount)) reject("{} has more than 2^48 elements", to_string(type));
  const Format* format = type.element.format();
  if (format == nullptr) return;
  if (type.rank() == 0) reject("{} needs at least one axis", to_string(type));
  if (const Scheme* scheme = format->scheme(); scheme != nullptr && scheme->axis >= type.rank()) {
    reject("{} is packed along axis {} from the innermost, and its axes are 0 to {}",
           to_string(type), scheme->axis, type.rank() - 1);
  }
  if (type.rank() == 1 &&
      (format->is_tiled() || std::ranges::any_of(format->planes(), &Plane::transposed)))
    reject("{} needs at least two axes", to_string(type));
  if (!type.dim(-1).is_named() && type.dim(-1).size % format->block_length() != 0) {
    reject(
        "{} needs a last axis that is a multiple of {}, or its blocks would span rows, which in a "
        "cache are heads and tokens. A scheme such as q4s/b32 or q8s/row takes any length",
        to_string(type), format->block_length());
  }
}

std::string to_string(const Element& element) {
  return element.format() != nullptr ? element.format()->name() : to_string(element.scalar());
}
std::string to_string(const TensorType& type) {
  return to_string(type.element) + to_string(type.shape);
}

}  // namespace heddle
