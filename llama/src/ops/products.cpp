// Products of matrices.
#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

/// ggml's back ends round the activations to suit weights that are not f32, unless they are told
/// not to: by the first parameter, or in newer versions the fourth.
Attributes precision_of(const Translator& t) {
  const bool is_exact = t.source(0).type == GGML_TYPE_F32 || t.integer(0) == GGML_PREC_F32 ||
                        t.integer(3) == GGML_PREC_F32;
  return {{"precision", is_exact ? "exact" : "fast"}, {"dtype", "f32"}};
}

/// The matrices of `x` that share one of a batch of this shape become more rows, which share its
/// loads.
Value stacked(Translator& t, const Value& x, const Sizes& batch) {
  const Sizes own = t.shape_of(x);
  return t.reshape(x, {batch[0], own[0] / batch[0], batch[1], own[1] / batch[1] * own[2], own[3]});
}

Result mul_mat(Translator& t) {
  const Window weights = t.source(0);
  const Value x = t.read(1);
  // A cache has its keys along the rows, or if it holds transposed values along the columns.
  const size_t keys_axis = x.type.dim(-1).is_named() ? 1 : 0;
  Attributes attributes = precision_of(t);
  if (ggml_is_matrix(&t.source(0)))
    return t.call("nn.linear", {x, t.read(0, weights.last(2), keys_axis)}, attributes);
  const Value rows = stacked(t, x, weights.shape);
  attributes.set("transpose_b", "true");
  return t.call("linalg.matmul", {rows, t.read(0, weights.with_axis(1), 3 + keys_axis)},
                attributes);
}

Result mul_mat_id(Translator& t) {
  const Window rows = Window(t.source(1)).without_axis(0);
  const Value x = rows.shape[1] == 1 ? t.read(1, rows.without_axis(1))
                                     : repeated(t, t.read(1, rows),
                                                {rows.shape[0], t.node().ne[1], rows.shape[2]});
  const Value weights = t.read(0, Window(t.source(0)).last(3));
  const Value ids = t.read(2, Window(t.source(2)).last(2));
  return t.call("nn.expert_linear", {x, weights, ids}, precision_of(t));
}

Result out_prod(Translator& t) {
  const Value rows =
      stacked(t, t.read(1, Window(t.source(1)).swapped(2, 3)), sizes_of(t.source(0)));
  return t.call("linalg.matmul", {rows, t.read(0, Window(t.source(0)).with_axis(1))},
                {{"dtype", "f32"}});
}

}  // namespace

void add_products(Rules& rules) {
  rules.by_name.insert({
      {"MUL_MAT", {2, 4, mul_mat}},
      {"MUL_MAT_ID", {3, 4, mul_mat_id}},
      {"OUT_PROD", {2, 0, out_prod}},
  });
}

}  // namespace heddle::llama
