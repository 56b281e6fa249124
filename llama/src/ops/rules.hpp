// How each of ggml's ops is written in heddle's. docs/llama.md says how to add one.
#pragma once

#include <bit>

#include "graphs/translator.hpp"
#include "heddle/registry/op.hpp"

namespace heddle::llama {

/// A value for each of the node's `parts_of`, in any shape and type.
struct Result {
  Result(Value value) : parts{std::move(value)} {}
  Result(std::vector<Value> values) : parts(std::move(values)) {}
  std::vector<Value> parts;
};

struct Rule {
  /// How many of each it knows. A newer ggml may use more, and such a node is not supported.
  int sources, params;
  std::function<Result(Translator&)> translate;
};

/// A call of a formula, in a kernel.
struct Site {
  const Source& operator[](size_t operand) const { return operands.at(operand); }
  float real(size_t param) const { return std::bit_cast<float>(int32_t(params.at(param))); }

  Builder& builder;
  std::vector<Source> operands;
  Extents shape;
  Sizes params;
};

/// heddle's ops with those that the rules need, and the rules by the names that ggml prints.
struct Rules {
  /// Adds the op `ggml.NAME`, whose result has its first operand's type. Like an elementwise op it
  /// needs no kernel of its own.
  void formula(std::string_view name, std::function<Source(const Site&)> value);
  /// The same, a value at a time.
  void formula(std::string_view name, std::function<Expr(const Site&, const Coords&)> value);

  Registry registry;
  Named<Rule> by_name;
};

const Rules& rules();
/// Fails if there is none.
const Rule& rule_for(const Node& node);

/// Whether kernels can store values as this.
bool can_write(const Element& element);
/// Tiles `x` along each axis where it is neither 1 long nor as long as `shape`.
Value repeated(Translator& t, const Value& x, const Sizes& shape);
/// The same, but each value is repeated before the next.
Value stretched(Translator& t, const Value& x, const Sizes& shape);

void add_elementwise(Rules& rules);
void add_reductions(Rules& rules);
void add_indexing(Rules& rules);
void add_products(Rules& rules);
void add_attention(Rules& rules);
void add_rope(Rules& rules);
void add_recurrences(Rules& rules);
void add_images(Rules& rules);

}  // namespace heddle::llama
