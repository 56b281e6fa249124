// One kernel for the recurrences that decay each channel of a state by itself: Mamba 1, RWKV, gated
// linear attention and Kimi's delta rule. For each token, a row s of the state becomes
//
//   s∘decay + key·value + echo·(s·recall)
//
// and the row's output is s·query. An invocation holds one row.
#include "ops/channel_recurrence.hpp"

namespace heddle::llama {
namespace {

constexpr int64_t kMostChannels = 256;

Program step_through(const BuildContext& context) {
  Builder builder("ggml.channel_recurrence");
  const auto operand = [&](const char* name) { return context.source(builder, name).as(f32); };
  const Source state = operand("state");
  const Source values = operand("value");
  const Extents channels = {values.extent(0), values.extent(1), values.extent(2), state.extent(3)};
  Named<Source> vectors;
  for (const char* name : {"query", "key", "decay", "recall", "echo"}) {
    if (context.call.has(name)) vectors.emplace(name, operand(name).broadcast(channels));
  }
  const Sink outputs = context.sink(builder);
  const Sink new_state = context.sink(builder, "new_state");
  const bool reads_first = context.call.attributes.flag("reads_first");
  const auto count = uint32_t(state.extent(3).constant);

  const Memory held = builder.local("held", f32, count);
  const auto each_channel = [&](const Builder::IndexBody& body) {
    // Unrolled, the row is in registers. A CPU would only compile for longer.
    builder.loop(0, count, 1, body, context.target.cpu_class ? Unroll::never : Unroll::always);
  };

  for_each_run(
      builder, {state.extent(0), state.extent(1), state.extent(2)}, 1, [&](const Coords& row) {
        each_channel([&](Expr i) { held.store(i, state.at({row[0], row[1], row[2], i})); });
        const auto take_token = [&](Expr token) {
          const auto at = [&](const char* name, Expr i) {
            return vectors.at(name).at({row[0], token, row[1], i});
          };
          const auto times = [&](const char* name) {
            const Var sum = builder.var(0.0F, "sum");
            each_channel([&](Expr i) { sum.set(fma(held.load(i), at(name, i), sum.get())); });
            return sum.get();
          };
          const Coords place = {row[0], token, row[1], row[2]};
          const Expr value = values.at(place);
          const Expr recalled = vectors.contains("recall") ? times("recall") : Expr();
          if (reads_first) outputs.store(place, std::vector{times("query")});
          each_channel([&](Expr i) {
            const Expr next = fma(held.load(i), at("decay", i), at("key", i) * value);
            held.store(i, recalled.empty() ? next : fma(at("echo", i), recalled, next));
          });
          if (!reads_first) outputs.store(place, std::vector{times("query")});
        };
        builder.loop(0, values.extent(1).value, 1, take_token, Unroll::never);
        each_channel([&](Expr i) {
          new_state.store({row[0], row[1], row[2], i}, std::vector{held.load(i)});
        });
      });
  return builder.finish();
}

std::vector<TensorType> infer_types(const OpCall& call, Constraints& needs) {
  const TensorType& state = call.input("state");
  needs.require(!state.dim(3).is_named() && state.dim(3).size <= kMostChannels, "state",
                "of a constant number of channels, up to 256");
  return {call.input("value"), state};
}

}  // namespace

OpEntry channel_recurrence_op() {
  using enum Reads;
  return {.id = "ggml.channel_recurrence",
          .inputs = {{"state", "[B,H,V,K]", false, few_times},
                     {"value", "[B,T,H,V]", false, few_times},
                     {"query", "[B,T,H,K], or what broadcasts to that, as the rest are"},
                     {"key"},
                     {"decay", "", false, few_times},
                     {"recall", "", true},
                     {"echo", "", true}},
          .outputs = {"y", "new_state"},
          .attributes = {{"reads_first", "the output is of the state before the token", "false"}},
          .infer = infer_types,
          .build = [](const BuildContext& context) { return std::vector{step_through(context)}; }};
}

}  // namespace heddle::llama
