#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::ops::quantize {

std::vector<Program> build_quantize(const BuildContext& context);
std::vector<Program> quantize_scheme(const BuildContext& context, const Scheme& scheme);

/// Shares among invocations the places of a shape that a kernel is to write.
using Sweep = std::function<void(const Extents& shape, const std::function<void(Coords)>& body)>;
/// All of them, one an invocation.
void sweep_all(const Extents& shape, const std::function<void(Coords)>& body);

/// Quantises `x` to a format that is no scheme.
void store_blocks(const Format& format, const Source& x, const std::vector<PlaneMemory>& planes,
                  const Sweep& sweep);
/// Writes the codes of a scheme, whose other planes must hold its scales and zeros.
void store_codes(const Format& format, const Source& x, const std::vector<PlaneMemory>& planes,
                 const Sweep& sweep);

/// The shape of a plane of a tensor of this shape, counted in its blocks.
Extents blocks_of(Builder& builder, const Plane& plane, Extents shape);

}  // namespace heddle::ops::quantize
