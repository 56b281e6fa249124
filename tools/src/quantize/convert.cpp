#include "convert.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include "heddle/runtime/detail/parallel.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::tools {
namespace {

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
  const size_t size = size_of(scalar);
  const std::byte* bytes = tensor.planes()[0].span().data();
  std::vector<float> values(tensor.type().count());
  for (size_t i = 0; i < values.size(); ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, bytes + i * size, size);
    values[i] = float(from_bits(scalar, bits));
  }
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

Converted convert_whole(const HostTensor& tensor, const Element& element) {
  const std::vector<float> values = floats_of(tensor);
  Converted converted{from_floats({element, tensor.type().shape}, values)};
  const std::vector<float> decoded = floats_of(converted.tensor);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) continue;
    const double error = std::abs(double(decoded[i]) - values[i]);
    converted.loss.add({error * error, double(values[i]) * values[i], error});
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

}  // namespace

void Loss::add(const Loss& other) {
  squared_error += other.squared_error;
  squared_values += other.squared_values;
  largest_error = std::max(largest_error, other.largest_error);
}

double Loss::relative() const {
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_values);
}

Converted convert_in_pieces(const HostTensor& tensor, const Element& element, uint32_t threads,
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

}  // namespace heddle::tools
