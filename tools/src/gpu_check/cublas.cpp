// cuBLAS is opened at run time, and the few functions used are declared here from its manual.
#include <bit>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/cuda_stream.hpp"
#include "heddle/support/shared_library.hpp"
#include "rivals.hpp"

namespace heddle::tools {
namespace {

using detail::CUstream;
using detail::fail;

constexpr int kAsIs = 0, kTransposed = 1;
constexpr int kF16 = 2, kI8 = 3, kI32 = 10;
constexpr int kSumInF32 = 68, kSumInI32 = 72;
constexpr int kDefaultAlgorithm = -1;

class Cublas {
 public:
  explicit Cublas(Device device) : device_(std::move(device)) {
    const detail::SharedLibrary library = open_library();
    int (*create)(void**) = nullptr;
    int (*set_stream)(void*, CUstream) = nullptr;
    library.bind(create, "cublasCreate_v2");
    library.bind(set_stream, "cublasSetStream_v2");
    library.bind(destroy_, "cublasDestroy_v2");
    library.bind(multiply_, "cublasGemmEx");
    detail::with_cuda_stream(device_, [&](CUstream stream) {
      check(create(&handle_));
      const int status = set_stream(handle_, stream);
      if (status != 0) destroy_(handle_);
      check(status);
    });
  }
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas() {
    detail::with_cuda_stream(device_, [&](CUstream) { destroy_(handle_); });
  }

  /// y = x·wᵀ. cuBLAS is column-major, so it sees each matrix transposed, and computes yᵀ = w·xᵀ.
  void multiply(const Tensor& x, const Tensor& w, const Tensor& y) const {
    const auto m = int(x.type().dim(0).size);
    const auto n = int(w.type().dim(0).size);
    const auto k = int(x.type().dim(1).size);
    const bool whole = x.type().element == Element(i8);
    const int32_t one = whole ? 1 : std::bit_cast<int32_t>(1.0F);
    const int32_t zero = 0;
    const int operand_type = whole ? kI8 : kF16;
    detail::with_cuda_stream(device_, [&](CUstream) {
      check(multiply_(handle_, kTransposed, kAsIs, n, m, k, &one, address(w), operand_type, k,
                      address(x), operand_type, k, &zero, address(y), whole ? kI32 : kF16, n,
                      whole ? kSumInI32 : kSumInF32, kDefaultAlgorithm));
    });
  }

 private:
  static detail::SharedLibrary open_library() try {
    return {{"libcublas.so.13", "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so"}, false};
  } catch (const Error& error) {
    fail(ErrorKind::toolchain, "it is not installed ({})", error.what());
  }
  static void check(int status) {
    if (status != 0) fail(ErrorKind::toolchain, "it failed with status {}", status);
  }
  static void* address(const Tensor& tensor) {
    return std::bit_cast<void*>(cuda_address(tensor.planes()[0].buffer));
  }

  Device device_;
  void* handle_ = nullptr;
  int (*destroy_)(void*) = nullptr;
  int (*multiply_)(void* handle, int a_form, int b_form, int m, int n, int k, const void* alpha,
                   const void* a, int a_type, int a_stride, const void* b, int b_type, int b_stride,
                   const void* beta, void* c, int c_type, int c_stride, int sum_type,
                   int algorithm) = nullptr;
};

}  // namespace

Row for_cublas(Row row) {
  for (RowOperand& operand : row.operands) {
    if (operand.type.element.format() != nullptr) operand.type.element = f16;
  }
  return row;
}

Contender cublas_contender(const Device& device, const Workload& workload) {
  return {[cublas = std::make_shared<Cublas>(device), &workload] {
            const std::vector<RowOperand>& operands = workload.row().operands;
            for (const Named<Tensor>& turn : workload.turns())
              cublas->multiply(turn.at(operands[0].name), turn.at(operands[1].name),
                               workload.output());
          },
          workload.turns().size()};
}

}  // namespace heddle::tools
