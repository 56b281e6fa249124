// The gated delta rule and Mamba 2's scan, as one recurrence.
#include <algorithm>

#include "recurrent/recurrence.hpp"

namespace heddle::ops::recurrent {

constexpr int64_t kMostKeys = 512;

RecurrenceSizes::RecurrenceSizes(const OpCall& call)
    : is_delta(call.has("beta")),
      rows(call.outputs[0].dim(0)),
      heads(call.outputs[0].dim(1)),
      values(call.outputs[0].dim(2)),
      keys(uint32_t(call.input(is_delta ? "k" : "b").dim(2).size)) {
  const auto is_narrow = [&](const char* operand) {
    return !call.has(operand) || call.input(operand).element == bf16;
  };
  type = is_fast(call) || std::ranges::all_of(std::array{"q", "k", "v", "x", "b", "c"}, is_narrow)
             ? bf16
             : f32;
}

Head::Head(const BuildContext& own_context, Builder& own_builder)
    : context(own_context),
      builder(own_builder),
      sizes(context.call),
      sequence(context, builder, Extent::of(builder, sizes.rows).value),
      index(builder.group_id(1).named("head")) {
  builder.grid(0, Extent::of(builder, sizes.heads).value);
}

/// Of an operand whose heads may each serve several of the output's.
Source shared_rows(const Head& head, std::string_view operand) {
  const Source all = head.context.source(head.builder, operand);
  const Expr sharers = Extent::of(head.builder, head.sizes.heads).value / all.extent(1).value;
  return head.sequence.rows_of(all, {head.index / sharers});
}

Source column_of(const Head& head, std::string_view operand) {
  const auto map = [first = head.sequence.first, index = head.index](const Coords& at) {
    return Coords{first + at[0], index};
  };
  return head.context.source(head.builder, operand)
      .as(f32)
      .view({{head.sequence.length}, Extent::of(head.builder, 1)}, map, false);
}

Expr value_for(const Head& head, std::string_view operand) {
  return head.context.source(head.builder, operand).as(f32).at({head.index});
}

Source Head::queries() const { return shared_rows(*this, sizes.is_delta ? "q" : "c"); }
Source Head::keys() const { return shared_rows(*this, sizes.is_delta ? "k" : "b"); }
Source Head::strengths() const { return column_of(*this, "beta"); }

Source Head::values() const {
  if (sizes.is_delta) return shared_rows(*this, "v").as(f32);
  return shared_rows(*this, "x")
      .as(f32)
      .map(f32, [steps = column_of(*this, "dt")](Expr x, const Coords& at) {
        return x * steps.at({at[0], 0});
      });
}

Source Head::gates() const {
  if (sizes.is_delta) return column_of(*this, "g");
  return column_of(*this, "dt").map(f32, [rate = value_for(*this, "a")](Expr step, const Coords&) {
    return step * rate;
  });
}

Sink Head::outputs() const {
  Sink y = sequence.rows_of(context.sink(builder), {index});
  if (sizes.is_delta) {
    const Attributes& attributes = context.call.attributes;
    const double scale =
        attributes.has("scale") ? attributes.real("scale") : 1 / std::sqrt(sizes.keys);
    return y.map([scale](Expr sum, const Coords&) { return sum * scale; });
  }
  if (!context.call.has("d")) return y;
  return y.map([x = shared_rows(*this, "x").as(f32), skip = value_for(*this, "d")](
                   Expr sum, const Coords& at) { return fma(x.at(at), skip, sum); });
}

std::pair<Source, Sink> Head::state() const {
  const Sink to = context.sink(builder, "state");
  const Source from = context.source(builder, "state").as(f32);
  const Extents shape = {from.extent(2), from.extent(3)};
  const auto map = [slot = sequence.slot, head = index](const Coords& at) {
    return Coords{slot, head, at[0], at[1]};
  };
  return {from.view(shape, map, true), to.view(shape, map, true)};
}

void Head::clear_idle_rows(Expr first_col, uint32_t cols) const {
  const Sink y = context.sink(builder);
  sequence.each_idle_row([&](Expr row) {
    builder.loop(first_col + builder.local_index(), min(first_col + cols, y.extent(2).value),
                 builder.workgroup().size(), [&](Expr col) {
                   y.store({row, index, col}, std::vector{builder.constant(f32, 0)});
                 });
  });
}

/// Checks the queries, keys and values, and gives the keys' size.
Dim require_heads(Constraints& needs, const char* queries, const char* keys, const char* values) {
  const OpCall& call = needs.call;
  for (const auto& [name, type] : call.inputs) {
    if (name != "slots" && name != "q_start") require_floats(call, name);
  }
  require(call.input(values).rank() == 3, call, values, "[n,heads,size]");
  const Shape& v = call.input(values).shape;
  const Shape& k = call.input(keys).shape;
  const std::string would_fit = fmt::format(
      "[{},groups,size] to fit '{}', with groups that divide its {} heads and a constant size from "
      "1 to {}",
      to_string(v[0]), values, to_string(v[1]), kMostKeys);
  needs.require_shape(keys, {v[0], {}, {}}, would_fit);
  needs.require(!k[2].is_named() && k[2].size >= 1 && k[2].size <= kMostKeys && divides(k[1], v[1]),
                keys, would_fit);
  needs.require_shape(queries, {k[0], k[1], k[2]},
                      fmt::format("{}, as '{}' is", to_string(k), keys));
  require_batch(needs);
  return k[2];
}

void require_by_head(Constraints& needs, const char* operand, const Shape& shape) {
  if (needs.call.has(operand))
    needs.require_shape(operand, {shape.begin(), shape.end()},
                        to_string(shape) + ", a value for each head");
}

std::vector<TensorType> with_state(Constraints& needs, const TensorType& values, const Dim& down,
                                   const Dim& across) {
  const TensorType& state = needs.call.input("state");
  const std::string would_fit = fmt::format("f32[slots,{},{},{}]", to_string(values.dim(1)),
                                            to_string(down), to_string(across));
  needs.require(state.element == f32, "state", would_fit);
  needs.require_shape("state", {{}, values.dim(1), down, across}, would_fit);
  return {{values.element.scalar(), values.shape}, state};
}

std::vector<TensorType> infer_delta(const OpCall& call, Constraints& needs) {
  const Dim keys = require_heads(needs, "q", "k", "v");
  const TensorType& v = call.input("v");
  for (const char* operand : {"g", "beta"}) require_by_head(needs, operand, {v.dim(0), v.dim(1)});
  if (call.attributes.has("scale")) static_cast<void>(call.attributes.real("scale"));
  return with_state(needs, v, keys, v.dim(2));
}

std::vector<TensorType> infer_scan(const OpCall& call, Constraints& needs) {
  const Dim keys = require_heads(needs, "c", "b", "x");
  const TensorType& x = call.input("x");
  require_by_head(needs, "dt", {x.dim(0), x.dim(1)});
  for (const char* operand : {"a", "d"}) require_by_head(needs, operand, {x.dim(1)});
  return with_state(needs, x, x.dim(2), keys);
}

OpEntry recurrent_op(OpEntry op) {
  std::ranges::copy(batch_operands(), std::back_inserter(op.inputs));
  op.outputs = {"y", "state"};
  op.build = [id = op.id](const BuildContext& context) {
    return context.schedule.kind == "steps" ? std::vector{step_through(context, id)}
                                            : chunk_through(context, id);
  };
  op.schedules = recurrence_schedules;
  op.workload = recurrence_workload;
  return op;
}

/// Random data of its usual range would make the state grow without end.
IndexRule usually_within(std::string operand, double low, double high) {
  return [operand = std::move(operand), low, high](const OpCall& call, uint64_t seed) {
    const double size = operand == "k" ? 1 / std::sqrt(double(call.input("k").dim(2).size)) : 1;
    return HostTensor::random({f32, call.input(operand).shape}, seed + operand.size(), low * size,
                              high * size)
        .values();
  };
}

void add_entries(Entries& ops) {
  using enum Reads;
  ops.add(recurrent_op({
      .id = "nn.gated_delta_rule",
      .summary =
          "For each token, S = exp(g) S, then S += k (beta (v - S^T k))^T, and y = scale S^T q",
      .inputs = {{"q", "[n,H,K]"},
                 {"k", "[n,H,K]", false, many_times, usually_within("k", -1.5, 1.5)},
                 {"v", "[n,G,V]; head j reads head j / (G/H) of q and k", false, few_times},
                 {"g", "[n,G], the logarithm of the decay", false, few_times,
                  usually_within("g", -0.5, 0)},
                 {"beta", "[n,G]", false, few_times, usually_within("beta", 0, 1)},
                 {"state", "f32[slots,G,K,V]"}},
      .attributes = {{"scale", "multiplies y; by default 1/sqrt(K)"}},
      .infer = infer_delta,
  }));
  OpEntry scan = recurrent_op({
      .id = "nn.selective_scan",
      .summary = "Mamba 2's scan: for each token, S = exp(dt a) S + dt x b^T, and y = S c + d x",
      .inputs = {{"x", "[n,H,P]", false, few_times},
                 {"dt", "[n,H], after its bias and softplus", false, few_times,
                  usually_within("dt", 0, 0.5)},
                 {"a", "[H], which is negative", false, few_times, usually_within("a", -2, 0)},
                 {"b", "[n,G,N]; head j reads group j / (H/G)"},
                 {"c", "[n,G,N]"},
                 {"state", "f32[slots,H,P,N]"}},
      .infer = infer_scan,
  });
  scan.inputs.push_back({"d", "[H]", true});
  ops.add(scan);
}

}  // namespace heddle::ops::recurrent
