// Runs one ggml graph on heddle and on ggml's CPU back end, with ggml's own planning of memory.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ggml-cpp.h"

namespace heddle::llama::testing {

/// The plug-in, loaded once. Its devices are lavapipe and the simulator.
struct Loaded {
  ggml_backend_dev_t vulkan, cuda, cpu;
  /// What came of loading it first into a ggml that claimed another version.
  bool was_refused;
  std::string refusal;
};
const Loaded& loaded();

/// What ggml's log has had since the last call.
std::string take_log();

/// Uniform in [-1,1), the same for the same seed.
std::vector<std::byte> random_bytes(const ggml_tensor& tensor, uint32_t seed);
void write(ggml_tensor* tensor, const std::vector<std::byte>& bytes);
std::vector<std::byte> read(const ggml_tensor* tensor);
/// Of a contiguous tensor.
std::vector<float> values_of(const ggml_tensor* tensor);
/// The squared error over the squared size, as llama.cpp's tests measure it.
double relative_error(const std::vector<float>& got, const std::vector<float>& expected);

/// Tensors that outlive graphs.
class Stored {
 public:
  Stored();
  ggml_tensor* add(ggml_type type, const std::vector<int64_t>& sizes);
  /// Allocates them, with random values.
  void place(ggml_backend_dev_t device, ggml_backend_buffer_usage usage);

 private:
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr buffer_;
};

/// One graph after another, on some devices and then the CPU.
class Runner {
 public:
  explicit Runner(std::vector<ggml_backend_dev_t> devices);

  /// Forgets the last graph.
  ggml_context* start();
  /// Without `indices` it gets random values.
  ggml_tensor* input(ggml_type type, const std::vector<int64_t>& sizes,
                     const std::vector<int32_t>& indices = {});
  void add(ggml_tensor* node) const { ggml_build_forward_expand(graph_, node); }
  /// Gives the values of all the outputs.
  std::vector<float> run(const std::vector<ggml_tensor*>& outputs);

  ggml_backend_sched_t scheduler() const { return scheduler_.get(); }

 private:
  std::vector<ggml_backend_ptr> backends_;
  ggml_backend_sched_ptr scheduler_;
  ggml_context_ptr context_;
  ggml_cgraph* graph_ = nullptr;
  std::vector<std::pair<ggml_tensor*, std::vector<int32_t>>> inputs_;
};

}  // namespace heddle::llama::testing
