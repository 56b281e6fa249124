// Random tensors, made in about their own size of memory.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "heddle/tensor/detail/imitate.hpp"
#include "heddle/tensor/format.hpp"
#include "heddle/tensor/split.hpp"
#include "stored_bits.hpp"

namespace heddle {
namespace {

/// A large tensor is drawn from a stock of this many values. A format is so from there on, as
/// quantising is slow and takes 12 bytes a value.
constexpr int64_t kStock = 1 << 21;
constexpr int64_t kMostPlain = 1 << 24;

/// The standard fixes this engine's output, but not that of its distributions.
double unit_interval(std::mt19937_64& engine) { return double(engine() >> 11) * 0x1p-53; }

HostTensor random_plain(const TensorType& type, std::mt19937_64& engine, double low, double high) {
  const Scalar scalar = type.element.scalar();
  const size_t size = size_of(scalar);
  std::vector<std::byte> bytes(type.count() * size);
  for (size_t at = 0; at < bytes.size(); at += size) {
    const double unit = unit_interval(engine);
    const int64_t bits = detail::stored_bits(
        scalar,
        low + (is_float(scalar) ? unit * (high - low) : std::floor(unit * (high - low + 1))));
    std::memcpy(&bytes[at], &bits, size);
  }
  return {type, {std::move(bytes)}};
}

HostTensor random_format(const TensorType& type, std::mt19937_64& engine, double low, double high) {
  std::vector<float> values(type.count());
  for (float& value : values) value = float(low + unit_interval(engine) * (high - low));
  return detail::imitate(type, values);
}

/// The type with its outer axes cut short, but not inside a block.
TensorType stock_of(TensorType type) {
  int64_t inner = 1;
  for (size_t axis = type.rank(); axis-- > 0; inner *= type.shape[axis].size) {
    const int64_t room = std::max<int64_t>(kStock / inner, 1);
    if (type.shape[axis].size <= room) continue;
    const int64_t step = cut_step(type, int(axis));
    type.shape[axis] = std::min(type.shape[axis].size, (room + step - 1) / step * step);
  }
  return type;
}

/// Any block's codes suit any other's scales, so each plane draws for itself.
HostTensor drawn_from(const HostTensor& stock, const TensorType& type, std::mt19937_64& engine) {
  const std::vector<Plane> planes = planes_of(type.element);
  const std::vector<View> from = contiguous_planes(stock.type());
  const std::vector<View> to = contiguous_planes(type);
  std::vector<Bytes> drawn;
  for (size_t i = 0; i < planes.size(); ++i) {
    // Whole rows keep the padding at their ends.
    const int64_t row = to[i].shape.back();
    const size_t size =
        (row == from[i].shape.back() ? row : planes[i].elements_per_block) * size_of(to[i].type);
    const std::span<const std::byte> pieces = stock.planes()[i].span();
    std::vector<std::byte> bytes(to[i].count() * size_of(to[i].type));
    for (size_t at = 0; at < bytes.size(); at += size)
      std::memcpy(&bytes[at], &pieces[engine() % (pieces.size() / size) * size], size);
    drawn.emplace_back(std::move(bytes));
  }
  return {type, drawn};
}

}  // namespace

HostTensor HostTensor::random(const TensorType& type, uint64_t seed, double low, double high) {
  contiguous_planes(type);
  std::mt19937_64 engine(seed);
  const bool is_plain = type.element.format() == nullptr;
  const TensorType stocked =
      type.count() > (is_plain ? kMostPlain : kStock) ? stock_of(type) : type;
  const HostTensor stock = (is_plain ? random_plain : random_format)(stocked, engine, low, high);
  return stocked == type ? stock : drawn_from(stock, type, engine);
}

HostTensor HostTensor::random(const TensorType& type, uint64_t seed) {
  const Scalar scalar = type.element.scalar();
  if (is_float(scalar)) return random(type, seed, -1, 1);
  return random(type, seed, is_signed(scalar) ? -127 : 0, scalar == boolean ? 1 : 127);
}

}  // namespace heddle
