// What the pass `quantize` and calibration must agree on: which operands are quantised, and as
// what.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "heddle/graph/passes.hpp"

namespace heddle::detail::inline graph {

class QuantizeSites {
 public:
  struct Value {
    bool is_constant = false;  ///< It depends on constants alone, though it may not be `const` yet.
    bool is_plain_input = false;
    bool is_decoded = false;  ///< It is in a format, or is one's values moved or converted.
    bool has_codes = false;   ///< It is that, or an elementwise expression over that.
    std::string origin;       ///< The value whose numbers it only moves, or itself.
  };

  struct Site {
    std::string operand, value;
    bool is_weight = false;
    std::string obstacle;  ///< Why it cannot be quantised. Empty if it can.
  };

  QuantizeSites(const Graph& graph, const Types& types, const Uses& uses);

  const Value& operator[](const std::string& value) const { return values_.at(value); }
  /// Empty for an op that the pass does not cover.
  const std::vector<Site>& of_node(size_t index) const { return sites_.at(index); }

 private:
  Value result_of(const Graph::Node& node, const Types::Call& call) const;
  std::vector<Site> sites_of(const Graph::Node& node, const Types::Call& call) const;
  /// For the two matmuls of attention that is spelled out.
  void take_as_attention(size_t scores, size_t mix, const Dim& keys);

  std::unordered_map<std::string, Value> values_;
  std::vector<std::vector<Site>> sites_;
};

}  // namespace heddle::detail::inline graph
