#include "heddle/graph/tensor.hpp"

#include <algorithm>

#include "heddle/ir/detail/fail.hpp"

namespace heddle {

using detail::reject;

namespace {

uint64_t bytes_of(const View& view, int64_t elements) {
  return uint64_t(elements) * size_of(view.type);
}

void check_plane(const TensorType& type, const View& expected, int64_t alignment,
                 const Tensor::PlaneView& plane) {
  const View& view = plane.view;
  const std::string wanted =
      to_string(TensorType{expected.type, {expected.shape.begin(), expected.shape.end()}});
  if (view.type != expected.type || view.shape != expected.shape ||
      view.strides.size() != view.shape.size()) {
    reject("{} needs a plane of {}, with a stride for each axis", to_string(type), wanted);
  }
  if (view.count() == 0) return;
  auto end = double(view.offset) + 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    end += double(view.shape[axis] - 1) * double(view.strides[axis]);
  if (view.offset < 0 ||
      std::ranges::any_of(view.strides, [](int64_t stride) { return stride < 0; }))
    reject("a view's offset and strides cannot be negative");
  if (!view.shape.empty() && view.shape.back() > 1 && view.strides.back() != 1)
    reject("the last axis of {} must have a stride of 1, not {}", wanted, view.strides.back());
  if (end * size_of(view.type) > double(plane.buffer.size())) {
    reject("this view of {} reaches byte {:.0f} of a buffer of {}", wanted,
           end * size_of(view.type), plane.buffer.size());
  }
  const uint64_t row_alignment = bytes_of(view, alignment);
  bool aligned = (plane.buffer.offset() + bytes_of(view, view.offset)) % row_alignment == 0;
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis)
    aligned &= view.shape[axis] == 1 || view.strides[axis] % alignment == 0;
  if (!aligned)
    reject("each row of {} must start at a multiple of {} bytes", to_string(type), row_alignment);
}

/// Whether each index of `axis` has its own place in the plane, rather than sharing a block.
bool is_unblocked(const Plane& plane, size_t axis, size_t rank) {
  const size_t from_last = rank - 1 - axis;
  if (plane.transposed && from_last < 2) return false;
  return from_last >= plane.block.size() ||
         (plane.block[from_last] == 1 && plane.elements_per_block == 1);
}

/// Whether all indices of `axis` have the same place in the plane.
bool is_shared_along(const Plane& plane, size_t axis, size_t rank) {
  const size_t from_last = rank - 1 - axis;
  return plane.single ||
         (axis < rank && from_last < plane.block.size() && plane.block[from_last] == Plane::kWhole);
}

Tensor plane_of(const Tensor& tensor, std::string_view suffix) {
  const std::vector<Plane> layouts = planes_of(tensor.type().element);
  const auto found = std::ranges::find(layouts, suffix, &Plane::suffix);
  if (found == layouts.end()) reject("{} has no plane '{}'", to_string(tensor.type()), suffix);
  const Tensor::PlaneView& plane = tensor.planes()[found - layouts.begin()];
  return {{plane.view.type, {plane.view.shape.begin(), plane.view.shape.end()}}, {plane}};
}

}  // namespace

Tensor::Tensor(TensorType type, std::vector<PlaneView> planes)
    : type_(std::move(type)), planes_(std::move(planes)) {
  const std::vector<View> expected = contiguous_planes(type_);
  if (planes_.size() != expected.size())
    reject("{} has {} planes, not {}", to_string(type_), expected.size(), planes_.size());
  const std::vector<Plane> layouts = planes_of(type_.element);
  for (size_t i = 0; i < expected.size(); ++i)
    check_plane(type_, expected[i], layouts[i].alignment, planes_[i]);
}

Tensor Tensor::allocate(const Device& device, const TensorType& type) {
  const std::vector<View> views = contiguous_planes(type);
  std::vector<uint64_t> starts;
  uint64_t end = 0;
  for (const View& view : views)
    end = starts.emplace_back((end + 255) / 256 * 256) + bytes_of(view, view.count());
  const Buffer buffer = device.allocate(end);
  std::vector<PlaneView> planes;
  for (size_t i = 0; i < views.size(); ++i)
    planes.push_back({buffer.view(starts[i], bytes_of(views[i], views[i].count())), views[i]});
  return {type, planes};
}

Tensor Tensor::upload(const Device& device, const HostTensor& host) {
  Tensor tensor = allocate(device, host.type());
  for (size_t i = 0; i < host.planes().size(); ++i)
    device.write(tensor.planes_[i].buffer, host.planes()[i].span());
  return tensor;
}

Tensor Tensor::assemble(const TensorType& type, const std::vector<Tensor>& parts) {
  std::vector<PlaneView> planes;
  for (const Tensor& part : parts) {
    if (part.planes_.size() != 1)
      reject("{} has parts of its own, so it cannot be one", to_string(part.type_));
    planes.push_back(part.planes_[0]);
  }
  return {type, planes};
}

Tensor Tensor::values() const { return plane_of(*this, planes_of(type_.element)[0].suffix); }
Tensor Tensor::scales() const { return plane_of(*this, ".scales"); }
Tensor Tensor::zeros() const { return plane_of(*this, ".zeros"); }

HostTensor Tensor::download(const Device& device) const {
  std::vector<Bytes> planes;
  for (const auto& [buffer, view] : planes_) {
    std::vector<std::byte> spanned(bytes_of(view, view.extent()));
    if (!spanned.empty())
      device.read(buffer.view(bytes_of(view, view.offset), spanned.size()), spanned);
    if (view.is_contiguous()) {
      planes.emplace_back(std::move(spanned));
      continue;
    }
    std::vector<std::byte> dense(bytes_of(view, view.count()));
    for (int64_t i = 0; i < view.count(); i += view.shape.back()) {
      std::copy_n(&spanned[bytes_of(view, view.place_of(i) - view.offset)],
                  bytes_of(view, view.shape.back()), &dense[bytes_of(view, i)]);
    }
    planes.emplace_back(std::move(dense));
  }
  return {type_, planes};
}

Tensor Tensor::slice(size_t axis, int64_t start, int64_t stop) const {
  const std::vector<Plane> layouts = planes_of(type_.element);
  std::vector<PlaneView> planes = planes_;
  for (size_t i = 0; i < planes.size(); ++i) {
    if (is_shared_along(layouts[i], axis, type_.rank())) continue;
    if (axis < type_.rank() && !is_unblocked(layouts[i], axis, type_.rank()))
      reject("axis {} of {} is packed, so it cannot be sliced", axis, to_string(type_));
    planes[i].view = planes[i].view.slice(axis, start, stop);
  }
  TensorType type = type_;
  type.shape[axis] = stop - start;
  return {type, planes};
}

Tensor Tensor::permute(const std::vector<size_t>& order) const {
  const std::vector<Plane> layouts = planes_of(type_.element);
  std::vector<PlaneView> planes = planes_;
  TensorType type = type_;
  for (size_t i = 0; i < planes.size(); ++i) {
    if (layouts[i].single) continue;
    planes[i].view = planes[i].view.permute(order);
    for (size_t axis = 0; axis < order.size(); ++axis) {
      if (order[axis] != axis && !is_unblocked(layouts[i], axis, type_.rank()))
        reject("axis {} of {} is packed, so it cannot move", axis, to_string(type_));
      type.shape[axis] = type_.shape[order[axis]];
    }
  }
  return {type, planes};
}

}  // namespace heddle
