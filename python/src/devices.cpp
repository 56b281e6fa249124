#include <pthread.h>

#include <cstdlib>

#include "module.hpp"
#include "options.hpp"

namespace heddle::python {
namespace {

const Device* chosen_device = nullptr;
bool was_forked = false;  ///< After a device had been opened.

const Device& default_device() {
  if (chosen_device != nullptr) return *chosen_device;
  const char* named = std::getenv("HEDDLE_DEVICE");
  const std::string_view ids = named != nullptr ? named : "";
  const Device& device = device_named(std::string(ids.substr(0, ids.find(','))));
  if (ids.empty() && device.info().kind == DeviceInfo::Kind::software) {
    nb::module_::import_("logging").attr("getLogger")("heddle").attr("warning")(
        "heddle found no GPU that it can use, and runs on %s (%s)", device.info().id,
        device.info().description);
  }
  return *(chosen_device = &device);
}

}  // namespace

void require_usable(const Device& device) {
  if (!was_forked || device.info().id.starts_with("reference")) return;
  detail::fail(ErrorKind::device,
               "{} cannot be used in a process that was forked after heddle had opened a device. "
               "Start processes by 'spawn' or 'forkserver'",
               device.info().id);
}

const Device& device_named(const std::string& id) {
  // They are never closed: a driver may be gone by the time that statics are destroyed.
  static auto& opened = *new Named<const Device*>;
  if (const auto found = opened.find(id); found != opened.end()) return *found->second;
  Device device = without_gil([&] { return Device::open(id); });
  if (opened.empty()) pthread_atfork(nullptr, nullptr, [] { was_forked = true; });
  const Device*& kept = opened[device.info().id];
  if (kept == nullptr) kept = new Device(std::move(device));
  return *(opened[id] = kept);
}

const Device& device_of(const DeviceChoice& choice) {
  if (!choice) return default_device();
  const auto* id = std::get_if<std::string>(&*choice);
  return id != nullptr ? device_named(*id) : *std::get<const Device*>(*choice);
}

Target target_of(const std::string& name) {
  return tools::is_device_id(name) ? device_named(name).target() : find_target(name);
}

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device", "A GPU, or software that stands in for one.")
      .def_prop_ro("id", [](const Device& device) { return device.info().id; })
      .def_prop_ro("description", [](const Device& device) { return device.info().description; })
      .def_prop_ro(
          "is_software",
          [](const Device& device) { return device.info().kind == DeviceInfo::Kind::software; })
      .def_prop_ro(
          "compiles",
          [](const Device& device) { return device.stats().compiles + device.stats().disk_hits; },
          "How many kernels it has compiled, or loaded from the disk.")
      .def_prop_ro("allocated_bytes",
                   [](const Device& device) { return device.stats().allocated_bytes; })
      .def(
          "wait",
          [](const Device& device) {
            require_usable(device);
            device.submit(Commands()).wait();
          },
          nb::call_guard<WithoutGil>(), "Waits for all the work that it was given.")
      .def("__repr__", [](const Device& device) {
        return fmt::format("{} ({})", device.info().id, device.info().description);
      });

  module.def(
      "device", device_of, "id"_a = nb::none(), nb::rv_policy::reference,
      "Such as cuda:0, vulkan, cuda-sim:sm_90a or reference. With no id, the one that calls use.");
  module.def(
      "set_device",
      [](const DeviceChoice& choice) { chosen_device = choice ? &device_of(choice) : nullptr; },
      "device"_a.none(),
      "Chooses where calls run. None goes back to HEDDLE_DEVICE, or else the fastest.");
  module.def(
      "devices",
      [] {
        std::vector<std::string> ids;
        for (const DeviceInfo& info : list_devices()) {
          if (info.problem.empty()) ids.push_back(info.id);
        }
        return ids;
      },
      nb::call_guard<WithoutGil>(), "The ids of those that can be used, the fastest first.");
}

}  // namespace heddle::python
