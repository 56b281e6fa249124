#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::detail::inline graph {

/// Numbers names as they come. It is flat and small, so that a large graph's stays in the cache.
class NameIndex {
 public:
  /// `size()` if it is absent.
  size_t find(std::string_view name) const;
  /// Its number, whether or not it is new.
  size_t add(std::string_view name);
  size_t size() const { return names_.size(); }
  const std::vector<std::string>& names() const { return names_; }

 private:
  struct Slot {
    uint32_t hash = 0, number_after = 0;
  };
  size_t slot_of(std::string_view name, uint32_t hash) const;

  std::vector<std::string> names_;
  std::vector<Slot> slots_ = std::vector<Slot>(16);
};

}  // namespace heddle::detail::inline graph
