#pragma once

#include <initializer_list>
#include <string>

namespace heddle::detail::inline support {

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

}  // namespace heddle::detail::inline support
