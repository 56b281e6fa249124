#include "registry.hpp"

#include "heddle/ops/ops.hpp"
#include "heddle/registry/op_library.hpp"

namespace heddle::tools {

Registry registry_of(const Options& options) {
  Registry registry = builtin_ops();
  for (const std::string& library : options.libraries) load_op_library(registry, library);
  return registry;
}

}  // namespace heddle::tools
