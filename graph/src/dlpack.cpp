#include "heddle/graph/dlpack.hpp"

#include <bit>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/cuda_stream.hpp"

namespace heddle {
namespace {

using detail::reject;
using Owner = std::shared_ptr<const void>;

struct KnownType {
  uint8_t code;
  uint8_t bits;
  Element element;
};

const std::vector<KnownType>& known_types() {
  static const std::vector<KnownType> types = {
      {kDLFloat, 32, f32},
      {kDLFloat, 16, f16},
      {kDLBfloat, 16, bf16},
      {kDLInt, 32, i32},
      {kDLUInt, 32, u32},
      {kDLInt, 64, i64},
      {kDLInt, 8, i8},
      {kDLUInt, 8, u8},
      {kDLBool, 8, boolean},
      {kDLFloat8_e4m3fn, 8, parse_element("e4m3/none/native")},
      {kDLFloat8_e5m2, 8, parse_element("e5m2/none/native")}};
  return types;
}

Element element_of(const DLDataType& type) {
  if (type.lanes != 1) reject("the DLPack tensor has {} lanes, and must have 1", type.lanes);
  for (const KnownType& known : known_types()) {
    if (known.code == type.code && known.bits == type.bits) return known.element;
  }
  reject(
      "DLPack's type of code {} and {} bits is none of f32, f16, bf16, i32, u32, i64, i8, u8, "
      "bool, "
      "float8_e4m3fn and float8_e5m2",
      type.code, type.bits);
}

std::optional<DLDataType> data_type_of(const Element& element) {
  for (const KnownType& known : known_types()) {
    if (known.element == element) return DLDataType{known.code, known.bits, 1};
  }
  return std::nullopt;
}

/// A DLPack tensor's fields, checked.
struct Imported {
  explicit Imported(const DLTensor& tensor) : type{element_of(tensor.dtype), {}} {
    if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr))
      reject("the DLPack tensor has no shape for its {} axes", tensor.ndim);
    for (const int64_t size : std::span(tensor.shape, size_t(tensor.ndim))) {
      if (size < 0 || size > kMaxDim)
        reject("the DLPack tensor has an axis of {}, and one holds 0 to {}", size, kMaxDim);
      type.shape.emplace_back(size);
    }
    view = contiguous_planes(type)[0];
    if (view.count() == 0) return;
    if (tensor.strides != nullptr) take_strides(tensor.strides);
    bytes = uint64_t(view.extent()) * size_of(view.type);
    const auto data = reinterpret_cast<uintptr_t>(tensor.data);
    if (data == 0) reject("the DLPack tensor of {} has no data", to_string(type));
    address = data + tensor.byte_offset;
    if (address < data || bytes > UINT64_MAX - address)
      reject("the DLPack tensor's offset of {} bytes passes the last address", tensor.byte_offset);
  }

  void take_strides(const int64_t* strides) {
    constexpr double kMostElements = 0x1p48;
    double last = 0;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] == 1) continue;  // Producers put anything there.
      view.strides[axis] = strides[axis];
      last += double(view.shape[axis] - 1) * double(strides[axis]);
      if (strides[axis] < 0 || last > kMostElements)
        reject("the DLPack tensor's stride of {} on axis {} is negative, or past any memory",
               strides[axis], axis);
    }
  }

  TensorType type;
  View view;
  uint64_t address = 0;
  uint64_t bytes = 0;
};

Owner take_over(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) reject("the DLPack tensor is null");
  Owner owner(managed, [](DLManagedTensorVersioned* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    reject("the DLPack tensor is of version {}.{}, and heddle reads version {}",
           managed->version.major, managed->version.minor, DLPACK_MAJOR_VERSION);
  }
  return owner;
}

std::string place_of(const DLDevice& device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return "the host";
  if (device.device_type == kDLCUDA) return fmt::format("CUDA device {}", device.device_id);
  return fmt::format("a device of DLPack's type {}", int(device.device_type));
}

Tensor on_device(const Device& device, const DLTensor& tensor, const CudaBufferOptions& options) {
  if (!detail::is_cuda(device))
    reject("DLPack tensors go to CUDA devices or to the host, and not to {}", device.info().id);
  const std::string wanted = place_of({kDLCUDA, detail::cuda_ordinal(device)});
  if (tensor.device.device_type != kDLCUDAManaged && place_of(tensor.device) != wanted)
    reject("the DLPack tensor is on {}, and must be on {}", place_of(tensor.device), wanted);
  const Imported imported(tensor);
  return {imported.type,
          {{adopt_cuda_buffer(device, imported.address, imported.bytes, options), imported.view}}};
}

HostTensor on_host(const DLTensor& tensor, Owner owner) {
  if (place_of(tensor.device) != place_of({kDLCPU, 0}))
    reject("the DLPack tensor is on {}, and must be on the host", place_of(tensor.device));
  const Imported imported(tensor);
  if (!imported.view.is_contiguous())
    reject("the DLPack tensor of {} is strided, and a host tensor is contiguous",
           to_string(imported.type));
  const std::span bytes(std::bit_cast<const std::byte*>(imported.address), imported.bytes);
  return {imported.type, {Bytes(bytes, std::move(owner))}};
}

/// The type of a whole tensor, or of one of its planes.
DLDataType exported_type(const TensorType& type, std::optional<size_t> plane) {
  const std::vector<Plane> planes = planes_of(type.element);
  if (plane && *plane >= planes.size())
    reject("{} has {} planes, so no plane {}", to_string(type), planes.size(), *plane);
  const std::optional<DLDataType> found =
      data_type_of(plane ? Element(planes[*plane].type) : type.element);
  if (!found)
    reject("DLPack has no type for {}: export each of its {} planes", to_string(type),
           planes.size());
  return *found;
}

/// `memory` is what keeps the elements alive. Their address goes in `data`, since some consumers
/// take no `byte_offset`.
template <class Memory>
DLManagedTensorVersioned* exported(const Memory& memory, const View& view, DLTensor tensor,
                                   bool is_read_only) {
  struct Held {
    Memory memory;
    View view;
    DLManagedTensorVersioned managed;
  };
  auto* const held = new Held{memory, view, {}};
  if (view.count() == 0) tensor.data = nullptr;
  tensor.ndim = int32_t(view.shape.size());
  tensor.shape = held->view.shape.data();
  tensor.strides = held->view.strides.data();
  held->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = held,
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Held*>(self->manager_ctx); },
      .flags = is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = tensor};
  return &held->managed;
}

}  // namespace

Tensor from_dlpack(const Device& device, DLManagedTensorVersioned* managed) {
  Owner owner = take_over(managed);
  const bool read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return on_device(device, managed->dl_tensor, {.owner = std::move(owner), .read_only = read_only});
}

HostTensor from_dlpack(DLManagedTensorVersioned* managed) {
  Owner owner = take_over(managed);
  return on_host(managed->dl_tensor, std::move(owner));
}

Tensor from_dlpack(const Device& device, const DLTensor& borrowed) {
  return on_device(device, borrowed, {});
}

HostTensor from_dlpack(const DLTensor& borrowed) { return on_host(borrowed, nullptr); }

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor, std::optional<size_t> plane) {
  const DLDataType type = exported_type(tensor.type(), plane);
  const auto& [buffer, view] = tensor.planes()[plane.value_or(0)];
  const detail::CudaPlace place = detail::cuda_place(buffer);
  void* const data = std::bit_cast<void*>(place.address + view.offset * size_of(view.type));
  return exported(buffer, view, {.data = data, .device = {kDLCUDA, place.ordinal}, .dtype = type},
                  place.is_read_only);
}

DLManagedTensorVersioned* to_dlpack(const HostTensor& tensor, std::optional<size_t> plane) {
  const DLDataType type = exported_type(tensor.type(), plane);
  const Bytes& bytes = tensor.planes()[plane.value_or(0)];
  void* const data = const_cast<std::byte*>(bytes.span().data());
  return exported(
      bytes, contiguous_planes(tensor.type()) [plane.value_or(0)],
      { .data = data, .device = {kDLCPU, 0}, .dtype = type }, true);
}

}  // namespace heddle
