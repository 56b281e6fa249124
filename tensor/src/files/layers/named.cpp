// Finds layers by the names of their arrays. Those that heddle does not read are found so that they
// can be refused: taken one by one, their arrays would pass for plain tensors.
#include <fmt/ranges.h>

#include <algorithm>

#include "files/layers/layers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline tensor {
namespace {

struct NamedLayout {
  std::string_view name;
  std::string codes;       ///< The last part of that array's name, or with a separator its end.
  std::string_view dtype;  ///< That array's, where its name alone says too little.
  std::string beside;      ///< What another array has in the place of `codes`.
  ReadLayer* read = nullptr;
};

/// The first that fits names the layer.
const std::vector<NamedLayout> kNamedLayouts = {
    {"compressed-tensors", "weight_packed", "", "", compressed_weight},
    {"bitsandbytes", "weight", "", "weight.quant_state.bitsandbytes__nf4", bitsandbytes_weight},
    {"MLX", "weight", "U32", "scales", mlx_weight},
    {"ModelOpt's NVFP4", "weight", "U8", "weight_scale_2", modelopt_weight},
    {"mxfp4 blocks and scales", "_blocks", "U8", "_scales", mxfp4_weight},
    {"mxfp4 blocks and scales", ".blocks", "U8", ".scales", mxfp4_weight},

    {"compressed-tensors' sparse bitmask", "compressed", "", "bitmask"},

    {"bitsandbytes' fp4", "weight", "", "weight.quant_state.bitsandbytes__fp4"},
    {"bitsandbytes with no quant_state", "weight", "", "weight.absmax"},
    {"bitsandbytes' int8", "weight", "", "SCB"},
    {"HIGGS", "weight", "", "tables2"},

    {"MLX with signed words", "weight", "I32", "biases"},

    {"ModelOpt's AWQ or SmoothQuant", "weight", "", "pre_quant_scale"},
    {"BitNet, or of ModelOpt's or Quark's packed bytes", "weight", "U8", "weight_scale"},
    {"EETQ", "weight", "I8", "weight_scales"},

    {"HQQ", "W_q", "", "scale"},
    {"HQQ", "W_q", "", "nbits"},
    {"SINQ", "W_q", "", "meta.scale"},
    {"quanto", "weight._data"},
    {"quanto", "weight._data._data"},
    {"EXL2", "q_weight", "", "q_invperm"},
    {"EXL2", "q_weight", "", "q_scale_max"},
    {"EXL2 or MLC", "q_weight", "", "q_scale"},
    {"EXL3", "trellis", "I16"},
    {"Marlin", "B", "I32", "s"},
    {"QQQ's Marlin", "B", "I32", "s_channel"},
    {"llm-awq", "qweight", "", "scaled_zeros"},
    {"torchao", "_weight_qdata"},
    {"torchao", "_weight_qdata_and_metadata"},
    {"torchao", "_weight_packed_weights"},
    {"AQLM", "codes", "", "codebooks"},
    {"VPTQ", "indices", "", "centroids.weight"},
    {"SpQR", "dense_weights", "", "col_vals"},
};

bool holds_any(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return text.find(word) != text.npos; });
}

/// The module's own arrays but its bias, and what its weight is made of.
std::vector<std::string> members_of(const std::string& module, const SafeArrays& arrays) {
  std::vector<std::string> names;
  for (auto array = arrays.by_name.lower_bound(module);
       array != arrays.by_name.end() && array->first.starts_with(module); ++array) {
    const std::string_view rest = std::string_view(array->first).substr(module.size());
    if (rest.starts_with("weight.") || (rest != "bias" && rest.find('.') == rest.npos))
      names.push_back(array->first);
  }
  return names;
}

/// Whether it may be packed codes. Masks and ids are of other types, or are named `bias`.
bool may_be_codes(const std::string& name, const SafeArray& array, const QuantConfig& config) {
  return array.shape.size() >= (config.is_known() ? 2 : 1) && !name.ends_with("bias") &&
         !holds_any(array.dtype, {"F16", "F32", "64", "BOOL"});
}

}  // namespace

std::vector<std::string> companions_of(const std::string& codes, const SafeArrays& arrays) {
  const std::string module = module_of(codes);
  const bool is_only_weight = codes == module + "weight" || codes == module + "qweight";
  std::vector<std::string> names = members_of(module, arrays);
  std::erase_if(names, [&](const std::string& name) {
    const std::string rest = name.substr(module.size());
    const bool is_of_activations =
        holds_any(rest, {"input", "output", "activation", "_act", "kv_", "prob_"}) ||
        (is_only_weight && matches_glob("[qkv]_*", rest));
    return name == codes || (!is_only_weight && !name.starts_with(codes + "_")) ||
           is_of_activations ||
           !holds_any(rest, {"scale", "zero", "offset", "shift", "absmax", "codebook", "g_idx"});
  });
  return names;
}

const SafeArray& array_of(const SafeArrays& arrays, const std::string& name,
                          std::initializer_list<std::string_view> dtypes) {
  if (arrays.find(name) == nullptr) reject("it needs a tensor '{}'", name);
  const SafeArray& array = arrays.at(name);
  if (std::ranges::count(dtypes, array.dtype) == 0)
    reject("'{}' is {}, and it must be {}", name, array.dtype,
           fmt::to_string(fmt::join(dtypes.begin(), dtypes.end(), " or ")));
  return array;
}

void check_shape(const std::string& name, const SafeArray& array, const Shape& shape) {
  if (array.shape != shape)
    reject("'{}' is {}, and it must be {}", name, to_string(array.shape), to_string(shape));
}

void reject_layout(std::string_view layout, const QuantConfig& config) {
  reject("it is in the layout of {}{}, which heddle does not read", layout,
         config.method.empty() ? "" : fmt::format(" (quant_method '{}')", config.method));
}

std::optional<SavedLayer> find_named_layer(const std::string& codes, const SafeArrays& arrays,
                                           const QuantConfig& config) {
  for (const NamedLayout& layout : kNamedLayouts) {
    if (!codes.ends_with(layout.codes)) continue;
    const std::string stem = codes.substr(0, codes.size() - layout.codes.size());
    const bool is_in_module = !layout.codes.ends_with("blocks");
    if ((is_in_module && stem != module_of(stem)) ||
        (!layout.dtype.empty() && arrays.find(codes)->dtype != layout.dtype) ||
        (!layout.beside.empty() && arrays.find(stem + layout.beside) == nullptr))
      continue;
    std::vector<std::string> parts = is_in_module ? members_of(stem, arrays) : decltype(parts){};
    parts.insert(parts.begin(), codes);
    if (!layout.beside.empty()) parts.push_back(stem + layout.beside);
    return SavedLayer{is_in_module ? stem + "weight" : stem, parts, [&, stem, codes, is_in_module] {
                        if (layout.read == nullptr) reject_layout(layout.name, config);
                        config.check();
                        try {
                          return layout.read(is_in_module ? stem : codes, arrays, config);
                        } catch (const Error& error) {
                          reject("as {}: {}", layout.name, error.what());
                        }
                      }};
  }
  return std::nullopt;
}

std::optional<SavedLayer> find_unknown_layer(const std::string& codes, const SafeArrays& arrays,
                                             const QuantConfig& config) {
  const SafeArray& array = *arrays.find(codes);
  const std::string module = module_of(codes);
  const bool is_weight = codes.ends_with("weight");
  const bool is_packed = may_be_codes(codes, array, config);
  // A file of loose tensors may lie in a model's folder.
  const bool is_configured = !config.method.empty() && (is_weight || !module.empty());
  const bool is_suspect = is_packed ? is_weight || is_configured || array.dtype.starts_with('F')
                                    : is_weight && !config.is_known();
  if (!is_suspect) return std::nullopt;
  std::vector<std::string> parts = companions_of(codes, arrays);
  const bool needs_parts = is_packed && is_configured && (is_weight || !config.is_known());
  if (parts.empty() && !needs_parts) return std::nullopt;
  const std::string rest = parts.empty() ? "no scales" : join(parts);
  parts.insert(parts.begin(), codes);
  return SavedLayer{codes, parts, [&, rest]() -> Weight {
                      config.check();
                      reject_layout(fmt::format("{} codes with {}", array.dtype, rest), config);
                    }};
}

}  // namespace heddle::detail::inline tensor
