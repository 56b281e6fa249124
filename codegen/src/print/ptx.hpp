// The instructions that CUDA C reaches only through inline PTX. Each is a small function.
#pragma once

#include <optional>
#include <string>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline codegen {

struct PtxFunction {
  std::string name;
  std::string definition;
};

/// The function that a node is a call of, if it needs one. A place in workgroup memory is passed
/// as its array and an offset.
std::optional<PtxFunction> ptx_function(const Program& program, Id id);

}  // namespace heddle::detail::inline codegen
