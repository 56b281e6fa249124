#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "run/plan.hpp"

namespace heddle::detail::inline graph {

/// Bytes that are needed from one step to another, both included.
struct Need {
  std::string name;
  uint64_t bytes;
  size_t first, last;
};

/// The temporaries of a plan and the scratch of its steps, in the order of their first steps.
std::vector<Need> needs_of(const Plan& plan, const std::vector<Named<uint64_t>>& scratch);
/// The name of the need for one of a step's scratch buffers.
std::string scratch_name(size_t step, const std::string& buffer);

/// Needs that are never alive together share a slot.
struct Slots {
  /// `needs` are in the order of their first steps.
  explicit Slots(const std::vector<Need>& needs = {});
  uint64_t total_bytes() const;
  /// Whether these needs can take the slots that their namesakes have.
  bool fits(const std::vector<Need>& needs) const;
  /// A view for each need, given a buffer for each slot.
  std::vector<Buffer> views(const std::vector<Need>& needs, const std::vector<Buffer>& slots) const;

  std::vector<uint64_t> bytes;
  std::unordered_map<std::string, size_t> slot_of;
};

/// A graph's temporary memory. It grows only when needs do not fit as it is laid out.
class Pool {
 public:
  explicit Pool(Device device) : device_(std::move(device)) {}

  /// A buffer for each need, of its size.
  std::vector<Buffer> serve(const std::vector<Need>& needs);
  uint64_t bytes() const { return slots_.total_bytes(); }

 private:
  void grow(std::vector<Need> needs);

  Device device_;
  Slots slots_;
  std::vector<Buffer> buffers_;
  std::unordered_map<std::string, Need> largest_;
};

}  // namespace heddle::detail::inline graph
