// Devices, streams and events.
#include <algorithm>
#include <utility>

#include "driver/state.hpp"

namespace heddle::detail::inline runtime {

using namespace sim;

namespace {

constexpr int kDriverVersion = 13000;

uint32_t attribute_value(const Card& card, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return kMaxThreads;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return kMaxGrid[0];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return kMaxGrid[1];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return kMaxGrid[2];
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return card.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return 0;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return card.architecture;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return card.architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return card.architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return card.shared_kib * 1024;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return 1;
  }
  fail(CUDA_ERROR_INVALID_VALUE, "attribute {} is not modelled", unsigned{attribute});
}

CUresult name_error(const char* function, CUresult error, const char** name) {
  return before_init(function, [&](Driver&) {
    pointee(name) = nullptr;
#define HEDDLE_NAME(constant, value) \
  if (error == (constant)) *name = #constant;
    HEDDLE_CUDA_RESULTS(HEDDLE_NAME)
#undef HEDDLE_NAME
    require(*name != nullptr, "there is no error {}", unsigned{error});
  });
}

std::chrono::steady_clock::time_point recorded_time(const Event& event) {
  if (!event.is_timed || !event.recorded)
    fail(CUDA_ERROR_INVALID_HANDLE, "an event is untimed, or was never recorded");
  return *event.recorded;
}

}  // namespace

/// NVRTC calls this unchecked, if the simulator is installed under the driver's name.
extern "C" CUresult cuGetExportTable(const void**, const void*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuInit(unsigned flags) {
  return before_init(__func__, [&](Driver& driver) {
    require(flags == 0, "the flags must be 0");
    driver.is_initialised = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return before_init(__func__, [&](Driver&) { pointee(version) = kDriverVersion; });
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  return name_error(__func__, error, name);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return name_error(__func__, error, text);
}

CUresult cuDeviceGetCount(int* count) {
  return with_driver(__func__, [&](Driver&) { pointee(count) = kCards.size(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return with_driver(__func__, [&](Driver&) {
    find_card(ordinal);
    pointee(device) = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return with_driver(__func__, [&](Driver&) {
    require(name != nullptr && capacity > 0, "there is no room for the name");
    *fmt::format_to_n(name, capacity - 1, "Simulated sm_{}", find_card(device).architecture).out =
        0;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return with_driver(__func__, [&](Driver&) {
    pointee(value) = int(attribute_value(find_card(device), attribute));
  });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  return with_driver(__func__,
                     [&](Driver&) { pointee(bytes) = find_card(device).memory_gib << 30; });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return with_context(__func__, [&](Context& context) {
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags {}", flags);
    pointee(stream) = context.streams.add({.is_blocking = flags != CU_STREAM_NON_BLOCKING});
  });
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  return with_context(__func__, [&](Context& context) { context.streams.remove(stream); });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return with_driver(__func__, [&](Driver& driver) {
    pointee(context) = stream == nullptr ? context_stack().top() : nullptr;
    for (const auto& [handle, candidate] : driver.contexts) {
      if (candidate.streams.contains(stream)) *context = handle;
    }
    if (*context == nullptr) fail(CUDA_ERROR_INVALID_HANDLE, "the stream is in no context");
  });
}

CUresult cuCtxSynchronize() {
  return unsafe_in_capture(__func__, [](Context&) {});
}

CUresult cuStreamSynchronize(CUstream stream) {
  return unsafe_in_capture(__func__, [&](Context& context) { context.uncaptured_stream(stream); });
}

CUresult heddleSimCounters(CUstream stream, HeddleSimCounters* out) {
  return with_context(__func__, [&](Context& context) {
    HeddleSimCounters& totals = pointee(out);
    totals = std::exchange(context.stream(stream).counters, {});
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return with_context(__func__, [&](Context& context) {
    require(flags < 2 * CU_EVENT_DISABLE_TIMING, "unknown flags {}", flags);
    pointee(event) = context.events.add({.is_timed = (flags & CU_EVENT_DISABLE_TIMING) == 0});
  });
}

CUresult cuEventDestroy_v2(CUevent event) {
  return with_context(__func__, [&](Context& context) { context.events.remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return with_context(__func__, [&](Context& context) {
    context.uncaptured_stream(stream);
    context.events.at(event).recorded = std::chrono::steady_clock::now();
  });
}

CUresult cuEventQuery(CUevent event) {
  return unsafe_in_capture(__func__, [&](Context& context) { context.events.at(event); });
}

CUresult cuEventSynchronize(CUevent event) {
  return unsafe_in_capture(__func__, [&](Context& context) { context.events.at(event); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return with_context(__func__, [&](Context& context) {
    const auto elapsed =
        recorded_time(context.events.at(end)) - recorded_time(context.events.at(start));
    pointee(milliseconds) = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

}  // namespace heddle::detail::inline runtime
