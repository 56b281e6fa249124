// Large calls are checked by samples, which must say what the whole reference would.
#include <algorithm>
#include <cmath>

#include "checked_graphs.hpp"
#include "heddle/conformance/detail/expectation.hpp"
#include "heddle/conformance/detail/valid_indices.hpp"
#include "heddle/registry/picks.hpp"

using namespace heddle;
using testing::builtins;
using testing::occurrences;

namespace {

/// Its rule claims that any call costs twice what is computed whole.
OpEntry always_sampled(OpEntry op) {
  const auto* own = op.reference.target<SampledReference>();
  if (own == nullptr) return op;
  const auto dear = [rule = own->excerpt](const ExcerptRequest& request) {
    Excerpt excerpt = rule(request);
    excerpt.terms = (int64_t{1} << 29) / request.call.outputs[request.output].count();
    return excerpt;
  };
  op.reference = SampledReference{own->whole, dear};
  return op;
}

/// A sample of these ops' own cases would leave nothing out.
const Named<Case> kWithManyRows = {
    {"math.top_k", {"many rows", {{"x", "f32[20,9]"}}, {{"k", "3"}}}},
    {"nn.rms_norm", {"many rows", {{"x", "f32[20,9]"}, {"weight", "f32[9]"}}}},
    {"nn.cache_write",
     {"many pages",
      {{"cache", "f16[40,2,1,4]"},
       {"x", "f32[3,1,4]"},
       {"slots", "i32[3]", data::values({45, -1, 18})}}}},
};

/// Says how many of the outputs were sampled.
int check_samples_agree(const OpEntry& op, const Case& definition) {
  Named<HostTensor> inputs;
  Named<TensorType> types;
  for (const Case::Input& input : definition.inputs) {
    inputs.emplace(input.name,
                   make_input(input.name, parse_type(input.type), input.data, definition.sizes, 0));
    types.emplace(input.name, parse_type(input.type));
  }
  const OpCall call = op.resolve(types, definition.attributes);
  const std::vector<detail::Expectation> wholes = detail::expectations(op, call, inputs);
  const std::vector<detail::Expectation> samples =
      detail::expectations(always_sampled(op), call, inputs);
  for (auto& [name, type] : types) type = inputs.at(name).type();
  const std::vector<Expected> worst_cases =
      op.reference(op.resolve(types, op.with_sizes(call.attributes, definition.sizes)), inputs);
  int sampled = 0;
  for (size_t output = 0; output < samples.size(); ++output) {
    if (!samples[output].sample) continue;
    ++sampled;
    const std::vector<int64_t> places =
        places_of(*samples[output].sample, samples[output].type.shape);
    REQUIRE(places.size() == samples[output].expected.values.size());
    const Expected& all = wholes[output].expected;
    const std::vector<double> decoded = all.bytes ? all.bytes->values() : std::vector<double>();
    const double loose = detail::largest_magnitude(samples[output].expected.values) / 32;
    int64_t differing = 0;
    for (size_t i = 0; i < places.size(); ++i) {
      const Estimate part = samples[output].expected.values[i];
      const Estimate whole = all.bytes ? Estimate(decoded[places[i]]) : all.values[places[i]];
      // An allowance that goes by an operand's largest value is smaller for a part of it.
      const bool is_near = !(part.error > 4 * whole.error) && !(4 * part.error < whole.error);
      // That value also decides which bounds are measured, and those are only less than the worst
      // case.
      const double worst = all.bytes ? 0 : worst_cases[output].values[places[i]].error;
      const bool same =
          part.value == whole.value && (is_near || (worst > loose && part.error <= worst));
      differing += same || (std::isnan(part.value) && std::isnan(whole.value)) ? 0 : 1;
    }
    CHECK(differing == 0);
  }
  return sampled;
}

}  // namespace

TEST_CASE("each op's excerpts give the values and the bounds of its whole reference") {
  for (const auto& [id, op] : builtins().ops()) {
    if (op.reference.target<SampledReference>() == nullptr) {
      CHECK(op.category == "quant");
      continue;
    }
    int sampled = 0;
    std::vector<Case> cases = op.cases();
    if (kWithManyRows.contains(id)) cases.push_back(kWithManyRows.at(id));
    for (const Case& definition : cases) {
      INFO(id << ": " << definition.name);
      sampled += check_samples_agree(op, definition);
    }
    INFO(id);
    CHECK(sampled > 0);
  }
}

TEST_CASE("a graph is sampled through the values that it does not store") {
  Registry registry;
  for (const auto& entry : builtins().ops()) registry.add(always_sampled(entry.second));
  const testing::Sample sample(R"(graph g(x: f32[24,64], w: q4_0[48,64], b: f32[48]) -> (y) {
    d = quant.dequantize(w)
    h = linalg.matmul(x, d, transpose_b=true)
    s = math.add(h, b)
    r = tensor.reshape(s, shape=24x4x12)
    y = math.mul(r, r)
  })",
                               {}, registry);
  const Device device = Device::open("reference");
  CHECK(std::ranges::count(sample.passes(device).sampled, "y") == 1);

  Graph wrong = sample.graph;
  wrong.nodes[2].op = "math.sub";
  PassManager(registry, device.target()).run(wrong, {"default"});
  CHECK(check_graph(device, registry, sample.graph, wrong, sample.inputs).value == "y");
}

TEST_CASE("a large product is judged by a sample that reaches its corners") {
  const OpEntry& op = builtins().find("nn.linear");
  const HostTensor x = HostTensor::random(parse_type("f16[2048,256]"), 1);
  const HostTensor w = HostTensor::random(parse_type("q4_0[16384,256]"), 2);
  const detail::Expectation y = detail::expectations(
      op, op.resolve({{"x", x.type()}, {"w", w.type()}}, {}), {{"x", x}, {"w", w}})[0];
  REQUIRE(y.sample);
  CHECK(y.count() < y.type.count() / 50);
  CHECK(y.why_inconclusive().empty());

  // Only the last value is wrong, and the mismatch names its place in the whole.
  std::vector<std::byte> bytes(2 * y.type.count());
  const std::vector<int64_t> places = places_of(*y.sample, y.type.shape);
  for (size_t i = 0; i + 1 < places.size(); ++i) {
    const uint32_t bits = to_bits(f16, y.expected.values[i].value);
    bytes[2 * places[i]] = std::byte(bits);
    bytes[2 * places[i] + 1] = std::byte(bits >> 8);
  }
  const Comparison result = y.compare({y.type, {std::move(bytes)}});
  CHECK(result.mismatches == 1);
  CHECK(occurrences(result.first_mismatch, "index [2047,16383]") == 1);
}

TEST_CASE("a large cache is checked where it is written, and must not change elsewhere") {
  const OpEntry& op = builtins().find("nn.cache_write");
  const HostTensor cache = HostTensor::random(parse_type("q8_0[2048,16,1,128]"), 1);
  const HostTensor x = HostTensor::random(parse_type("f32[1,1,128]"), 2);
  const auto writing_to = [&](double slot) {
    return Named<HostTensor>{
        {"cache", cache}, {"x", x}, {"slots", data::values({slot})(parse_type("i32[1]"), 0)}};
  };
  const OpCall call =
      op.resolve({{"cache", cache.type()}, {"x", x.type()}, {"slots", parse_type("i32[1]")}}, {});
  const detail::Expectation expected = detail::expectations(op, call, writing_to(20000))[0];
  REQUIRE(expected.sample);
  const HostTensor right = *expected_outputs(op, call, writing_to(20000))[0].bytes;
  CHECK(expected.compare(right).passed());
  CHECK_FALSE(expected.compare(cache).passed());

  int64_t unsampled = 0;
  while (place_in((*expected.sample)[0], unsampled) >= 0) ++unsampled;
  Named<HostTensor> stray = writing_to(double(16 * unsampled));
  stray.at("cache") = right;
  CHECK(occurrences(expected.compare(*expected_outputs(op, call, stray)[0].bytes).first_mismatch,
                    "should not change") == 1);
}

TEST_CASE("picks of any format decode as the whole does, and large random ones are like small") {
  for (const char* element : {"q4_0", "q6_k", "mxfp4", "q8s", "q4a/col", "e4m3/b16x32/native",
                              "q4s/b32/f16/u32:1", "awq/b128", "gptq4/b128/g_idx"}) {
    INFO(element);
    const HostTensor tensor = HostTensor::random({parse_element(element), {4400, 512}}, 0);
    const std::vector<double> all = tensor.values();
    const Picks picks = {{4399, 0, 17, 17, 18, 2500}, {0, 33, 300, 511}};
    std::vector<double> wanted;
    for (const int64_t place : places_of(picks, tensor.type().shape)) wanted.push_back(all[place]);
    CHECK(take(tensor, picks).values() == wanted);

    double squares = 0;
    for (const double value : std::span(all).last(100 * 512)) squares += value * value;
    // Uniform values in [-1, 1) have a mean square of a third.
    CHECK(std::abs(squares / (100 * 512) - 1.0 / 3) < 0.1);
  }
}

TEST_CASE("a graph's indices are valid ones, also behind a view") {
  const Graph graph = parse_graph(
      R"(graph g(t: f32[9,4], small: f32[5,4], ids: i32[2,3], q: f32[7,2,8], k: f16[6,4,1,8],
      table: i32[6], kv_len: i32[2], q_start: i32[3]) -> (a, b, y) {
    a = nn.embedding(t, ids)
    b = nn.embedding(small, ids)
    pages = tensor.reshape(table, shape=2x3)
    y = nn.paged_attention(q, k, k, pages, kv_len, q_start)
  })",
      builtins());
  Named<std::vector<double>> indices = detail::valid_indices(graph, builtins(), 0);
  CHECK(std::ranges::min(indices.at("ids")) == 0);
  CHECK(std::ranges::max(indices.at("ids")) == 4);
  CHECK(std::ranges::is_permutation(indices.at("table"), std::vector<double>{0, 1, 2, 3, 4, 5}));
  CHECK(indices.at("kv_len") == std::vector<double>{12, 12});
  CHECK(indices.at("q_start") == std::vector<double>{0, 3, 7});
}
