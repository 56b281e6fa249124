#pragma once

#include <string>

#include "heddle/tensor/files.hpp"

namespace heddle::tools {

/// Fails for a later part of a split GGUF model.
void check_whole(const TensorFile& file, const std::string& path);

/// The same keys, but those that tell how a GGUF file is stored must be true of the new one.
Metadata carry_metadata(const Metadata& metadata, const Element& format);

}  // namespace heddle::tools
