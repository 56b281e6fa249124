// ggml's buffers, and the host's access to their tensors.
#include <cstring>

#include "plugin.hpp"

namespace heddle::llama {
namespace {

GgmlDevice& owner_of(ggml_backend_buffer_t buffer) { return GgmlDevice::of(buffer->buft->device); }
Allocation& allocation_of(ggml_backend_buffer_t buffer) {
  return *static_cast<Allocation*>(buffer->context);
}

void free_buffer(ggml_backend_buffer_t buffer) {
  owner_of(buffer).engine.forget_graphs();
  delete &allocation_of(buffer);
}

void memset_tensor(ggml_backend_buffer_t buffer, Node* tensor, uint8_t value, size_t offset,
                   size_t size) {
  GgmlDevice& owner = owner_of(buffer);
  owner.insist("fill a tensor", [&] {
    owner.engine.access(*tensor, offset, size,
                        [&](const Buffer& part) { allocation_of(buffer).fill(part, value); });
  });
}

void set_tensor(ggml_backend_buffer_t buffer, Node* tensor, const void* data, size_t offset,
                size_t size) {
  GgmlDevice& owner = owner_of(buffer);
  owner.insist("write a tensor", [&] {
    owner.engine.access(*tensor, offset, size, [&](const Buffer& part) {
      owner.engine.device.write(part, {static_cast<const std::byte*>(data), size});
    });
  });
}

void get_tensor(ggml_backend_buffer_t buffer, const Node* tensor, void* data, size_t offset,
                size_t size) {
  GgmlDevice& owner = owner_of(buffer);
  const auto read = [&] {
    owner.engine.access(*tensor, offset, size, [&](const Buffer& part) {
      owner.engine.device.read(part, {static_cast<std::byte*>(data), size});
    });
  };
  // As floats these bytes are NaN, so they cannot pass for a result.
  if (!owner.insist("read a tensor", read)) std::memset(data, 0xff, size);
}

void clear(ggml_backend_buffer_t buffer, uint8_t value) {
  GgmlDevice& owner = owner_of(buffer);
  if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) owner.engine.forget_graphs();
  owner.insist("clear a buffer", [&] { allocation_of(buffer).clear(value); });
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
  const ggml_backend_buffer_i functions{
      .free_buffer = free_buffer,
      .get_base = [](ggml_backend_buffer_t buffer) { return allocation_of(buffer).base(); },
      .memset_tensor = memset_tensor,
      .set_tensor = set_tensor,
      .get_tensor = get_tensor,
      .clear = clear};
  const GgmlDevice& owner = GgmlDevice::of(type->device);
  ggml_backend_buffer_t buffer = nullptr;
  owner.attempt("allocate a buffer", [&] {
    buffer =
        ggml_backend_buffer_init(type, functions, new Allocation(owner.engine.device, size), size);
  });
  return buffer;
}

/// With room for the tensor's repacked form.
size_t get_alloc_size(ggml_backend_buffer_type_t type, const Node* tensor) {
  GgmlDevice& owner = GgmlDevice::of(type->device);
  uint64_t bytes = ggml_nbytes(tensor);
  owner.insist("measure a tensor", [&] {
    if (const auto element = repacked_element_of(*tensor, owner.engine.device.target()))
      bytes = std::max(bytes, bytes_for(type_with(*element, sizes_of(*tensor))));
  });
  return bytes;
}

size_t get_max_size(ggml_backend_buffer_type_t type) {
  return GgmlDevice::of(type->device).engine.device.info().largest_allocation;
}

}  // namespace

ggml_backend_buffer_type_i buffer_type_functions() {
  return {
      .get_name =
          [](ggml_backend_buffer_type_t type) { return GgmlDevice::of(type->device).name.c_str(); },
      .alloc_buffer = alloc_buffer,
      .get_alignment = [](ggml_backend_buffer_type_t) { return size_t{256}; },
      .get_max_size = get_max_size,
      .get_alloc_size = get_alloc_size};
}

}  // namespace heddle::llama
