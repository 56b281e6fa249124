#include <algorithm>
#include <nlohmann/json.hpp>

#include "files/layers/layers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/json.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline tensor {
namespace {

using Json = nlohmann::json;

/// What the keys lead to, or null.
const Json& at(const Json& root, std::initializer_list<const char*> keys) {
  static const Json kNull;
  const Json* found = &root;
  for (const char* key : keys) found = found->contains(key) ? &(*found)[key] : &kNull;
  return *found;
}

/// Fills `word`, unless something has filled it before.
void take_word(const Json& value, std::string& word) {
  if (word.empty() && value.is_string()) word = lower_case(value.get<std::string>());
}

void take_block(const Json& value, QuantConfig& config) {
  if (value.is_array() && value.size() == 2 && std::ranges::all_of(value, &Json::is_number_integer))
    config.block = value.get<std::array<int64_t, 2>>();
}

void take_settings(const Json& settings, QuantConfig& config) {
  if (!settings.is_object()) return;
  config.is_found = true;
  take_word(at(settings, {"quant_method"}), config.method);
  if (at(settings, {"is_marlin_format"}) == true) config.checkpoint_format = "marlin";
  take_word(at(settings, {"checkpoint_format"}), config.checkpoint_format);
  take_word(at(settings, {"format"}), config.checkpoint_format);
  take_word(at(settings, {"version"}), config.version);
  take_word(at(settings, {"packing_format"}), config.packing_format);
  if (at(settings, {"meta", "quantizer"}).dump().find("gptqmodel") != std::string::npos)
    config.is_from_gptqmodel = true;
  for (const char* key : {"group_size", "q_group_size"}) {
    if (const Json& size = at(settings, {key}); size.is_number_integer())
      config.group_size = size.get<int64_t>();
  }
  take_block(at(settings, {"weight_block_size"}), config);
  for (const Json& group : at(settings, {"config_groups"})) {
    take_block(at(group, {"weights", "block_structure"}), config);
    if (const Json& bits = at(group, {"weights", "num_bits"}); bits.is_number_integer())
      config.bits = std::clamp<int64_t>(bits, 0, 32);
  }

  if (at(settings, {"weight_scale_semantics"}) == "inverse")
    config.fault = "it is GPTQModel's fp8, whose scales divide, and heddle does not read that";
  if (!at(settings, {"transform_config"}).empty())
    config.fault = "it is compressed-tensors with a transform_config, which heddle does not apply";
}

void take_mlx(const std::string& module, const Json& settings, QuantConfig& config) {
  const Json& bits = at(settings, {"bits"});
  const Json& group = at(settings, {"group_size"});
  if (bits.is_number_integer() && group.is_number_integer()) config.mlx[module] = {bits, group};
}

void take_file(const std::string& name, const Json& file, QuantConfig& config) {
  if (name == "config.json") {
    take_settings(at(file, {"quantization_config"}), config);
    take_settings(at(file, {"text_config", "quantization_config"}), config);
    take_settings(at(file, {"compression_config"}), config);
    const Json& mlx = at(file, {"quantization"});
    take_mlx("", mlx, config);
    for (const auto& [module, settings] : mlx.items()) take_mlx(module + ".", settings, config);
  } else {
    take_settings(file, config);
  }
}

}  // namespace

QuantConfig::QuantConfig(const std::filesystem::path& folder) {
  for (const std::string name :
       {"quantize_config.json", "quant_config.json", "quantization_config.json", "config.json"}) {
    std::error_code ignored;
    if (!std::filesystem::exists(folder / name, ignored)) continue;
    try {
      take_file(name, parse_python_json(as_json_text(map_file(folder / name))), *this);
    } catch (const Error& error) {
      fault = fmt::format("{} cannot be read: {}", (folder / name).string(), error.what());
    }
  }
}

bool QuantConfig::is_known() const {
  constexpr auto kMethods = std::to_array<std::string_view>(
      {"", "awq", "gptq", "auto-round", "auto_round", "intel/auto-round", "fp8", "mxfp8",
       "fbgemm_fp8", "compressed-tensors", "modelopt", "mxfp4", "bitsandbytes"});
  return std::ranges::count(kMethods, method) != 0;
}

void QuantConfig::check() const {
  if (!fault.empty()) reject("{}", fault);
  if (!is_known()) reject("its quant_method is '{}', whose layout heddle does not read", method);
}

}  // namespace heddle::detail::inline tensor
