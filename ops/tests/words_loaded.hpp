#pragma once

#include <string>

#include "heddle/ir/program.hpp"

namespace heddle::testing {

/// The words that a legalised kernel loads from a buffer, counted once for each load in its code.
/// Those that redo a sum which overflowed are left out, as ordinary data never reaches them.
inline size_t words_loaded(const Program& program, const std::string& buffer) {
  size_t words = 0;
  for (const detail::Node& node : program.nodes) {
    const bool loads = node.op == detail::Opcode::load || node.op == detail::Opcode::load_bytes;
    if (loads && program.buffers[node.immediates[0]].name == buffer &&
        program.regions[node.region].name != "redo")
      words += node.type.cols;
  }
  return words;
}

}  // namespace heddle::testing
