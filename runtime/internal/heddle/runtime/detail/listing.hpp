// The devices of one API, and what `list_devices` leaves unsaid: why one has no card.
#pragma once

#include "heddle/runtime/device.hpp"

namespace heddle::detail::inline runtime {

struct Listing {
  std::vector<DeviceInfo> devices;
  /// Why none of them is a GPU, or nothing if one is, even one that cannot be used.
  std::string why_no_card = {};
};

/// For `Api::reference`, the simulator and the interpreter, which need no excuse.
Listing list_api(Api api);

}  // namespace heddle::detail::inline runtime
