// Random graphs of views that alias and are written in place, against ggml's CPU back end.
#include <algorithm>
#include <array>
#include <random>

#include "harness.hpp"
#include "testing/support.hpp"

namespace heddle::llama::testing {
namespace {

/// Every tensor in its pool is a whole [4,4,6], and any may be read or written again.
class RandomGraph {
 public:
  RandomGraph(ggml_backend_dev_t device, uint32_t seed) : runner_({device}), random_(seed) {
    pool_ = {stored_.add(GGML_TYPE_F32, {4, 4, 6}), stored_.add(GGML_TYPE_F32, {4, 4, 6})};
    stored_.place(device, GGML_BACKEND_BUFFER_USAGE_ANY);
    context_ = runner_.start();
    pool_.push_back(ggml_scale(context_, runner_.input(GGML_TYPE_F32, {4, 4, 6}), 0.5));
  }

  std::vector<float> run() {
    for (int step = 0; step < 10; ++step) runner_.add(next());
    std::vector<float> all =
        runner_.run({ggml_add(context_, pool_.back(), pool_[2 + below(pool_.size() - 2)])});
    for (const ggml_tensor* cache : {pool_[0], pool_[1]})
      std::ranges::copy(values_of(cache), std::back_inserter(all));
    return all;
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  /// A [2,2,3], with gaps, in any order, or with rows that overlap.
  ggml_tensor* part_of(ggml_tensor* whole, bool is_written) {
    const std::array<std::array<size_t, 2>, 5> strides = {
        {{4, 16}, {2, 4}, {16, 4}, {3, 7}, {1, 2}}};
    const auto [down, deep] = strides.at(below(is_written ? 4 : 5));
    ggml_tensor* part = ggml_view_3d(context_, whole, 2, 2, 3, 4 * down, 4 * deep, 4 * below(50));
    return below(3) == 0 ? ggml_transpose(context_, part) : part;
  }

  ggml_tensor* next() {
    const size_t first = below(pool_.size());
    ggml_tensor* a = pool_[first];
    ggml_tensor* b = pool_[(first + 1 + below(pool_.size() - 1)) % pool_.size()];
    ggml_context* c = context_;
    const auto pooled = [&](ggml_tensor* made) { return pool_.emplace_back(made); };
    const std::vector<std::function<ggml_tensor*()>> steps = {
        [&] { return pooled(ggml_add(c, a, b)); },
        [&] { return pooled(ggml_cont(c, ggml_transpose(c, a))); },
        [&] { return pooled(ggml_repeat(c, ggml_cont(c, part_of(a, false)), b)); },
        [&] { return pooled(ggml_mul_mat(c, a, ggml_tanh(c, b))); },
        [&] { return pooled(ggml_cpy(c, a, ggml_dup_tensor(c, b))); },
        [&] { return ggml_sub_inplace(c, a, b); },
        [&] { return ggml_cpy(c, ggml_transpose(c, b), a); },
        [&] { return ggml_cpy(c, part_of(b, false), part_of(a, true)); },
        [&] {
          ggml_tensor* ids = runner_.input(GGML_TYPE_I32, {2}, {3, int32_t(below(3))});
          return ggml_set_rows(c, a, ggml_view_3d(c, b, 4, 2, 6, 16, 64, 16), ids);
        }};
    return steps[below(steps.size())]();
  }

  Stored stored_;
  Runner runner_;
  std::mt19937 random_;
  ggml_context* context_;
  std::vector<ggml_tensor*> pool_;
};

void check_random_graphs(ggml_backend_dev_t device, uint32_t first, uint32_t count) {
  for (uint32_t seed = first; seed < first + count; ++seed) {
    take_log();
    const std::vector<float> got = RandomGraph(device, seed).run();
    const std::string log = take_log();
    INFO("seed " << seed << "\n" << log);
    CHECK(log.find("dispatches") != std::string::npos);
    CHECK(relative_error(got, RandomGraph(loaded().cpu, seed).run()) < 1e-10);
  }
}

}  // namespace

TEST_CASE("views that alias give what they give on the CPU") {
  check_random_graphs(loaded().vulkan, 0, 20);
}

TEST_CASE("an output may have the place of one that is dead") {
  const auto result_on = [](ggml_backend_dev_t device) {
    Runner runner({device});
    ggml_context* c = runner.start();
    ggml_tensor* x = runner.input(GGML_TYPE_F32, {8, 8});
    ggml_set_output(x);
    ggml_tensor* copy = ggml_cpy(c, ggml_tanh(c, x), ggml_dup_tensor(c, x));
    ggml_tensor* y = copy;
    std::vector<ggml_tensor*> outputs;
    for (int step = 0; step < 3; ++step) outputs.push_back(y = ggml_mul_mat(c, y, x));
    const std::vector<float> values = runner.run(outputs);
    CHECK(std::ranges::count(outputs, copy->data, &ggml_tensor::data) == 1);
    return values;
  };
  CHECK(relative_error(result_on(loaded().vulkan), result_on(loaded().cpu)) < 1e-10);
}

TEST_CASE("so do many more, and on the simulator", "[.full]") {
  check_random_graphs(loaded().vulkan, 100, 120);
  check_random_graphs(loaded().cuda, 300, 15);
}

}  // namespace heddle::llama::testing
