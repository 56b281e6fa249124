// Sizes are constants in a kernel, so most kernels are built by one case alone. These run such a
// kernel again where its first case leaves parts of it idle, or has level data.
#pragma once

#include "builtin.hpp"

namespace heddle::ops {

/// Each golden vector, whose floats are often level or zero so that it can be worked out by hand.
void repeat_on_random_floats(std::vector<Case>& cases);
/// Real activations have a few channels far larger than the rest. Matrix units align a sum to its
/// largest term, so those cost the others digits that level data would keep.
void repeat_with_outliers(std::vector<Case>& cases, const std::vector<std::string>& names);
/// At sizes that reach the rows and columns of a tile that the first leave out.
void repeat_at(std::vector<Case>& cases, const std::string& name, const Named<int64_t>& sizes);
/// On data that overflows a main loop but not the plain formula, so that sums must be redone: each
/// with a random `v` in f32, or a random `x` and `w` in q4_0.
void repeat_past_range(std::vector<Case>& cases);

/// `more` adds to the cases that the op has.
inline void extend(OpEntry& op, void (*more)(std::vector<Case>&)) {
  op.cases = [first = op.cases, more] {
    std::vector<Case> all = first();
    more(all);
    return all;
  };
}

inline CaseData all_of(double value) {
  return data::by_index([value](int64_t) { return value; });
}

}  // namespace heddle::ops
