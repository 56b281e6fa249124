// The packed layers of compressed-tensors, ModelOpt, gpt-oss, MLX and bitsandbytes. Their codes
// keep their places, so most are not copied.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "files/layers/layers.hpp"
#include "formats/builtin.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/json.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline tensor {
namespace {

Shape with_last(Shape shape, int64_t size) {
  shape.back() = size;
  return shape;
}

/// A matrix, or a stack of them, that is not empty.
const SafeArray& rows_of(const SafeArrays& arrays, const std::string& name,
                         std::initializer_list<std::string_view> dtypes) {
  const SafeArray& array = array_of(arrays, name, dtypes);
  if (array.shape.size() < 2 || array.bytes.size() == 0) reject("'{}' has no rows", name);
  return array;
}

/// Fails if the module has another array that its weight's values may depend on.
void check_only(const std::string& stem, const std::vector<std::string>& known,
                std::string_view layout, const SafeArrays& arrays, const QuantConfig& config) {
  for (const std::string& name : companions_of(stem + "weight", arrays)) {
    if (std::ranges::count(known, name.substr(stem.size())) == 0)
      reject_layout(fmt::format("{} with '{}'", layout, name), config);
  }
}

/// Codes of four bits, with a scale of one byte for each `group`.
Weight fp4_weight(std::string_view format, int64_t group, const SafeArray& codes,
                  const std::string& scales_name, const SafeArray& scales) {
  const int64_t columns = codes.shape.back().size * 2;
  check_shape(scales_name, scales, with_last(codes.shape, (columns + group - 1) / group));
  return mapped_weight({parse_element(format), with_last(codes.shape, columns)},
                       {codes.bytes, scales.bytes});
}

Weight nvfp4_weight(const std::string& stem, const std::string& codes, const std::string& second,
                    bool divides, const SafeArrays& arrays) {
  Weight weight =
      fp4_weight("nvfp4_scaled", 16, rows_of(arrays, stem + codes, {"U8"}), stem + "weight_scale",
                 array_of(arrays, stem + "weight_scale", {"F8_E4M3"}));
  const SafeArray& global = array_of(arrays, stem + second, {"F32"});
  const size_t rows = weight.type.count() / weight.type.dim(-1).size;
  const size_t count = global.bytes.size() / 4;
  if (count != 1 && (weight.type.rank() != 3 || !weight.type.shape[0].is(int64_t(count))))
    reject("'{}{}' is {}, which is not one scale for each matrix", stem, second,
           to_string(global.shape));
  weight.planes = [mapped = weight.planes, global = global.bytes, rows, count, divides] {
    std::vector<std::byte> row_scales;
    for (size_t row = 0; row < rows; ++row) {
      const double scale = global.at(f32, row / (rows / count));
      append_bits(row_scales, to_bits(f32, divides ? 1 / scale : scale), 4);
    }
    std::vector<Bytes> planes = mapped();
    planes.emplace_back(std::move(row_scales));
    return planes;
  };
  if (divides) weight.note = "its global scale is inverted, which rounds it to f32";
  return weight;
}

/// They are packed down the rows, and become a byte each.
Bytes unpacked_zeros(const Bytes& words, size_t matrices, size_t rows, size_t groups,
                     uint32_t bits) {
  const size_t per_word = 32 / bits;
  const size_t lines = (rows + per_word - 1) / per_word;
  std::vector<std::byte> zeros(matrices * rows * groups);
  for (size_t i = 0; i < zeros.size(); ++i) {
    const size_t row = i / groups % rows;
    const auto word =
        uint32_t(words.at(u32, (i / groups / rows * lines + row / per_word) * groups + i % groups));
    zeros[i] = std::byte(word >> row % per_word * bits & ((1U << bits) - 1));
  }
  return zeros;
}

/// Codes and zeros are stored with half their range added.
Weight packed_integers(const std::string& stem, const SafeArrays& arrays,
                       const QuantConfig& config) {
  check_only(stem, {"weight_scale", "weight_zero_point"}, "compressed-tensors", arrays, config);
  const SafeArray& codes = rows_of(arrays, stem + "weight_packed", {"I32"});
  const SafeArray& scales = array_of(arrays, stem + "weight_scale", {"F32", "F16", "BF16"});
  const SafeArray& sizes = array_of(arrays, stem + "weight_shape", {"I64", "I32"});
  check_shape(stem + "weight_shape", sizes, {std::ssize(codes.shape)});
  const auto size_at = [&](size_t axis) {
    return sizes.bytes.at(sizes.dtype == "I64" ? i64 : i32, axis);
  };
  for (size_t axis = 0; axis + 1 < codes.shape.size(); ++axis) {
    if (size_at(axis) != double(codes.shape[axis].size))
      reject("its weight_shape does not fit codes of {}", to_string(codes.shape));
  }
  const auto columns = int64_t(std::clamp(size_at(codes.shape.size() - 1), 1.0, double(kMaxDim)));
  const int64_t bits =
      config.bits != 0 && (columns * config.bits + 31) / 32 == codes.shape.back().size
          ? config.bits
          : codes.shape.back().size * 32 / columns;
  if ((bits != 2 && bits != 4 && bits != 8) ||
      (columns * bits + 31) / 32 != codes.shape.back().size)
    reject("it is compressed-tensors of {} bits, and heddle reads 2, 4 and 8", bits);
  const bool has_zeros = arrays.find(stem + "weight_zero_point") != nullptr;
  const int64_t groups = scales.shape.empty() ? 1 : std::max<int64_t>(scales.shape.back().size, 1);
  const bool is_single = TensorType{u8, scales.shape}.count() == 1 && !has_zeros;
  if (!is_single) check_shape(stem + "weight_scale", scales, with_last(codes.shape, groups));
  if (columns % groups != 0) reject("its {} columns are not {} whole groups", columns, groups);
  const std::string level = is_single     ? "tensor"
                            : groups == 1 ? "row"
                                          : fmt::format("b{}", columns / groups);
  Weight weight =
      mapped_weight({parse_element(fmt::format("q{}{}/{}/{}", bits, has_zeros ? 'a' : 'f', level,
                                               lower_case(scales.dtype))),
                     with_last(codes.shape, columns)},
                    {codes.bytes, scales.bytes});
  if (!has_zeros) {
    weight.planes = [mapped = weight.planes,
                     signs = std::byte(0xff / ((1 << bits) - 1) << (bits - 1))] {
      std::vector<Bytes> planes = mapped();
      std::vector<std::byte> flipped(planes[0].span().begin(), planes[0].span().end());
      for (std::byte& byte : flipped) byte ^= signs;
      planes[0] = std::move(flipped);
      return planes;
    };
    return weight;
  }
  const SafeArray& zeros = array_of(arrays, stem + "weight_zero_point", {"I32"});
  const int64_t rows = weight.type.dim(-2).size;
  Shape packed = with_last(codes.shape, groups);
  packed[packed.size() - 2] = (rows * bits + 31) / 32;
  check_shape(stem + "weight_zero_point", zeros, packed);
  weight.planes = [mapped = weight.planes, words = zeros.bytes,
                   matrices = weight.type.count() / columns / rows, rows, groups, bits] {
    std::vector<Bytes> planes = mapped();
    planes.push_back(unpacked_zeros(words, matrices, rows, groups, bits));
    return planes;
  };
  return weight;
}

/// Nested scales are themselves codes of a table, in blocks with a scale each, less an offset.
std::function<float(size_t)> absmax_reader(const std::string& name, const nlohmann::json& state,
                                           int64_t blocks, const SafeArrays& arrays) {
  const bool is_nested = state.contains("nested_blocksize");
  const SafeArray& absmax = array_of(arrays, name + ".absmax", {is_nested ? "U8" : "F32"});
  check_shape(name + ".absmax", absmax, {blocks});
  if (!is_nested)
    return [bytes = absmax.bytes](size_t block) { return float(bytes.at(f32, block)); };
  const int64_t size = std::clamp<int64_t>(state.at("nested_blocksize"), 1, kMaxDim);
  const SafeArray& table = array_of(arrays, name + ".nested_quant_map", {"F32"});
  const SafeArray& scales = array_of(arrays, name + ".nested_absmax", {"F32"});
  check_shape(name + ".nested_quant_map", table, {256});
  check_shape(name + ".nested_absmax", scales, {(blocks + size - 1) / size});
  return [codes = absmax.bytes, table = table.bytes, scales = scales.bytes, size,
          offset = state.at("nested_offset").get<float>()](size_t block) {
    return float(table.at(f32, size_t(codes.at(u8, block))) * scales.at(f32, block / size)) +
           offset;
  };
}

}  // namespace

Weight compressed_weight(const std::string& stem, const SafeArrays& arrays,
                         const QuantConfig& config) {
  if (arrays.at(stem + "weight_packed").dtype != "U8") return packed_integers(stem, arrays, config);
  check_only(stem, {"weight_scale", "weight_global_scale"}, "compressed-tensors", arrays, config);
  if (arrays.find(stem + "weight_global_scale") != nullptr)
    return nvfp4_weight(stem, "weight_packed", "weight_global_scale", true, arrays);
  return fp4_weight("e2m1/b32/ue8m0/packed:0", 32, rows_of(arrays, stem + "weight_packed", {"U8"}),
                    stem + "weight_scale",
                    array_of(arrays, stem + "weight_scale", {"U8", "F8_E8M0"}));
}

Weight modelopt_weight(const std::string& stem, const SafeArrays& arrays,
                       const QuantConfig& config) {
  check_only(stem, {"weight_scale", "weight_scale_2"}, "ModelOpt", arrays, config);
  if (const SafeArray* scales = arrays.find(stem + "weight_scale");
      scales != nullptr && scales->dtype != "F8_E4M3")
    reject_layout("ModelOpt's W4A8", config);
  return nvfp4_weight(stem, "weight", "weight_scale_2", false, arrays);
}

Weight mxfp4_weight(const std::string& stem, const SafeArrays& arrays, const QuantConfig&) {
  const std::string name = stem.substr(0, stem.rfind("blocks")) + "scales";
  const SafeArray& blocks = arrays.at(stem);
  const SafeArray& scales = rows_of(arrays, name, {"U8", "F8_E8M0"});
  Shape each = scales.shape;
  each.emplace_back(16);
  check_shape(stem, blocks, each);
  return mapped_weight({parse_element("e2m1/b32/ue8m0/packed:0"),
                        with_last(scales.shape, scales.shape.back().size * 32)},
                       {blocks.bytes, scales.bytes});
}

Weight mlx_weight(const std::string& stem, const SafeArrays& arrays, const QuantConfig& config) {
  const auto settings = config.mlx.find(config.mlx.contains(stem) ? stem : "");
  if (settings == config.mlx.end())
    reject(
        "it is MLX's, whose shapes do not tell its bits from its group size, and no config.json "
        "beside it has a 'quantization'");
  const auto [bits, group] = settings->second;
  const SafeArray& codes = rows_of(arrays, stem + "weight", {"U32"});
  const SafeArray& scales = rows_of(arrays, stem + "scales", {"F32", "F16", "BF16", "U8"});
  const int64_t words = codes.shape.back().size;
  if (bits < 1 || bits > 8 || group < 1 || words * 32 % bits != 0 || words * 32 / bits % group != 0)
    reject("its rows of {} words are not groups of {} codes of {} bits, as config.json says", words,
           group, bits);
  const Shape shape = with_last(codes.shape, words * 32 / bits);
  check_shape(stem + "scales", scales, with_last(shape, shape.back().size / group));
  if (scales.dtype == "U8") {
    // The modes mxfp4, mxfp8 and nvfp4.
    check_only(stem, {"scales"}, "MLX", arrays, config);
    if (bits != 4 && bits != 8)
      reject("it is MLX's floats of {} bits, and heddle reads 4 and 8", bits);
    return mapped_weight({parse_element(fmt::format("{}/b{}/{}", bits == 4 ? "e2m1" : "e4m3", group,
                                                    group == 16 ? "ue4m3" : "ue8m0")),
                          shape},
                         {codes.bytes, scales.bytes});
  }
  const SafeArray& biases = array_of(arrays, stem + "biases", {scales.dtype});
  check_shape(stem + "biases", biases, scales.shape);
  return mapped_weight(
      {parse_element(fmt::format("mlx{}/b{}/{}", bits, group, lower_case(scales.dtype))), shape},
      {codes.bytes, scales.bytes, biases.bytes});
}

Weight bitsandbytes_weight(const std::string& stem, const SafeArrays& arrays,
                           const QuantConfig&) try {
  const std::string name = stem + "weight";
  const nlohmann::json state =
      parse_python_json(as_json_text(arrays.at(name + ".quant_state.bitsandbytes__nf4").bytes));
  const std::vector<int64_t> sizes = state.at("shape");
  const TensorType plain{f32, {sizes.begin(), sizes.end()}};
  validate(plain);
  const Bytes& codes = arrays.at(name).bytes;
  const int64_t size = state.at("blocksize");
  if (sizes.empty() || size < 1 || size > kMaxDim || plain.count() != 2 * int64_t(codes.size()))
    reject("its quant_state has blocks of {} in {}, which does not fit {} bytes of codes", size,
           to_string(plain.shape), codes.size());
  // A block may go on in the next row. Its scale is then repeated for shorter ones that do not.
  const int64_t group = std::gcd(size, sizes.back());
  if (group < 8)
    reject("it is bitsandbytes' nf4 with rows of {}, and heddle reads multiples of 8",
           sizes.back());
  Weight weight =
      mapped_weight({parse_element(fmt::format("nf4/b{}", group)), plain.shape}, {codes});
  weight.planes = [mapped = weight.planes,
                   absmax = absmax_reader(name, state, (plain.count() + size - 1) / size, arrays),
                   count = plain.count(), group, size] {
    std::vector<std::byte> scales;
    for (int64_t first = 0; first < count; first += group)
      append_bits(scales, to_bits(f32, absmax(first / size)), 4);
    return std::vector<Bytes>{mapped()[0], std::move(scales)};
  };
  return weight;
} catch (const nlohmann::json::exception& error) {
  reject("its quant_state is not that of bitsandbytes: {}", error.what());
}

}  // namespace heddle::detail::inline tensor
