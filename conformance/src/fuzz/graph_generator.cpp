#include "generators.hpp"

#include <algorithm>
#include <cmath>

#include "graph_draft.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline conformance {
namespace {

using Value = GraphDraft::Value;
using Kind = Graph::Kind;

constexpr int kMostSteps = 200;

/// Each step goes on from a value. It fails if that does not suit it, and keeps what it had added.
class Generator {
 public:
  Generator(const Registry& registry, Random& random)
      : registry_(registry), random_(random), draft_(registry) {}

  Sample make() && {
    Value last = first_input();
    const size_t wanted = random_.pick({2, 3, 4, 5, 6, 7, 16});
    for (int i = 0; i < kMostSteps && draft_.sample().graph.nodes.size() < wanted; ++i) {
      const Value from = random_.one_in(4) ? random_.pick(draft_.values()) : last;
      try {
        last = (this->*step_for(from))(from);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::input) throw;
      }
    }
    Sample sample = draft_.sample();
    if (sample.graph.nodes.empty()) fail(ErrorKind::unsupported, "graphs need the built-in ops");
    sample.graph.outputs = sample.graph.nodes.back().results;
    const Uses uses(sample.graph, registry_);
    for (const Graph::Node& node : sample.graph.nodes) {
      for (const std::string& result : node.results) {
        if (!uses[result].is_output && random_.one_in(8) != uses[result].users.empty())
          sample.graph.outputs.push_back(result);
      }
    }
    sample.drop_unused_inputs();
    return sample;
  }

 private:
  using Step = Value (Generator::*)(const Value&);

  Step step_for(const Value& x) {
    using G = Generator;
    if (x.type.rank() == 0) return &G::binary;
    if (random_.one_in(3)) return random_.pick({&G::unary, &G::binary, &G::binary, &G::where});
    if (random_.one_in(3)) return random_.pick({&G::reshape, &G::transpose, &G::slice, &G::concat});
    return random_.pick({&G::cast, &G::reduce, &G::reduce, &G::norm, &G::linear, &G::linear,
                         &G::siblings, &G::quantise, &G::rope, &G::embed, &G::attention,
                         &G::spelled_attention, &G::cache, &G::convolve, &G::experts, &G::repeat});
  }

  Value add(const GraphDraft::Call& call) { return draft_.add(call); }
  int64_t size() {
    return random_.one_in(60) ? 0 : random_.pick({1, 2, 3, 4, 5, 8, 8, 16, 17, 32});
  }
  std::string number(int low, int high) {
    return std::to_string(low + int(random_.below(high - low + 1)));
  }
  std::string axis(const Value& x) { return number(-1, int(x.type.rank()) - 1); }
  Scalar float_type() { return random_.pick({f32, f32, f32, f32, f16, f16, bf16}); }
  Kind kind() { return random_.one_in(2) ? Kind::constant : Kind::input; }

  Value first_input() {
    Shape shape(random_.pick({1, 2, 2, 2, 3, 3, 4}));
    for (Dim& dim : shape) dim = random_.between(1, 4);
    shape.front() = shape.size() < 4 ? size() : 2;
    shape.back() = random_.pick({1, 4, 6, 8, 8, 13, 16, 32, 32});
    if (random_.one_in(2)) {
      Dim& dim = shape[random_.below(shape.size())];
      dim.name = "m";
      if (random_.one_in(3)) dim.bound = dim.size + random_.below(3);
    }
    const Scalar type = float_type();
    return draft_.input({type, shape}, random_.one_in(10) ? Kind::constant : Kind::input);
  }

  Value floats(const Shape& shape) {
    const Scalar type = float_type();
    return draft_.input({type, shape}, kind());
  }
  Value indices(const Shape& shape, int64_t count) {
    return draft_.input({i32, shape}, Kind::input, Filling{-1, double(count)});
  }

  Value weights(const Shape& shape) {
    if (random_.one_in(3)) return floats(shape);
    const Element format = random_format(random_, registry_.formats);
    const bool fits = shape.back().size % format.format()->block_length() == 0;
    const TensorType type{fits ? format : random_scheme(random_), shape};
    Value w = draft_.input(type, random_.one_in(4) ? Kind::input : Kind::constant);
    if (random_.one_in(2)) return w;
    return add({"quant.dequantize", {w}, {{"dtype", to_string(float_type())}}});
  }

  /// A shape that broadcasts to this one.
  Shape within(Shape shape) {
    if (random_.one_in(2))
      shape.erase(shape.begin(), shape.begin() + random_.below(shape.size() + 1));
    for (Dim& dim : shape) dim = random_.one_in(4) ? 1 : dim;
    return shape;
  }

  /// Its last axis stays, and the others are joined or led by ones.
  Value with_rank(const Value& x, size_t rank) {
    if (x.type.rank() == rank) return x;
    std::vector<std::string> shape(rank, "1");
    shape[rank - 2] = "-1";
    shape[rank - 1] = std::to_string(x.type.dim(-1).size);
    return add({"tensor.reshape", {x}, {{"shape", join(shape, "x")}}});
  }

  Value unary(const Value& x) {
    const std::string op = random_.pick({"math.tanh", "math.sigmoid", "math.relu", "math.gelu",
                                         "math.gelu_tanh", "math.silu", "math.exp", "math.sqrt"});
    const bool needs_range = op == "math.exp" || op == "math.sqrt";
    return add({op, {needs_range ? add({"math.sigmoid", {x}}) : x}});
  }

  Value binary(const Value& x) {
    if (random_.one_in(8)) return add({"math.div", {x, random_.pick({2.0, -3.0, 0.75})}});
    const std::string op =
        random_.pick({"math.add", "math.add", "math.sub", "math.mul", "math.min", "math.max"});
    if (random_.one_in(5)) return add({op, {x, random_.pick({0.0, 1.0, -1.0, 0.3, 2.0})}});
    Shape shape = within(x.type.shape);
    if (shape.size() == x.type.rank() && random_.one_in(5)) shape.insert(shape.begin(), 2);
    const Value other = random_.one_in(2) ? random_.pick(draft_.values()) : floats(shape);
    return random_.one_in(3) ? add({op, {other, x}}) : add({op, {x, other}});
  }

  Value where(const Value& x) {
    const Value condition = draft_.input({boolean, within(x.type.shape)}, Kind::input);
    if (random_.one_in(2)) return add({"math.where", {condition, x, -2.0}});
    return add({"math.where", {condition, random_.pick(draft_.values()), x}});
  }

  Value cast(const Value& x) {
    return add({"math.cast", {x}, {{"dtype", random_.pick({"f32", "f16", "bf16", "i32", "i8"})}}});
  }

  /// For `cse`.
  Value repeat(const Value& x) {
    return add({"math.add", {add({"math.tanh", {x}}), add({"math.tanh", {x}})}});
  }

  Value reshape(const Value& x) {
    if (random_.one_in(3)) return with_rank(x, random_.between(2, 4));
    const char* shape = random_.pick(
        {"-1", "-1x2", "-1x4", "2x-1", "-1x2x4", "_x-1", "_x2x-1", "-1x1", "1x-1x8", "3x-1"});
    return add({"tensor.reshape", {x}, {{"shape", shape}}});
  }

  Value transpose(const Value& x) {
    std::vector<std::string> order;
    for (size_t i = 0; i < x.type.rank(); ++i)
      order.insert(order.begin() + random_.below(i + 1), std::to_string(i));
    return add({"tensor.transpose", {x}, {{"order", join(order, "x")}}});
  }

  Value slice(const Value& x) {
    Attributes attributes{{"axis", axis(x)}, {"step", random_.pick({"1", "1", "1", "2", "-1"})}};
    if (!random_.one_in(4)) attributes.set("start", number(-2, 1));
    if (random_.one_in(3)) attributes.set("stop", random_.pick({"-1", "2", "4", "8"}));
    return add({"tensor.slice", {x}, attributes});
  }

  Value concat(const Value& x) {
    return add({"tensor.concat",
                {x, random_.one_in(2) ? random_.pick(draft_.values()) : floats(x.type.shape)},
                {{"axis", axis(x)}}});
  }

  Value reduce(const Value& x) {
    if (random_.one_in(6)) return add({"math.top_k", {x}, {{"k", number(1, 3)}}});
    return add({random_.pick({"math.sum", "math.mean", "math.amax", "nn.softmax"}),
                {x},
                {{"axis", axis(x)}}});
  }

  Value norm(const Value& x) {
    GraphDraft::Call call{random_.pick({"nn.rms_norm", "nn.layer_norm"}),
                          {x, floats({x.type.dim(-1)})},
                          {{"eps", random_.pick({"1e-5", "0.1"})}}};
    if (random_.one_in(3)) call.arguments.emplace_back(floats({x.type.dim(-1)}));
    return add(call);
  }

  Value project(const Value& x, int64_t width) {
    const Dim& depth = x.type.dim(-1);
    if (x.type.rank() > 1 && random_.one_in(5))
      return add({"linalg.matmul", {x, weights({depth, width})}});
    const Value w = weights({width, depth});
    if (x.type.rank() > 1 && random_.one_in(3))
      return add({"linalg.matmul", {x, w}, {{"transpose_b", "true"}}});
    GraphDraft::Call call{"nn.linear", {x, w}};
    if (random_.one_in(3)) call.arguments.emplace_back("bias", floats({width}));
    if (random_.one_in(8)) call.arguments.emplace_back("residual", floats({width}));
    if (random_.one_in(4)) call.attributes.set("activation", random_.pick({"relu", "silu"}));
    return add(call);
  }

  Value linear(const Value& x) {
    if (!random_.one_in(6)) return project(x, size());
    return add({"linalg.matmul", {x, random_.pick(draft_.values())}, {{"transpose_b", "true"}}});
  }

  Value siblings(const Value& x) {
    const int64_t width = size();
    Value gate = project(x, width);
    if (random_.one_in(3)) project(x, size());
    if (random_.one_in(2)) gate = unary(gate);
    return add({random_.pick({"math.mul", "math.mul", "math.add"}), {gate, project(x, width)}});
  }

  Value quantise(const Value& x) {
    const std::string format = random_.one_in(2) ? to_string(random_scheme(random_))
                                                 : random_.pick({"q8s/row", "q8_0", "q4_0"});
    const Value codes = add({"quant.quantize", {x}, {{"format", format}}});
    return random_.one_in(2) ? codes : add({"quant.dequantize", {codes}});
  }

  Value rope(const Value& from) {
    const Value x = from.type.rank() < 2 ? with_rank(from, 2) : from;
    return add({"nn.rope",
                {x, indices({x.type.shape.begin(), x.type.shape.end() - 2}, 5000)},
                {{"interleaved", random_.pick({"true", "false"})}}});
  }

  Value embed(const Value& x) {
    const Shape rows(x.type.shape.begin(), x.type.shape.end() - 1);
    if (x.type.rank() == 2 && random_.one_in(2))
      return add({"nn.embedding", {x, indices({size()}, x.type.dim(0).size)}});
    return add(
        {"math.add", {x, add({"nn.embedding", {weights({5, x.type.dim(-1)}), indices(rows, 5)}})}});
  }

  Value attention(const Value& x) {
    const bool split = random_.one_in(2);
    const Value q = with_rank(x, split ? 4 : 3);
    Shape shape = q.type.shape;
    shape[shape.size() - 2] = size();
    if (split && random_.one_in(2)) shape[1] = 1;
    const bool own = random_.one_in(3);
    GraphDraft::Call call{split ? "nn.attention" : "nn.multi_head_attention",
                          {q, own ? q : weights(shape), own ? q : weights(shape)},
                          {{"causal", random_.pick({"none", "top_left", "bottom_right"})}}};
    if (!split) call.attributes.set("heads", q.type.dim(-1).size % 2 == 0 ? number(1, 2) : "1");
    if (random_.one_in(3))
      call.arguments.emplace_back("kv_len", indices({shape[0]}, shape[shape.size() - 2].size));
    if (random_.one_in(3))
      call.arguments.emplace_back("mask", floats({(own ? q.type.shape : shape)[shape.size() - 2]}));
    return add(call);
  }

  Value spelled_attention(const Value& x) {
    const Value q = with_rank(x, std::clamp<size_t>(x.type.rank(), 2, 4));
    Shape shape = q.type.shape;
    shape[shape.size() - 2] = size();
    if (random_.one_in(4)) shape[0] = 1;
    Value scores = add({"linalg.matmul", {q, weights(shape)}, {{"transpose_b", "true"}}});
    if (random_.one_in(2))
      scores = add({random_.pick({"math.mul", "math.div"}), {scores, random_.pick({0.5, -3.0})}});
    if (random_.one_in(6)) scores = add({"math.mul", {scores, floats({})}});
    if (random_.one_in(5)) scores = add({"math.mul", {add({"math.tanh", {scores}}), 4.0}});
    if (random_.one_in(3)) scores = add({"math.add", {scores, floats(within(scores.type.shape))}});
    if (random_.one_in(3)) {
      const Value seen = draft_.input({boolean, within(scores.type.shape)}, Kind::input);
      scores = add({"math.where", {seen, scores, -HUGE_VAL}});
      draft_.hide_last();
    }
    shape.back() = size();
    return add({"linalg.matmul", {add({"nn.softmax", {scores}}), weights(shape)}});
  }

  /// Reads a state before or after it is updated, by either of its names.
  Value cache(const Value& from) {
    const Value x = with_rank(from, 3);
    const Element element =
        parse_element(random_.pick({"f32", "f16", "q8s/row", "e4m3/none/native"}));
    const Shape shape = {3, 2, x.type.dim(1).size, x.type.dim(2).size};
    Value state = draft_.input({element, shape}, Kind::state);
    if (random_.one_in(3)) (this->*random_.pick({&Generator::slice, &Generator::unary}))(state);
    for (uint32_t left = random_.pick({1, 1, 2}); left > 0; --left) {
      const Value updated = add({"nn.cache_write", {state, x, indices({x.type.dim(0)}, 6)}});
      if (random_.one_in(2)) state = updated;
    }
    if (random_.one_in(2)) return state;
    return add(
        {"nn.paged_attention",
         {x, state, state, indices({2, 2}, 3), indices({2}, 5), indices({3}, x.type.dim(0).size)},
         {{"causal", "bottom_right"}}});
  }

  Value convolve(const Value& from) {
    const Value x = with_rank(from, std::clamp<size_t>(from.type.rank(), 3, 4));
    Shape shape = {random_.between(1, 5), x.type.dim(1)};
    while (shape.size() < x.type.rank()) shape.emplace_back(random_.between(1, 3));
    return add({x.type.rank() == 3 ? "nn.conv1d" : "nn.conv2d",
                {x, floats(shape)},
                {{"pad", number(0, 1)}, {"stride", number(1, 2)}}});
  }

  Value experts(const Value& from) {
    const Value x = with_rank(from, 2);
    const Value ids = indices({x.type.dim(0), 2}, 3);
    return add({"nn.expert_linear", {x, weights({3, size(), x.type.dim(1)}), ids}});
  }

  const Registry& registry_;
  Random& random_;
  GraphDraft draft_;
};

}  // namespace

Sample generate_graph(const Registry& registry, Random& random) {
  return Generator(registry, random).make();
}

}  // namespace heddle::detail::inline conformance
