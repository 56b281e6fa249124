#include "convert.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/parallel.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

constexpr int64_t kPieceValues = 1 << 16;

/// Whether each plane has a row of its own for each of the tensor's.
bool has_separate_rows(const TensorType& type) {
  return std::ranges::all_of(planes_of(type.element), [](const Plane& plane) {
    for (size_t axis = 1; axis < plane.block.size(); ++axis) {
      if (plane.block[axis] != 1) return false;
    }
    return !plane.single && !plane.transposed;
  });
}

std::vector<float> floats_of(const HostTensor& tensor) {
  if (const Format* format = tensor.type().element.format()) return format->decode(tensor);
  const Scalar scalar = tensor.type().element.scalar();
  std::vector<float> values(tensor.type().count());
  for (size_t i = 0; i < values.size(); ++i) values[i] = float(tensor.planes()[0].at(scalar, i));
  return values;
}

HostTensor from_floats(const TensorType& type, std::span<const float> values) {
  if (const Format* format = type.element.format()) return {type, format->encode(type, values, {})};
  const size_t size = size_of(type.element.scalar());
  std::vector<std::byte> bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t bits = to_bits(type.element.scalar(), values[i]);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return {type, {std::move(bytes)}};
}

[[noreturn]] void reject_value(double value, const Element& element) {
  reject("it holds {:.7g}, which {} {}", value,
         std::isfinite(value) ? "overflows" : "has no code in", to_string(element));
}

/// A format whose scale has a limit may saturate there, and stay finite. Only then does it do
/// better on the same values divided by a power of two.
void check_saturation(const TensorType& type, std::span<const float> values,
                      std::span<const float> decoded) {
  constexpr float kWithinEveryScale = 256;
  float amax = 0;
  for (const float value : values) amax = std::max(amax, std::abs(value));
  if (amax < kWithinEveryScale) return;
  const int shift = std::ilogb(amax) - std::ilogb(kWithinEveryScale) + 1;
  std::vector<float> smaller(values.begin(), values.end());
  for (float& value : smaller) value = std::ldexp(value, -shift);
  smaller = floats_of(from_floats(type, smaller));
  for (size_t i = 0; i < values.size(); ++i) {
    const double value = values[i];
    const double rounding = std::abs(std::ldexp(double(smaller[i]), shift) - value);
    if (std::abs(value) >= amax / 2 && std::abs(decoded[i] - value) > rounding + amax / 64)
      reject_value(value, type.element);
  }
}

void check_range(const TensorType& type, std::span<const float> values,
                 std::span<const float> decoded) {
  const Format* format = type.element.format();
  for (const float value : values) {
    if (format != nullptr && !std::isfinite(value)) reject_value(value, type.element);
  }
  // One large value takes its whole block with it.
  float culprit = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isfinite(values[i]) && !std::isfinite(decoded[i]))
      culprit =
          std::max(culprit, values[i], [](float a, float b) { return std::abs(a) < std::abs(b); });
  }
  if (culprit != 0) reject_value(culprit, type.element);
  if (format == nullptr) return;
  const Scheme* scheme = format->scheme();
  if (scheme == nullptr || scheme->level != Scheme::Level::none)
    return check_saturation(type, values, decoded);
  const float slack = scheme->is_float() ? float(scheme->highest_code()) / 28 : 0.5F;
  for (const float value : values) {
    if (value > scheme->highest_code() + slack || value < scheme->lowest_code() - slack)
      reject_value(value, type.element);
  }
}

Converted convert_whole(const HostTensor& tensor, const Element& element) {
  if (to_string(element) == to_string(tensor.type().element) + "/tiled")
    return {tensor.convert(element)};

  const std::vector<float> values = floats_of(tensor);
  Converted converted{from_floats({element, tensor.type().shape}, values)};
  const std::vector<float> decoded = floats_of(converted.tensor);
  check_range(converted.tensor.type(), values, decoded);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) continue;
    const double error = std::abs(double(decoded[i]) - values[i]);
    converted.loss.add({error * error, double(values[i]) * values[i], error, std::abs(decoded[i])});
  }
  return converted;
}

/// `count` of a tensor's `rows`, as a matrix.
HostTensor slice_rows(const HostTensor& tensor, int64_t rows, int64_t first, int64_t count) {
  std::vector<Bytes> planes;
  for (const Bytes& plane : tensor.planes())
    planes.push_back(plane.slice(plane.size() / rows * first, plane.size() / rows * count));
  return {{tensor.type().element, {count, tensor.type().dim(-1)}}, planes};
}

Converted convert_rows(const HostTensor& tensor, const Element& element, uint32_t threads,
                       const std::function<void(int64_t)>& advance) {
  const TensorType type{element, tensor.type().shape};
  if (type.rank() < 2 || type.count() == 0 || !has_separate_rows(type) ||
      !has_separate_rows(tensor.type())) {
    Converted converted = convert_whole(tensor, element);
    advance(type.count());
    return converted;
  }
  const int64_t columns = type.dim(-1).size;
  const int64_t rows = type.count() / columns;
  const int64_t step = std::max<int64_t>(kPieceValues / columns, 1);
  std::vector<std::vector<std::byte>> planes;
  for (const View& view : contiguous_planes(type))
    planes.emplace_back(view.count() * size_of(view.type));
  std::vector<Loss> losses((rows + step - 1) / step);
  std::mutex advancing;
  const auto convert_piece = [&](size_t index) {
    const int64_t first = int64_t(index) * step;
    const Converted piece =
        convert_whole(slice_rows(tensor, rows, first, std::min(step, rows - first)), element);
    for (size_t i = 0; i < planes.size(); ++i)
      std::ranges::copy(piece.tensor.planes()[i].span(),
                        &planes[i][planes[i].size() / rows * first]);
    losses[index] = piece.loss;
    const std::scoped_lock lock(advancing);
    advance(piece.tensor.type().count());
  };
  detail::in_parallel(losses.size(), convert_piece, threads);
  Converted converted{
      {type, {std::make_move_iterator(planes.begin()), std::make_move_iterator(planes.end())}}};
  for (const Loss& loss : losses) converted.loss.add(loss);
  return converted;
}

}  // namespace

uint64_t bytes_of(const TensorType& type) {
  uint64_t bytes = 0;
  for (const View& plane : contiguous_planes(type)) bytes += plane.count() * size_of(plane.type);
  return bytes;
}

void Loss::add(const Loss& other) {
  squared_error += other.squared_error;
  squared_values += other.squared_values;
  largest_error = std::max(largest_error, other.largest_error);
  largest_result = std::max(largest_result, other.largest_result);
}

double Loss::relative() const {
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_values);
}

Converted convert_in_pieces(const HostTensor& tensor, const Element& element, uint32_t threads,
                            const std::function<void(int64_t)>& advance) {
  Converted converted = convert_rows(tensor, element, threads, advance);
  if (converted.loss.largest_result == 0 && converted.loss.largest_error > 0) {
    reject("its largest value is {:.7g} in size, so in {} it would be all zeros",
           converted.loss.largest_error, to_string(element));
  }
  return converted;
}

HostTensor convert_checked(const HostTensor& tensor, const Element& element) {
  if (element == tensor.type().element || element == boolean) return tensor.convert(element);
  if (is_float(element.scalar()))
    return convert_in_pieces(tensor, element, 1, [](int64_t) {}).tensor;
  const std::vector<double> values = tensor.values();
  HostTensor converted = HostTensor::from_values({element, tensor.type().shape}, values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (converted.planes()[0].at(element.scalar(), i) != std::trunc(values[i]))
      reject_value(values[i], element);
  }
  return converted;
}

}  // namespace heddle::tools
