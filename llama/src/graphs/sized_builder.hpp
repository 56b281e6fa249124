// ggml has only numbers for sizes. This builds a graph in which some have names, and that is the
// same as ggml's at those numbers. So another token count finds the same graph.
#pragma once

#include <map>

#include "graphs/carving.hpp"
#include "graphs/segments.hpp"
#include "heddle/graph/graph.hpp"

namespace heddle::llama {

using Value = GraphBuilder::Value;
using Arguments = std::vector<GraphBuilder::Argument>;

/// As an attribute.
std::string list_of(const Sizes& numbers);

class SizedBuilder {
 public:
  /// Without `varying`, no size has a name.
  SizedBuilder(const Registry& registry, const Varying* varying)
      : builder_(registry, "ggml"), varying_(varying) {}

  Value call(std::string_view op, const Arguments& arguments, const Attributes& attributes = {}) {
    return builder_.call(op, arguments, attributes);
  }
  std::vector<Value> call_all(std::string_view op, const Arguments& arguments,
                              const Attributes& attributes = {}) {
    return builder_.call_all(op, arguments, attributes);
  }
  /// One of the plug-in's `formula`s, whose result has this shape.
  Value formula(std::string_view name, const std::vector<Value>& operands, const Sizes& shape,
                const Sizes& params = {});

  Value reshape(const Value& x, const Sizes& shape);
  Value transpose(const Value& x, const Sizes& order);
  Value slice(const Value& x, size_t axis, int64_t start, int64_t count);
  Value carved(const Value& x, const Carving& carving);

  Sizes shape_of(const Value& x) const;

 protected:
  /// A name if the size is one of those that vary. Of a tensor's equal sizes that is mostly the
  /// outermost, and the others only happen to be as large.
  Dim tokens(int64_t size, bool is_outermost);
  /// The length of a convolution's input.
  Dim with_past(int64_t size);
  /// A name for the length of a cache.
  Dim keys(int64_t size);

  GraphBuilder builder_;
  Named<int64_t> sizes_;

 private:
  Dim name_for(std::map<int64_t, Dim>& known, std::string_view stem, int64_t size);

  const Varying* varying_;
  std::map<int64_t, Dim> sequences_, tokens_, keys_;
};

}  // namespace heddle::llama
