// Stream capture, and the calls that it forbids. Any such call also invalidates the capture.
#include <utility>

#include "driver/state.hpp"

namespace heddle::sim {
namespace {

using namespace detail;

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

/// By the rules that the manual gives for cuThreadExchangeStreamCaptureMode.
bool restricts_this_thread(const Capture& capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (capture.thread == std::this_thread::get_id())
    return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

void check_mode(CUstreamCaptureMode mode) {
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, "there is no capture mode {}", unsigned{mode});
}

/// The default stream waits for every stream that was not made non-blocking.
Capture* capture_behind_default(Context& context) {
  for (auto& [handle, stream] : context.streams) {
    if (stream.is_blocking && stream.capture) return &*stream.capture;
  }
  return nullptr;
}

}  // namespace

Stream& Context::stream(CUstream handle) {
  if (handle != nullptr) return streams.at(handle);
  if (Capture* capture = capture_behind_default(*this)) {
    capture->is_valid = false;
    fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream would wait for a captured one");
  }
  return default_stream;
}

Stream& Context::uncaptured_stream(CUstream handle) {
  Stream& found = stream(handle);
  if (!found.capture) return found;
  found.capture->is_valid = false;
  fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
       "a stream that is being captured takes only launches");
}

CUresult unsafe_in_capture(const char* function, const std::function<void(Driver&)>& body) {
  return with_driver(function, [&](Driver& driver) {
    bool is_forbidden = false;
    for (auto& context : driver.contexts) {
      for (auto& [handle, stream] : context.second.streams) {
        if (!stream.capture || !restricts_this_thread(*stream.capture)) continue;
        stream.capture->is_valid = false;
        is_forbidden = true;
      }
    }
    if (is_forbidden)
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
           "this is unsafe while a stream is being captured");
    body(driver);
  });
}

CUresult unsafe_in_capture(const char* function, const std::function<void(Context&)>& body) {
  return unsafe_in_capture(function, [&](Driver& driver) { body(current_context(driver)); });
}

}  // namespace heddle::sim

namespace heddle::detail::inline runtime {

using namespace sim;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return with_driver(__func__, [&](Driver&) {
    check_mode(pointee(mode));
    std::swap(*mode, thread_mode);
  });
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  return with_context(__func__, [&](Context& context) {
    check_mode(mode);
    if (stream == nullptr)
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
    std::optional<Capture>& capture = context.streams.at(stream).capture;
    if (capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    capture = Capture{mode, std::this_thread::get_id()};
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return with_driver(__func__, [&](Driver& driver) {
    pointee(graph) = nullptr;
    std::optional<Capture>& open = current_context(driver).stream(stream).capture;
    if (!open) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (open->mode != CU_STREAM_CAPTURE_MODE_RELAXED && open->thread != std::this_thread::get_id())
      fail(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    Capture ended = std::move(*open);
    open.reset();
    if (!ended.is_valid)
      fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "a forbidden call was made during the capture");
    *graph = driver.graphs.add(std::move(ended.graph));
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return with_context(__func__, [&](Context& context) {
    // Asking invalidates nothing.
    if (stream == nullptr && capture_behind_default(context) != nullptr)
      fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is being captured");
    const std::optional<Capture>& capture = context.stream(stream).capture;
    pointee(status) = !capture            ? CU_STREAM_CAPTURE_STATUS_NONE
                      : capture->is_valid ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                          : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  });
}

}  // namespace heddle::detail::inline runtime
