// `heddle.Tensor`, quantising, and files.
#include "arrays.hpp"
#include "heddle/graph/dlpack.hpp"
#include "heddle/runtime/detail/cuda_stream.hpp"
#include "heddle/support/parallel.hpp"
#include "heddle/tensor/files.hpp"
#include "quantize/convert.hpp"

namespace heddle::python {
namespace {

std::shared_ptr<Array> on_host(HostTensor tensor) {
  return std::make_shared<Array>(std::move(tensor));
}

/// The simulator's addresses mean nothing to another library.
bool is_on_card(const Array& array) {
  return array.device() != nullptr && array.device()->info().id.starts_with("cuda:");
}

void drop_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor_versioned") == 0) return;
  auto* const managed =
      static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  managed->deleter(managed);
}

HostTensor copy_of(const HostTensor& host) {
  std::vector<Bytes> planes;
  for (const Bytes& plane : host.planes())
    planes.emplace_back(std::vector(plane.span().begin(), plane.span().end()));
  return {host.type(), planes};
}

/// PyTorch would write even to what is marked read-only, such as a mapped file.
DLManagedTensorVersioned* writable_copy(const HostTensor& host) {
  DLManagedTensorVersioned* const managed = to_dlpack(copy_of(host));
  managed->flags = DLPACK_FLAG_BITMASK_IS_COPIED;
  return managed;
}

std::shared_ptr<Array> unpacked(nb::handle bytes, const std::string& type) {
  const HostTensor host = array_of(bytes)->to_host();
  return on_host(unpack(host, parse_type(type, current_registry()->formats)));
}

nb::object to_capsule(Array& array, const nb::kwargs& asked) {
  if (!asked.contains("max_version") || asked["max_version"].is_none())
    throw nb::buffer_error("heddle exports DLPack 1, which the consumer must ask for");
  const bool copies = !is_on_card(array);
  if (asked.contains("copy") && !asked["copy"].is_none() &&
      bool(nb::bool_(asked["copy"])) != copies)
    throw nb::buffer_error("a heddle.Tensor is exported as a copy, unless it is on a CUDA card");
  DLManagedTensorVersioned* const managed = without_gil([&] {
    if (copies) return writable_copy(array.to_host());
    array.loan().share(*array.device());
    return to_dlpack(array.on(*array.device(), array.type().element));
  });
  return nb::steal(PyCapsule_New(managed, "dltensor_versioned", drop_unused));
}

nb::ndarray<nb::numpy> to_numpy(Array& array) {
  const HostTensor host = without_gil([&] {
    const HostTensor stored = array.to_host();
    const Element& element = stored.type().element;
    return element.format() != nullptr || element == bf16 ? stored.convert(f32) : stored;
  });
  std::vector<size_t> shape;
  for (const Dim& dim : host.type().shape) shape.push_back(dim.size);
  const Scalar type = host.type().element.scalar();
  const uint8_t code = type == boolean   ? kDLBool
                       : is_float(type)  ? kDLFloat
                       : is_signed(type) ? kDLInt
                                         : kDLUInt;
  const std::span from = host.planes()[0].span();
  auto* const bytes = new std::vector<std::byte>(from.begin(), from.end());
  const nb::capsule owner(
      bytes, [](void* self) noexcept { delete static_cast<std::vector<std::byte>*>(self); });
  return {bytes->data(), shape.size(), shape.data(),
          owner,         nullptr,      {code, uint8_t(8 * size_of(type)), 1}};
}

std::shared_ptr<Array> moved(Array& array, const std::variant<const Device*, std::string>& to) {
  if (to == std::decay_t<decltype(to)>("host"))
    return on_host(without_gil([&] { return array.to_host(); }));
  const Device& device = device_of(to);
  require_usable(device);
  return without_gil(
      [&] { return std::make_shared<Array>(device, Tensor::upload(device, array.to_host())); });
}

std::shared_ptr<Array> converted(Array& array, std::string_view name) {
  const Element element = parse_element(name, current_registry()->formats);
  return without_gil([&] {
    const HostTensor host = array.to_host();
    if (element.format() == nullptr || element == host.type().element)
      return on_host(tools::convert_checked(host, element));
    validate({element, host.type().shape});
    return on_host(
        tools::convert_in_pieces(host, element, detail::worker_count(), [](int64_t) {}).tensor);
  });
}

void save(const std::filesystem::path& path, const nb::dict& tensors,
          const Named<std::string>& metadata) {
  std::vector<PlannedTensor> planned;
  for (const auto [name, source] : tensors) {
    const std::shared_ptr<Array> array = array_of(source);
    planned.push_back({nb::str(name).c_str(), array->type(), [array] { return array->to_host(); }});
  }
  Metadata entries;
  for (const auto& [key, value] : metadata) entries.push_back({key, value});
  without_gil([&] { stream_tensors(path, planned, entries); });
}

void bind_files(nb::module_& module) {
  nb::class_<TensorFile>(module, "File")
      .def("__init__",
           [](TensorFile* self, const std::filesystem::path& path) {
             new (self) TensorFile(path, current_registry()->formats);
           })
      .def("names",
           [](const TensorFile& file) {
             std::vector<std::string> names;
             for (const TensorFile::Entry& entry : file.entries()) names.push_back(entry.name);
             return names;
           })
      .def("metadata",
           [](const TensorFile& file) {
             Named<std::string> texts;
             for (const auto& [key, value] : file.metadata()) texts[key] = to_json_text(value);
             return texts;
           })
      .def("contains", &TensorFile::contains)
      .def("note",
           [](const TensorFile& file, std::string_view name) { return file.entry(name).note; })
      .def(
          "read",
          [](const TensorFile& file, std::string_view name, bool mapped) {
            return on_host(mapped ? file.read(name) : copy_of(file.read(name)));
          },
          nb::call_guard<WithoutGil>());
  module.def("save", save);
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<Array>(module, "Tensor",
                    "A tensor of any element or format, on the host or on a device.")
      .def_prop_ro("type", [](const Array& array) { return array.type(); })
      .def_prop_ro("element", [](const Array& array) { return to_string(array.type().element); })
      .def_prop_ro("shape",
                   [](const Array& array) -> nb::typed<nb::tuple, int, nb::ellipsis> {
                     nb::list sizes;
                     for (const Dim& dim : array.type().shape) sizes.append(dim.size);
                     return nb::tuple(sizes);
                   })
      .def_prop_ro("nbytes", [](const Array& array) { return tools::bytes_of(array.type()); })
      .def_prop_ro(
          "device", [](const Array& array) { return std::optional(array.device()); },
          nb::rv_policy::reference, "None on the host.")
      .def("to", moved, "device"_a, "A copy on that device, or on the 'host'.")
      .def("astype", converted, "element"_a, "Converts or quantises, on the host.")
      .def("numpy", to_numpy, nb::sig("def numpy(self) -> NDArray[typing.Any]"),
           "A copy of its values. Those of a format, and of bf16, are float32.")
      .def(
          "packed", [](Array& array) { return on_host(packed(array.to_host())); },
          nb::call_guard<WithoutGil>(),
          "Its bytes. An op takes them in any library's array, as the pair (bytes, type).")
      .def(
          "__array__",
          [](Array& array, nb::handle dtype, nb::handle copy) {
            if (copy.is(nb::bool_(false)))
              throw nb::value_error("a heddle.Tensor is copied to NumPy");
            return nb::cast(to_numpy(array)).attr("__array__")(dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: object = None, copy: object = None) -> "
                  "NDArray[typing.Any]"))
      .def(
          "__reduce__",
          [](Array& array) {
            const auto bytes = on_host(without_gil([&] { return packed(array.to_host()); }));
            return nb::make_tuple(nb::module_::import_("heddle.files").attr("unpack"),
                                  nb::make_tuple(to_numpy(*bytes), to_string(array.type())));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__dlpack__", to_capsule, nb::sig("def __dlpack__(self, **asked: object) -> typing.Any"))
      .def("__dlpack_device__",
           [](const Array& array) {
             return is_on_card(array)
                        ? std::pair<int, int>(kDLCUDA, detail::cuda_ordinal(*array.device()))
                        : std::pair<int, int>(kDLCPU, 0);
           })
      .def("__repr__", [](const Array& array) {
        return fmt::format("<heddle.Tensor {} on {}>", to_string(array.type()),
                           array.device() != nullptr ? array.device()->info().id : "the host");
      });
  module.def("unpacked", unpacked);
  module.def("tensor", array_of, "array"_a,
             "Copies an array that is on the host, and shares one that is on a CUDA card.");
  module.def(
      "random",
      [](const std::string& type, uint64_t seed) {
        return on_host(HostTensor::random(parse_type(type, current_registry()->formats), seed));
      },
      "type"_a, "seed"_a = 0, "Floats in [-1, 1), or integers up to 127 in size, in any format.");
  bind_files(module);
}

}  // namespace heddle::python
