// Works out the type of an AWQ or GPTQ layer, from its arrays' shapes and the model's
// configuration.
#include <algorithm>
#include <bit>
#include <cctype>
#include <nlohmann/json.hpp>

#include "files/safetensors.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail {
namespace {

using Json = nlohmann::json;

/// Fills `text` in lower case, unless something has filled it before.
void take_word(const Json& config, const char* key, std::string& text) {
  if (!text.empty() || !config.contains(key) || !config[key].is_string()) return;
  for (const unsigned char letter : config[key].get<std::string>())
    text += char(std::tolower(letter));
}

void take_settings(const Json& settings, LayerConfig& config) {
  config.is_found = true;
  take_word(settings, "checkpoint_format", config.checkpoint_format);
  take_word(settings, "format", config.checkpoint_format);
  take_word(settings, "version", config.version);
  for (const char* key : {"group_size", "q_group_size"}) {
    if (settings.contains(key) && settings[key].is_number_integer())
      config.group_size = settings[key].get<int64_t>();
  }
}

const SafeArray& matrix(const SafeArrays& arrays, const std::string& name) {
  const SafeArray* array = arrays.find(name);
  if (array == nullptr || !array->stored || array->shape.size() != 2 || array->bytes.size() == 0)
    reject("as an AWQ or GPTQ layer it needs a matrix '{}'", name);
  return *array;
}

/// The last group may be short, so the shapes alone do not always settle it.
int64_t group_size(int64_t columns, int64_t groups, int64_t configured) {
  const int64_t least = (columns + groups - 1) / groups;
  if (configured > 0 && (columns - 1) / configured + 1 == groups) return configured;
  const auto power = int64_t(std::bit_ceil(uint64_t(least)));
  return columns % groups != 0 && (columns - 1) / power + 1 == groups ? power : least;
}

/// Most layers have a `g_idx` that says nothing, and are read faster without it.
bool is_in_order(const SafeArray& groups, int64_t columns, int64_t size) {
  if (groups.dtype != "I32" || groups.shape != Shape{columns}) return false;
  const Bytes bytes = borrow_pages(groups.bytes);
  for (int64_t column = 0; column < columns; ++column) {
    if (int64_t(bytes.at(i32, column)) != column / size) return false;
  }
  return true;
}

}  // namespace

LayerConfig::LayerConfig(const std::filesystem::path& folder) {
  for (const std::string name : {"quantize_config.json", "quant_config.json", "config.json"}) {
    std::error_code ignored;
    if (!std::filesystem::exists(folder / name, ignored)) continue;
    try {
      const Json config = parse_json(as_text(map_file(folder / name)));
      if (name != "config.json")
        take_settings(config, *this);
      else if (config.contains("quantization_config"))
        take_settings(config["quantization_config"], *this);
    } catch (const std::exception& error) {
      fault = fmt::format("{} cannot be read: {}", (folder / name).string(), error.what());
    }
  }
}

LayerType layer_type(const std::string& name, const SafeArrays& arrays, const LayerConfig& config) {
  if (!config.fault.empty()) reject("{}", config.fault);
  const Shape& codes = matrix(arrays, name + ".qweight").shape;
  const Shape& zeros = matrix(arrays, name + ".qzeros").shape;
  const Shape& scales = matrix(arrays, name + ".scales").shape;
  const int64_t groups = scales[0].size;
  const int64_t rows = scales[1].size;
  if (codes[1].size != rows) {
    if (codes[1].size * 8 != rows || (!config.version.empty() && config.version != "gemm"))
      reject("it is laid out neither as GPTQ nor as 4-bit AWQ of the version GEMM");
    const int64_t columns = codes[0].size;
    return {fmt::format("awq/b{}[{},{}]", group_size(columns, groups, config.group_size), rows,
                        columns)};
  }
  const std::string& format = config.checkpoint_format;
  if (!format.empty() && format != "gptq" && format != "gptq_v2")
    reject("its checkpoint_format is '{}', and heddle reads gptq and gptq_v2", format);
  const int64_t bits = zeros[1].size * 32 / rows;
  if (bits != 4 && bits != 8) reject("it is GPTQ of {} bits, and heddle reads 4 and 8", bits);
  const int64_t columns = codes[0].size * 32 / bits;
  const int64_t size = group_size(columns, groups, config.group_size);
  const SafeArray* order = arrays.find(name + ".g_idx");
  return {fmt::format("gptq{}/b{}{}{}[{},{}]", bits, size, format == "gptq_v2" ? "/v2" : "",
                      order != nullptr && !is_in_order(*order, columns, size) ? "/g_idx" : "", rows,
                      columns),
          config.is_found ? "" : "no configuration is beside it, so it is read as GPTQ version 1"};
}

}  // namespace heddle::detail
