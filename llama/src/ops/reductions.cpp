// Sums, norms and sorts.
#include <fmt/format.h>

#include "ops/adapted.hpp"
#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

Rule along_rows(const char* op) {
  return {1, 0, [op](Translator& t) { return t.call(op, {t.read(0)}); }};
}

Value sum_of_all(Translator& t, const Value& x) {
  return t.call("math.sum", {t.reshape(x, {count_of(t.shape_of(x))})});
}

Result sum(Translator& t) {
  // ggml does not define it: its CPU back end reads each row as if it had no gaps.
  need(ggml_is_contiguous_rows(&t.source(0)), "sum of rows with gaps");
  return sum_of_all(t, t.read(0));
}

/// ggml's norms have no weight. The product that follows is fused in its place.
Rule norm(Registry& registry, const std::string& name) {
  OpEntry op = registry.find("nn." + name);
  op.id = "ggml." + name;
  op.inputs.resize(1);
  op.build = [build = op.build](const BuildContext& given) {
    Adapted context(given, given.call);
    context.supplied["weight"] = [&](Builder& builder) {
      return Source::computed(builder, f32, {Extent::of(builder, given.call.input("x").dim(-1))},
                              [&builder](const Coords&) { return builder.constant(f32, 1); });
    };
    return build(context);
  };
  registry.add(op);
  return {1, 1, [id = op.id](Translator& t) {
            return t.call(id, {t.read(0)}, {{"eps", fmt::format("{}", t.real(0))}});
          }};
}

Result l2_norm(Translator& t) {
  const Value x = t.read(0);
  const Value length = t.call("math.sqrt", {t.call("math.sum", {t.call("math.mul", {x, x})})});
  return t.call("math.div", {x, t.call("math.max", {length, t.real(0)})});
}

Result group_norm(Translator& t) {
  return t.call("nn.group_norm", {t.read(0)},
                {{"groups", std::to_string(t.integer(0))}, {"eps", fmt::format("{}", t.real(1))}});
}

/// Of equal values, ggml gives the last.
Result argmax(Translator& t) {
  const Value backwards = t.call("tensor.slice", {t.read(0)}, {{"axis", "3"}, {"step", "-1"}});
  return t.call("math.sub", {double(t.source(0).ne[0] - 1), t.call("math.argmax", {backwards})});
}

Result argsort(Translator& t) {
  const bool descends = t.integer(0) == GGML_SORT_ORDER_DESC;
  return t.call_all("math.sort", {t.read(0)}, {{"descending", descends ? "true" : "false"}})[1];
}

Result top_k(Translator& t) {
  return t.call_all("math.top_k", {t.read(0)}, {{"k", std::to_string(t.node().ne[0])}})[1];
}

Result count_equal(Translator& t) {
  const Value a = t.read(0);
  return sum_of_all(t, t.call("math.equal", {a, t.read(1)}));
}

}  // namespace

void add_reductions(Rules& rules) {
  rules.by_name.insert({
      {"SUM", {1, 0, sum}},
      {"SUM_ROWS", along_rows("math.sum")},
      {"MEAN", along_rows("math.mean")},
      {"CUMSUM", along_rows("math.cumsum")},
      {"COUNT_EQUAL", {2, 0, count_equal}},
      {"NORM", norm(rules.registry, "layer_norm")},
      {"RMS_NORM", norm(rules.registry, "rms_norm")},
      {"L2_NORM", {1, 1, l2_norm}},
      {"GROUP_NORM", {1, 2, group_norm}},
      {"ARGMAX", {1, 0, argmax}},
      {"ARGSORT", {1, 1, argsort}},
      {"TOP_K", {1, 0, top_k}},
  });
}

}  // namespace heddle::llama
