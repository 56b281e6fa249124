#pragma once

#include "backend.hpp"
#include "cuda/context.hpp"

namespace heddle::detail {

/// A kernel loaded from its cubin or, if the driver will not have that, from its PTX.
class CudaKernel final : public CompiledKernel {
 public:
  CudaKernel(const std::shared_ptr<CudaContext>& context, const LegalProgram& source,
             const DiskCache& cache, const Dump& dump, Ledger& ledger);
  ~CudaKernel() override { context_->drain(); }

  CUfunction function = nullptr;

 private:
  /// False if the PTX should be tried instead.
  bool load_cubin(const std::string& cubin, std::string_view doing);
  void load_ptx(const std::string& ptx, std::string_view doing);

  std::shared_ptr<CudaContext> context_;
  CudaHandle<CUmodule, &CudaApi::cuModuleUnload> module_;
};

/// Such as 13.0.88.
const std::string& nvrtc_version();
/// Why no kernel could be compiled and loaded for this card, or nothing.
std::string why_no_kernels(const Card& card);

}  // namespace heddle::detail
