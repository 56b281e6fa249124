#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail {

std::vector<Program> build_quantize(const BuildContext& context);
std::vector<Program> quantize_scheme(const BuildContext& context, const Scheme& scheme);

/// The shape of a plane of a tensor of this shape, counted in its blocks.
Extents blocks_of(Builder& builder, const Plane& plane, Extents shape);

}  // namespace heddle::detail
