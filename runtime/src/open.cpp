// Device ids, and the choice of a default.
#include "cuda/cuda.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"
#include "reference/reference.hpp"
#include "vulkan/vulkan.hpp"

namespace heddle {

using namespace detail;

Device detail::first_that_opens(size_t count, const std::function<Device(size_t)>& open) {
  std::vector<std::string> reasons;
  ErrorKind kind = ErrorKind::device;
  for (size_t index = 0; index < count; ++index) {
    try {
      return open(index);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device && error.kind() != ErrorKind::device_lost) throw;
      if (index == 0) kind = error.kind();
      reasons.emplace_back(error.what());
    }
  }
  fail(kind, "{}", join(reasons, "; "));
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const auto list : {list_cuda_devices, list_vulkan_devices, list_cuda_simulator}) {
    for (DeviceInfo& info : list()) devices.push_back(std::move(info));
  }
  devices.push_back(reference_info({}));
  return devices;
}

Device Device::open(std::string_view id, const DeviceOptions& options) {
  if (id.empty()) {
    constexpr std::array kFastestFirst = {"cuda", "vulkan", "reference"};
    return first_that_opens(kFastestFirst.size(),
                            [&](size_t index) { return open(kFastestFirst[index], options); });
  }
  std::vector<std::string_view> parts = split(id, ':');
  const bool portable = parts[0] == "vulkan" && parts.back() == "portable";
  if (portable) parts.pop_back();
  if (parts.size() <= 2) {
    const bool is_bare = parts.size() == 1;
    const auto target = [&] { return is_bare ? nullptr : &find_target(parts[1]); };
    if (parts[0] == "reference")
      return Internals::device(open_reference(target(), options), options);
    if (parts[0] == "cuda-sim") return open_cuda_simulator(target(), options);
    const std::optional<int64_t> index = is_bare ? std::nullopt : parse_integer(parts[1]);
    if (parts[0] == "cuda" && (is_bare || index)) return open_cuda(index, options);
    if (parts[0] == "vulkan" && (is_bare || index)) return open_vulkan({index, portable}, options);
  }
  reject(
      "there is no device '{}'. A device is cuda[:N], vulkan[:N][:portable], cuda-sim[:sm_XX] or "
      "reference[:TARGET]",
      id);
}

}  // namespace heddle
