#include "heddle/tensor/split.hpp"

#include <algorithm>
#include <numeric>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle {
namespace {

using detail::reject;

/// The axis counted from the innermost, as `Plane::block` counts.
size_t depth_of(const TensorType& type, int axis) {
  const auto rank = int(type.rank());
  if (axis < -rank || axis >= rank) reject("{} has no axis {}", to_string(type), axis);
  return size_t(axis < 0 ? -1 - axis : rank - 1 - axis);
}

uint32_t block_on(const Plane& plane, size_t depth) {
  if (plane.single) return Plane::kWhole;
  return depth < plane.block.size() ? plane.block[depth] : 1;
}

Bytes slice_bytes(const Bytes& bytes, const View& view, size_t axis, int64_t start, int64_t stop) {
  if (view.count() == 0 || start == stop) return {};
  const size_t unit = size_t(view.strides[axis]) * size_of(view.type);
  const size_t period = size_t(view.shape[axis]) * unit;
  const size_t run = size_t(stop - start) * unit;
  if (period == bytes.size()) return bytes.slice(size_t(start) * unit, run);
  if (run == period) return bytes;
  std::vector<std::byte> gathered;
  gathered.reserve(bytes.size() / period * run);
  for (size_t at = size_t(start) * unit; at < bytes.size(); at += period) {
    const std::span<const std::byte> piece = bytes.span().subspan(at, run);
    gathered.insert(gathered.end(), piece.begin(), piece.end());
  }
  return gathered;
}

Bytes shard_plane(const Bytes& bytes, const Plane& plane, const View& view, size_t depth,
                  int64_t start, int64_t stop) {
  const int64_t block = block_on(plane, depth);
  if (block == Plane::kWhole) return bytes;
  const size_t stored_depth = plane.transposed && depth < 2 ? 1 - depth : depth;
  const auto element_at = [&](int64_t cut) {
    return (cut + block - 1) / block * (stored_depth == 0 ? plane.elements_per_block : 1);
  };
  return slice_bytes(bytes, view, view.shape.size() - 1 - stored_depth, element_at(start),
                     element_at(stop));
}

}  // namespace

int64_t cut_step(const TensorType& type, int axis) {
  const size_t depth = depth_of(type, axis);
  const Format* format = type.element.format();
  int64_t step = depth == 0 && format != nullptr ? format->block_length() : 1;
  for (const Plane& plane : planes_of(type.element)) {
    if (depth == 0 && plane.suffix == ".g_idx") {
      reject(
          "{} cannot be cut by columns: its g_idx may put any column in any group, so each part "
          "would need every group's scales. Cut it by rows, or convert it to another format",
          to_string(type));
    }
    // No axis is longer than kMaxDim, so all larger steps allow the same cuts.
    if (const int64_t block = block_on(plane, depth); block != Plane::kWhole)
      step = std::min(std::lcm(step, block), kMaxDim);
  }
  return step;
}

std::vector<int64_t> balanced_cuts(int64_t length, int64_t step, int64_t parts) {
  if (length < 0 || length > kMaxDim || step < 1 || parts < 1)
    reject("a length of {} cannot be cut in steps of {} into {} parts", length, step, parts);
  const int64_t blocks = length / step + (length % step == 0 ? 0 : 1);
  if (blocks < parts) {
    reject("a length of {} in steps of {} gives at most {} parts, not {}", length, step, blocks,
           parts);
  }
  // The last parts take the spare blocks, as the very last block may be short.
  std::vector<int64_t> cuts;
  for (int64_t part = 0; part < parts; ++part) cuts.push_back(blocks * part / parts * step);
  cuts.push_back(length);
  return cuts;
}

HostTensor shard(const HostTensor& whole, int axis, int64_t start, int64_t stop) {
  TensorType type = whole.type();
  const size_t depth = depth_of(type, axis);
  const int64_t length = type.dim(axis).size;
  if (start < 0 || start > stop || stop > length)
    reject("{}:{} is not a part of axis {} of {}", start, stop, axis, to_string(type));
  if (start == 0 && stop == length) return whole;
  const int64_t step = cut_step(type, axis);
  for (const int64_t cut : {start, stop}) {
    const int64_t before = cut / step * step;
    if (cut == before || cut == length) continue;
    reject("axis {} of {} cannot be cut at {}, inside a block. The nearest cuts are {} and {}",
           axis, to_string(type), cut, before, std::min(before + step, length));
  }

  const std::vector<Plane> planes = planes_of(type.element);
  const std::vector<View> views = contiguous_planes(type);
  std::vector<Bytes> parts;
  for (size_t i = 0; i < planes.size(); ++i)
    parts.push_back(shard_plane(whole.planes()[i], planes[i], views[i], depth, start, stop));
  type.shape[type.rank() - 1 - depth] = stop - start;
  return {type, parts};
}

}  // namespace heddle
