#pragma once

#include <cstdint>
#include <functional>

#include "heddle/tensor/host_tensor.hpp"

namespace heddle::tools {

/// Of all its planes.
uint64_t bytes_of(const TensorType& type);

/// How far converted values lie from those of the originals that are finite.
struct Loss {
  double squared_error = 0;
  double squared_values = 0;
  double largest_error = 0;
  double largest_result = 0;

  void add(const Loss& other);
  /// The root mean square of the errors over that of the values.
  double relative() const;
};

struct Converted {
  HostTensor tensor;
  Loss loss;
};

/// As `HostTensor::convert`, but where rows are stored apart it decodes only a few at a time, on
/// several threads. `advance` is told each piece's number of values, by one thread at a time.
/// It fails where the result would not stand for the tensor: on a value out of the element's range,
/// on NaN or infinity for a format, and if nothing but zeros would be left.
Converted convert_in_pieces(const HostTensor& tensor, const Element& element, uint32_t threads,
                            const std::function<void(int64_t)>& advance);

/// The same on one thread, and for integers too.
HostTensor convert_checked(const HostTensor& tensor, const Element& element);

}  // namespace heddle::tools
