// Device ids, and the choice of a default.
#include <algorithm>

#include "cuda/cuda.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/listing.hpp"
#include "heddle/support/strings.hpp"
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

Listing detail::list_api(Api api) try {
  if (api == Api::vulkan) return list_vulkan_devices();
  if (api == Api::cuda) return {list_cuda_devices()};
  Listing own{list_cuda_simulator()};
  own.devices.push_back(reference_info({}));
  return own;
} catch (const Error& error) {
  return {{}, error.what()};
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const Api api : {Api::cuda, Api::vulkan, Api::reference})
    std::ranges::move(list_api(api).devices, std::back_inserter(devices));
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
