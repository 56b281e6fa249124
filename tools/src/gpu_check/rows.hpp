// The benchmark rows that gpu-check runs.
#pragma once

#include <optional>

#include "heddle/registry/op.hpp"

namespace heddle::tools {

struct RowOperand {
  std::string name;
  TensorType type;
  /// It is the same from call to call, so calls cycle through copies of it that the cache cannot
  /// hold.
  bool is_weight = false;
  double largest = 1;  ///< Its values are uniform up to this size.
  CaseData data = {};  ///< Instead, for indices.
};

struct AttentionSizes {
  int64_t batch, heads, kv_heads, queries, keys, width;
  bool causal;
};

struct Row {
  std::string name;
  std::string op;
  std::vector<RowOperand> operands;
  Attributes attributes;
  double operations = 0;  ///< A multiply-add is two. Hidden keys count for nothing.

  /// The first operand times the transpose of the second, which cuBLAS can compute.
  bool is_product = false;
  /// Set if PyTorch's attention can compute it.
  std::optional<AttentionSizes> attention;
};

/// Reduced rows have the same kinds of operand, at sizes that a software device can finish.
std::vector<Row> benchmark_rows(bool reduced);
/// Shapes as models have them, in an order of which any first part is spread over them all.
std::vector<Row> sweep_rows(bool reduced);

}  // namespace heddle::tools
