#include "allocation.hpp"

#include <atomic>
#include <bit>

#include "ggml-backend-impl.h"

namespace heddle::llama {
namespace {

constexpr uintptr_t kPage = 4096;
std::atomic<uintptr_t> next_address = kPage;

/// Empty if it has no better form, or there is no room for a copy.
std::optional<Tensor> repacked_copy(const Device& device, const Node& root,
                                    const Buffer& memory) try {
  if (!repacked_element_of(root, device.target())) return std::nullopt;
  return repack(device,
                tensor_in(memory, type_with(element_of(root.type).value(), sizes_of(root))));
} catch (const Error& error) {
  if (error.kind() != ErrorKind::out_of_memory) throw;
  return std::nullopt;
}

}  // namespace

Allocation::Allocation(Device device, uint64_t bytes)
    : device_(std::move(device)),
      memory_(device_.allocate(bytes)),
      base_(next_address.fetch_add(GGML_PAD(bytes + 1, kPage))) {}

Allocation& Allocation::of(const Node& tensor) {
  return *static_cast<Allocation*>(root_of(tensor).buffer->context);
}

void* Allocation::base() const { return std::bit_cast<void*>(base_); }

Buffer Allocation::memory_from(const Node& tensor) const {
  const uint64_t start = reinterpret_cast<uintptr_t>(tensor.data) - base_;
  return memory_.view(start, memory_.size() - start);
}

void Allocation::fill(const Buffer& part, uint8_t value) const {
  const std::vector bytes(std::min<uint64_t>(part.size(), 1 << 24), std::byte{value});
  for (uint64_t done = 0; done < part.size(); done += bytes.size()) {
    const uint64_t count = std::min<uint64_t>(bytes.size(), part.size() - done);
    device_.write(part.view(done, count), std::span(bytes).first(count));
  }
}

void Allocation::clear(uint8_t value) {
  repacked_.clear();
  fill(memory_, value);
}

std::optional<Element> Allocation::repacked_as(const Node& tensor) const {
  const auto found = repacked_.find(root_of(tensor).data);
  return found == repacked_.end() ? std::nullopt : std::optional(found->second);
}

bool Allocation::repack(const Node& root, const Copying& copying) {
  if (pinned_.contains(root.data) || repacked_.contains(root.data)) return false;
  const std::optional<Tensor> copy = repacked_copy(device_, root, memory_from(root));
  if (!copy) {
    pin(root);  // So that later graphs need not ask again.
    return false;
  }
  const Tensor place = tensor_in(memory_from(root), copy->type());
  // Waiting frees the second copy before the next tensor makes one.
  device_.submit(copying(*copy, place)).wait();
  repacked_.emplace(root.data, copy->type().element);
  return true;
}

bool Allocation::restore(const Node& root) {
  const std::optional<Element> element = repacked_as(root);
  if (!element) return false;
  const HostTensor repacked =
      tensor_in(memory_from(root), type_with(*element, sizes_of(root))).download(device_);
  device_.write(memory_from(root), unpacked(device_, repacked, element_of(root.type).value()));
  repacked_.erase(root.data);
  return true;
}

}  // namespace heddle::llama
