// What a build with HEDDLE_CUDA=OFF has in place of NVRTC.
#include "heddle/codegen/codegen.hpp"
#include "heddle/codegen/detail/toolchain.hpp"
#include "heddle/ir/error.hpp"

namespace heddle {

std::string detail::why_no_nvrtc() {
  return "PTX and cubins need the CUDA back end, and heddle was built with HEDDLE_CUDA=OFF";
}

CudaBinary compile_cuda(std::string_view, std::string_view) {
  throw Error(ErrorKind::toolchain, detail::why_no_nvrtc());
}

}  // namespace heddle
