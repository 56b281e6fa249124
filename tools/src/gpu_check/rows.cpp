#include "rows.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace heddle::tools {
namespace {

/// Up to `most` numbers below `size`, from the first to the last. The gaps follow no tile's size.
std::vector<int64_t> spread_over(int64_t size, int64_t most) {
  const int64_t count = std::min(size, most);
  std::vector<int64_t> picks = {0};
  for (int64_t i = 1; i < count; ++i) picks.push_back(i * (size - 1) / (count - 1));
  return picks;
}

std::vector<int64_t> run_of(int64_t first, int64_t count) {
  std::vector<int64_t> run;
  for (int64_t i = 0; i < count; ++i) run.push_back(first + i);
  return run;
}

/// Names the operands, and samples the outputs where 16 rows meet 48 columns.
Row product(Row row, const char* left, const char* right, int64_t m, int64_t n, int64_t k) {
  row.name += fmt::format(" {}×{}×{}", m, n, k);
  row.operands[0].name = left;
  row.operands[0].type.shape = {m, k};
  row.operands[1].name = right;
  row.operands[1].type.shape = {n, k};
  row.operands[1].is_weight = true;
  row.operations = 2.0 * double(m) * double(n) * double(k);
  row.is_product = true;

  const std::vector<int64_t> down = spread_over(m, 16);
  const std::vector<int64_t> across = spread_over(n, 48);
  Sample& sample = row.samples.emplace_back(Sample{.attributes = row.attributes});
  sample.inputs[left] = {{int64_t(down.size()), k}, down};
  sample.inputs[right] = {{int64_t(across.size()), k}, across};
  for (const int64_t i : down) {
    for (const int64_t j : across) sample.outputs.push_back(i * n + j);
  }
  return row;
}

Row linear(std::string_view format, int64_t m, int64_t n, int64_t k) {
  return product({fmt::format("linear {}", format),
                  "nn.linear",
                  {{.type = {f16}}, {.type = {parse_element(format)}}}},
                 "x", "w", m, n, k);
}

Row matmul(Scalar type, int64_t size) {
  const RowOperand operand{.type = {type}, .largest = is_float(type) ? 1.0 : 127.0};
  return product({"matmul " + to_string(Element(type)),
                  "linalg.matmul",
                  {operand, operand},
                  {{"transpose_b", "true"}}},
                 "a", "b", size, size, size);
}

Row attention(std::string_view name, const AttentionSizes& sizes) {
  const auto [batch, heads, kv_heads, queries, keys, width, causal] = sizes;
  const TensorType cache{f16, {batch, kv_heads, keys, width}};
  Row row{
      fmt::format("{}, {}×{} heads on {}, D {}, {} keys", name, batch, heads, kv_heads, width,
                  keys),
      "nn.flash_attention",
      // Large queries let a few keys stand out. An even mean of values would be lost in its bound.
      {{"q", {f16, {batch, heads, queries, width}}, false, 8}, {"k", cache}, {"v", cache}},
      {{"causal", causal ? "true" : "false"}}};
  row.operations = double(4 * batch * heads * queries * keys * width) / (causal ? 2 : 1);
  row.attention = sizes;
  for (const int64_t line : spread_over(batch * heads * queries, 12)) {
    const int64_t seen = causal ? line % queries + 1 : keys;
    const int64_t kv_head = line / queries / (heads / kv_heads);
    const Sample::Part visible{{1, 1, seen, width}, run_of(kv_head * keys, seen)};
    row.samples.push_back({{{"q", {{1, 1, 1, width}, {line}}}, {"k", visible}, {"v", visible}},
                           {},
                           run_of(line * width, width)});
  }
  return row;
}

/// The same work for one query a sequence, on pages of 16 tokens that lie scattered.
Row paged_decode(const AttentionSizes& sizes) {
  constexpr int64_t kPage = 16;
  const int64_t entries = sizes.keys / kPage;
  const int64_t pages = sizes.batch * entries;
  // The factor is a prime, so no page is named twice.
  const auto page_at = [pages](int64_t entry) { return entry * 7919 % pages; };
  const TensorType cache{f16, {pages, kPage, sizes.kv_heads, sizes.width}};
  const auto indices = [](const char* name, Shape shape, std::function<double(int64_t)> value) {
    return RowOperand{name, {i32, std::move(shape)}, false, 0, data::by_index(std::move(value))};
  };
  Row row = attention("paged decode", sizes);
  row.op = "nn.paged_attention";
  row.operands[0].type.shape = {sizes.batch, sizes.heads, sizes.width};
  row.operands = {row.operands[0],
                  {"k", cache, true},
                  {"v", cache, true},
                  indices("page_table", {sizes.batch, entries}, page_at),
                  indices("kv_len", {sizes.batch}, [keys = sizes.keys](int64_t) { return keys; }),
                  indices("q_start", {sizes.batch + 1}, [](int64_t i) { return i; })};
  for (Sample& sample : row.samples) {
    Sample::Part& keys = sample.inputs["k"];
    keys.shape = {1, sizes.keys, 1, sizes.width};
    for (int64_t& line : keys.lines) {
      const int64_t key = line % sizes.keys;
      const int64_t matrix = line / sizes.keys;
      const int64_t page = page_at(matrix / sizes.kv_heads * entries + key / kPage);
      line = (page * kPage + key % kPage) * sizes.kv_heads + matrix % sizes.kv_heads;
    }
    sample.inputs["v"] = keys;
    sample.inputs["q"].shape = {1, 1, sizes.width};
    sample.indices = {{"page_table", data::values({0})({i32, {1, 1}}, 0)},
                      {"kv_len", data::values({double(sizes.keys)})({i32, {1}}, 0)},
                      {"q_start", data::values({0, 1})({i32, {2}}, 0)}};
  }
  return row;
}

}  // namespace

std::vector<Row> benchmark_rows(bool reduced) {
  const auto size = [&](int64_t full, int64_t small) { return reduced ? small : full; };
  const int64_t heads = size(32, 4);
  const int64_t kv_heads = size(8, 1);
  const int64_t tokens = size(16384, 64);

  std::vector<Row> rows;
  for (const int64_t m : {int64_t{1}, int64_t{16}, size(512, 64)}) {
    for (const char* format : {"q4_0", "q4s/b128/f16"})
      rows.push_back(linear(format, m, size(8192, 128), size(8192, 256)));
  }
  for (const Scalar type : {f16, i8}) rows.push_back(matmul(type, size(4096, 128)));
  rows.push_back(attention("prefill", {1, heads, kv_heads, tokens, tokens, 128, false}));
  rows.push_back(attention("causal prefill", {1, heads, kv_heads, tokens, tokens, 128, true}));
  rows.push_back(paged_decode({size(64, 2), heads, kv_heads, 1, size(4096, 256), 128, false}));
  return rows;
}

}  // namespace heddle::tools
