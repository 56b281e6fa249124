// The benchmark rows that gpu-check runs.
#pragma once

#include <optional>

#include "heddle/registry/op.hpp"

namespace heddle::tools {

struct RowOperand {
  std::string name;
  TensorType type;
  /// It is the same from call to call, so calls go round copies of it that the cache cannot hold.
  bool is_weight = false;
  double largest = 1;  ///< Its values are uniform up to this size.
  CaseData data = {};  ///< Instead, for indices.
};

/// A small call of the same op that gives some of a row's outputs.
struct Sample {
  /// Some of an operand's lines, which are its runs along the last axis.
  struct Part {
    Shape shape;
    std::vector<int64_t> lines;
  };

  Named<Part> inputs;
  Attributes attributes;
  std::vector<int64_t> outputs;    ///< Where its outputs lie among the row's, in row-major order.
  Named<HostTensor> indices = {};  ///< Inputs of its own.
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
  std::vector<Sample> samples;

  /// The first operand times the transpose of the second, which cuBLAS can compute.
  bool is_product = false;
  /// Set if PyTorch's attention can compute it.
  std::optional<AttentionSizes> attention;
};

/// Reduced rows have the same kinds of operand, at sizes that a software device can finish.
std::vector<Row> benchmark_rows(bool reduced);

}  // namespace heddle::tools
