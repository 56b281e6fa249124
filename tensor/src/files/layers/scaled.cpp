// 8-bit codes beside the scales that multiply them: one for the tensor, or for each row, column or
// block. They are a scheme with the store `native`, byte for byte.
#include <algorithm>
#include <bit>

#include "files/layers/layers.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline tensor {
namespace {

/// DeepSeek's `_scale_inv` multiplies too: it is the inverse of what quantising multiplied by.
std::vector<std::string> scale_names(const std::string& codes) {
  std::vector<std::string> names = {codes + "_scale", codes + "_scale_inv",
                                    codes + "_weight_scale"};
  if (const std::string module = module_of(codes); codes == module + "weight") {
    for (const char* last : {"scale_weight", "qscale_weight", "scale"})
      names.push_back(module + last);
  }
  return names;
}

std::string scale_type(const SafeArray& scales) {
  if (scales.dtype == "U8" || scales.dtype == "F8_E8M0") return "ue8m0";
  if (!scales.stored || !is_float(scales.stored->type.element.scalar()))
    reject("its scales are {}, which heddle does not read", scales.dtype);
  return to_string(scales.stored->type.element);
}

/// How many scales lie along each axis of the codes.
Shape grid_of(Shape scales, const Shape& codes) {
  // ModelOpt's blocks are [R,1,C,1].
  if (codes.size() == 2 && scales.size() == 4 && scales[1].is(1) && scales[3].is(1))
    return {scales[0], scales[2]};
  if (codes.size() == 2 && scales == Shape{codes[1]} && codes[0] != codes[1]) return {1, codes[1]};
  if (scales.size() < codes.size()) scales.resize(codes.size(), 1);
  return scales;
}

/// The size of a block, or 0 if none fits. The last may be short, so the shapes alone do not
/// always settle it.
int64_t block_size(int64_t length, int64_t blocks, int64_t configured) {
  constexpr int64_t kUsual = 128;
  if (blocks == 1) return length;
  const auto fits = [&](int64_t size) { return size > 0 && (length - 1) / size + 1 == blocks; };
  if (configured != 0) return fits(configured) ? configured : 0;
  const int64_t least = (length - 1) / blocks + 1;
  for (const int64_t size :
       {kUsual, length % blocks == 0 ? least : 0, int64_t(std::bit_ceil(uint64_t(least)))}) {
    if (fits(size)) return size;
  }
  return 0;
}

/// The scheme's level, or nothing if the scales do not tile the codes.
std::string level_of(const Shape& codes, const Shape& scales, std::array<int64_t, 2> configured) {
  if (TensorType{u8, scales}.count() == 1) return "tensor";
  const Shape grid = grid_of(scales, codes);
  const size_t rank = codes.size();
  if (rank < 2 || grid.size() != rank || TensorType{u8, grid}.count() == 0 ||
      !std::equal(codes.begin(), codes.end() - 2, grid.begin()))
    return "";
  const Dim &rows = codes[rank - 2], &columns = codes[rank - 1];
  const Dim &down = grid[rank - 2], &across = grid[rank - 1];
  if (down == rows && across.is(1)) return "row";
  if (down.is(1) && across == columns) return "col";
  // A model may have groups along the rows of some layers, and its configured blocks in others.
  if (down == rows && configured[0] != 1 && !rows.is(1)) configured = {1, 0};
  const int64_t height = block_size(rows.size, down.size, configured[0]);
  const int64_t width = block_size(columns.size, across.size, configured[1]);
  return height == 0 || width == 0 ? "" : fmt::format("b{}x{}", height, width);
}

/// Symmetric layers are often saved with zero points that are all 0.
bool is_void_zero_point(const std::string& name, const SafeArray& array) {
  return name.ends_with("_zero_point") && array.stored &&
         std::ranges::all_of(array.bytes.span(),
                             [](std::byte byte) { return byte == std::byte{}; });
}

Weight scaled_weight(const std::vector<std::string>& parts, const SafeArrays& arrays,
                     const QuantConfig& config) {
  config.check();
  const SafeArray& codes = arrays.at(parts[0]);
  const SafeArray& scales = arrays.at(parts[1]);
  for (const std::string& name : std::span(parts).subspan(2)) {
    if (is_void_zero_point(name, arrays.at(name))) continue;
    reject_layout(
        fmt::format("{}{} codes with scales and '{}'",
                    name.ends_with("_zero_point") ? "compressed-tensors' " : "", codes.dtype, name),
        config);
  }
  const std::string scale = scale_type(scales);
  if (codes.dtype == "I8" && (scale == "ue8m0" || config.method == "fp8"))
    reject_layout("fp4 codes packed in I8", config);
  validate({u8, scales.shape});
  const Shape shape = codes.shape.empty() ? Shape{1} : codes.shape;
  const std::string level = level_of(shape, scales.shape, config.block);
  if (level.empty()) {
    reject("its scales '{}' are {}, which is not one for the tensor, or for each row, column or {}",
           parts[1], to_string(scales.shape),
           config.block[0] == 0 ? "block"
                                : fmt::format("{}x{} block", config.block[0], config.block[1]));
  }
  const char* value = codes.dtype == "I8" ? "q8f" : codes.dtype == "F8_E4M3" ? "e4m3" : "e5m2";
  const TensorType type{parse_element(fmt::format("{}/{}/{}/native", value, level, scale)), shape};
  return {type, [codes, scales]() -> std::vector<Bytes> {
            return {borrow_pages(codes.bytes),
                    scales.stored ? scales.stored->read().planes()[0] : scales.bytes};
          }};
}

}  // namespace

std::optional<SavedLayer> find_scaled_layer(const std::string& codes, const SafeArrays& arrays,
                                            const QuantConfig& config) {
  const std::string& dtype = arrays.find(codes)->dtype;
  // Any program's integers may have a neighbour with `scale` in its name.
  const bool is_int8 = dtype == "I8" && codes == module_of(codes) + "weight";
  if (!is_int8 && dtype != "F8_E4M3" && dtype != "F8_E5M2") return std::nullopt;
  for (const std::string& scales : scale_names(codes)) {
    if (arrays.find(scales) == nullptr) continue;
    std::vector<std::string> parts = companions_of(codes, arrays);
    std::erase(parts, scales);
    parts.insert(parts.begin(), {codes, scales});
    return SavedLayer{codes, parts, [&, parts] { return scaled_weight(parts, arrays, config); }};
  }
  return std::nullopt;
}

}  // namespace heddle::detail::inline tensor
