// Layers of a transformer, built as llama.cpp builds them.
#include <numeric>
#include <regex>

#include "harness.hpp"
#include "testing/support.hpp"

namespace heddle::llama::testing {
namespace {

constexpr int64_t kHead = 32, kHeads = 4, kWidth = kHead * kHeads, kSlots = 128;

class Layer {
 public:
  explicit Layer(ggml_backend_dev_t device) {
    for (ggml_tensor*& weight : weights_) weight = stored_.add(GGML_TYPE_F16, {kWidth, kWidth});
    norm_ = stored_.add(GGML_TYPE_F32, {kWidth});
    for (ggml_tensor*& cache : caches_) cache = cached_.add(GGML_TYPE_F16, {kWidth, kSlots});
    stored_.place(device, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    cached_.place(device, GGML_BACKEND_BUFFER_USAGE_ANY);
  }

  ggml_tensor* operator()(Runner& runner, ggml_context* c, ggml_tensor* x, ggml_tensor* places,
                          ggml_tensor* mask) const {
    const auto normalised = [&](ggml_tensor* rows) {
      return ggml_mul(c, ggml_rms_norm(c, rows, 1e-5), norm_);
    };
    const auto heads = [&](int weight, ggml_tensor* rows) {
      return ggml_rope(
          c,
          ggml_reshape_3d(c, ggml_mul_mat(c, weights_.at(weight), rows), kHead, kHeads, x->ne[1]),
          places, kHead, 0);
    };
    const auto by_head = [&](ggml_tensor* cache) {
      return ggml_permute(
          c, ggml_view_3d(c, cache, kHead, kHeads, mask->ne[0], 2 * kHead, cache->nb[1], 0), 0, 2,
          1, 3);
    };
    ggml_tensor* rows = normalised(x);
    ggml_tensor* q = heads(0, rows);
    runner.add(q);
    runner.add(
        ggml_set_rows(c, caches_[0], ggml_reshape_2d(c, heads(1, rows), kWidth, x->ne[1]), places));
    runner.add(ggml_set_rows(c, caches_[1], ggml_mul_mat(c, weights_[2], rows), places));
    ggml_tensor* seen = ggml_flash_attn_ext(c, ggml_permute(c, q, 0, 2, 1, 3), by_head(caches_[0]),
                                            by_head(caches_[1]), mask, 0.01, 0, 0);
    x = ggml_add(c, ggml_mul_mat(c, weights_[3], ggml_reshape_2d(c, seen, kWidth, x->ne[1])), x);
    rows = normalised(x);
    ggml_tensor* gated = ggml_swiglu_split(c, ggml_mul_mat(c, weights_[4], rows),
                                           ggml_mul_mat(c, weights_[5], rows));
    return ggml_add(c, ggml_mul_mat(c, weights_[6], gated), x);
  }

 private:
  Stored stored_, cached_;
  std::array<ggml_tensor*, 7> weights_;
  std::array<ggml_tensor*, 2> caches_;
  ggml_tensor* norm_;
};

class Model {
 public:
  /// A layer on each.
  explicit Model(std::vector<ggml_backend_dev_t> devices)
      : layers_(devices.begin(), devices.end()),
        runner_(devices[0] == devices.back() ? std::vector{devices[0]} : devices) {}

  std::vector<float> step(int32_t first, int32_t tokens, int64_t keys) {
    ggml_context* context = runner_.start();
    std::vector<int32_t> slots(tokens);
    std::iota(slots.begin(), slots.end(), first);
    ggml_tensor* x = runner_.input(GGML_TYPE_F32, {kWidth, tokens});
    ggml_tensor* places = runner_.input(GGML_TYPE_I32, {tokens}, slots);
    ggml_tensor* mask =
        ggml_cast(context, runner_.input(GGML_TYPE_F32, {keys, tokens}), GGML_TYPE_F16);
    for (const Layer& layer : layers_) x = layer(runner_, context, x, places, mask);
    return runner_.run({x});
  }

  ggml_backend_sched_t scheduler() const { return runner_.scheduler(); }

 private:
  std::vector<Layer> layers_;
  Runner runner_;
};

/// What llama.cpp's tests allow a product.
constexpr double kMostError = 5e-4;

int dispatches_of_a_token(size_t layers) {
  Model(std::vector(layers, loaded().vulkan)).step(0, 1, 32);
  const std::string log = take_log();
  std::smatch found;
  REQUIRE(std::regex_search(log, found, std::regex(R"((\d+) dispatches)")));
  return std::stoi(found[1]);
}

}  // namespace

TEST_CASE("a new token count, cache length or offset needs no new graph") {
  Model model({loaded().vulkan, loaded().vulkan});
  Model reference({loaded().cpu, loaded().cpu});
  take_log();
  CHECK(relative_error(model.step(0, 20, 64), reference.step(0, 20, 64)) < kMostError);
  CHECK(take_log().find("graph ggml") != std::string::npos);
  // One count is also the size of a head.
  for (const auto [first, tokens, keys] : {std::array{20, 23, 96}, {43, 32, 96}, {5, 17, 64}}) {
    CHECK(relative_error(model.step(first, tokens, keys), reference.step(first, tokens, keys)) <
          kMostError);
    const std::string log = take_log();
    INFO(log);
    CHECK(log.find("graph ggml") == std::string::npos);
    CHECK(log.find("compiled") == std::string::npos);
  }
}

TEST_CASE("a layer decodes in eight dispatches") {
  take_log();
  const int fewer = dispatches_of_a_token(2);
  CHECK(dispatches_of_a_token(3) - fewer <= 8);
}

TEST_CASE("layers can be split among devices") {
  Model model({loaded().vulkan, loaded().cuda});
  Model reference({loaded().cpu, loaded().cpu});
  for (const int32_t first : {0, 1, 2})
    CHECK(relative_error(model.step(first, 1, 32), reference.step(first, 1, 32)) < kMostError);
  CHECK(ggml_backend_sched_get_n_splits(model.scheduler()) >= 2);
}

TEST_CASE("a callback sees the operands of the node that it asks for") {
  const auto operands_on = [](ggml_backend_dev_t device) {
    std::vector<float> seen;
    Model model({device});
    const auto look = [](ggml_tensor* node, bool is_asking, void* all) {
      if (!is_asking)
        std::ranges::copy(values_of(node->src[1]),
                          std::back_inserter(*static_cast<std::vector<float>*>(all)));
      return node->op == GGML_OP_MUL_MAT;
    };
    ggml_backend_sched_set_eval_callback(model.scheduler(), look, &seen);
    model.step(0, 1, 32);
    return seen;
  };
  const std::vector<float> expected = operands_on(loaded().cpu);
  CHECK(expected.size() == 7 * kWidth);
  CHECK(relative_error(operands_on(loaded().vulkan), expected) < kMostError);
}

}  // namespace heddle::llama::testing
