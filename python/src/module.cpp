// The module itself, its errors and the command.
#include "module.hpp"

#include <unistd.h>

#include "commands.hpp"
#include "heddle/ir/version.hpp"

namespace heddle::python {
namespace {

/// In the order of `ErrorKind`.
nb::tuple error_classes() { return nb::module_::import_("heddle.errors").attr("BY_KIND"); }

void raise_in_python(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // It may quote a file's bytes.
    const nb::object text = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
    PyErr_SetObject(nb::object(error_classes()[size_t(error.kind())]).ptr(), text.ptr());
  }
}

int run_command(const std::vector<std::string>& arguments) {
  std::vector<const char*> words = {"heddle"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  const auto ops = current_registry();
  return without_gil(
      [&] { return tools::run_command_line(int(words.size()), words.data(), &*ops); });
}

}  // namespace

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python is exiting, and ends a daemon thread by an unwinding that C++ cannot let through.
    for (;;) pause();
  }
}

void call_python(const std::function<void()>& call) {
  const nb::gil_scoped_acquire held;
  try {
    call();
  } catch (const nb::python_error& error) {
    const nb::tuple classes = error_classes();
    for (size_t kind = 0; kind < classes.size(); ++kind) {
      if (error.type().is(classes[kind]))
        throw Error(ErrorKind(kind), nb::str(error.value()).c_str());
    }
    throw;
  }
}

}  // namespace heddle::python

NB_MODULE(_core, module) {
  using namespace heddle::python;
  // Devices and registered ops last as long as the process.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  module.attr("version") = heddle::version();
  for (const auto bind : {bind_types, bind_devices, bind_tensors, bind_ops, bind_graphs,
                          bind_expressions, bind_tiles, bind_builder, bind_kernels})
    bind(module);
  module.def("run_command", run_command, "arguments"_a);
}
