#pragma once

#include <cstdint>
#include <vector>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline runtime {

/// Every value of a program, for each invocation of a workgroup.
class Registers {
 public:
  explicit Registers(const Program& program) : program_(program), size_(program.workgroup.size()) {
    size_t total = 0;
    for (Id id = 0; id < program.nodes.size(); ++id) {
      starts_.push_back(total);
      total += size_t{length(id)} * size_;
    }
    words_.resize(total);
  }

  /// How many elements a lane has. A subgroup's lanes have equal shares of a cooperative matrix.
  static uint32_t length(const Program& program, Type type) {
    if (type.is_fragment()) return type.rows * type.cols / program.spread.team_size();
    return type == Type{} ? 0 : type.cols;
  }
  uint32_t length(Id id) const { return length(program_, program_.nodes[id].type); }
  /// One word for each lane. A value's elements follow each other.
  uint32_t* at(Id id, uint32_t element = 0) {
    return words_.data() + starts_[id] + size_t{element} * size_;
  }

 private:
  const Program& program_;
  uint32_t size_;
  std::vector<size_t> starts_;
  std::vector<uint32_t> words_;
};

}  // namespace heddle::detail::inline runtime
