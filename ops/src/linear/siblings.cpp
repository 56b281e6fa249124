// Linear layers that share their input, in one kernel.
#include <algorithm>

#include "heddle/ops/code_product.hpp"
#include "linear/layers.hpp"
#include "loops/matmul_loops.hpp"

namespace heddle::ops::linear {

std::vector<TensorType> infer_gated(const OpCall& call, Constraints& needs) {
  const std::vector<TensorType> both = infer_layers(call, needs, kGated);
  needs.require(equal(both[1].dim(-1), both[0].dim(-1)), "up",
                to_string(call.input("gate").shape) + ", as 'gate' is");
  return {both[0]};
}

/// The layers share tiles, so they multiply codes only if all can, as the same type.
bool multiply_codes(const OpCall& call, Layers layers) {
  const auto held = [&](const Layer& layer) {
    return CodeProduct(call.input("x"), call.input(layer.weight), true).apply(MatmulProblem{});
  };
  return std::ranges::all_of(layers, [&](const Layer& layer) {
    if (held(layer).block != 0)
      return call.input(layer.weight).element == call.input(layers[0].weight).element;
    return held(layer).a != f32 && held(layer).a == held(layers[0]).a;
  });
}

MatmulProblem problem_of(const OpCall& call, Layers layers) {
  const TensorType& x = call.input("x");
  const auto element = [&](const Layer& layer) { return call.input(layer.weight).element; };
  std::vector<Element> distinct;
  for (const Layer& layer : layers) {
    if (std::ranges::count(distinct, element(layer)) == 0) distinct.push_back(element(layer));
  }
  const Layer& widest = *std::ranges::find(layers, most_demanding(x.element, distinct), element);
  const auto weights = uint32_t(layers.size() / call.outputs.size());
  MatmulProblem problem{.m = planned_count(std::span(x.shape).first(x.rank() - 1)),
                        .n = 0,
                        .k = x.dim(-1).size,
                        .transpose_b = true,
                        .a = x.element,
                        .b = element(widest),
                        .batch_invariant = call.attributes.flag("batch_invariant"),
                        .fast = is_fast(call),
                        .is_copyable = !x.dim(-1).is_named(),
                        .weights = weights,
                        .formats = weights == 1 ? uint32_t(distinct.size()) : 1,
                        .may_round_first = true};
  for (const TensorType& y : call.outputs) problem.n += y.dim(-1).size;
  if (!multiply_codes(call, layers)) return problem;
  problem = CodeProduct(x, call.input(widest.weight), true).apply(problem);
  problem.has_fp8_bytes &= distinct.size() == 1;
  return problem;
}

/// A layer within a program.
struct Term {
  Source a, b;
  MatmulOptions options;
  std::function<Expr(Expr sum, const Coords& at)> finish;  ///< Scales it, and adds the bias.
};

Term term_of(const BuildContext& context, const Source& x, const Layer& layer, Layers all,
             const Sink& y) {
  const OpCall& call = context.call;
  const Source w = context.source(x.builder(), layer.weight);
  const std::optional<Source> bias = optional_source(context, x.builder(), layer.bias);
  const auto biased = [bias](Expr sum, const Coords& at) {
    return bias ? sum + cast(f32, bias->at({at[1]})) : sum;
  };
  if (!multiply_codes(call, all)) return {x, w, {}, biased};
  const CodeProduct codes(call.input("x"), call.input(layer.weight), true);
  const MatmulOperands operands = codes.apply({x, w, true, y}, context.schedule);
  return {operands.a, operands.b, operands.options,
          [codes, x, w, biased](Expr sum, const Coords& at) {
            return biased(codes.scale(sum, x, w, true, at), at);
          }};
}

Products side_by_side(const BuildContext& context, Builder& builder, Layers layers) {
  const Source x = context.source(builder, "x").rows();
  const std::string& activation = context.call.attributes.text("activation");
  Products all{x, {}, true};
  for (const Layer& layer : layers) {
    const Sink y = context.sink(builder, layer.output).rows();
    const Term term = term_of(context, x, layer, layers, y);
    const auto finish = [term, &activation](Expr sum, const Coords& at) {
      return activate(activation, term.finish(sum, at));
    };
    all.a = term.a;
    all.options = term.options;
    all.outputs.push_back({{term.b}, y.map(finish)});
  }
  return all;
}

Products gated(const BuildContext& context, Builder& builder) {
  const Source x = context.source(builder, "x").rows();
  const Sink y = context.sink(builder).rows();
  const Term gate = term_of(context, x, kGated[0], kGated, y);
  const Term up = term_of(context, x, kGated[1], kGated, y);
  const auto combine = [&context, gate, up](Expr sums, const Coords& at) {
    const Expr opening =
        activate(context.call.attributes.text("activation"), gate.finish(sums[0], at));
    return opening * up.finish(sums[1], at);
  };
  return {gate.a, {{{gate.b, up.b}, y.map(combine)}}, true, gate.options};
}

/// What the three ops have in common.
OpEntry entry_for(const OpEntry& single, std::string id, std::string summary, Layers layers) {
  OpEntry op{.id = std::move(id),
             .summary = std::move(summary),
             .inputs = {{"x", "[...,K]"}},
             .attributes = single.attributes,
             .traits = {.activations = {"x"}}};
  for (const Layer& layer : layers) op.traits.weights.emplace_back(layer.weight);
  for (const Layer& layer : layers) op.inputs.push_back({layer.weight, "[N,K], in any format"});
  for (const Layer& layer : layers)
    op.inputs.push_back({layer.bias, fmt::format("[N], for {}", layer.weight), true});
  return with_matmul_schedules(op,
                               [layers](const OpCall& call) { return problem_of(call, layers); });
}

OpEntry siblings_op(const OpEntry& single, std::string id, Layers layers) {
  OpEntry op = entry_for(
      single, std::move(id),
      fmt::format("{} linear layers of one input in one kernel, each with its own N and format",
                  layers.size()),
      layers);
  op.outputs.clear();
  for (const Layer& layer : layers) op.outputs.emplace_back(layer.output);
  op.infer = [layers](const OpCall& call, Constraints& needs) {
    return infer_layers(call, needs, layers);
  };
  op.build = [layers, name = op.id](const BuildContext& context) {
    return matmuls(
        name, [&](Builder& builder) { return side_by_side(context, builder, layers); },
        context.schedule);
  };
  return op;
}

OpEntry gated_linear_op(const OpEntry& single) {
  OpEntry op =
      entry_for(single, "nn.gated_linear",
                "activation(x gate^T + gate_bias) * (x up^T + up_bias) in one kernel", kGated);
  op.infer = infer_gated;
  op.build = [name = op.id](const BuildContext& context) {
    return matmuls(
        name, [&](Builder& builder) { return gated(context, builder); }, context.schedule);
  };
  return op;
}

void add_siblings(Entries& ops) {
  ops.add(siblings_op(ops["nn.linear"], "nn.linear_pair", kPair));
  ops.add(siblings_op(ops["nn.linear"], "nn.linear_triple", kSiblings));
  ops.add(gated_linear_op(ops["nn.linear"]));
}

}  // namespace heddle::ops::linear
