// Loading, failing, and weights that are repacked.
#include "harness.hpp"
#include "testing/support.hpp"

namespace heddle::llama::testing {
namespace {

void check_repacking(ggml_type type) {
  INFO(ggml_type_name(type));
  const auto product_on = [&](ggml_backend_dev_t device) {
    Stored stored;
    ggml_tensor* weights = stored.add(type, {256, 32});
    stored.place(device, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    const std::vector<std::byte> written = read(weights);
    Runner runner({device});
    const auto multiply = [&](bool by_view) {
      ggml_context* context = runner.start();
      ggml_tensor* w =
          by_view ? ggml_view_2d(context, weights, 256, 5, weights->nb[1], 3 * weights->nb[1])
                  : weights;
      return runner.run({ggml_mul_mat(context, w, runner.input(GGML_TYPE_F32, {256}))});
    };
    std::vector<float> all = multiply(false);
    CHECK(read(weights) == written);
    write(weights, random_bytes(*weights, 7));
    for (const bool by_view : {false, true, false})
      std::ranges::copy(multiply(by_view), std::back_inserter(all));
    return all;
  };
  CHECK(relative_error(product_on(loaded().cuda), product_on(loaded().cpu)) < 5e-4);
}

}  // namespace

TEST_CASE("a ggml that it was not built for is refused, with a message") {
  CHECK(loaded().was_refused);
  CHECK(loaded().refusal.find("this is version 0.0.1") != std::string::npos);
}

TEST_CASE("a buffer that does not fit is null, with a message") {
  for (ggml_backend_dev_t device : {loaded().vulkan, loaded().cuda}) {
    size_t free = 0;
    size_t total = 0;
    ggml_backend_dev_memory(device, &free, &total);
    CHECK((free > 0 && free <= total));
    CHECK(ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(device), 2 * total) ==
          nullptr);
    CHECK(take_log().find("could not allocate a buffer") != std::string::npos);
  }
}

TEST_CASE("an option that it does not know is left to the CPU, and fails if it is forced") {
  Stored stored;
  ggml_tensor* x = stored.add(GGML_TYPE_F32, {8});
  stored.place(loaded().vulkan, GGML_BACKEND_BUFFER_USAGE_ANY);
  Runner runner({loaded().vulkan});
  ggml_context* context = runner.start();
  ggml_tensor* y = ggml_scale_inplace(context, x, 2);
  CHECK(ggml_backend_dev_supports_op(loaded().vulkan, y));
  y->op_params[9] = 1;
  CHECK_FALSE(ggml_backend_dev_supports_op(loaded().vulkan, y));
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, y);
  CHECK(ggml_backend_graph_compute(ggml_backend_sched_get_backend(runner.scheduler(), 0), graph) ==
        GGML_STATUS_FAILED);
  CHECK(take_log().find("could not compute a graph: heddle has no SCALE with these options") !=
        std::string::npos);
}

TEST_CASE("repacked weights read back as they were written, and can be written and viewed") {
  take_log();
  check_repacking(GGML_TYPE_Q4_K);
  CHECK(take_log().find("q4_k/tiled") != std::string::npos);
}

TEST_CASE("so can those of every format", "[.full]") {
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    const bool is_for_weights = type != GGML_TYPE_Q8_1 && type != GGML_TYPE_Q8_K;
    if (is_for_weights && ggml_is_quantized(ggml_type(type))) check_repacking(ggml_type(type));
  }
}

}  // namespace heddle::llama::testing
