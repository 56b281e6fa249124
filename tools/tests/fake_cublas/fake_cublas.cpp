// Stands in for cuBLAS on the simulator: cublasGemmEx as its manual defines it, on the host.
// FAKE_CUBLAS=wrong negates each result, and FAKE_CUBLAS=idle writes none.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

#include "heddle/ir/type.hpp"

using namespace heddle;

namespace {

void* current_stream = nullptr;

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) != 0) std::abort();
}

/// A column-major matrix of a cudaDataType, copied from the device.
struct Matrix {
  Matrix(const void* address, int data_type, int rows_apart, int columns)
      : type(data_type == 2   ? f16
             : data_type == 3 ? i8
                              : i32),
        stride(rows_apart),
        bytes(size_t(stride) * columns * size_of(type)) {
    call_driver("cuMemcpyDtoHAsync_v2", bytes.data(), address, bytes.size(), current_stream);
    call_driver("cuStreamSynchronize", current_stream);
  }

  char* place(int row, int column) { return &bytes[size_t(column * stride + row) * size_of(type)]; }
  double at(int row, int column) {
    uint32_t bits = 0;
    std::memcpy(&bits, place(row, column), size_of(type));
    return from_bits(type, bits);
  }

  Scalar type;
  int stride;
  std::vector<char> bytes;
};

}  // namespace

extern "C" {

int cublasCreate_v2(void**) { return 0; }
int cublasDestroy_v2(void*) { return 0; }
int cublasSetStream_v2(void*, void* stream) {
  current_stream = stream;
  return 0;
}

int cublasGemmEx(void*, int transpose_a, int transpose_b, int m, int n, int k, const void* alpha,
                 const void* a, int a_type, int lda, const void* b, int b_type, int ldb,
                 const void* beta, void* c, int c_type, int ldc, int compute_type, int) {
  const char* setting = std::getenv("FAKE_CUBLAS");
  const std::string_view mode = setting == nullptr ? "" : setting;
  if (mode == "idle") return 0;
  constexpr int kNotSupported = 15;
  const bool whole = compute_type == 72 && a_type == 3 && c_type == 10;
  const bool half = compute_type == 68 && a_type == 2 && c_type == 2;
  if ((!whole && !half) || a_type != b_type || *static_cast<const int*>(beta) != 0)
    return kNotSupported;
  const double scale = from_bits(whole ? i32 : f32, *static_cast<const uint32_t*>(alpha));

  Matrix left(a, a_type, lda, transpose_a != 0 ? m : k);
  Matrix right(b, b_type, ldb, transpose_b != 0 ? k : n);
  Matrix result(c, c_type, ldc, n);
  for (int at = 0; at < m * n; ++at) {
    const int row = at % m;
    const int column = at / m;
    double sum = 0;
    for (int i = 0; i < k; ++i) {
      sum += (transpose_a != 0 ? left.at(i, row) : left.at(row, i)) *
             (transpose_b != 0 ? right.at(column, i) : right.at(i, column));
    }
    const uint32_t bits = to_bits(result.type, (mode == "wrong" ? -scale : scale) * sum);
    std::memcpy(result.place(row, column), &bits, size_of(result.type));
  }
  call_driver("cuMemcpyHtoDAsync_v2", c, result.bytes.data(), result.bytes.size(), current_stream);
  call_driver("cuStreamSynchronize", current_stream);
  return 0;
}
}
