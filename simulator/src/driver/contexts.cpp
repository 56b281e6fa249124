// Contexts, and each thread's stack of them.
#include <bit>

#include "driver/state.hpp"

namespace heddle::detail::inline runtime {

using namespace sim;

namespace {

/// A primary context's handle is the address of its card, and so outlasts a release.
CUcontext primary_handle(CUdevice device) {
  return reinterpret_cast<CUcontext>(const_cast<Card*>(&find_card(device)));
}

void push(const Driver& driver, CUcontext context) {
  ContextStack& stack = context_stack();
  require(stack.depth < stack.handles.size(), "{} contexts are pushed and not popped", stack.depth);
  if (!driver.contexts.contains(context))
    fail(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained, or was destroyed");
  stack.handles[stack.depth++] = context;
}

CUresult create(const char* function, CUcontext* context, bool has_parameters, CUdevice device) {
  return with_driver(function, [&](Driver& driver) {
    require(!has_parameters, "a context's parameters are not modelled");
    const auto handle = std::bit_cast<CUcontext>(new_handle());
    pointee(context) = handle;
    driver.contexts.emplace(handle, Context{.card = find_card(device)});
    push(driver, handle);
  });
}

}  // namespace

/// What cuda.h calls cuCtxCreate before CUDA 13.
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  return create(__func__, context, false, device);
}

CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams* parameters, unsigned,
                        CUdevice device) {
  return create(__func__, context, parameters != nullptr, device);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
  return with_driver(__func__, [&](Driver& driver) {
    const auto found = driver.contexts.find(context);
    if (found == driver.contexts.end() || found->second.references > 0)
      fail(CUDA_ERROR_INVALID_CONTEXT, "the context was destroyed, or is a primary one");
    driver.contexts.erase(found);
    if (context_stack().top() == context) --context_stack().depth;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return with_driver(__func__, [&](Driver& driver) {
    pointee(context) = primary_handle(device);
    ++driver.contexts.try_emplace(*context, Context{.card = kCards[device]})
          .first->second.references;
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return with_driver(__func__, [&](Driver& driver) {
    const auto primary = driver.contexts.find(primary_handle(device));
    if (primary == driver.contexts.end())
      fail(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--primary->second.references == 0) driver.contexts.erase(primary);
  });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return with_driver(__func__, [&](Driver& driver) { push(driver, context); });
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  return with_driver(__func__, [&](Driver&) {
    ContextStack& stack = context_stack();
    if (stack.depth == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
    if (context != nullptr) *context = stack.top();
    --stack.depth;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return with_driver(__func__, [&](Driver&) { pointee(context) = context_stack().top(); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return with_context(__func__, [&](Context& context) {
    pointee(device) = CUdevice(&context.card - kCards.data());
  });
}

}  // namespace heddle::detail::inline runtime
