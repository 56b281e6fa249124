#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <vector>

namespace heddle::detail::inline graph {

/// Numbers names as they come.
class NameIndex {
 public:
  /// `size()` if it is absent.
  size_t find(const std::string& name) const {
    const auto found = numbers_.find(name);
    return found == numbers_.end() ? size() : found->second;
  }
  /// Its number, whether or not it is new.
  size_t add(const std::string& name) { return numbers_.try_emplace(name, size()).first->second; }
  size_t size() const { return numbers_.size(); }

  std::vector<std::string> names() const {
    std::vector<std::string> in_order(size());
    for (const auto& [name, number] : numbers_) in_order[number] = name;
    return in_order;
  }

 private:
  std::unordered_map<std::string, size_t> numbers_;
};

}  // namespace heddle::detail::inline graph
