#include <algorithm>

#include "heddle/ops/attention.hpp"

#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/operands.hpp"
#include "loops/narrowing.hpp"
#include "reject.hpp"

namespace heddle {

using namespace ops;

TensorType value_type(const OpCall& call) {
  if (call.has("v")) return call.input("v");
  TensorType type = call.input("k");
  type.shape.back() = integer_in(call.attributes, "values", 1);
  return type;
}

Source value_source(const BuildContext& context, Builder& builder) {
  if (context.call.has("v")) return context.source(builder, "v");
  return context.source(builder, "k")
      .view(
          extents_of(builder, value_type(context.call).shape), [](const Coords& at) { return at; },
          true);
}

bool has_alibi(const OpCall& call) {
  return call.has("slopes") && std::ranges::count(call.redeclared, "slopes") == 0;
}

std::optional<Sink> log_sum_sink(const BuildContext& context, Builder& builder) {
  if (!context.call.attributes.has("lse") || !context.call.attributes.flag("lse"))
    return std::nullopt;
  return context.sink(builder, "lse");
}

Scalar product_type(const OpCall& call) {
  Scalar type = call.input("q").element.scalar();
  if (call.input("q").element.format() != nullptr) {
    const Element& y = call.outputs[0].element;
    type = y == f16 || y == bf16 ? y.scalar() : is_fast(call) ? f16 : f32;
  }
  const auto is_wide = [](const Element& element) {
    return element.format() == nullptr && element != f16;
  };
  const bool needs_range = is_wide(call.input("k").element) || is_wide(value_type(call).element);
  if (call.input("q").element == f32 && is_fast(call)) return needs_range ? bf16 : f16;
  if (type == f16 && needs_range) return f32;
  return type;
}

bool suits_product_type(const OpCall& call) {
  const auto suits = [&](const char* name) {
    return activations_suit_f16(call.input(name).element);
  };
  return product_type(call) != f16 ||
         ((call.input("q").element == f32 || suits("q")) && suits("k") &&
          activations_suit_f16(value_type(call).element));
}

AttentionOptions::AttentionOptions(const OpCall& call) : softcap(call.attributes.real("softcap")) {
  const std::string& alignment = call.attributes.text("causal");
  const bool is_ambiguous = call.has("kv_len") || call.input("q").dim(2) != call.input("k").dim(2);
  if (is_ambiguous && has_alibi(call) && (alignment == "none" || alignment == "false")) {
    reject(
        "'slopes' needs the queries' places among the keys. Give as many queries as keys and no "
        "kv_len, or causal=top_left or bottom_right");
  }
  if (alignment == "true" && is_ambiguous) {
    reject(
        "causal=true is ambiguous unless there are as many queries as keys and no kv_len. Use "
        "top_left or bottom_right");
  }
  if (alignment != "none" && alignment != "false")
    causal = alignment == "bottom_right" ? Causal::bottom_right : Causal::top_left;
  if (call.attributes.has("scale")) scale = call.attributes.real("scale");
  if (softcap != 0 && (softcap < 1e-9 || softcap > 1e9))
    reject("softcap is {}, and must be from 1e-9 to 1e9, or 0 for none", softcap);
  const int64_t width = call.attributes.integer("window");
  if (width < 0 || width > kMaxDim)
    reject("window is {}, and must be from 1 to {}, or 0 for none", width, kMaxDim);
  if (width > 0 && causal == Causal::none)
    reject("window needs causal=top_left or causal=bottom_right");
  window = uint32_t(width);
}

Scoring::Scoring(const BuildContext& context, Builder& builder, Expr queries, Expr keys,
                 const ScoreHookMaker& hook, Expr first_row)
    : builder_(builder), options_(context.call), queries_(queries), keys_(keys) {
  const Extents q = extents_of(builder, context.call.input("q").shape);
  scale_ = options_.scale ? builder.constant(f32, *options_.scale)
                          : rsqrt(cast(f32, max(q.back().value, 1)));
  if (context.call.has("mask") && first_row.empty()) {
    mask_ = context.source(builder, "mask")
                .broadcast({q[0], q[1], q[2], Extent::of(builder, context.call.input("k").dim(2))});
  } else if (context.call.has("mask")) {
    const Source mask = context.source(builder, "mask");
    const Extent columns =
        mask.shape().empty() || mask.extent(-1).constant == 1 ? Extent{keys} : mask.extent(-1);
    const auto place = [first_row, columns](const Coords& at) {
      return Coords{first_row + at[2], at[1], min(at[3], columns.value - 1)};
    };
    mask_ = mask.broadcast({q[0], q[1], columns}).view({q[0], q[1], q[0], {keys}}, place, false);
  }
  if (has_alibi(context.call)) slopes_ = context.source(builder, "slopes");
  if (hook) hook_ = hook(builder);
}

std::pair<Expr, Expr> Scoring::visible(Expr query, Expr key_count) const {
  const Expr zero = builder_.constant(u32, 0);
  if (options_.causal == Causal::none) return {zero, key_count};
  // One past the query's position, which under bottom_right may lie before the first key.
  const Expr end = options_.causal == Causal::top_left
                       ? query + 1
                       : max(query + 1 + key_count, queries_) - queries_;
  return {options_.window == 0 ? zero : end - min(end, options_.window), min(end, key_count)};
}

Expr Scoring::is_in_view(Expr key, Expr key_count) const {
  if (options_.causal == Causal::top_left) return key < queries_;
  if (options_.window == 0) return builder_.constant(boolean, true);
  return visible(builder_.constant(u32, 0), key_count).first <= key;
}

Expr Scoring::logit(Expr product, const ScoreSite& site, Expr key_count) const {
  return hide_invisible(visible_logit(product, site, key_count), site, key_count);
}

Expr Scoring::hide_invisible(Expr logit, const ScoreSite& site, Expr key_count) const {
  const auto [first, end] = visible(site.query, key_count);
  return select(first <= site.key && site.key < end, logit, -kInfinity);
}

Expr Scoring::plain_scale() const {
  const double scale = options_.scale.value_or(1);
  const bool is_plain =
      options_.softcap == 0 && !hook_ && !mask_ && !slopes_ && scale > 1e-9 && scale < 1e9;
  return is_plain ? scale_ : Expr{};
}

Expr Scoring::visible_logit(Expr product, ScoreSite site, Expr key_count) const {
  site.key = min(site.key, keys_ - 1);
  Expr score = product * scale_;
  if (options_.softcap != 0) score = tanh(score / options_.softcap) * options_.softcap;
  site.position =
      bitcast(i32, options_.causal == Causal::bottom_right ? site.query + key_count - queries_
                                                           : site.query);
  if (slopes_)
    score =
        score - slopes_->at({site.head}) * cast(f32, abs(site.position - bitcast(i32, site.key)));
  if (hook_) score = hook_(score, site);
  if (!mask_) return score;
  const Expr entry = mask_->at({site.batch, site.head, site.query, site.key});
  if (entry.type() == boolean) return select(entry, score, -kInfinity);
  return select(cast(f32, entry) != -kInfinity, score + cast(f32, entry), -kInfinity);
}

}  // namespace heddle
