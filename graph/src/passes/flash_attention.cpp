// Replaces attention that writes its scores to memory, as one op or spelled out, when they are
// many.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "passes/attention_pattern.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

using Read = AttentionPattern::Read;

constexpr const char* kFlash = "nn.flash_attention";
constexpr const char* kMul = "math.mul";
constexpr const char* kReshape = "tensor.reshape";
constexpr const char* kTranspose = "tensor.transpose";

/// A name says which axis of the operand is kept, and cannot do so if it moves to the front.
Attributes reshaping_to(const Shape& shape, bool drops_first_axes = false) {
  const bool has_one_name = std::ranges::count_if(shape, &Dim::is_named) == 1;
  std::vector<std::string> sizes;
  for (const Dim& dim : shape) {
    std::string& size = sizes.emplace_back(dim.is_named() ? dim.name : std::to_string(dim.size));
    if (dim.is_named() && (size.find('x') != size.npos || !is_identifier(size)))
      size = has_one_name ? "-1" : "_";
  }
  if (drops_first_axes && shape[0].is_named()) sizes[0] = "-1";
  return {{"shape", join(sizes, "x")}};
}

Shape with_four_axes(Shape shape) {
  if (shape.size() < 4) shape.insert(shape.begin(), 4 - shape.size(), 1);
  return shape;
}

class FlashRewriter : GraphEditor {
 public:
  FlashRewriter(Graph& graph, PassContext& context)
      : GraphEditor(graph, context),
        threshold_(context.options.integer("threshold")),
        fresh_(graph),
        next_block_(unused_block(graph)) {
    if (threshold_ < 0) reject("threshold is {}, and must be a number of keys", threshold_);
  }

  bool run() {
    bool changed = false;
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const size_t first = nodes_.size();
      if (!replace(i)) {
        nodes_.push_back(graph_.nodes[i]);
        continue;
      }
      changed = true;
      if (nodes_.size() == first + 1) continue;
      for (Graph::Node& node : std::span(nodes_).subspan(first)) node.block = next_block_;
      ++next_block_;
    }
    if (!changed) return false;
    graph_.nodes = std::move(nodes_);
    remove_orphans(graph_, context_.registry, std::move(bypassed_));
    return true;
  }

 private:
  bool replace(size_t index) {
    const Graph::Node& node = graph_.nodes[index];
    const OpKind kind = kind_of(types_, index);
    const bool joins_heads = kind == OpKind::multi_head_attention;
    const std::optional<AttentionPattern> pattern = match_attention(graph_, types_, uses_, index);
    if (!pattern && !joins_heads && kind != OpKind::attention) return false;
    const std::string obstacle =
        pattern ? obstacle_in(*pattern, index)
                : obstacle_at(index, types_.node(index).call.input("k").dim(-2));
    if (!obstacle.empty()) {
      context_.explain(fmt::format("{} is left as it is, because {}", node.results[0], obstacle));
      return false;
    }
    if (pattern) {
      replace_pattern(*pattern, index);
    } else if (joins_heads) {
      take_heads_apart(index);
    } else {
      nodes_.emplace_back(node).op = kFlash;
    }
    return true;
  }

  std::string obstacle_at(size_t index, const Dim& keys) const {
    const Graph::Node& node = graph_.nodes[index];
    if (const int64_t most = keys.is_named() ? keys.bound : keys.size; most <= threshold_)
      return fmt::format("it has at most {} keys, and the threshold is {}", most, threshold_);
    for (const auto& [name, type] : types_.node(index).call.inputs) {
      if (std::ranges::count(type.shape, Dim(0)) != 0)
        return fmt::format("'{}' is empty", node.operands.at(name).value);
    }
    if (node.block != 0) return fmt::format("'{}' is in a fused block", node.results[0]);
    return node.is_const ? fmt::format("'{}' is const", node.results[0]) : "";
  }

  std::string obstacle_in(const AttentionPattern& pattern, size_t last) const {
    const bool is_whole = pattern.stranger.empty();
    const Shape& scores = is_whole ? types_.node(pattern.product).call.outputs[0].shape
                                   : types_[pattern.stranger].type.shape;
    std::string obstacle = obstacle_at(last, scores.back());
    if (obstacle.empty() && !is_whole) {
      return fmt::format(
          "'{}' is not a matmul's result with only scales, a cap, and masks that add or give -inf",
          pattern.stranger);
    }
    const std::vector<Read> reads = pattern.reads();
    for (size_t i = 0; obstacle.empty() && i < pattern.inner.size(); ++i) {
      const std::string& value = graph_.nodes[pattern.inner[i]].results[0];
      obstacle = obstacle_at(pattern.inner[i], scores.back());
      if (uses_[value].users.size() > 1 || uses_[value].is_output ||
          std::ranges::count(reads, value, &Read::value) != 0)
        obstacle = fmt::format("'{}' has another use", value);
      if (types_[value].type.shape != scores)
        obstacle = fmt::format("'{}' has another shape than the scores", value);
    }
    if (!obstacle.empty()) return obstacle;
    for (const Read& read : reads) {
      if (changes_between(read.value, read.node, last))
        return fmt::format("'{}' is updated on the way", read.value);
      const Element& element = types_[read.value].type.element;
      if (element != boolean && !is_float(element.scalar()))
        return fmt::format("'{}' holds integers", read.value);
    }
    return batches_fit(pattern) ? ""
                                : "its operands are not [B,H,S,D], [B,G,T,D] and [B,G,T,E] with "
                                  "G either H or 1, nor those without their first axes";
  }

  Shape shape_of(const Read& read) const {
    const Shape& stored = types_[read.value].type.shape;
    Shape shape;
    for (const size_t axis : read.order) shape.push_back(stored[axis]);
    return read.order.empty() ? stored : shape;
  }

  bool batches_fit(const AttentionPattern& pattern) const {
    const Shape q = with_four_axes(shape_of(pattern.q));
    const Shape k = with_four_axes(shape_of(pattern.k));
    const Shape v = with_four_axes(shape_of(pattern.v));
    return std::max({q.size(), k.size(), v.size()}) == 4 && k[0] == q[0] && v[0] == q[0] &&
           k[1] == v[1] && (k[1] == q[1] || k[1].is(1));
  }

  std::string add(std::string result, const char* op, const std::string& x,
                  const Attributes& attributes) {
    nodes_.push_back({{result}, op, {{"x", {x}}}, attributes});
    return result;
  }

  /// Decoded to f32, keys in a format would keep 16-bit queries off the matrix units.
  Attributes decoding(Attributes attributes, const std::string& value, const Element& q) const {
    if (types_[value].type.element.format() != nullptr && q.scalar() != f32)
      attributes.set("dtype", to_string(q));
    return attributes;
  }

  void take_heads_apart(size_t index) {
    const Graph::Node& node = graph_.nodes[index];
    const OpCall& call = types_.node(index).call;
    const std::string& result = node.results[0];
    const Attributes swap = {{"order", "0x2x1x3"}};
    Graph::Node flash{node.results, kFlash, node.operands};
    flash.results[0] = fresh_(result + ".heads");
    for (const auto& [name, value] : node.attributes.all()) {
      if (name != "heads" && name != "kv_heads") flash.attributes.set(name, value);
    }
    std::map<std::pair<std::string, int64_t>, std::string> taken_apart;
    for (const std::string operand : {"q", "k", "v"}) {
      if (!call.has(operand)) continue;
      const int64_t heads = call.attributes.integer(
          operand != "q" && call.attributes.has("kv_heads") ? "kv_heads" : "heads");
      std::string& value = flash.operands.at(operand).value;
      std::string& apart = taken_apart[{value, heads}];
      if (apart.empty()) {
        const Shape& shape = call.input(operand).shape;
        const Attributes split = reshaping_to({shape[0], shape[1], heads, shape[2].size / heads});
        apart = add(fresh_(value + ".split"), kReshape, value,
                    decoding(split, value, call.input("q").element));
        apart = add(fresh_(fmt::format("{}.heads", value)), kTranspose, apart, swap);
      }
      value = apart;
    }
    nodes_.push_back(flash);
    add(result, kReshape, add(fresh_(result + ".split"), kTranspose, flash.results[0], swap),
        reshaping_to(call.outputs[0].shape));
  }

  /// The value as attention takes it.
  std::string add_views(const Read& read, const Element& q) {
    std::string value = read.value;
    const Shape shape = shape_of(read);
    if (!read.order.empty()) {
      value = add(fresh_(read.value + ".rows"), kTranspose, value,
                  decoding({{"order", fmt::to_string(fmt::join(read.order, "x"))}}, read.value, q));
    }
    if (shape.size() == 4) return value;
    return add(fresh_(read.value + ".heads"), kReshape, value,
               decoding(reshaping_to(with_four_axes(shape)), read.value, q));
  }

  /// In f32, whatever its operands are.
  std::string add_binary(const std::string& name, const char* op, const Graph::Operand& a,
                         const Graph::Operand& b) {
    nodes_.push_back({{fresh_(name)}, op, {{"a", a}, {"b", b}}, {{"dtype", "f32"}}});
    return nodes_.back().results[0];
  }

  /// One mask as attention takes it, or else the sum of what each adds to the scores.
  std::string add_masks(const std::vector<AttentionPattern::Mask>& masks) {
    using enum AttentionPattern::Mask::Kind;
    if (masks.size() == 1 && masks[0].kind == true_is_seen) return masks[0].read.value;
    std::string sum;
    for (const auto& [read, kind, factor] : masks) {
      std::string term = read.value;
      if (kind != added) {
        const Graph::Operand hidden{{}, -HUGE_VAL}, seen{{}, 0};
        term = fresh_(read.value + ".added");
        nodes_.push_back({{term},
                          "math.where",
                          {{"cond", {read.value}},
                           {"a", kind == true_is_seen ? seen : hidden},
                           {"b", kind == true_is_seen ? hidden : seen}}});
      } else if (factor != 1 || types_[term].type.element == boolean) {
        term = add_binary(fmt::format("{}.added", term), kMul, {{}, factor}, {term});
      }
      sum = sum.empty() ? term : add_binary(fmt::format("{}.sum", term), "math.add", {sum}, {term});
    }
    return sum;
  }

  Attributes attributes_of(const AttentionPattern& pattern, size_t last) const {
    Attributes attributes = {{"scale", fmt::format("{}", float(pattern.scale))}};
    if (pattern.softcap != 0) attributes.set("softcap", fmt::format("{}", float(pattern.softcap)));
    const Attributes& first = types_.node(pattern.product).call.attributes;
    const Attributes& second = types_.node(last).call.attributes;
    if (first.text("precision") == "fast" && second.text("precision") == "fast")
      attributes.set("precision", "fast");
    if (first.flag("batch_invariant") || second.flag("batch_invariant"))
      attributes.set("batch_invariant", "true");
    return attributes;
  }

  void replace_pattern(const AttentionPattern& pattern, size_t last) {
    const Graph::Node& node = graph_.nodes[last];
    const OpCall& call = types_.node(last).call;
    Graph::Node flash{node.results, kFlash, {}, attributes_of(pattern, last)};
    Element type = types_[pattern.q.value].type.element.scalar();
    std::string q = add_views(pattern.q, f32);
    if (pattern.tensor_scale) {
      type = f32;
      q = add_binary(pattern.q.value + ".scaled", pattern.divides_by_it ? "math.div" : kMul, {q},
                     {pattern.tensor_scale->value});
    }
    // Attention may round the softmax's weights to the type of q.
    if (type != f32 && call.input("a").element != type) {
      type = f32;
      q = add(fresh_(pattern.q.value + ".f32"), "math.cast", q, {{"dtype", "f32"}});
    }
    flash.operands["q"].value = q;
    flash.operands["k"].value = add_views(pattern.k, type);
    flash.operands["v"].value = add_views(pattern.v, type);
    if (!pattern.masks.empty()) flash.operands["mask"].value = add_masks(pattern.masks);
    const TensorType& y = call.outputs[0];
    if (y.element != type) flash.attributes.set("dtype", to_string(y.element));
    if (y.rank() != 4) flash.results = {fresh_(node.results[0] + ".heads")};
    nodes_.push_back(flash);
    if (y.rank() != 4)
      add(node.results[0], kReshape, flash.results[0], reshaping_to(y.shape, true));
    for (const auto& [name, operand] : node.operands) bypassed_.insert(operand.value);
  }

  int64_t threshold_;
  FreshNames fresh_;
  uint32_t next_block_;
  std::vector<Graph::Node> nodes_;
  std::unordered_set<std::string> bypassed_;
};

}  // namespace

Pass flash_attention_pass() {
  return {
      .name = "flash-attention",
      .summary = "Replaces attention over many keys by nn.flash_attention, which stores no scores",
      .run = [](Graph& graph, PassContext& context) { return FlashRewriter(graph, context).run(); },
      .options = {{"threshold", "the most keys that attention is left with",
                   std::to_string(kUsualThreshold)}},
  };
}

}  // namespace heddle::detail::inline graph
