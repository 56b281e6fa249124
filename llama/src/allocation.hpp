// The memory behind one of ggml's buffers.
#pragma once

#include <map>
#include <set>

#include "weights.hpp"

namespace heddle::llama {

class Allocation {
 public:
  using Copying = std::function<Commands(const Tensor& from, const Tensor& to)>;

  Allocation(Device device, uint64_t bytes);
  static Allocation& of(const Node& tensor);

  /// ggml places tensors by pointers, which it never follows. No other allocation ever has these.
  void* base() const;
  /// From the tensor's first byte to the end.
  Buffer memory_from(const Node& tensor) const;
  /// Sets each byte.
  void fill(const Buffer& part, uint8_t value) const;
  void clear(uint8_t value);

  /// Empty unless its root is repacked now.
  std::optional<Element> repacked_as(const Node& tensor) const;
  // These two say whether they changed the root's form.
  /// Does nothing if the root has no better form or is pinned, or if there is no room for a copy.
  bool repack(const Node& root, const Copying& copying);
  /// Gives it the bytes that were written.
  bool restore(const Node& root);
  /// From now on `repack` leaves it alone.
  void pin(const Node& root) { pinned_.insert(root.data); }

 private:
  Device device_;
  Buffer memory_;
  uintptr_t base_;
  std::map<const void*, Element> repacked_;
  std::set<const void*> pinned_;
};

}  // namespace heddle::llama
