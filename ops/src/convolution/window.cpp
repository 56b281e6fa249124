#include <algorithm>

#include "convolution/convolution.hpp"

namespace heddle::ops::convolution {

std::vector<int64_t> numbers_in(const OpCall& call, std::string_view attribute, int64_t lowest,
                                bool by_side) {
  constexpr int64_t kHighest = 1 << 20;
  const size_t axes = call.input("x").rank() - 2;
  std::vector<int64_t> numbers = call.attributes.integers(attribute);
  if (numbers.size() == 1) numbers.assign(axes, int64_t{numbers[0]});
  const auto is_outside = [&](int64_t number) { return number < lowest || number > kHighest; };
  if ((numbers.size() != axes && !(by_side && numbers.size() == 2 * axes)) ||
      std::ranges::any_of(numbers, is_outside)) {
    reject("{} is '{}', and must be a number from {} to {}{}{}", attribute,
           call.attributes.text(attribute), lowest, kHighest,
           axes == 1 ? "" : ", or one for each axis, as in 2x1",
           by_side ? ", or one for each side" : "");
  }
  return numbers;
}

std::vector<int64_t> per_axis(const OpCall& call, std::string_view attribute, int64_t lowest) {
  return numbers_in(call, attribute, lowest, false);
}

Window::Window(const OpCall& call)
    : stride(per_axis(call, call.attributes.has("stride") ? "stride" : "kernel", 1)),
      pad(numbers_in(call, "pad", 0, true)),
      pad_after(pad.end() - std::ssize(stride), pad.end()),
      dilation(per_axis(call, "dilation", 1)) {
  pad.resize(stride.size());
}

Dim Window::output_size(Constraints& needs, size_t axis, bool rounds_up) const {
  const Dim& input = needs.call.input("x").shape[2 + axis];
  const int64_t reach =
      (kernel[axis] - 1) * dilation[axis] + 1 - (rounds_up ? stride[axis] - 1 : 0);
  const int64_t padding = pad[axis] + pad_after[axis];
  const int64_t least = std::max<int64_t>(reach - padding, 1);
  needs.require(at_most(least, input), "x",
                fmt::format("at least {} long on axis {}, to hold the kernel", least, 2 + axis));
  const Dim size = (input + (padding + stride[axis] - std::min<int64_t>(reach, 0)) -
                    std::max<int64_t>(reach, 0)) /
                   stride[axis];
  return rounds_up ? min(size, ceil_div(input + pad[axis], stride[axis])) : size;
}

}  // namespace heddle::ops::convolution
