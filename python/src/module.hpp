// What the parts of the Python module share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "heddle/registry/op.hpp"
#include "heddle/runtime/device.hpp"
#include "heddle/support/fail.hpp"

namespace heddle::python {

namespace nb = nanobind;
using namespace nb::literals;
using detail::reject;

void bind_types(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_expressions(nb::module_& module);
void bind_tiles(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_kernels(nb::module_& module);

/// The built-in ops, and those that were loaded or registered so far. It never changes.
std::shared_ptr<const Registry> current_registry();
/// It takes the place of an earlier Python op of its id.
void register_op(OpEntry op);

/// Each is opened once, and stays open, so devices compare by their addresses.
const Device& device_named(const std::string& id);
using DeviceChoice = std::optional<std::variant<const Device*, std::string>>;
const Device& device_of(const DeviceChoice& choice);
/// Fails in a forked process, which has none of the threads of its parent's drivers.
void require_usable(const Device& device);
/// By a target's name or a device's id.
Target target_of(const std::string& name);

/// None leaves it unset.
void set_attribute(Attributes& attributes, std::string_view name, nb::handle value);
Attributes attributes_of(const nb::dict& values);

/// For Python code that heddle calls: an error of heddle's own in it becomes an `Error` again.
void call_python(const std::function<void()>& call);

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

}  // namespace heddle::python

/// In Python a scalar type is its name.
template <>
struct nanobind::detail::type_caster<heddle::Scalar> {
  NB_TYPE_CASTER(heddle::Scalar, const_name("str"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    std::string_view name;
    const auto parsed = try_cast(source, name) ? heddle::parse_scalar(name) : std::nullopt;
    value = parsed.value_or(heddle::Scalar::none);
    return parsed.has_value();
  }
  static handle from_cpp(heddle::Scalar type, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_FromString(heddle::to_string(type).c_str());
  }
};
