#pragma once

#include <string>
#include <vector>

#include "convert.hpp"
#include "heddle/tensor/files.hpp"

namespace heddle::tools {

struct Request {
  Element format, fallback;
  std::vector<std::string> skips;
  bool is_for_gguf = false;
};

/// What happens to one tensor.
struct Conversion {
  const TensorFile::Entry* entry;
  std::string name;
  TensorType type;
  std::string note;
  bool is_fallback = false;
  bool stays_wide = false;  ///< It is f64, and is copied as such.
  Loss loss;

  bool converts() const { return type.element != *entry->element; }
};

/// A step for each tensor of the model. It fails if one cannot be converted or copied.
std::vector<Conversion> plan_conversions(const TensorFile& file, const Request& request);

}  // namespace heddle::tools
