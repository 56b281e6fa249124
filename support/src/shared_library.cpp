#include <dlfcn.h>

#include "heddle/support/fail.hpp"
#include "heddle/support/shared_library.hpp"

namespace heddle::detail::inline support {

SharedLibrary::SharedLibrary(std::initializer_list<const char*> names, bool is_driver)
    : is_driver_(is_driver) {
  std::string first_reason;
  for (const char* name : names) {
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (first_reason.empty()) first_reason = dlerror();
  }
  fail(is_driver_ ? ErrorKind::device : ErrorKind::toolchain, "{}", first_reason);
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr)
    fail(is_driver_ ? ErrorKind::device : ErrorKind::toolchain, "{}", dlerror());
  return address;
}

}  // namespace heddle::detail::inline support
