#include "passes/attention_pattern.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

using Read = AttentionPattern::Read;

bool is_minus_infinity(const Graph::Operand& operand) {
  return operand.is_number() && operand.number == -HUGE_VAL;
}

/// Walks from the last matmul up to the first. A copy of it can try a branch.
class Matcher {
 public:
  Matcher(const Graph& graph, const Types& types, const Uses& uses)
      : graph_(&graph), types_(&types), uses_(&uses) {}

  std::optional<AttentionPattern> run(size_t last) {
    if (kind_of(*types_, last) != OpKind::matmul) return std::nullopt;
    found_.v = right_operand(last, false);
    at_ = node(last).operands.at("a").value;
    if (take_factors() != 1 || !is_made_by(OpKind::softmax)) return std::nullopt;
    const int64_t axis = types_->node(maker()).call.attributes.integer("axis");
    if (axis != -1 && axis + 1 != int64_t(type_of(at_).rank())) return std::nullopt;
    step("x");
    const std::string scores = at_;
    if (!take_masks_and_scores()) found_.stranger = scores;
    return found_;
  }

 private:
  /// These keep the time linear, however many patterns share a chain.
  static constexpr size_t kLongest = 16, kMostMasks = 3;

  const Graph::Node& node(size_t index) const { return graph_->nodes[index]; }
  const TensorType& type_of(const std::string& value) const { return (*types_)[value].type; }
  size_t maker() const { return at_.empty() ? Uses::kNoNode : (*uses_)[at_].maker; }
  const Graph::Operand& operand(const char* name) const { return node(maker()).operands.at(name); }

  /// By a step that keeps floats as floats.
  bool is_made_by(OpKind kind) const {
    return kind_of(*types_, maker()) == kind && is_float(type_of(at_).element.scalar()) &&
           found_.inner.size() < kLongest;
  }

  void step(const char* name) {
    found_.inner.push_back(maker());
    at_ = operand(name).value;
  }

  /// Steps over one product with a number, or one cast, and gives its factor.
  std::optional<double> take_factor() {
    if (is_made_by(OpKind::cast)) {
      step("x");
      return 1;
    }
    const bool divides = is_made_by(OpKind::div);
    if (!divides && !is_made_by(OpKind::mul)) return std::nullopt;
    const bool on_right = operand("b").is_number();
    if (!on_right && (divides || !operand("a").is_number())) return std::nullopt;
    const double number = operand(on_right ? "b" : "a").number;
    step(on_right ? "a" : "b");
    return divides ? 1 / number : number;
  }

  /// The product of a run of those, which also goes into the scale.
  double take_factors() {
    double product = 1;
    while (const std::optional<double> factor = take_factor()) product *= *factor;
    found_.scale *= product;
    return product;
  }

  bool take_masks_and_scores() {
    take_factors();
    for (const char* side : {"a", "b"}) {
      if (Matcher masked = *this; masked.take_mask(side) && masked.take_masks_and_scores()) {
        *this = masked;
        return true;
      }
    }
    for (const char* side : {"a", "b"}) {
      if (Matcher scaled = *this; scaled.take_tensor_scale(side) && scaled.take_scores()) {
        *this = scaled;
        return true;
      }
    }
    return take_scores();
  }

  /// With the scores as the operand `side`.
  bool take_mask(const char* side) {
    const bool selects = is_made_by(OpKind::where);
    if ((!selects && !is_made_by(OpKind::add)) || !(found_.scale > 0) ||
        found_.masks.size() == kMostMasks)
      return false;
    const bool is_first = std::string_view(side) == "a";
    const Graph::Operand& other = operand(is_first ? "b" : "a");
    const Graph::Operand& mask = selects ? operand("cond") : other;
    if (mask.is_number() || (selects && !is_minus_infinity(other))) return false;
    using enum AttentionPattern::Mask::Kind;
    const auto kind = !selects ? added : is_first ? true_is_seen : true_is_hidden;
    found_.masks.push_back({{mask.value, maker()}, kind, found_.scale});
    step(side);
    return true;
  }

  bool take_tensor_scale(const char* side) {
    const bool is_first = std::string_view(side) == "a";
    found_.divides_by_it = is_first && is_made_by(OpKind::div);
    if (!found_.divides_by_it && !is_made_by(OpKind::mul)) return false;
    const Graph::Operand& scale = operand(is_first ? "b" : "a");
    const auto is_one = [](const Dim& dim) { return dim.is(1); };
    if (scale.is_number() || !std::ranges::all_of(type_of(scale.value).shape, is_one)) return false;
    found_.tensor_scale = {scale.value, maker()};
    step(side);
    return true;
  }

  bool take_scores() {
    take_factors();
    if (is_made_by(OpKind::tanh) && !found_.tensor_scale) {
      // c · tanh(f · s) is the cap c on the scale c · f.
      found_.softcap = found_.scale;
      if (!(found_.softcap >= 1e-9 && found_.softcap <= 1e9)) return false;
      step("x");
      take_factors();
    }
    if (!is_made_by(OpKind::matmul)) return false;
    found_.product = maker();
    found_.k = right_operand(found_.product, true);
    step("a");
    found_.q = {at_, found_.product};
    take_scale_of_q();
    return std::isfinite(float(found_.scale));
  }

  void take_scale_of_q() {
    Matcher scaled = *this;
    const std::optional<double> factor = scaled.take_factor();
    const Uses::Value& use = (*uses_)[at_];
    if (!factor || scaled.at_.empty() || type_of(scaled.at_) != type_of(at_) ||
        use.users.size() != 1 || use.is_output || !can_bypass(maker()))
      return;
    found_.q = {scaled.at_, maker()};
    found_.scale *= *factor;
  }

  /// Attention can also read what such a node makes, so in doubt it is left in place.
  bool can_bypass(size_t index) const {
    const Graph::Node& made = node(index);
    return made.block == 0 && !made.is_const && !made.attributes.has("dtype");
  }

  /// A matmul's `b`, or what that is the transpose of. Attention wants `k` transposed and `v` not.
  Read right_operand(size_t matmul, bool wants_transposed) const {
    const bool is_transposed =
        types_->node(matmul).call.attributes.flag("transpose_b") != wants_transposed;
    const std::string& value = node(matmul).operands.at("b").value;
    const size_t source = (*uses_)[value].maker;
    if (!is_transposed) return {value, matmul};
    Read read{value, matmul, std::vector<size_t>(type_of(value).rank())};
    std::iota(read.order.begin(), read.order.end(), 0);
    if (kind_of(*types_, source) == OpKind::transpose && can_bypass(source))
      read = {node(source).operands.at("x").value, source, order_of(types_->node(source).call)};
    std::swap(read.order[read.order.size() - 2], read.order.back());
    if (std::ranges::is_sorted(read.order)) read.order.clear();
    return read;
  }

  const Graph* graph_;
  const Types* types_;
  const Uses* uses_;
  std::string at_;
  AttentionPattern found_;
};

}  // namespace

std::vector<Read> AttentionPattern::reads() const {
  std::vector<Read> all = {q, k, v};
  for (const Mask& mask : masks) all.push_back(mask.read);
  if (tensor_scale) all.push_back(*tensor_scale);
  return all;
}

std::optional<AttentionPattern> match_attention(const Graph& graph, const Types& types,
                                                const Uses& uses, size_t last) {
  return Matcher(graph, types, uses).run(last);
}

}  // namespace heddle::detail::inline graph
