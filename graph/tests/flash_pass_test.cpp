// The pass `flash-attention`, as text and by what it runs.
#include <algorithm>
#include <cmath>

#include "graphs.hpp"
#include "heddle/ir/detail/fail.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

constexpr const char* kAlways = "flash-attention:threshold=0";
constexpr const char* kHeads = "q: f32[2,2,3,4], k: f32[2,2,5,4], v: f32[2,2,5,6]";
constexpr const char* kScores = "s = linalg.matmul(q, k, transpose_b=true); ";
constexpr const char* kMix = "; p = nn.softmax(z); y = linalg.matmul(p, v)";

/// The nodes have semicolons between them.
std::string attention_graph(const std::string& inputs, std::string nodes,
                            const char* outputs = "y") {
  std::ranges::replace(nodes, ';', '\n');
  return fmt::format("graph g({}) -> ({}) {{\n{}\n}}", inputs, outputs, nodes);
}

/// Also runs both forms. A wrong axis, scale or mask moves these outputs by 0.1 or so.
void check_flash_becomes(const std::string& inputs, const std::string& before,
                         const std::string& after, const Named<HostTensor>& given = {},
                         double tolerance = 1e-5, size_t dispatches = 1) {
  const std::string text = attention_graph(inputs, before);
  INFO(text);
  CHECK(rewritten(text, kAlways) == tidy(attention_graph(inputs, after)));
  const Device device = Device::open("reference");
  const std::vector<double> plain = GraphRun(device, text, {"none"}, given).outputs.at("y");
  const GraphRun flash(device, text, {kAlways}, given);
  CHECK(flash.dispatches == dispatches);
  CHECK(flash.peak_bytes == 4 * (dispatches - 1));
  CHECK(std::ranges::equal(plain, flash.outputs.at("y"),
                           [&](double a, double b) { return std::abs(a - b) <= tolerance; }));
}

void check_stays(const std::string& text, const std::string& reason) {
  INFO(text);
  CHECK(rewritten(text, kAlways) == tidy(text));
  const std::string notes = explained(text, kAlways);
  INFO(notes);
  CHECK((reason.empty() ? notes.empty() : occurrences(notes, reason) == 1));
}

HostTensor noise(const char* type) { return HostTensor::random(parse_type(type), type[4]); }

}  // namespace

TEST_CASE("flash-attention starts above 512 keys, and keeps every operand and attribute") {
  const auto with = [](const char* keys, const char* op) {
    return attention_graph(
        fmt::format("q: f16[1,2,3,8], k: q8s[1,1,{0},8], m: bool[{0}], n: i32[1], s: f32[2]", keys),
        fmt::format("y = {}(q, k, k, m, n, s, causal=bottom_right, window=9, softcap=30, scale=2, "
                    "dtype=f32, batch_invariant=true)",
                    op));
  };
  for (const char* keys : {"512", "t<=512"})
    CHECK(rewritten(with(keys, "nn.attention"), "default") == tidy(with(keys, "nn.attention")));
  for (const char* keys : {"513", "t<=513", "t"})
    CHECK(rewritten(with(keys, "nn.attention"), "default") ==
          tidy(with(keys, "nn.flash_attention")));
  CHECK(explained(with("512", "nn.attention"), "flash-attention") ==
        "y is left as it is, because it has at most 512 keys, and the threshold is 512\n");
  check_error([&] { rewritten(with("4", "nn.attention"), "flash-attention:threshold=-1"); },
              {"threshold is -1"});
}

TEST_CASE("multi-head attention becomes one op on views") {
  check_flash_becomes(
      "q: f32[b,s,16], k: q8s/row[b,ctx,8], m: f32[4,1,ctx]",
      "y = nn.multi_head_attention(q, k, k, m, heads=4, kv_heads=2, causal=top_left)",
      R"(fused {
    q.split = tensor.reshape(q, shape=bxsx4x4)
    q.heads = tensor.transpose(q.split, order=0x2x1x3)
    k.split = tensor.reshape(k, shape=bx_x2x4)
    k.heads = tensor.transpose(k.split, order=0x2x1x3)
    y.heads = nn.flash_attention(q.heads, k.heads, k.heads, m, causal=top_left)
    y.split = tensor.transpose(y.heads, order=0x2x1x3)
    y = tensor.reshape(y.split, shape=bxsx16)
  })",
      {{"q", noise("f32[2,3,16]")}, {"k", noise("q8s/row[2,5,8]")}, {"m", noise("f32[4,1,5]")}});
}

TEST_CASE("spelled-out attention is recognised with any scale, cap and mask") {
  const auto check = [](const std::string& more, const std::string& middle,
                        const std::string& arguments) {
    check_flash_becomes(kHeads + more, kScores + middle + kMix,
                        "y = nn.flash_attention(q, k, v, " + arguments + ")");
  };
  check("", "z = math.mul(s, 0.3)", "scale=0.3");
  check("", "t = math.mul(-3, s); z = math.div(t, 2)", "scale=-1.5");
  check(", m: f32[2,1,5]", "t = math.div(s, 8); z = math.add(m, t)", "mask=m, scale=0.125");
  check(", m: bool[3,5]", "z = math.where(m, s, -inf)", "mask=m, scale=1");
  check("", "t = math.mul(s, 4); u = math.div(t, 2); c = math.tanh(u); z = math.mul(c, 2)",
        "scale=4, softcap=2");
  check_flash_becomes(kHeads,
                      "r = math.mul(q, 3); t = tensor.transpose(k, order=0x1x3x2);"
                      "z = linalg.matmul(r, t); p = nn.softmax(z, axis=3); y = linalg.matmul(p, v)",
                      "y = nn.flash_attention(q, k, v, scale=3)");
  check_flash_becomes(kHeads + std::string(", m: bool[3,5]"),
                      kScores + std::string("z = math.where(m, -inf, s)") + kMix,
                      "fused {; m.added = math.where(m, -inf, 0);"
                      "y = nn.flash_attention(q, k, v, m.added, scale=1); }");
}

TEST_CASE("masks may be several, scaled or bools that are added, and the scale a tensor") {
  const auto check = [](const std::string& more, const std::string& middle,
                        const std::string& block) {
    check_flash_becomes(kHeads + more, kScores + middle + kMix, "fused {;" + block + "; }");
  };
  check(", m: bool[3,5]", "z = math.add(s, m)",
        "m.added = math.mul(1, m, dtype=f32); y = nn.flash_attention(q, k, v, m.added, scale=1)");
  check(", m: f32[5]", "t = math.add(s, m); z = math.mul(t, 2)",
        "m.added = math.mul(2, m, dtype=f32); y = nn.flash_attention(q, k, v, m.added, scale=2)");
  check(", m: f32[3,5], c: bool[5]", "t = math.add(s, m); z = math.where(c, t, -inf)",
        "c.added = math.where(c, 0, -inf); m.sum = math.add(c.added, m, dtype=f32);"
        "y = nn.flash_attention(q, k, v, m.sum, scale=1)");
  check(", c: const f32[1]", "z = math.mul(c, s)",
        "q.scaled = math.mul(q, c, dtype=f32); y = nn.flash_attention(q.scaled, k, v, scale=1)");
  check_flash_becomes(kHeads,
                      "c = math.sqrt(4);" + std::string(kScores) + "z = math.div(s, c)" + kMix,
                      "c = math.sqrt(4); fused {; q.scaled = math.div(q, c, dtype=f32);"
                      "y = nn.flash_attention(q.scaled, k, v, scale=1); }",
                      {}, 1e-5, 2);
}

TEST_CASE("lengths may be derived from names") {
  const Device device = Device::open("reference");
  for (const std::string nodes :
       {"k = tensor.concat(x, x, axis=1); y = nn.multi_head_attention(x, k, k, heads=2)",
        "q = tensor.slice(x, axis=1, start=-1); y = nn.multi_head_attention(q, x, x, heads=2)",
        "q = tensor.reshape(x, shape=bx-1x4); y = nn.multi_head_attention(q, q, q, heads=2)",
        "k = tensor.concat(x, x, axis=1); z = linalg.matmul(k, k, transpose_b=true);"
        "p = nn.softmax(z); y = linalg.matmul(p, k)",
        "k = tensor.reshape(x, shape=-1x4); z = linalg.matmul(k, k, transpose_b=true);"
        "p = nn.softmax(z); y = linalg.matmul(p, k)"}) {
    const std::string text = attention_graph("x: f32[b,t,8]", nodes);
    INFO(text);
    CHECK(occurrences(rewritten(text, "default"), "nn.flash_attention") == 1);
    const Named<HostTensor> given = {{"x", noise("f32[2,3,8]")}};
    CHECK(largest_difference(GraphRun(device, text, {"default"}, given),
                             GraphRun(device, text, {"none"}, given)) < 1e-5);
  }
}

TEST_CASE("quantising first leaves spelled-out attention over many keys for this pass") {
  const auto with = [](int keys) {
    return attention_graph(fmt::format("q: f32[3,8], k: f32[{0},8], v: f32[{0},8]", keys),
                           kScores + std::string("z = math.mul(s, 2)") + kMix);
  };
  CHECK(occurrences(rewritten(with(512), "quantize"), "quant.quantize(") == 4);
  CHECK(rewritten(with(512), "quantize:weights_only") == tidy(with(512)));
  const std::string quantised = rewritten(with(513), "quantize");
  CHECK(occurrences(quantised, "quant.quantize(") == 3);
  CHECK(occurrences(rewritten(quantised, "default"), "nn.flash_attention") == 1);
}

TEST_CASE("spelled-out attention of fewer axes, or other layouts, gets views") {
  const std::string plain = std::string("z = linalg.matmul(q, k, transpose_b=true)") + kMix;
  check_flash_becomes(
      "q: f32[h,s,4], k: f32[t,4], v: f32[1,t,6]", plain, R"(fused {
    q.heads = tensor.reshape(q, shape=1xhxsx4)
    k.heads = tensor.reshape(k, shape=1x1xtx4)
    v.heads = tensor.reshape(v, shape=1x1xtx6)
    y.heads = nn.flash_attention(q.heads, k.heads, v.heads, scale=1)
    y = tensor.reshape(y.heads, shape=-1xsx6)
  })",
      {{"q", noise("f32[2,3,4]")}, {"k", noise("f32[5,4]")}, {"v", noise("f32[1,5,6]")}});
  check_flash_becomes(
      "q: f32[1,2,3,4], k: f32[1,5,2,4], v: f32[1,2,5,6]",
      std::string("t = tensor.transpose(k, order=0x2x3x1); z = linalg.matmul(q, t)") + kMix,
      "fused {; k.rows = tensor.transpose(k, order=0x2x1x3);"
      "y = nn.flash_attention(q, k.rows, v, scale=1); }");
  check_flash_becomes("q: f32[3,4], k: f32[4,5], v: f32[6,5]",
                      "z = linalg.matmul(q, k); p = nn.softmax(z);"
                      "y = linalg.matmul(p, v, transpose_b=true)",
                      R"(fused {
    q.heads = tensor.reshape(q, shape=1x1x3x4)
    k.rows = tensor.transpose(k, order=1x0)
    k.heads = tensor.reshape(k.rows, shape=1x1x5x4)
    v.rows = tensor.transpose(v, order=1x0)
    v.heads = tensor.reshape(v.rows, shape=1x1x5x6)
    y.heads = nn.flash_attention(q.heads, k.heads, v.heads, scale=1)
    y = tensor.reshape(y.heads, shape=3x6)
  })");
}

TEST_CASE("spelled-out attention keeps its output's type, and f32 weights") {
  const std::string halves = "q: f16[1,2,3,4], k: f16[1,1,5,4], v: f16[1,1,5,6]";
  const std::string wide = "z = linalg.matmul(q, k, transpose_b=true, dtype=f32)";
  check_flash_becomes(halves, wide + kMix,
                      "fused {; q.f32 = math.cast(q, dtype=f32);"
                      "y = nn.flash_attention(q.f32, k, v, scale=1); }");
  // Five weights that sum to 1 are each rounded to f16, and the values are below 1.
  check_flash_becomes(halves,
                      wide + "; p = nn.softmax(z, dtype=f16); y = linalg.matmul(p, v, dtype=f32)",
                      "y = nn.flash_attention(q, k, v, scale=1, dtype=f32)", {}, 0x1p-11);
}

TEST_CASE("what only looks like attention stays") {
  const auto with = [](const std::string& more, const std::string& middle, const char* outputs) {
    return attention_graph(kHeads + more, kScores + middle + kMix, outputs);
  };
  check_stays(with("", "z = math.mul(s, 2)", "y, p"), "'p' has another use");
  check_stays(with("", "z = math.mul(s, 2); e = math.exp(s)", "y, e"), "'s' has another use");
  check_stays(with("", "z = math.add(s, s)", "y"), "'s' has another use");
  check_stays(with(", m: f32[7,1,1,1,5]", "z = math.add(s, m)", "y"), "another shape");
  check_stays(with("", "fused {; t = math.mul(s, 2); z = math.mul(t, 2); }", "y"), "fused block");
  const std::string stranger = "'z' is not a matmul's result with only scales";
  check_stays(with("", "z = math.div(2, s)", "y"), stranger);
  check_stays(with("", "z = math.div(s, 0)", "y"), stranger);
  check_stays(with(", c: f32[5]", "z = math.mul(s, c)", "y"), stranger);
  check_stays(with("", "z = math.cast(s, dtype=f32); z2 = math.relu(z)", "y, z2"), "another use");
  check_stays(with(", m: bool[5]", "z = math.where(m, s, -1e9)", "y"), stranger);
  check_stays(with(", m: f32[5]", "t = math.add(s, m); z = math.mul(t, -2)", "y"), stranger);
  check_stays(attention_graph(kHeads, kScores + std::string("p = nn.softmax(s, axis=2);") +
                                          "y = linalg.matmul(p, v)"),
              "");
  check_stays(attention_graph("q: f32[2,2,3,4], k: f32[1,2,5,4], v: f32[1,2,5,4]",
                              kScores + std::string("z = math.mul(s, 2)") + kMix),
              "[B,H,S,D]");
  check_stays(attention_graph(
                  "q: f32[1,1,3,4], k: state f32[1,1,1,4], v: f32[1,1,1,4], x: f32[1,1,4], "
                  "at: i32[1]",
                  kScores + std::string("d = nn.cache_write(k, x, at); z = math.mul(s, 2)") + kMix),
              "'k' is updated on the way");
}

TEST_CASE("at 4096 by 4096 memory falls at least 20-fold, and then grows with the length") {
  for (const char* id : {"reference:portable", "reference:sm_80"}) {
    const Device device = Device::open(id);
    for (const std::string element : {"f16", "f32"}) {
      const auto peak = [&](int length, const char* pass) {
        const std::string type = fmt::format("{}[1,1,{},64]", element, length);
        const Graph graph = parse_graph(
            attention_graph("x: " + type, "y = nn.attention(x, x, x, causal=true)"), ops());
        return CompiledGraph(device, ops(), graph, {.passes = {pass}})
            .bind({{"x", Tensor::allocate(device, parse_type(type))}})
            .peak_bytes;
      };
      INFO(id << ", " << element);
      const uint64_t scores = peak(4096, "none");
      const uint64_t flash = peak(4096, "default");
      CHECK(scores == 4096 * 4096 * 4);
      CHECK(20 * flash <= scores);
      CHECK(peak(8192, "default") <= 2 * flash);
    }
  }
}
