#include "cuda/module.hpp"

#include <fmt/ranges.h>

#include <array>
#include <bit>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline runtime {
namespace {

/// A kernel's code, from the disk cache or from one run of NVRTC.
class Images {
 public:
  Images(const FittingNvrtc& compiler, const LegalProgram& legal, const DiskCache& cache)
      : compiler_(compiler),
        source_(to_source(legal)),
        arch_(legal.target.cuda_arch),
        cache_(cache) {}

  std::string cubin() {
    if (std::optional<std::string> cached = cache_.find(key("cubin"))) return *std::move(cached);
    if (!compiled_) compile(arch_);
    cache_.store(key("cubin"), compiled_->cubin);
    return compiled_->cubin;
  }

  std::string ptx() {
    if (std::optional<std::string> cached = cache_.find(key("ptx"))) return *std::move(cached);
    // For a virtual architecture NVRTC stops before ptxas.
    if (!compiled_) compile("compute" + arch_.substr(2));
    cache_.store(key("ptx"), compiled_->ptx);
    return compiled_->ptx;
  }

  /// Runs NVRTC whatever the cache holds, because that keeps no log.
  void write_to(const Dump& dump) {
    dump.write("kernel.cu", source_);
    dump.write(cuda_source_name(source_), source_);  // A profiler looks for this name.
    compile(arch_);
    dump.write("kernel.ptx", compiled_->ptx);
    dump.write("kernel.cubin", compiled_->cubin);
    dump.write("compiler.log", compiled_->log);
  }

  bool were_compiled() const { return compiled_.has_value(); }

 private:
  std::string key(std::string_view form) const {
    return fmt::format("NVRTC {} {} {} {}\n{}", compiler_.release, fmt::join(kNvrtcOptions, " "),
                       arch_, form, source_);
  }
  void compile(std::string_view arch) { compiled_ = compile_with(*compiler_.api, source_, arch); }

  const FittingNvrtc& compiler_;
  std::string source_;
  std::string arch_;
  const DiskCache& cache_;
  std::optional<CudaBinary> compiled_;
};

}  // namespace

CudaKernel::CudaKernel(const std::shared_ptr<CudaContext>& context, const FittingNvrtc& compiler,
                       const LegalProgram& source, const DiskCache& cache, const Dump& dump,
                       Ledger& ledger)
    : context_(context), module_(context) {
  const CudaApi& api = context->api;
  const CudaContext::Current current(*context);
  const std::string doing = fmt::format("load '{}'", source.program.name);
  Images images(compiler, source, cache);
  if (dump.is_on()) images.write_to(dump);
  if (!context->card->takes_cubins || !load_cubin(images.cubin(), doing))
    load_ptx(images.ptx(), compiler.release, doing);
  ++(images.were_compiled() ? ledger.compiles : ledger.disk_hits);

  api.check(api.cuModuleGetFunction(&function, module_.handle, entry_point(source).c_str()), doing);
  if (source.dynamic_workgroup_bytes == 0) return;
  api.check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   int(source.dynamic_workgroup_bytes)),
            doing);
}

bool CudaKernel::load_cubin(const std::string& cubin, std::string_view doing) {
  CUmodule loaded = nullptr;
  const CUresult result =
      context_->api.cuModuleLoadDataEx(&loaded, cubin.data(), 0, nullptr, nullptr);
  if (result == CUDA_SUCCESS) module_.handle = loaded;
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_IMAGE)
    context_->card->takes_cubins = false;
  // PTX would need more memory still, and an old driver's refusal of it would hide the cause.
  if (result == CUDA_ERROR_OUT_OF_MEMORY) context_->api.check(result, doing);
  return result == CUDA_SUCCESS;
}

void CudaKernel::load_ptx(const std::string& ptx, std::string_view release,
                          std::string_view doing) {
  const CudaApi& api = context_->api;
  std::array<char, 4096> log = {};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // An option that is a number travels in the pointer itself.
  std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  CUmodule loaded = nullptr;
  const CUresult result = api.cuModuleLoadDataEx(&loaded, ptx.c_str(), unsigned(options.size()),
                                                 options.data(), values.data());
  std::string more;
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    more = fmt::format(". NVRTC {} is newer than the driver, which is for CUDA {}", release,
                       cuda_version_text(context_->card->driver_version));
  } else if (log[0] != '\0' && !api.is_simulator()) {
    more = fmt::format("\n{}", log.data());
  }
  api.check(result, doing, more);
  module_.handle = loaded;
}

FittingNvrtc nvrtc_for(const Card& card) {
  if (card.target.cuda_arch.empty())
    fail(ErrorKind::device, "heddle needs compute capability 7.5 or later");
  return fitting_nvrtc(card.target.cuda_arch, [&](const Nvrtc& api) -> std::string {
    // Within one major version, an older driver still loads a newer compiler's cubins, but no PTX.
    const int needed = card.has_own_target ? api.version / 1000 * 1000 : api.version;
    if (needed <= card.driver_version) return {};
    return fmt::format(
        "NVRTC {0} is too new for the driver, which is for CUDA {1}. Update the driver, or put "
        "NVRTC {1} on the loader's path",
        cuda_version_text(api.version), cuda_version_text(card.driver_version));
  });
}

std::string why_no_kernels(const Card& card) try {
  nvrtc_for(card);
  return {};
} catch (const Error& error) {
  return error.what();
}

}  // namespace heddle::detail::inline runtime
