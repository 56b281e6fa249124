#include "rows.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/support/strings.hpp"

namespace heddle::tools {
namespace {

/// Names the operands, and gives them their shapes.
Row product(Row row, const char* left, const char* right, int64_t m, int64_t n, int64_t k) {
  row.name += fmt::format(" {}×{}×{}", m, n, k);
  row.operands[0].name = left;
  row.operands[0].type.shape = {m, k};
  row.operands[1].name = right;
  row.operands[1].type.shape = {n, k};
  row.operands[1].is_weight = true;
  row.operations = 2.0 * double(m) * double(n) * double(k);
  row.is_product = true;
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

/// With a scale a row, which fp8 matrix units can take.
Row fp8_matmul(int64_t size) {
  const RowOperand operand{.type = {parse_element("e4m3/row/native")}};
  return product({"matmul e4m3",
                  "linalg.matmul",
                  {operand, operand},
                  {{"transpose_b", "true"}, {"precision", "fast"}}},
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
  return row;
}

std::vector<Row> swept_linears() {
  std::vector<Row> rows;
  for (const char* format : {"q4_0", "q8_0", "q4_k", "q4s/b128/f16", "f16"}) {
    for (const int64_t m : {1, 4, 16, 64, 256, 2048}) {
      for (const auto& [n, k] :
           {std::pair{1024, 4096}, {4096, 4096}, {14336, 4096}, {4096, 14336}, {8960, 1536}})
        rows.push_back(linear(format, m, n, k));
    }
  }
  return rows;
}

std::vector<Row> swept_matmuls() {
  std::vector<Row> rows;
  for (const int64_t size : {1024, 1536, 2048, 3072, 4096, 6144}) {
    for (const Scalar type : {f16, bf16, i8}) rows.push_back(matmul(type, size));
    rows.push_back(fp8_matmul(size));
  }
  return rows;
}

std::vector<Row> swept_attention() {
  std::vector<Row> rows;
  for (const int64_t width : {64, 128}) {
    for (const int64_t keys : {512, 2048, 8192}) {
      rows.push_back(attention("prefill", {1, 32, 8, keys, keys, width, false}));
      rows.push_back(attention("causal prefill", {1, 32, 8, keys, keys, width, true}));
      for (const int64_t batch : {1, 8, 32})
        rows.push_back(paged_decode({batch, 32, 8, 1, keys, width, false}));
    }
  }
  return rows;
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
  rows.push_back(fp8_matmul(size(4096, 128)));
  rows.push_back(attention("prefill", {1, heads, kv_heads, tokens, tokens, 128, false}));
  rows.push_back(attention("causal prefill", {1, heads, kv_heads, tokens, tokens, 128, true}));
  rows.push_back(paged_decode({size(64, 2), heads, kv_heads, 1, size(4096, 256), 128, false}));
  return rows;
}

std::vector<Row> sweep_rows(bool reduced) {
  if (reduced) {
    return {linear("q8_0", 4, 64, 256), matmul(bf16, 64),
            paged_decode({1, 4, 1, 1, 64, 64, false})};
  }
  std::vector<Row> rows;
  for (const auto family : {swept_linears, swept_matmuls, swept_attention})
    std::ranges::move(family(), std::back_inserter(rows));
  // Unlike a shuffle, this is the same everywhere, so that two cards' sweeps share their shapes.
  std::ranges::sort(rows, {}, [](const Row& row) { return detail::digest(row.name); });
  return rows;
}

}  // namespace heddle::tools
