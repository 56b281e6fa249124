// For callers that make many launches at once.
#pragma once

#include <array>
#include <compare>
#include <span>
#include <vector>

#include "heddle/runtime/device.hpp"

namespace heddle::detail::inline runtime {

/// What launches that differ only in their buffers share: `Commands::launch` in two parts.
class Dispatch {
 public:
  Dispatch(Kernel kernel, const std::vector<Argument>& arguments);
  void launch(Commands& commands, std::span<const Buffer> buffers) const;

 private:
  Kernel kernel_;
  std::vector<uint32_t> params_;
  std::vector<uint64_t> bytes_;  ///< Of each storage buffer.
  std::array<uint32_t, 3> grid_ = {};
};

/// Where a buffer starts. Two can overlap only if they are in one space.
struct Address {
  std::pair<uintptr_t, uint64_t> space;
  uint64_t start;

  friend auto operator<=>(const Address&, const Address&) = default;
};

/// Of a buffer that is not empty.
Address address_of(const Buffer& buffer);

}  // namespace heddle::detail::inline runtime
