// Turns a segment into a heddle graph, and says which of ggml's memory its inputs and outputs are.
#pragma once

#include "graphs/sized_builder.hpp"

namespace heddle::llama {

/// An input or an output. It names no address, so it serves every equal segment.
struct Port {
  static constexpr int kResult = -1;

  const Node& tensor_in(const Segment& segment) const {
    return source == kResult ? *segment.nodes[node] : *segment.nodes[node]->src[source];
  }

  std::string name;
  size_t node;
  int source;
  Window window;
  Element element;
};

struct Translation {
  Graph graph;
  std::vector<Port> inputs, outputs;
  /// Each has an empty input of its name, [size,0], which gives it its value.
  Named<int64_t> sizes;
};

/// How a tensor's values lie on the device, which for weights may not be as ggml's type says.
using StoredAs = std::function<std::optional<Element>(const Node&)>;

/// Fails if a node is not supported.
Translation translate(const Registry& registry, const CutGraph& graph, const Segment& segment,
                      const StoredAs& stored_as);

/// What the rule for one op works with.
class Translator : public SizedBuilder {
 public:
  Translator(const Registry& registry, const CutGraph& graph, const Segment& segment,
             const StoredAs& stored_as, const Varying* varying)
      : SizedBuilder(registry, varying), graph_(graph), segment_(segment), stored_as_(stored_as) {}

  Translation run() &&;

  const Node& node() const { return *segment_.nodes[current_]; }
  const Node& source(int index) const { return *node().src[index]; }
  bool has(int index) const { return node().src[index] != nullptr; }
  int32_t integer(int param) const { return node().op_params[param]; }
  float real(int param) const;
  /// The first so many, as integers.
  Sizes params(size_t count) const { return {node().op_params, node().op_params + count}; }

  /// With four axes.
  Value read(int index) { return read(index, source(index)); }
  /// If the source is a cache, it is as long as `keys_axis` says.
  Value read(int index, const Window& window, std::optional<size_t> keys_axis = {});
  /// Writes rows of `x` to those of the node that `ids` name.
  void set_rows(const Value& x, const Value& ids);

 private:
  /// The node that last filled a root, and its `parts_of`.
  struct Filled {
    size_t node;
    std::vector<Value> parts;
  };

  Element element_in(const Node& tensor) const;
  Shape dims_of(const Node& tensor, const Window& window, std::optional<size_t> keys_axis);
  Value input(int index, const Window& window, const Shape& dims, Graph::Kind kind);
  Value converted(const Value& x);
  void store(size_t index, Value x, Window window);
  void store_kept();
  void write_rows();

  const CutGraph& graph_;
  const Segment& segment_;
  const StoredAs& stored_as_;
  size_t current_ = 0;
  Translation made_;
  std::unordered_map<const Node*, Filled> filled_;
  std::map<std::tuple<const Node*, size_t, Window>, Value> inputs_;
  std::vector<Value> outputs_;
  std::vector<Arguments> row_writes_;
};

}  // namespace heddle::llama
