#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "heddle/graph/tensor.hpp"
#include "heddle/registry/op.hpp"

namespace heddle::detail::inline conformance {

/// The first is NaN in every float type. The second tells an unwritten NaN or -1 from a right one.
inline constexpr std::array kPoisons = {std::byte{0xff}, std::byte{0x5a}};

/// A tensor with poison before it, after it and, if it is strided, between its rows.
class GuardedTensor {
 public:
  GuardedTensor(Device device, const TensorType& type, bool strided);

  const Tensor& tensor() const { return tensor_; }
  /// Sets every byte to `poison`, and then the tensor's own to `contents`, if given.
  void fill(std::byte poison, const HostTensor* contents) const;
  /// Where the first byte outside the tensor lies that no longer holds `poison`, or nothing.
  std::string find_stray_write(std::byte poison) const;

 private:
  Device device_;
  Tensor tensor_;
};

/// Runs the commands once into each poison, with the guarded tensors that are `inputs` restored.
/// Gives the first that is wrong: a stray write, what `judge` says, or bits that changed.
std::string run_into_poisons(
    const Device& device, const Commands& commands, const Named<GuardedTensor>& guarded,
    const Named<HostTensor>& inputs, const std::vector<std::string>& outputs,
    const std::function<std::string(size_t output, const HostTensor& actual)>& judge);

}  // namespace heddle::detail::inline conformance
