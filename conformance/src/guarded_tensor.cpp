#include "guarded_tensor.hpp"

#include <algorithm>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline conformance {
namespace {

constexpr int64_t kGuardBytes = 256;

Tensor place(const Device& device, const TensorType& type, bool strided) {
  std::vector<Tensor::PlaneView> planes;
  for (View view : contiguous_planes(type)) {
    const int64_t size = size_of(view.type);
    const int64_t unit = planes_of(type.element)[planes.size()].alignment;
    view.offset = kGuardBytes / size + (strided ? unit : 0);
    for (size_t axis = view.shape.size(); strided && axis-- > 1;)
      view.strides[axis - 1] = view.strides[axis] * view.shape[axis] + 3 * unit;
    planes.push_back({device.allocate((view.offset + view.extent()) * size + kGuardBytes), view});
  }
  return {type, planes};
}

/// Calls `visit` with each row's place in the buffer, its place in a dense array, and its length.
template <class Visit>
void for_each_row(const View& view, Visit visit) {
  const int64_t size = size_of(view.type);
  const int64_t length = view.shape.empty() ? 1 : view.shape.back();
  for (int64_t i = 0; i < view.count(); i += length)
    visit(view.place_of(i) * size, i * size, length * size);
}

}  // namespace

GuardedTensor::GuardedTensor(Device device, const TensorType& type, bool strided)
    : device_(std::move(device)), tensor_(place(device_, type, strided)) {}

void GuardedTensor::fill(std::byte poison, const HostTensor* contents) const {
  for (size_t i = 0; i < tensor_.planes().size(); ++i) {
    const Tensor::PlaneView& plane = tensor_.planes()[i];
    std::vector<std::byte> bytes(plane.buffer.size(), poison);
    if (contents != nullptr) {
      for_each_row(plane.view, [&](int64_t at, int64_t from, int64_t length) {
        std::copy_n(&contents->planes()[i].span()[from], length, &bytes[at]);
      });
    }
    device_.write(plane.buffer, bytes);
  }
}

std::string GuardedTensor::find_stray_write(std::byte poison) const {
  for (const Tensor::PlaneView& plane : tensor_.planes()) {
    std::vector<std::byte> bytes(plane.buffer.size());
    device_.read(plane.buffer, bytes);
    for_each_row(plane.view, [&](int64_t at, int64_t, int64_t length) {
      std::fill_n(&bytes[at], length, poison);
    });
    const auto stray = std::ranges::find_if(bytes, [&](std::byte byte) { return byte != poison; });
    if (stray != bytes.end())
      return fmt::format("byte {} from its start",
                         stray - bytes.begin() - plane.view.offset * size_of(plane.view.type));
  }
  return {};
}

std::string run_into_poisons(const Device& device, const Commands& commands,
                             const Named<GuardedTensor>& guarded, const Named<HostTensor>& inputs,
                             const std::vector<std::string>& outputs,
                             const std::function<std::string(size_t, const HostTensor&)>& judge) {
  std::vector<HostTensor> first_run;
  for (const std::byte poison : kPoisons) {
    for (const auto& [name, tensor] : guarded)
      tensor.fill(poison, inputs.contains(name) ? &inputs.at(name) : nullptr);
    device.submit(commands).wait();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const GuardedTensor& output = guarded.at(outputs[i]);
      if (const std::string stray = output.find_stray_write(poison); !stray.empty())
        return fmt::format("it wrote outside '{}', at {}", outputs[i], stray);
      const HostTensor actual = output.tensor().download(device);
      if (std::string wrong = judge(i, actual); !wrong.empty()) return wrong;
      if (i == first_run.size()) first_run.push_back(actual);
      if (const Comparison again = compare(actual, {{}, first_run[i]}); !again.passed())
        return fmt::format("'{}' changed between two runs, at {}", outputs[i],
                           again.first_mismatch);
    }
  }
  return {};
}

}  // namespace heddle::detail::inline conformance
