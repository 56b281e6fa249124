#include "harness.hpp"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <span>
#include <utility>

#include "testing/support.hpp"

namespace {

const char* claimed_version = "0.0.1";
std::string log_text;

ggml_context_ptr new_context() { return ggml_context_ptr(ggml_init({1 << 22, nullptr, true})); }

}  // namespace

// The plug-in finds this before the library's.
const char* ggml_version() { return claimed_version; }

namespace heddle::llama::testing {

const Loaded& loaded() {
  static const Loaded once = [] {
    setenv("HEDDLE_DEVICE", "vulkan,cuda-sim:sm_80", 1);
    setenv("HEDDLE_EXPLAIN", "1", 1);
    ggml_log_set([](ggml_log_level, const char* text, void*) { log_text += text; }, nullptr);
    Loaded made{.was_refused = ggml_backend_load(HEDDLE_PLUGIN) == nullptr, .refusal = take_log()};
    claimed_version = HEDDLE_GGML_VERSION;
    ggml_backend_load(HEDDLE_PLUGIN);
    made.vulkan = ggml_backend_dev_by_name("Heddle0");
    made.cuda = ggml_backend_dev_by_name("Heddle1");
    made.cpu = ggml_backend_dev_by_name("CPU");
    return made;
  }();
  INFO(log_text);
  REQUIRE(once.vulkan != nullptr);
  return once;
}

std::string take_log() { return std::exchange(log_text, {}); }

std::vector<std::byte> random_bytes(const ggml_tensor& tensor, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(ggml_nelements(&tensor));
  std::ranges::generate(values, [&] { return float(random() % 2048) / 1024 - 1; });
  std::vector<std::byte> bytes(ggml_nbytes(&tensor));
  const std::vector<float> importance(tensor.ne[0], 1);
  ggml_quantize_chunk(tensor.type, values.data(), bytes.data(), 0, ggml_nrows(&tensor),
                      tensor.ne[0], importance.data());
  return bytes;
}

void write(ggml_tensor* tensor, const std::vector<std::byte>& bytes) {
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

std::vector<std::byte> read(const ggml_tensor* tensor) {
  std::vector<std::byte> bytes(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
  return bytes;
}

std::vector<float> values_of(const ggml_tensor* tensor) {
  std::vector<float> values(ggml_nelements(tensor));
  if (tensor->type == GGML_TYPE_F32) {
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
  } else {
    ggml_get_type_traits(tensor->type)
        ->to_float(read(tensor).data(), values.data(), std::ssize(values));
  }
  return values;
}

double relative_error(const std::vector<float>& got, const std::vector<float>& expected) {
  REQUIRE(got.size() == expected.size());
  double error = 0;
  double size = 1e-30;
  for (size_t i = 0; i < got.size(); ++i) {
    error += double(got[i] - expected[i]) * (got[i] - expected[i]);
    size += double(expected[i]) * expected[i];
  }
  return error / size;
}

Stored::Stored() : context_(new_context()) {}

ggml_tensor* Stored::add(ggml_type type, const std::vector<int64_t>& sizes) {
  return ggml_new_tensor(context_.get(), type, int(sizes.size()), sizes.data());
}

void Stored::place(ggml_backend_dev_t device, ggml_backend_buffer_usage usage) {
  ggml_context* context = context_.get();
  buffer_.reset(
      ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_dev_buffer_type(device)));
  ggml_backend_buffer_set_usage(buffer_.get(), usage);
  uint32_t seed = 100;
  for (auto* each = ggml_get_first_tensor(context); each != nullptr;
       each = ggml_get_next_tensor(context, each))
    write(each, random_bytes(*each, ++seed));
}

Runner::Runner(std::vector<ggml_backend_dev_t> devices) {
  if (devices.back() != loaded().cpu) devices.push_back(loaded().cpu);
  std::vector<ggml_backend_t> all;
  for (ggml_backend_dev_t device : devices)
    all.push_back(backends_.emplace_back(ggml_backend_dev_init(device, nullptr)).get());
  // With two devices of heddle's, copies wait for events.
  scheduler_.reset(ggml_backend_sched_new(all.data(), nullptr, int(all.size()),
                                          GGML_DEFAULT_GRAPH_SIZE, all.size() > 2, false));
}

ggml_context* Runner::start() {
  ggml_backend_sched_reset(scheduler());
  inputs_.clear();
  context_ = new_context();
  graph_ = ggml_new_graph(context_.get());
  return context_.get();
}

ggml_tensor* Runner::input(ggml_type type, const std::vector<int64_t>& sizes,
                           const std::vector<int32_t>& indices) {
  ggml_tensor* tensor = ggml_new_tensor(context_.get(), type, int(sizes.size()), sizes.data());
  ggml_set_input(tensor);
  return inputs_.emplace_back(tensor, indices).first;
}

std::vector<float> Runner::run(const std::vector<ggml_tensor*>& outputs) {
  for (ggml_tensor* output : outputs) {
    ggml_set_output(output);
    if (output->view_src != nullptr) ggml_set_output(output->view_src);
    add(output);
  }
  // Left to itself, the scheduler keeps to the CPU whatever reads no weights.
  for (ggml_tensor* node : std::span(ggml_graph_nodes(graph_), ggml_graph_n_nodes(graph_))) {
    const bool is_loose = backends_.size() == 2 && node->view_src == nullptr;
    if (is_loose && ggml_backend_supports_op(backends_[0].get(), node))
      ggml_backend_sched_set_tensor_backend(scheduler(), node, backends_[0].get());
  }
  REQUIRE(ggml_backend_sched_alloc_graph(scheduler(), graph_));
  uint32_t seed = 0;
  for (const auto& [tensor, indices] : inputs_) {
    ++seed;
    if (tensor->buffer == nullptr) continue;
    if (indices.empty()) write(tensor, random_bytes(*tensor, seed));
    if (!indices.empty()) ggml_backend_tensor_set(tensor, indices.data(), 0, ggml_nbytes(tensor));
  }
  const ggml_status status = ggml_backend_sched_graph_compute(scheduler(), graph_);
  INFO(log_text);
  REQUIRE(status == GGML_STATUS_SUCCESS);
  std::vector<float> all;
  for (const ggml_tensor* output : outputs)
    std::ranges::copy(values_of(output), std::back_inserter(all));
  return all;
}

}  // namespace heddle::llama::testing
