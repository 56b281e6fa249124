#include <fmt/format.h>

#include "commands.hpp"
#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/detail/strings.hpp"
#include "heddle/runtime/device.hpp"
#include "output.hpp"

namespace heddle::tools {
namespace {

std::vector<std::string> features_of(const Target& target) {
  std::vector<std::string> features;
  for (const auto& [has, name] : {std::pair{target.cpu_class, "cpu-class"},
                                  {target.device_addresses, "addresses"},
                                  {target.storage_8bit, "8-bit-storage"},
                                  {target.storage_16bit, "16-bit-storage"},
                                  {target.exact_f16, "exact-f16"},
                                  {target.f32_round_to_even, "round-to-even"},
                                  {target.int8_dot, "int8-dot"},
                                  {target.async_copies, "async-copies"},
                                  {!target.matrix_shapes.empty(), "matrix-units"},
                                  {target.fp8_products, "fp8-products"},
                                  {target.warpgroup_products, "warpgroup-products"}}) {
    if (has) features.emplace_back(name);
  }
  return features;
}

Json to_json(const Target& target) {
  return {{"target", target.name},
          {"subgroup_size", target.subgroup_size},
          {"max_invocations", target.max_invocations},
          {"max_workgroup_bytes", target.max_workgroup_bytes},
          {"max_buffer_bytes", target.max_buffer_bytes},
          {"features", features_of(target)}};
}

std::vector<std::string> to_row(const std::string& id, const Target& target) {
  const std::vector<std::string> features = features_of(target);
  return {id, target.subgroup_size == 0 ? "emulated" : std::to_string(target.subgroup_size),
          std::to_string(target.max_invocations),
          fmt::format("{} KiB", target.max_workgroup_bytes >> 10),
          features.empty() ? "none" : detail::join(features, " ")};
}

}  // namespace

int devices_command(const Options& options) {
  Json document = {{"devices", Json::array()}, {"targets", Json::array()}};
  std::vector<std::vector<std::string>> names;
  std::vector<std::vector<std::string>> rows = {
      {"", "subgroup", "invocations", "workgroup memory", "features"}};
  for (const DeviceInfo& info : list_devices()) {
    Json& entry =
        document["devices"].emplace_back(Json{{"id", info.id}, {"description", info.description}});
    try {
      const Device device = Device::open(info.id);
      entry.update(to_json(device.target()));
      names.push_back({info.id, info.description});
      rows.push_back(to_row(info.id, device.target()));
    } catch (const Error& error) {
      entry["problem"] = error.what();
      names.push_back({info.id, error.what()});
    }
  }
  for (const Target& target : known_targets()) {
    document["targets"].push_back(to_json(target));
    rows.push_back(to_row("--for " + target.name, target));
  }
  const std::string no_nvrtc = why_no_nvrtc();
  document["nvrtc"] = no_nvrtc.empty();
  if (options.json) {
    print_json(document);
    return kSuccess;
  }
  print_table(names);
  fmt::print("\n");
  print_table(rows);
  fmt::print("\nAny target also runs on the interpreter, as --device reference:TARGET.\n");
  if (!no_nvrtc.empty()) note(no_nvrtc);
  return kSuccess;
}

}  // namespace heddle::tools
