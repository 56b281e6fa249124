// What ggml's tables of functions share. No exception may pass through them.
#pragma once

#include <atomic>

#include "engine.hpp"
#include "ggml-backend-impl.h"

namespace heddle::llama {

/// One of `Heddle0`, `Heddle1`, …
class GgmlDevice {
 public:
  GgmlDevice(ggml_backend_reg_t registry, size_t index, const Device& opened);
  static GgmlDevice& of(ggml_backend_dev_t device) {
    return *static_cast<GgmlDevice*>(device->context);
  }

  /// Runs `action`. A failure is logged as "could not `doing`", and becomes a status.
  ggml_status attempt(const char* doing, const std::function<void()>& action) const noexcept;
  /// For where ggml takes no status. After a failure, memory does not hold what ggml believes, so
  /// every later graph fails. Says whether it succeeded.
  bool insist(const char* doing, const std::function<void()>& action) noexcept;

  const std::string name;
  Engine engine;
  std::atomic<bool> has_failed = false;
  ggml_backend_device device;
  ggml_backend_buffer_type buffer_type;
};

ggml_backend_buffer_type_i buffer_type_functions();
ggml_backend_t make_backend(ggml_backend_dev_t device);
/// Adds those for events.
void add_event_functions(ggml_backend_device_i& functions);

}  // namespace heddle::llama
