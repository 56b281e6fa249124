// What random op cases and graphs have found, shrunk.
#include "checked_graphs.hpp"
#include "fuzz/fuzz_case.hpp"
#include "heddle/ir/detail/fail.hpp"

using namespace heddle;
using testing::builtins;

namespace {

void check_graph_text(const std::string& text, const Device& device = Device::open("reference")) {
  INFO(text);
  const std::string wrong = detail::saved_graph(builtins(), text, "test", 0)->run(device);
  INFO(wrong);
  CHECK(wrong.empty());
}

void check_op_text(const std::string& text, const Device& device, uint64_t seed = 0) {
  INFO(text);
  const std::string wrong = detail::saved_op_case(builtins(), text, "test", seed)->run(device);
  INFO(wrong);
  CHECK(wrong.empty());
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

TEST_CASE("references allow a device to fuse the product that decodes a value with a sum") {
  testing::on_each_device([](const Device& device) {
    check_graph_text(R"(# data logits = 190 200
      graph g(a: q8s/row[4,64], b: f32[4,64], logits: q8s/row[16,2]) -> (y, z, p) {
        y = math.add(a, b)
        d = quant.dequantize(a)
        z = math.sub(d, b)
        p = nn.softmax(logits)
      })",
                     device);
    check_op_text(R"(# data a = -3 6
      graph g(a: q2_k[4,256], b: f32[4,256]) -> (y) {
        y = math.add(a, b)
      })",
                  device);
  });
}

TEST_CASE("the reference of paged attention knows what a quantised q may be rounded to") {
  for (const std::string attribute : {"precision=fast", "dtype=f16"}) {
    for (const std::string schedule : {"0", "1", "2"}) {
      check_op_text(fmt::format(R"(# set schedule = {}
        # data q = -4 4
        # data table = 0 1
        # data lengths = 8 9
        # data starts = 0 40
        graph g(q: q8s/row[40,2,16], k: q8s/row[2,4,1,16], table: i32[3,2], lengths: i32[3],
                starts: i32[4]) -> (y) {{
          y = nn.paged_attention(q, k, k, table, lengths, starts, {})
        }})",
                                schedule, attribute),
                    Device::open("reference:sm_80"));
    }
  }
}

TEST_CASE("small pages, strided, do not crash lavapipe") {
  const std::optional<Device> device = testing::try_open("vulkan");
  if (!device) return;
  check_op_text(R"(# set strided = true
    # set schedule = 65
    # data page_table = -1 25
    # data q_start = 0 2
    graph g(q: f16[2,1,64], k: f16[2,2,1,64], v: f16[2,2,1,24], page_table: i32[1,2],
            kv_len: i32[1], q_start: i32[2]) -> (y) {
      y = nn.paged_attention(q, k, v, page_table, kv_len, q_start)
    })",
                *device, 457);
}
