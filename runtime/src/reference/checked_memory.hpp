// Memory that knows what has been written and who touched it last.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend.hpp"

namespace heddle::detail::inline runtime {

/// It starts as zeros, and pages that nothing touches cost nothing.
class HostMemory {
 public:
  explicit HostMemory(size_t size);

  std::span<std::byte> bytes;
  std::span<uint8_t> initialised;  ///< 1 or 0 for each byte.

 private:
  std::unique_ptr<void, void (*)(void*)> block_;
};

struct HostAllocation final : Allocation {
  explicit HostAllocation(size_t bytes) : memory(bytes) {}
  HostMemory memory;
};

enum class Touch : uint8_t { read, write, atomic };

/// Who makes an access, and when. A workgroup's barriers divide its time into epochs.
struct Actor {
  static constexpr uint32_t kNobody = ~0U;
  static constexpr uint32_t kSeveral = ~0U - 1;

  uint32_t group = kNobody;  ///< Counted through the launch.
  uint32_t lane = 0;
  uint32_t epoch = 0;
  /// A subgroup's own barriers order only its own accesses.
  uint32_t team = 0, team_epoch = 0;
};

/// Finds pairs of accesses that nothing orders, whichever of them the interpreter ran first.
class RaceDetector {
 public:
  struct Conflict {
    Touch touch;
    Actor actor;
  };

  /// Watches `size` bytes from `first`, in cells of `grain` bytes that no access splits.
  RaceDetector(uint64_t first, uint64_t size, uint32_t grain);

  std::optional<Conflict> touch(uint64_t offset, uint32_t size, Touch touch, const Actor& actor);
  void clear();

 private:
  uint64_t first_;
  uint32_t grain_;
  /// For each kind of touch, the latest actor on each cell. It is made when the first such comes.
  using Page = std::array<std::vector<Actor>, 3>;
  static constexpr size_t kPageCells = 1 << 14;

  size_t cells_;
  std::vector<Page> pages_;
};

}  // namespace heddle::detail::inline runtime
