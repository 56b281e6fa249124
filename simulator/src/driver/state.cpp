#include "driver/state.hpp"

#include <mutex>

namespace heddle::sim {
namespace {

// These have no destructors, since a caller's static objects may call the driver as they go.
thread_local std::array<char, 2048> last_fault;
thread_local ContextStack contexts;

}  // namespace

uintptr_t new_handle() {
  static uintptr_t last = 0x10000;
  return last += 16;
}

ContextStack& context_stack() { return contexts; }

CUresult before_init(const char* function, const std::function<void(Driver&)>& body) {
  // For the same reason, these are never destroyed.
  static auto* const lock = new std::mutex;
  static auto* const driver = new Driver;
  const auto report = [&](CUresult code, const char* text) {
    *fmt::format_to_n(last_fault.data(), last_fault.size() - 1, "{}: {}", function, text).out = 0;
    return code;
  };
  try {
    const std::scoped_lock held(*lock);
    body(*driver);
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    return report(fault.code, fault.what());
  } catch (const std::bad_alloc&) {
    return report(CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(CUDA_ERROR_UNKNOWN, error.what());
  }
}

CUresult with_driver(const char* function, const std::function<void(Driver&)>& body) {
  return before_init(function, [&](Driver& driver) {
    if (!driver.is_initialised) fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    body(driver);
  });
}

CUresult with_context(const char* function, const std::function<void(Context&)>& body) {
  return with_driver(function, [&](Driver& driver) { body(current_context(driver)); });
}

Context& current_context(Driver& driver) {
  if (contexts.depth == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
  const auto found = driver.contexts.find(contexts.top());
  if (found == driver.contexts.end())
    fail(CUDA_ERROR_INVALID_CONTEXT, "the current context has been released");
  return found->second;
}

const Card& find_card(detail::CUdevice device) {
  if (size_t(device) >= kCards.size())
    fail(CUDA_ERROR_INVALID_DEVICE, "there is no device {}", device);
  return kCards[device];
}

}  // namespace heddle::sim

const char* heddle::detail::heddleSimFault() { return sim::last_fault.data(); }
