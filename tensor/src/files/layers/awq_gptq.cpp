// Works out the type of an AWQ or GPTQ layer, from its arrays and the model's configuration.
#include <algorithm>
#include <bit>
#include <cstring>

#include "files/layers/layers.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline tensor {
namespace {

constexpr std::string_view kCodesSuffix = ".qweight";

const Shape& matrix(const SafeArrays& arrays, const std::string& name) {
  const SafeArray& array = arrays.at(name);
  if (!array.stored || array.shape.size() != 2 || array.bytes.size() == 0)
    reject("as an AWQ or GPTQ layer it needs a matrix '{}'", name);
  return array.shape;
}

/// The last group may be short, so the shapes alone do not always settle it.
int64_t group_size(int64_t columns, int64_t groups, int64_t configured) {
  const int64_t least = (columns + groups - 1) / groups;
  if (configured > 0 && (columns - 1) / configured + 1 == groups) return configured;
  const auto power = int64_t(std::bit_ceil(uint64_t(least)));
  return columns % groups != 0 && (columns - 1) / power + 1 == groups ? power : least;
}

/// Most layers have a `g_idx` that says nothing, and are read faster without it.
bool needs_g_idx(const SafeArray& g_idx, int64_t columns, int64_t size, int64_t groups) {
  if (g_idx.dtype != "I32" || g_idx.shape != Shape{columns}) return true;
  const Bytes bytes = borrow_pages(g_idx.bytes);
  bool is_needed = false;
  for (int64_t column = 0; column < columns; ++column) {
    const auto group = int64_t(bytes.at(i32, column));
    if (group < 0 || group >= groups)
      reject("its g_idx puts column {} in group {}, and it has {} groups", column, group, groups);
    is_needed |= group != column / size;
  }
  return is_needed;
}

/// GPTQ's words of zeros.
class Zeros {
 public:
  Zeros(const Bytes& mapped, uint32_t bits)
      : words_(mapped.size() / 4), bits_(bits), mask_((1U << bits) - 1), ones_(UINT32_MAX / mask_) {
    const Bytes bytes = borrow_pages(mapped);
    for (size_t i = 0; i < words_.size(); ++i) std::memcpy(&words_[i], &bytes.span()[4 * i], 4);
  }

  /// A symmetric layer's zeros are all the middle code, and the first version stores one less.
  bool are_symmetric_in(bool v2) const {
    const uint32_t word = (ones_ << (bits_ - 1)) - (v2 ? 0 : ones_);
    return std::ranges::count(words_, word) == std::ssize(words_);
  }

  /// In the first version a zero of 0 is stored as −1. GPTQModel's borrows from the next field.
  /// AutoGPTQ's sets every bit above it, and those fields then read as 0 too.
  bool are_overwritten() const {
    bool any = false;
    for (const uint32_t word : words_) {
      const uint32_t first = first_full_field(word);
      if (first == 32) continue;
      if (word >> first != UINT32_MAX >> first) return false;
      any |= first + bits_ < 32;
    }
    return any;
  }

  /// Such words as GPTQModel packs the zeros that AutoGPTQ reads from them.
  Bytes repacked() const {
    std::vector<std::byte> bytes(4 * words_.size());
    for (size_t i = 0; i < words_.size(); ++i) {
      const auto below = uint32_t((uint64_t{1} << first_full_field(words_[i])) - 1);
      const uint32_t word = ((words_[i] + ones_) & below) - ones_;
      std::memcpy(&bytes[4 * i], &word, 4);
    }
    return bytes;
  }

 private:
  /// Its first bit, or 32.
  uint32_t first_full_field(uint32_t word) const {
    uint32_t first = 0;
    while (first < 32 && (word >> first & mask_) != mask_) first += bits_;
    return first;
  }

  std::vector<uint32_t> words_;
  uint32_t bits_, mask_, ones_;
};

/// Empty if the configuration does not say.
std::optional<bool> is_configured_as_v2(const QuantConfig& config) {
  const std::string& packing = config.packing_format;
  if (packing == "auto_round" || packing == "auto_round:gptqmodel") return true;
  if (packing == "auto_round:auto_gptq" || packing == "auto_round:gptq") return false;
  if (!packing.empty() && packing != "auto")
    reject("its packing_format is '{}', which is no GPTQ that heddle reads", packing);
  const std::string& format = config.checkpoint_format;
  if (!format.empty() && format != "gptq" && format != "gptq_v2")
    reject("its checkpoint_format is '{}', and heddle reads gptq and gptq_v2", format);
  if (format.empty() && (!config.is_found || config.method.ends_with("round"))) return std::nullopt;
  return format == "gptq_v2";
}

Weight gptq_weight(const std::string& name, const SafeArrays& arrays, const QuantConfig& config) {
  const std::optional<bool> configured = is_configured_as_v2(config);
  const Shape& scales = matrix(arrays, name + ".scales");
  const int64_t groups = scales[0].size;
  const int64_t rows = scales[1].size;
  const int64_t bits = matrix(arrays, name + ".qzeros")[1].size * 32 / rows;
  if (bits != 4 && bits != 8) reject("it is GPTQ of {} bits, and heddle reads 4 and 8", bits);
  const int64_t columns = matrix(arrays, name + ".qweight")[0].size * 32 / bits;
  const int64_t size = group_size(columns, groups, config.group_size);
  const SafeArray* g_idx = arrays.find(name + ".g_idx");
  const bool has_g_idx = g_idx != nullptr && needs_g_idx(*g_idx, columns, size, groups);
  const Bytes& words = arrays.at(name + ".qzeros").bytes;
  const Zeros zeros(words, bits);
  const bool is_v2 = configured.value_or(zeros.are_symmetric_in(true));

  const std::string type = fmt::format("gptq{}/b{}{}{}[{},{}]", bits, size, is_v2 ? "/v2" : "",
                                       has_g_idx ? "/g_idx" : "", rows, columns);
  Weight weight = weight_in_planes(name, parse_type(type), arrays);
  if (!configured)
    weight.note = fmt::format("no configuration says, so it is read as GPTQ version {}", 1 + is_v2);
  if (is_v2 || config.is_from_gptqmodel || !zeros.are_overwritten()) return weight;
  weight.note += weight.note.empty() ? "" : "; ";
  weight.note += "AutoGPTQ overwrote the zeros after a 0, which are read as 0, as it reads them";
  weight.planes = [stored = weight.planes, words, bits] {
    std::vector<Bytes> planes = stored();
    planes[1] = Zeros(words, bits).repacked();
    return planes;
  };
  return weight;
}

Weight awq_or_gptq_weight(const std::string& name, const SafeArrays& arrays,
                          const QuantConfig& config) {
  config.check();
  if (arrays.find(name + ".qzeros") == nullptr)
    reject_layout("Marlin, or another with no qzeros", config);
  const Shape& codes = matrix(arrays, name + ".qweight");
  const Shape& scales = matrix(arrays, name + ".scales");
  const int64_t rows = scales[1].size;
  const std::string& version = config.version.empty() ? config.checkpoint_format : config.version;
  // GEMV has N first in every array, and GEMV_FAST has words of 16 bits.
  const bool is_gemv =
      version.starts_with("gemv") || arrays.at(name + ".qweight").dtype == "I16" ||
      (codes[0] == scales[0] && matrix(arrays, name + ".qzeros")[1].size * 8 == rows &&
       codes[1].size != rows && codes[1].size * 8 != rows);
  if (is_gemv) reject("it is AWQ of the version GEMV, and heddle reads the version GEMM");
  if (codes[1].size == rows && config.method != "awq") return gptq_weight(name, arrays, config);
  if (!version.empty() && version != "gemm" && (config.method == "awq" || !config.version.empty()))
    reject("it is AWQ of the version '{}', and heddle reads the version GEMM", version);
  if (codes[1].size * 8 != rows)
    reject("it is laid out neither as GPTQ nor as 4-bit AWQ of the version GEMM");
  const int64_t columns = codes[0].size;
  const int64_t size = group_size(columns, scales[0].size, config.group_size);
  return weight_in_planes(name, parse_type(fmt::format("awq/b{}[{},{}]", size, rows, columns)),
                          arrays);
}

}  // namespace

std::optional<SavedLayer> find_awq_or_gptq_layer(const std::string& codes, const SafeArrays& arrays,
                                                 const QuantConfig& config) {
  if (!codes.ends_with(kCodesSuffix)) return std::nullopt;
  const std::string name = codes.substr(0, codes.size() - kCodesSuffix.size());
  if (arrays.find(name) != nullptr || arrays.find(name + ".scales") == nullptr) return std::nullopt;
  std::vector<std::string> parts = companions_of(codes, arrays);
  std::vector<std::string> others = parts;
  for (const char* suffix : {".qzeros", ".scales", ".g_idx"}) std::erase(others, name + suffix);
  parts.insert(parts.begin(), codes);
  return SavedLayer{name, parts, [&, name, others] {
                      if (!others.empty())
                        reject_layout(fmt::format("a qweight with '{}'", others[0]), config);
                      return awq_or_gptq_weight(name, arrays, config);
                    }};
}

}  // namespace heddle::detail::inline tensor
