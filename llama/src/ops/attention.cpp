// Flash attention, and the softmax of attention that is written out.
#include <fmt/format.h>

#include <cmath>

#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

/// For ALiBi, ggml's mask holds distances, and each head has a slope for them.
Source sloped(const Site& site) {
  const int64_t heads = site.params[1];
  const auto whole = int64_t(std::bit_floor(uint64_t(heads)));
  std::vector<double> slopes;
  for (int64_t head = 0; head < heads; ++head) {
    const double place = head < whole ? double(head + 1) : double(head - whole) + 0.5;
    slopes.push_back(std::exp2(-site.real(0) * place / double(whole)));
  }
  const Memory table = site.builder.table("slopes", f32, slopes);
  return site[0].broadcast(site.shape).map(f32, [table](Expr distance, const Coords& at) {
    return distance * table.load(at[1]);
  });
}

/// The source at `index`, as it is added to scores of this shape. The parameter 1 is ALiBi's.
Value mask_for(Translator& t, int index, const Sizes& scores) {
  Value mask = repeated(t, t.slice(t.read(index), 2, 0, scores[2]), scores);
  if (t.real(1) <= 0) return mask;
  Sizes shape = t.shape_of(mask);
  shape[1] = scores[1];
  return t.formula("sloped", {t.call("math.cast", {mask}, {{"dtype", "f32"}})}, shape,
                   {t.integer(1), scores[1]});
}

Result soft_max(Translator& t) {
  Value x = t.read(0);
  if (t.real(0) != 1) x = t.call("math.mul", {x, t.real(0)});
  if (t.has(1)) x = t.call("math.add", {x, mask_for(t, 1, sizes_of(t.node()))});
  const Value shares = t.call("nn.softmax", {x});
  if (!t.has(2)) return shares;
  const Value sinks = t.read(2, Window(t.source(2)).swapped(1, 3));
  const Value left =
      t.call("math.sigmoid", {t.call("math.sub", {t.call("math.logsumexp", {x}), sinks})});
  return t.call("math.mul", {shares, left});
}

/// As in MLA.
bool values_are_in_keys(const Node& k, const Node& v) {
  return &root_of(k) == &root_of(v) && k.view_offs == v.view_offs && v.ne[0] <= k.ne[0] &&
         Window(k).slice(3, 0, v.ne[0]) == Window(v);
}

Result flash_attention(Translator& t) {
  const Sizes queries = sizes_of(t.source(0));
  const auto cache = [&](int index) {
    Value given = t.read(index, t.source(index), 2);
    Sizes shape = t.shape_of(given);
    if (shape[0] == queries[0]) return given;
    shape[0] = queries[0];
    return t.formula("stretch", {given}, shape);
  };
  // Where ggml asks for f32 here it means the sums. All its back ends round the queries.
  Attributes attributes{{"scale", fmt::format("{}", t.real(0))},
                        {"precision", t.source(1).type == GGML_TYPE_F32 ? "exact" : "fast"}};
  if (t.real(2) != 0) attributes.set("softcap", fmt::format("{}", t.real(2)));
  Arguments operands = {t.read(0), cache(1)};
  if (values_are_in_keys(t.source(1), t.source(2))) {
    attributes.set("values", std::to_string(t.source(2).ne[0]));
  } else {
    operands.emplace_back(cache(2));
  }
  if (t.has(3))
    operands.emplace_back("mask",
                          mask_for(t, 3, {queries[0], queries[1], queries[2], t.source(1).ne[1]}));
  if (t.has(4)) operands.emplace_back("sinks", t.read(4, Window(t.source(4)).last(1)));
  return t.transpose(t.call("nn.flash_attention", operands, attributes), {0, 2, 1, 3});
}

}  // namespace

void add_attention(Rules& rules) {
  rules.formula("sloped", sloped);
  rules.by_name.insert({
      {"SOFT_MAX", {3, 2, soft_max}},
      {"FLASH_ATTN_EXT", {5, 5, flash_attention}},
  });
}

}  // namespace heddle::llama
