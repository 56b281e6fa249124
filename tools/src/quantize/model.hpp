#pragma once

#include <filesystem>
#include <vector>

#include "heddle/tensor/files.hpp"

namespace heddle::tools {

/// The file, and if it is the first part of a split GGUF model, all the others.
std::vector<TensorFile> open_model(const std::filesystem::path& path, const Formats& formats);

/// The same keys, but those that tell how a GGUF file is stored must be true of the new one.
Metadata carry_metadata(const Metadata& metadata, const Element& format);

}  // namespace heddle::tools
