// Shapes and elements, and the text that names them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <string_view>
#include <vector>

#include "heddle/ir/error.hpp"
#include "heddle/ir/type.hpp"
#include "heddle/tensor/dim.hpp"

namespace heddle {

class Format;

inline constexpr size_t kMaxRank = 8;

/// What a tensor holds: a plain scalar type, or a quantised format.
class Element {
 public:
  Element(Scalar plain = f32) : scalar_(plain) {}
  Element(std::shared_ptr<const Format> format) : format_(std::move(format)) {}

  /// Null for a plain type.
  const Format* format() const { return format_.get(); }
  /// The type of its values: f32 for a format.
  Scalar scalar() const { return scalar_; }
  friend bool operator==(const Element& a, const Element& b);

 private:
  Scalar scalar_ = f32;
  std::shared_ptr<const Format> format_;
};

/// A row-major tensor's type, written `f16[1,4096]`, `q4s/b32/f16[1536,576]` or `f32[m<=512,576]`.
struct TensorType {
  Element element;
  Shape shape;

  size_t rank() const { return shape.size(); }
  /// An axis counted from the first, or if negative from the last.
  const Dim& dim(int axis) const { return shape.at(axis < 0 ? shape.size() + axis : axis); }
  bool has_names() const;
  /// The product of the sizes. Fails if one is a name.
  int64_t count() const;
  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// The formats that names can refer to: the built-in ones, and any added.
class Formats {
 public:
  Formats();
  /// Fails if the name is a type's, a scheme's or an added format's. It takes the place of a named
  /// format that is built in, so a library goes on working when heddle gains its format.
  void add(std::shared_ptr<const Format> format);
  /// Those with a name of their own. Schemes such as `q4s/b32` are made as they are asked for.
  const std::vector<std::shared_ptr<const Format>>& named() const { return named_; }

  /// The last of those, which are not built in.
  std::span<const std::shared_ptr<const Format>> added() const {
    return std::span(named_).last(added_);
  }

 private:
  std::vector<std::shared_ptr<const Format>> named_;
  size_t added_ = 0;
};

Element parse_element(std::string_view text, const Formats& formats = {});
TensorType parse_type(std::string_view text, const Formats& formats = {});
/// Fails if the shape is past a limit, or does not suit the element's blocks.
void validate(const TensorType& type);

std::string to_string(const Element& element);
std::string to_string(const TensorType& type);

}  // namespace heddle
