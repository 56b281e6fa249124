#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::python {

using Patterns = std::vector<std::pair<std::string, std::string>>;

/// An op's `infer`, from types such as `f16[b,s,64]`. A name is one size wherever it stands, and an
/// output's sizes may be expressions of those and of attributes. The element `any` fits all inputs,
/// and gives an output the first one's type.
Inference inference_of(const Patterns& inputs, const Patterns& outputs);

}  // namespace heddle::python
