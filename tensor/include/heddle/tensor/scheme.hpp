// What reading a scheme shares with writing one.
#pragma once

#include <cstdint>

#include "heddle/tensor/format.hpp"

namespace heddle {

/// One of the OCP floats.
struct SmallFloat {
  uint32_t bits;
  int32_t mantissa_bits;
  int32_t bias;
  int32_t largest;
  uint32_t nan;  ///< The code that NaN is written as.

  static SmallFloat of(Scheme::Value value);
};

/// What a group's amax, or for affine values its range, is divided by to give its scale.
float scale_divisor(const Scheme& scheme);

/// The least and the largest size of a stored scale that is not zero.
struct ScaleLimits {
  float least;
  float largest;

  static ScaleLimits of(Scheme::Scale scale);
};

/// The index of the plane's element for the value at `coords`.
Expr index_in(const PlaneMemory& memory, const Plane& plane, Coords coords);
/// An element of the plane of scales, as an f32.
Expr widen_scale(Scheme::Scale scale, Expr stored);

}  // namespace heddle
