// ggml's back ends and events. All of a device's back ends share its one queue.
#include "plugin.hpp"

namespace heddle::llama {
namespace {

using Mark = std::optional<Event>;

Mark& mark_of(ggml_backend_event_t event) { return *static_cast<Mark*>(event->context); }

void wait_for(ggml_backend_dev_t device, const Mark& mark) {
  if (mark) GgmlDevice::of(device).insist("finish a graph", [&] { mark->wait(); });
}

ggml_status graph_compute(ggml_backend_t backend, ggml_cgraph* graph) {
  GgmlDevice& owner = GgmlDevice::of(backend->device);
  return owner.attempt("compute a graph", [&] {
    if (owner.has_failed) throw Error(ErrorKind::device, "the device has failed before");
    owner.engine.compute(*graph);
  });
}

}  // namespace

ggml_backend_t make_backend(ggml_backend_dev_t device) {
  static ggml_guid guid = {0x68, 0x65, 0x64, 0x64, 0x6c, 0x65, 0x4b, 0x1f,
                           0x9a, 0x53, 0xc2, 0x07, 0x7e, 0xd1, 0x38, 0xb6};
  const ggml_backend_i functions{
      .get_name =
          [](ggml_backend_t backend) { return GgmlDevice::of(backend->device).name.c_str(); },
      .free = [](ggml_backend_t backend) { delete backend; },
      // A write is queued behind earlier graphs, and waits for none.
      .set_tensor_async = [](ggml_backend_t, Node* tensor, const void* data, size_t offset,
                             size_t size) { ggml_backend_tensor_set(tensor, data, offset, size); },
      .synchronize =
          [](ggml_backend_t backend) {
            wait_for(backend->device, GgmlDevice::of(backend->device).engine.last_event());
          },
      .graph_compute = graph_compute,
      .event_record =
          [](ggml_backend_t backend, ggml_backend_event_t event) {
            mark_of(event) = GgmlDevice::of(backend->device).engine.last_event();
          },
      .event_wait =
          [](ggml_backend_t backend, ggml_backend_event_t event) {
            if (event->device != backend->device) ggml_backend_event_synchronize(event);
          }};
  return new (std::nothrow) ggml_backend{&guid, functions, device, nullptr};
}

void add_event_functions(ggml_backend_device_i& functions) {
  functions.event_new = [](ggml_backend_dev_t device) {
    ggml_backend_event_t event = nullptr;
    GgmlDevice::of(device).attempt("make an event",
                                   [&] { event = new ggml_backend_event{device, new Mark()}; });
    return event;
  };
  functions.event_free = [](ggml_backend_dev_t, ggml_backend_event_t event) {
    delete &mark_of(event);
    delete event;
  };
  functions.event_synchronize = [](ggml_backend_dev_t device, ggml_backend_event_t event) {
    wait_for(device, mark_of(event));
  };
}

}  // namespace heddle::llama
