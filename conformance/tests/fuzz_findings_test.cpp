// What random op cases and graphs have found, shrunk.
#include "checked_graphs.hpp"
#include "fuzz/specimen.hpp"

using namespace heddle;
using testing::builtins;

namespace {

void check_graph_text(const std::string& text) {
  INFO(text);
  CHECK(detail::saved_graph(builtins(), text, "test", 0)->run(Device::open("reference")) == "");
}

void check_op_text(const std::string& text, const Device& device) {
  INFO(text);
  CHECK(detail::saved_op_case(builtins(), text, "test", 0)->run(device) == "");
}

}  // namespace

TEST_CASE("the check allows a reader to compute a stored value again, unrounded") {
  check_graph_text(R"(graph g(x: f32[2,4], w: q8s/row[3,4]) -> (d, e, y) {
    d = quant.dequantize(w, dtype=bf16)
    e = math.mul(d, 3)
    y = nn.linear(x, e)
  })");
}

TEST_CASE("strides that do not fit among a target's parameters become constants") {
  const Device device = Device::open("reference:rdna3");
  check_op_text(R"(# set strided = true
    graph g(x: f16[2,3,32], w: f32[2,32], w2: q8_0[2,32], w3: gptq8/b8[2,32]) -> (y, y2, y3) {
      y, y2, y3 = nn.linear_triple(x, w, w2, w3)
    })",
                device);
  check_op_text(R"(# set strided = true
    # data table = 0 1
    # data starts = 0 3
    graph g(q: f32[3,2,4], k: mlc_q3[2,2,2,4], v: mlc_q3[2,2,2,4], table: i32[4,2], lengths: i32[4],
            starts: i32[5]) -> (y) {
      y = nn.paged_attention(q, k, v, table, lengths, starts)
    })",
                device);
}
