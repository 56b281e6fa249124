#pragma once

#include <vector>

#include "subject.hpp"

namespace heddle::mutation {

/// Further cases for the subject's kernels, which conformance does not run: other values of named
/// dimensions, and data of other sizes, with ties, zeros, infinities, NaNs and bad indices. The op
/// may refuse some, or leave their results open.
std::vector<Case> probes_of(const Subject& subject);

}  // namespace heddle::mutation
