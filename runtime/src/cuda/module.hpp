#pragma once

#include "backend.hpp"
#include "cuda/context.hpp"
#include "heddle/codegen/detail/nvrtc.hpp"

namespace heddle::detail::inline runtime {

/// A kernel loaded from its cubin or, if the driver will not have that, from its PTX.
class CudaKernel final : public CompiledKernel {
 public:
  CudaKernel(const std::shared_ptr<CudaContext>& context, const FittingNvrtc& compiler,
             const LegalProgram& source, const DiskCache& cache, const Dump& dump, Ledger& ledger);
  ~CudaKernel() override { context_->drain(); }

  CUfunction function = nullptr;

 private:
  /// False if the PTX should be tried instead.
  bool load_cubin(const std::string& cubin, std::string_view doing);
  void load_ptx(const std::string& ptx, std::string_view release, std::string_view doing);

  std::shared_ptr<CudaContext> context_;
  CudaHandle<CUmodule, &CudaApi::cuModuleUnload> module_;
};

/// The newest NVRTC that knows the card, and whose code its driver loads.
FittingNvrtc nvrtc_for(const Card& card);
/// Why there is none, or nothing.
std::string why_no_kernels(const Card& card);

}  // namespace heddle::detail::inline runtime
