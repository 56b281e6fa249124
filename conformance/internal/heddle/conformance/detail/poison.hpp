// Running kernels into poisoned memory, which shows what they leave unwritten and where they stray.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "heddle/conformance/detail/expectation.hpp"

namespace heddle::detail::inline conformance {

/// The first is NaN in every float type. The second tells an unwritten NaN or -1 from a right one.
inline constexpr std::array kPoisons = {std::byte{0xff}, std::byte{0x5a}};

/// A tensor with room for poison before it, after it and, if it is strided, between its rows.
Tensor guarded_tensor(const Device& device, const TensorType& type, bool strided = false);

/// Sets every byte of the tensor's buffers, and then its own values to `contents`, if given.
void fill_with(std::byte poison, const Device& device, const Tensor& tensor,
               const HostTensor* contents = nullptr);

/// Calls `run` once for each poison, with `tensors` poisoned and those that are `inputs` restored.
/// It fails on a stray write, on a result that is not as expected, and on bits that change.
/// If the results of a `first` run are given, that takes the place of the first poison's.
GraphCheck run_into_poisons(const Device& device, const std::function<void()>& run,
                            const Named<Tensor>& tensors, const Named<HostTensor>& inputs,
                            std::span<const Expectation> expected, Named<HostTensor> first = {});

}  // namespace heddle::detail::inline conformance
