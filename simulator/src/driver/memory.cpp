// Allocations and copies.
#include <algorithm>
#include <cstring>

#include "driver/state.hpp"

namespace heddle::detail::inline runtime {

using namespace sim;

namespace {

CUdeviceptr allocate(Context& context, size_t bytes) {
  const uint64_t left = (context.card.memory_gib << 30) - context.memory.bytes_in_use();
  if (bytes > std::min(left, kMaxAllocationBytes))
    fail(CUDA_ERROR_OUT_OF_MEMORY, "{} bytes do not fit on the device", bytes);
  return context.memory.allocate(bytes, Allocation::buffer).start;
}

void release(Context& context, CUdeviceptr address) {
  const Allocation& allocation = context.memory.find(address, 0, CUDA_ERROR_INVALID_VALUE);
  require(allocation.start == address && allocation.kind == Allocation::buffer,
          "address {:#x} is not the start of an allocation", address);
  context.memory.free(address);
}

uint8_t* device_bytes(Context& context, CUdeviceptr address, size_t bytes) {
  return context.memory.find(address, bytes, CUDA_ERROR_INVALID_VALUE).at(address);
}

/// Only pinned memory has bounds that the driver knows.
void check_host_bytes(const Context& context, const void* memory, size_t bytes) {
  require(memory != nullptr, "the host pointer is null");
  auto block = context.pinned.upper_bound(static_cast<const uint8_t*>(memory));
  if (block == context.pinned.begin()) return;
  --block;
  const size_t size = block->second.size();
  const size_t offset =
      reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(block->first);
  require(offset >= size || bytes <= size - offset,
          "out of bounds: {} bytes at offset {} of {} bytes of pinned memory", bytes, offset, size);
}

}  // namespace

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  return unsafe_in_capture(__func__, [&](Context& context) {
    require(address != nullptr && bytes != 0, "the pointer is null or the size is 0");
    *address = allocate(context, bytes);
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return unsafe_in_capture(__func__, [&](Context& context) { release(context, address); });
}

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return with_context(__func__, [&](Context& context) {
    pointee(total) = context.card.memory_gib << 30;
    pointee(free) = *total - context.memory.bytes_in_use();
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return unsafe_in_capture(__func__, [&](Driver& driver) {
    require(pointee(properties).allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
            "a pool holds pinned memory of a device");
    require(std::ranges::all_of(properties->reserved, [](unsigned char byte) { return byte == 0; }),
            "the reserved bytes must be 0");
    pointee(pool) = driver.pools.add(&find_card(properties->location.id));
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return unsafe_in_capture(__func__, [&](Driver& driver) { driver.pools.remove(pool); });
}

// A pool keeps nothing, so that the use of freed memory shows.
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return with_driver(__func__, [&](Driver& driver) {
    driver.pools.at(pool);
    require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value != nullptr,
            "attribute {} is not modelled, or has no value", unsigned{attribute});
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
  return unsafe_in_capture(__func__, [&](Driver& driver) { driver.pools.at(pool); });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  return unsafe_in_capture(__func__, [&](Driver& driver) {
    Context& context = current_context(driver);
    context.uncaptured_stream(stream);
    require(driver.pools.at(pool) == &context.card, "the pool is another device's");
    require(address != nullptr && bytes != 0, "the pointer is null or the size is 0");
    *address = allocate(context, bytes);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return unsafe_in_capture(__func__, [&](Context& context) {
    context.uncaptured_stream(stream);
    release(context, address);
  });
}

CUresult cuMemAllocHost_v2(void** memory, size_t bytes) {
  return unsafe_in_capture(__func__, [&](Context& context) {
    require(memory != nullptr && bytes != 0, "the pointer is null or the size is 0");
    if (bytes > kMaxAllocationBytes) fail(CUDA_ERROR_OUT_OF_MEMORY, "cannot pin {} bytes", bytes);
    std::vector<uint8_t> block(bytes, 0xff);
    uint8_t* const start = block.data();
    context.pinned.emplace(start, std::move(block));
    *memory = start;
  });
}

CUresult cuMemFreeHost(void* memory) {
  return unsafe_in_capture(__func__, [&](Context& context) {
    require(context.pinned.erase(static_cast<const uint8_t*>(memory)) == 1,
            "the pointer is not the start of pinned memory");
  });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return with_context(__func__, [&](Context& context) {
    context.uncaptured_stream(stream);
    if (bytes == 0) return;
    check_host_bytes(context, from, bytes);
    std::memcpy(device_bytes(context, to, bytes), from, bytes);
  });
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return with_context(__func__, [&](Context& context) {
    context.uncaptured_stream(stream);
    if (bytes == 0) return;
    check_host_bytes(context, to, bytes);
    std::memcpy(to, device_bytes(context, from, bytes), bytes);
  });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return with_context(__func__, [&](Context& context) {
    context.uncaptured_stream(stream);
    if (bytes == 0) return;
    uint8_t* const destination = device_bytes(context, to, bytes);
    const uint8_t* const source = device_bytes(context, from, bytes);
    require(to + bytes <= from || from + bytes <= to, "the two ranges overlap");
    std::memcpy(destination, source, bytes);
  });
}

}  // namespace heddle::detail::inline runtime
