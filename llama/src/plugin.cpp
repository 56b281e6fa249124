// What ggml calls when it loads the library.
#include <fmt/format.h>

#include <cstdlib>
#include <deque>
#include <sstream>

#include "ggml-impl.h"
#include "plugin.hpp"

namespace heddle::llama {
namespace {

/// ggml renumbers its ops and types with no new version of its back ends' interface.
void check_ggml() {
  const std::string_view version = ggml_version();
  if (version == HEDDLE_GGML_VERSION && ggml_op_name(GGML_OP_GLU) == std::string_view("GLU"))
    return;
  throw Error(
      ErrorKind::unsupported,
      fmt::format("it was built for another ggml, of version {}, and this is version {}. Build "
                  "it with -DHEDDLE_GGML_SOURCE= and the folder of this one's source",
                  HEDDLE_GGML_VERSION, version));
}

std::vector<Device> open_devices() {
  std::vector<Device> devices;
  const char* chosen = std::getenv("HEDDLE_DEVICE");
  std::istringstream ids(chosen != nullptr ? chosen : "");
  for (std::string id; std::getline(ids, id, ',');) devices.push_back(Device::open(id));
  if (!devices.empty()) return devices;
  // The best API comes first, and another may list the same card.
  std::set<std::string> taken;
  for (const DeviceInfo& info : list_devices()) {
    if (info.kind == DeviceInfo::Kind::software || taken.contains(info.pci_address)) continue;
    try {
      devices.push_back(Device::open(info.id));
      if (!info.pci_address.empty()) taken.insert(info.pci_address);
    } catch (const Error& error) {
      GGML_LOG_WARN("heddle: %s\n", error.what());
    }
  }
  if (devices.empty())
    GGML_LOG_WARN("heddle: there is no GPU. HEDDLE_DEVICE=vulkan takes a software driver\n");
  return devices;
}

struct Plugin {
  Plugin() {
    check_ggml();
    for (const Device& device : open_devices()) {
      const GgmlDevice& added = devices.emplace_back(&registry, devices.size(), device);
      GGML_LOG_INFO("heddle: %s is %s (%s)\n", added.name.c_str(), device.info().id.c_str(),
                    device.info().description.c_str());
    }
  }

  static Plugin& of(ggml_backend_reg_t own) { return *static_cast<Plugin*>(own->context); }

  std::deque<GgmlDevice> devices;
  ggml_backend_reg registry{
      GGML_BACKEND_API_VERSION,
      {.get_name = [](ggml_backend_reg_t) { return "Heddle"; },
       .get_device_count = [](ggml_backend_reg_t own) { return of(own).devices.size(); },
       .get_device = [](ggml_backend_reg_t own,
                        size_t index) { return &of(own).devices[index].device; }},
      this};
};

}  // namespace
}  // namespace heddle::llama

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() try {
  // It is never destroyed, since a program may free its buffers after that would be.
  static auto* const plugin = new heddle::llama::Plugin();
  return &plugin->registry;
} catch (const std::exception& error) {
  GGML_LOG_ERROR("heddle: the back end is not loaded: %s\n", error.what());
  return nullptr;
}
