#pragma once

#include <initializer_list>
#include <string>

namespace heddle::detail {

/// A shared library opened at run time. It stays loaded: drivers do not survive being unloaded.
class SharedLibrary {
 public:
  /// Opens the first of `names` that loads, or fails as `toolchain` or `device`.
  SharedLibrary(std::initializer_list<const char*> names, bool is_driver);

  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
  bool is_driver_;
};

/// Whether this build's shaderc knows cooperative matrices.
bool glsl_has_matrices();

/// Changes whenever `compile_glsl` could give other words for the same source.
std::string glsl_compiler_identity();

}  // namespace heddle::detail
