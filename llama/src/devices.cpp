// A device as ggml lists it.
#include <fmt/format.h>

#include "ggml-impl.h"
#include "plugin.hpp"

namespace heddle::llama {
namespace {

const DeviceInfo& info_of(ggml_backend_dev_t device) {
  return GgmlDevice::of(device).engine.device.info();
}

void get_memory(ggml_backend_dev_t device, size_t* free, size_t* total) {
  const GgmlDevice& own = GgmlDevice::of(device);
  *free = 0;
  *total = info_of(device).memory_bytes;
  own.attempt("ask for the free memory", [&] { *free = own.engine.device.free_bytes(); });
}

enum ggml_backend_dev_type get_type(ggml_backend_dev_t device) {
  return info_of(device).kind == DeviceInfo::Kind::integrated ? GGML_BACKEND_DEVICE_TYPE_IGPU
                                                              : GGML_BACKEND_DEVICE_TYPE_GPU;
}

void get_props(ggml_backend_dev_t device, ggml_backend_dev_props* props) {
  const DeviceInfo& info = info_of(device);
  *props = {.name = GgmlDevice::of(device).name.c_str(),
            .description = info.description.c_str(),
            .type = get_type(device),
            .device_id = info.pci_address.empty() ? nullptr : info.pci_address.c_str(),
            .caps = {.async = true, .events = true}};
  // Newer versions read the whole file first unless this is set.
  [](auto& caps) {
    if constexpr (requires { caps.mmap_support; }) caps.mmap_support = true;
  }(props->caps);
  get_memory(device, &props->memory_free, &props->memory_total);
}

bool supports_op(ggml_backend_dev_t device, const Node* node) {
  bool answer = false;
  GgmlDevice::of(device).attempt("examine an op", [&] { answer = is_supported(*node); });
  return answer;
}

/// Copying weights from the host pays only for a batch that multiplies by them many times.
bool offload_op(ggml_backend_dev_t, const Node* node) {
  constexpr int64_t kLeastRows = 32;
  return (node->op == GGML_OP_MUL_MAT && node->ne[1] >= kLeastRows) ||
         (node->op == GGML_OP_MUL_MAT_ID && node->ne[2] >= kLeastRows);
}

ggml_backend_device_i device_functions() {
  ggml_backend_device_i functions{
      .get_name = [](ggml_backend_dev_t device) { return GgmlDevice::of(device).name.c_str(); },
      .get_description =
          [](ggml_backend_dev_t device) { return info_of(device).description.c_str(); },
      .get_memory = get_memory,
      .get_type = get_type,
      .get_props = get_props,
      .init_backend = [](ggml_backend_dev_t device, const char*) { return make_backend(device); },
      .get_buffer_type =
          [](ggml_backend_dev_t device) { return &GgmlDevice::of(device).buffer_type; },
      .supports_op = supports_op,
      .supports_buft =
          [](ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
            return type == &GgmlDevice::of(device).buffer_type;
          },
      .offload_op = offload_op};
  add_event_functions(functions);
  return functions;
}

}  // namespace

GgmlDevice::GgmlDevice(ggml_backend_reg_t registry, size_t index, const Device& opened)
    : name(fmt::format("Heddle{}", index)),
      engine(opened),
      device{device_functions(), registry, this},
      buffer_type{buffer_type_functions(), &device, nullptr} {}

ggml_status GgmlDevice::attempt(const char* doing,
                                const std::function<void()>& action) const noexcept try {
  action();
  return GGML_STATUS_SUCCESS;
} catch (const std::exception& failure) {
  GGML_LOG_ERROR("heddle: %s could not %s: %s\n", name.c_str(), doing, failure.what());
  const auto* own = dynamic_cast<const Error*>(&failure);
  const bool lacks_memory = own != nullptr
                                ? own->kind() == ErrorKind::out_of_memory
                                : dynamic_cast<const std::bad_alloc*>(&failure) != nullptr;
  return lacks_memory ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
}

bool GgmlDevice::insist(const char* doing, const std::function<void()>& action) noexcept {
  const bool succeeded = attempt(doing, action) == GGML_STATUS_SUCCESS;
  if (!succeeded) has_failed = true;
  return succeeded;
}

}  // namespace heddle::llama
