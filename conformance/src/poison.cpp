#include "heddle/conformance/detail/poison.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline conformance {
namespace {

constexpr int64_t kGuardBytes = 256;

/// Calls `visit` with each row's place in the buffer, its place in a dense array, and its length.
template <class Visit>
void for_each_row(const View& view, Visit visit) {
  const int64_t size = size_of(view.type);
  const int64_t length = view.shape.empty() ? 1 : view.shape.back();
  for (int64_t i = 0; i < view.count(); i += length)
    visit(view.place_of(i) * size, i * size, length * size);
}

/// The first byte outside the tensor that no longer holds `poison`, counted from the tensor's
/// start.
std::optional<int64_t> find_stray_write(std::byte poison, const Device& device,
                                        const Tensor& tensor) {
  for (const auto& [buffer, view] : tensor.planes()) {
    if (buffer.size() == uint64_t(view.count()) * size_of(view.type)) continue;
    std::vector<std::byte> bytes(buffer.size());
    device.read(buffer, bytes);
    for_each_row(view, [&](int64_t at, int64_t, int64_t length) {
      std::fill_n(&bytes[at], length, poison);
    });
    const auto stray = std::ranges::find_if(bytes, [&](std::byte byte) { return byte != poison; });
    if (stray != bytes.end()) return stray - bytes.begin() - view.offset * size_of(view.type);
  }
  return std::nullopt;
}

bool kept_both_poisons(const HostTensor& first, const HostTensor& second) {
  const auto was_written = [](std::byte a, std::byte b) { return std::array{a, b} != kPoisons; };
  return !std::ranges::equal(first.planes()[0].span(), second.planes()[0].span(), was_written);
}

}  // namespace

Tensor guarded_tensor(const Device& device, const TensorType& type, bool strided) {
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

void fill_with(std::byte poison, const Device& device, const Tensor& tensor,
               const HostTensor* contents) {
  for (size_t i = 0; i < tensor.planes().size(); ++i) {
    const Tensor::PlaneView& plane = tensor.planes()[i];
    std::vector<std::byte> bytes(plane.buffer.size(), poison);
    if (contents != nullptr) {
      for_each_row(plane.view, [&](int64_t at, int64_t from, int64_t length) {
        std::copy_n(&contents->planes()[i].span()[from], length, &bytes[at]);
      });
    }
    device.write(plane.buffer, bytes);
  }
}

GraphCheck run_into_poisons(const Device& device, const std::function<void()>& run,
                            const Named<Tensor>& tensors, const Named<HostTensor>& inputs,
                            std::span<const Expectation> expected, Named<HostTensor> first) {
  Named<HostTensor> second;
  for (const std::byte poison : std::span(kPoisons).subspan(first.empty() ? 0 : 1)) {
    for (const auto& [name, tensor] : tensors)
      fill_with(poison, device, tensor, inputs.contains(name) ? &inputs.at(name) : nullptr);
    run();
    Named<HostTensor>& results = first.empty() ? first : second;
    for (const Expectation& each : expected) {
      const Tensor& output = tensors.at(each.name);
      if (const std::optional<int64_t> byte = find_stray_write(poison, device, output))
        return {.failure = fmt::format("it wrote outside '{}', at byte {} from its start",
                                       each.name, *byte)};
      results.emplace(each.name, output.download(device));
    }
  }

  GraphCheck check = judge(expected, first);
  for (const auto& [name, result] : second) {
    const Comparison again = compare(result, {{}, first.at(name)});
    if (again.passed()) continue;
    if (check.failure.empty()) check = judge(expected, second);
    if (check.failure.empty())
      check.failure =
          fmt::format("'{}' changed between two runs, at {}", name, again.first_mismatch);
    if (kept_both_poisons(first.at(name), result))
      check.failure += fmt::format(". Some of '{}' was not written", name);
    break;
  }
  return check;
}

}  // namespace heddle::detail::inline conformance
