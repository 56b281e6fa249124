#include "cuda/module.hpp"

#include <fmt/ranges.h>

#include <array>
#include <bit>

#include "heddle/codegen/detail/nvrtc.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"

namespace heddle::detail {
namespace {

/// A kernel's code, from the disk cache or from one run of NVRTC.
class Images {
 public:
  Images(const LegalProgram& legal, const DiskCache& cache)
      : source_(to_source(legal)), arch_(legal.target.cuda_arch), cache_(cache) {}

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
    return fmt::format("NVRTC {} {} {} {}\n{}", nvrtc_version(), fmt::join(kNvrtcOptions, " "),
                       arch_, form, source_);
  }
  void compile(std::string_view arch) { compiled_ = compile_cuda(source_, arch); }

  std::string source_;
  std::string arch_;
  const DiskCache& cache_;
  std::optional<CudaBinary> compiled_;
};

}  // namespace

// NVRTC gives all of it only at the head of its PTX.
const std::string& nvrtc_version() {
  static const std::string version = [] {
    const std::string ptx = compile_cuda("", "compute_75").ptx;
    const size_t mark = ptx.find(", V");
    if (mark == std::string::npos) fail(ErrorKind::toolchain, "NVRTC's PTX names no version");
    return ptx.substr(mark + 3, ptx.find('\n', mark) - mark - 3);
  }();
  return version;
}

CudaKernel::CudaKernel(const std::shared_ptr<CudaContext>& context, const LegalProgram& source,
                       const DiskCache& cache, const Dump& dump, Ledger& ledger)
    : context_(context), module_(context) {
  const CudaApi& api = context->api;
  const CudaContext::Current current(*context);
  const std::string doing = fmt::format("load '{}'", source.program.name);
  Images images(source, cache);
  if (dump.is_on()) images.write_to(dump);
  if (!context->card->takes_cubins || !load_cubin(images.cubin(), doing))
    load_ptx(images.ptx(), doing);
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

void CudaKernel::load_ptx(const std::string& ptx, std::string_view doing) {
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
    more = fmt::format(". NVRTC {} is newer than the driver, which is for CUDA {}", nvrtc_version(),
                       cuda_version_text(context_->card->driver_version));
  } else if (log[0] != '\0' && !api.is_simulator()) {
    more = fmt::format("\n{}", log.data());
  }
  api.check(result, doing, more);
  module_.handle = loaded;
}

std::string why_no_kernels(const Card& card) try {
  if (card.target.cuda_arch.empty()) return "heddle needs compute capability 7.5 or later";
  // Within one major version, an older driver still loads a newer compiler's cubins, but no PTX.
  const std::vector<std::string_view> parts = split(nvrtc_version(), '.');
  const int64_t minor = card.has_own_target ? 0 : parse_integer(parts.at(1)).value_or(0);
  if (1000 * parse_integer(parts[0]).value_or(0) + 10 * minor <= card.driver_version) return {};
  return fmt::format(
      "NVRTC {} is too new for the driver, which is for CUDA {}. Update the driver, or use an "
      "older NVRTC",
      nvrtc_version(), cuda_version_text(card.driver_version));
} catch (const Error& error) {
  return error.what();
}

}  // namespace heddle::detail
