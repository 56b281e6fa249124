// Loading PTX.
#include <algorithm>
#include <cstring>

#include "driver/state.hpp"

namespace heddle::detail::inline runtime {

using namespace sim;

namespace {

void check_target(const Syntax& syntax, const Card& card) {
  constexpr uint32_t kOldest = 75;
  if (syntax.architecture < kOldest) refuse("targets before sm_{} are not modelled", kOldest);
  // Code for sm_90a runs on that one architecture.
  if (syntax.target.ends_with('a') ? syntax.architecture != card.architecture
                                   : syntax.architecture > card.architecture)
    refuse("PTX for {} does not run on an sm_{} device", syntax.target, card.architecture);
}

void unload(Context& context, const Module& module) {
  for (const auto& [name, function] : module.functions) context.functions.remove(function);
  for (const uint64_t address : module.variables) context.memory.free(address);
}

void load(Context& context, const char* image, Module& module) {
  // A cubin is an ELF file, and a fat binary has a mark of its own.
  if (std::strncmp(image, "\177ELF", 4) == 0 || std::strncmp(image, "\x50\xed\x55\xba", 4) == 0)
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "the simulator runs PTX, not cubins");
  const auto text = std::make_shared<const std::string>(image);
  const Syntax syntax = parse(*text);
  check_target(syntax, context.card);
  GlobalAddresses addresses;
  for (const Variable& variable : syntax.variables) {
    if (variable.is_extern ||
        (variable.space != Space::global && variable.space != Space::constant))
      continue;
    const Allocation& memory = context.memory.allocate(
        variable.bytes,
        variable.space == Space::global ? Allocation::variable : Allocation::constant);
    std::ranges::copy(variable.initial, memory.data.get());
    module.variables.push_back(addresses[variable.name] = memory.start);
  }
  for (const Function& function : syntax.functions) {
    if (!function.is_entry) continue;
    Kernel kernel = decode(syntax, function, addresses);
    kernel.text = text;
    kernel.architecture = context.card.architecture;
    const std::string name = kernel.name;
    const uint32_t shared_bytes = kernel.layout.shared_bytes;
    if (module.functions.contains(name)) refuse("kernel {} is defined twice", name);
    if (shared_bytes > kDefaultSharedBytes)
      refuse("kernel {} has {} bytes of static shared memory, over the limit of {}", name,
             shared_bytes, kDefaultSharedBytes);
    module.functions[name] =
        context.functions.add({std::move(kernel), kDefaultSharedBytes - shared_bytes});
  }
}

/// Where the caller wants to be told what is wrong with its PTX.
class ErrorLog {
 public:
  ErrorLog(unsigned count, const CUjit_option* options, void** values) {
    require(count == 0 || (options != nullptr && values != nullptr), "the options are null");
    for (unsigned i = 0; i < count; ++i) {
      if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
        buffer_ = static_cast<char*>(values[i]);
      else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        size_ = &values[i];
      else
        fail(CUDA_ERROR_INVALID_VALUE, "option {} is not modelled", unsigned{options[i]});
    }
  }

  void write(std::string_view text) const {
    // The size is not behind the pointer: it is the pointer.
    const auto capacity = size_ == nullptr ? 0 : unsigned(reinterpret_cast<uintptr_t>(*size_));
    if (buffer_ == nullptr || capacity == 0) return;
    const uintptr_t used = text.copy(buffer_, capacity - 1);
    buffer_[used] = 0;
    *size_ = std::bit_cast<void*>(used);
  }

 private:
  char* buffer_ = nullptr;
  void** size_ = nullptr;
};

}  // namespace

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  return unsafe_in_capture(__func__, [&](Context& context) {
    require(module != nullptr && image != nullptr, "a pointer is null");
    const ErrorLog log(count, options, values);
    Module loaded;
    try {
      load(context, static_cast<const char*>(image), loaded);
    } catch (const std::exception& error) {
      unload(context, loaded);
      log.write(error.what());
      throw;
    }
    log.write("");
    *module = context.modules.add(std::move(loaded));
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return unsafe_in_capture(__func__, [&](Context& context) {
    unload(context, context.modules.at(module));
    context.modules.remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return with_context(__func__, [&](Context& context) {
    const auto& functions = context.modules.at(module).functions;
    const auto found = functions.find(&pointee(name));
    if (found == functions.end()) fail(CUDA_ERROR_NOT_FOUND, "the module has no kernel {}", name);
    pointee(function) = found->second;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return with_context(__func__, [&](Context& context) {
    LoadedKernel& loaded = context.functions.at(function);
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "attribute {} is not modelled", unsigned{attribute});
    const uint32_t most = context.card.shared_kib * 1024 - loaded.kernel.layout.shared_bytes;
    require(uint32_t(value) <= most, "{} bytes of dynamic shared memory are over the limit of {}",
            value, most);
    loaded.max_dynamic_shared_bytes = value;
  });
}

}  // namespace heddle::detail::inline runtime
