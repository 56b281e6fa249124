// A quantised layer as other programs save it: several arrays, tied together only by their names.
// Each is read as one weight, or refused.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "files/safetensors.hpp"

namespace heddle::detail::inline tensor {

/// What the configuration beside a file says of how it is quantised. Words are in lower case.
struct QuantConfig {
  explicit QuantConfig(const std::filesystem::path& folder);

  /// Whether its method is absent, or one whose layers heddle may read.
  bool is_known() const;
  /// Fails unless the layers that it describes mean what their arrays' names say.
  void check() const;

  bool is_found = false;
  std::string fault;  ///< Why no layer can be read by it.
  std::string method;
  std::string checkpoint_format;  ///< GPTQ's.
  std::string version;            ///< AWQ's.
  std::string packing_format;     ///< AutoRound's.
  bool is_from_gptqmodel = false;
  int64_t group_size = 0;
  int64_t bits = 0;  ///< Of compressed-tensors' weights.
  /// MLX's bits and group size for each module, and under the empty name for all others.
  std::map<std::string, std::array<int64_t, 2>> mlx;
  std::array<int64_t, 2> block = {};  ///< The rows and columns that share a scale, or zeros.
};

struct Weight {
  TensorType type;
  std::function<std::vector<Bytes>()> planes;
  std::string note = {};
};

struct SavedLayer {
  std::string name;
  std::vector<std::string> parts;  ///< The arrays. The first holds the codes.
  std::function<Weight()> weight;  ///< Fails with the reason, if it cannot be read.
};

/// Each gives the layer whose codes are the array of that name, if it is one of its kind. They are
/// tried in this order.
using FindLayer = std::optional<SavedLayer>(const std::string& codes, const SafeArrays& arrays,
                                            const QuantConfig& config);
FindLayer find_named_layer, find_awq_or_gptq_layer, find_scaled_layer, find_unknown_layer;

/// Up to and with its last dot.
inline std::string module_of(const std::string& name) {
  return name.substr(0, name.rfind('.') + 1);
}
/// The arrays beside `codes` whose names say that its values depend on them.
std::vector<std::string> companions_of(const std::string& codes, const SafeArrays& arrays);
[[noreturn]] void reject_layout(std::string_view layout, const QuantConfig& config);

/// An array that must exist, with one of these dtypes.
const SafeArray& array_of(const SafeArrays& arrays, const std::string& name,
                          std::initializer_list<std::string_view> dtypes);
/// Fails unless it has the shape.
void check_shape(const std::string& name, const SafeArray& array, const Shape& shape);

/// Each reads the layer whose arrays' names start with `stem`. `mxfp4_weight` takes the whole name
/// of its blocks.
using ReadLayer = Weight(const std::string& stem, const SafeArrays& arrays,
                         const QuantConfig& config);
ReadLayer compressed_weight, modelopt_weight, mxfp4_weight, mlx_weight, bitsandbytes_weight;

/// Its planes are the arrays as they are.
Weight mapped_weight(const TensorType& type, const std::vector<Bytes>& planes);
/// The arrays `NAME` + suffix, for each plane of the type. Fails unless they fit it.
Weight weight_in_planes(const std::string& name, const TensorType& type, const SafeArrays& arrays);

}  // namespace heddle::detail::inline tensor
