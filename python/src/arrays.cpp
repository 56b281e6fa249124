#include "arrays.hpp"

#include <bit>

#include "heddle/graph/detail/repack.hpp"
#include "heddle/graph/dlpack.hpp"
#include "heddle/runtime/cuda.hpp"

namespace heddle::python {
namespace {

const Device& card_numbered(int ordinal) { return device_named(fmt::format("cuda:{}", ordinal)); }

uint64_t bytes_in(const View& plane) { return plane.count() * size_of(plane.type); }

/// Where each plane starts, and then where the last ends.
std::vector<uint64_t> plane_starts(const std::vector<View>& planes) {
  constexpr uint64_t kAlignment = 256;
  std::vector<uint64_t> starts = {0};
  for (const View& plane : planes) {
    starts.back() = (starts.back() + kAlignment - 1) / kAlignment * kAlignment;
    starts.push_back(starts.back() + bytes_in(plane));
  }
  return starts;
}

void require_packed(const TensorType& given, const TensorType& whole) {
  const TensorType bytes{u8, {int64_t(packed_bytes(whole))}};
  if (given != bytes)
    reject("it is {}, and {} is packed as {}", to_string(given), to_string(whole),
           to_string(bytes));
}

std::shared_ptr<Array> shared_from_card(nb::handle source, int ordinal) {
  const Device& device = card_numbered(ordinal);
  const nb::object capsule =
      source.attr("__dlpack__")("stream"_a = std::bit_cast<uintptr_t>(cuda_handles(device).stream),
                                "max_version"_a = nb::make_tuple(1, 1));
  void* const managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned");
  if (managed == nullptr || PyCapsule_SetName(capsule.ptr(), "used_dltensor_versioned") != 0)
    throw nb::python_error();
  const auto array = std::make_shared<Array>(
      device, from_dlpack(device, static_cast<DLManagedTensorVersioned*>(managed)));
  without_gil([&] { array->loan().share(device); });
  return array;
}

}  // namespace

Loan::~Loan() {
  try {
    if (was_lent()) wait_for_cuda_context(*device_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device reads nothing more.
  }
}

void Loan::lend(const Device& device) {
  const std::scoped_lock lock(mutex_);
  if (is_out_ && device_ == &device) return;
  if (is_out_) wait_for_cuda_context(*device_);
  device.submit(Commands()).wait();
  device_ = &device;
  is_out_ = true;
}

void Loan::recall() {
  const std::scoped_lock lock(mutex_);
  if (is_out_) wait_for_cuda_context(*device_);
  is_out_ = is_shared_;
}

void Loan::share(const Device& device) {
  is_shared_ = true;
  lend(device);
}

HostTensor Array::to_host() {
  if (host_) return *host_;
  require_usable(*device_);
  loan_.recall();
  return on(*device_, type_.element).download(*device_);
}

Tensor Array::on(const Device& device, const Element& element) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [place, copy] : copies_) {
    if (place == &device && copy.type().element == element) return copy;
  }
  const Tensor copy = detail::repack_as(device, Tensor::upload(device, host_.value()), element);
  // It may be lent already, and is then not waited for again.
  device.submit(Commands()).wait();
  return copies_.emplace_back(&device, copy).second;
}

nb::object library_of(nb::handle array) {
  static const nb::handle find =
      nb::object(nb::module_::import_("heddle.arrays").attr("library_for")).release();
  return find(array.type());
}

Borrowed::Borrowed(nb::handle library, nb::handle array, bool is_updated) {
  call_python([&] {
    memory_ = nb::cast<nb::ndarray<nb::ro>>(library.attr("export")(array, is_updated), false);
  });
  const nb::dlpack::dtype element = memory_.dtype();
  const DLTensor tensor{const_cast<void*>(memory_.data()),
                        {DLDeviceType(memory_.device_type()), memory_.device_id()},
                        int32_t(memory_.ndim()),
                        {element.code, element.bits, element.lanes},
                        const_cast<int64_t*>(memory_.shape_ptr()),
                        const_cast<int64_t*>(memory_.stride_ptr())};
  if (tensor.device.device_type != kDLCUDA) {
    host_ = from_dlpack(tensor);
    return;
  }
  device_ = &card_numbered(tensor.device.device_id);
  placed_ = from_dlpack(*device_, tensor);
}

void Borrowed::unpack_as(const TensorType& whole) {
  if (host_) {
    host_ = unpack(*host_, whole);
    return;
  }
  require_packed(type(), whole);
  const std::vector<View> views = contiguous_planes(whole);
  const std::vector<uint64_t> starts = plane_starts(views);
  std::vector<Tensor::PlaneView> planes;
  for (size_t i = 0; i < views.size(); ++i)
    planes.push_back({placed().planes()[0].buffer.view(starts[i], bytes_in(views[i])), views[i]});
  placed_.emplace(whole, planes);
}

std::span<std::byte> Borrowed::host_bytes() const {
  return {static_cast<std::byte*>(const_cast<void*>(memory_.data())), memory_.nbytes()};
}

uint64_t packed_bytes(const TensorType& type) {
  return plane_starts(contiguous_planes(type)).back();
}

HostTensor packed(const HostTensor& tensor) {
  const std::vector<uint64_t> starts = plane_starts(contiguous_planes(tensor.type()));
  std::vector<std::byte> bytes(starts.back());
  for (size_t i = 0; i < tensor.planes().size(); ++i)
    std::ranges::copy(tensor.planes()[i].span(), bytes.data() + starts[i]);
  return {{u8, {int64_t(starts.back())}}, {std::move(bytes)}};
}

HostTensor unpack(const HostTensor& bytes, const TensorType& type) {
  require_packed(bytes.type(), type);
  const std::vector<View> views = contiguous_planes(type);
  const std::vector<uint64_t> starts = plane_starts(views);
  std::vector<Bytes> planes;
  for (size_t i = 0; i < views.size(); ++i)
    planes.push_back(bytes.planes()[0].slice(starts[i], bytes_in(views[i])));
  return {type, planes};
}

std::shared_ptr<Array> array_of(nb::handle source) {
  if (nb::isinstance<Array>(source)) return nb::cast<std::shared_ptr<Array>>(source);
  nb::object library = library_of(source);
  nb::object array = library.is_none() ? nb::borrow(source) : library.attr("plain")(source);
  if (!nb::hasattr(array, "__dlpack_device__"))
    throw nb::type_error(fmt::format("{} is not an array", nb::inst_name(source).c_str()).c_str());
  const auto [kind, ordinal] = nb::cast<std::pair<int, int>>(array.attr("__dlpack_device__")());
  if (kind == kDLCUDA) return shared_from_card(array, ordinal);
  if (library.is_none()) {
    array = nb::module_::import_("numpy").attr("from_dlpack")(array);
    library = library_of(array);
  }
  const Borrowed borrowed(library, array);
  const std::span bytes = borrowed.host_bytes();
  return std::make_shared<Array>(
      HostTensor(borrowed.type(), {std::vector(bytes.begin(), bytes.end())}));
}

}  // namespace heddle::python
