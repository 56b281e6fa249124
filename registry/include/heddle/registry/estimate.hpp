// Host references compute in f64, and carry beside each value a bound on how far a correct f32
// kernel may stray from it. The bounds follow from the IR's stated accuracy; none is tuned.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "heddle/tensor/host_tensor.hpp"

namespace heddle {

/// The relative error of one f32 operation. It is a whole ulp, as Vulkan may round either way.
inline constexpr double kF32Ulp = 0x1p-23;

struct Estimate {
  double value = 0;
  double error = 0;

  Estimate(double exact = 0, double bound = 0) : value(exact), error(bound) {}
};

// Each is one f32 operation on a device.
Estimate operator+(Estimate a, Estimate b);
Estimate operator-(Estimate a, Estimate b);
Estimate operator*(Estimate a, Estimate b);
Estimate operator/(Estimate a, Estimate b);
Estimate exp(Estimate a);
Estimate log(Estimate a);
Estimate tanh(Estimate a);
Estimate erf(Estimate a);
/// A number that a kernel holds as an f32: a literal, or a converted integer.
Estimate rounded(double value);

/// A sum of products, added in any order in f32. Each factor of `b` may first be rounded to
/// `b_type`, which costs nothing if that is f32. With `Precision::fast`, f32 factors on both sides
/// may be rounded to bf16 or tf32, and those of `a` to f16. Past a few dozen terms the bound is
/// probabilistic.
Estimate dot(std::span<const double> a, std::span<const double> b, Scalar b_type = f32,
             Precision precision = Precision::exact);
/// The largest relative error of rounding to a float type.
double rounding_error(Scalar type);
/// How far rounding this value to a float type moves it.
double rounding_loss(Scalar type, double value);

/// What one output should hold.
struct Expected {
  std::vector<Estimate> values;     ///< In row-major order, before conversion to the output's type.
  std::optional<HostTensor> bytes;  ///< Instead, for a format: exactly these.
};

}  // namespace heddle
