// Some queries of some heads, with all the keys that they may see.
#include <algorithm>

#include "attention/attention.hpp"
#include "heddle/ops/attention.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::attention {

/// For each value of a result. Bounding a weighted value costs about three multiply-adds.
int64_t terms_of(const OpCall& call, int64_t keys) {
  return keys * (3 + call.input("q").dim(-1).size / value_type(call).dim(-1).size);
}

/// Those of the picked heads: one if they all share it, and otherwise one for each.
std::vector<int64_t> kv_heads_of(const std::vector<int64_t>& heads, int64_t group) {
  std::vector<int64_t> kv_heads = divided(heads, group);
  if (kv_heads.front() == kv_heads.back()) kv_heads.resize(1);
  return kv_heads;
}

/// Gives an excerpt of `q` and `k` the rest that all forms of attention may have.
void complete(Excerpt& excerpt, const OpCall& call) {
  const Picks y = excerpt.outputs[0];
  if (call.outputs.size() > 1) excerpt.outputs.emplace_back(y.begin(), y.end() - 1);
  if (call.has("v")) (excerpt.operands["v"] = excerpt.operands["k"]).back() = y.back();
  for (const char* operand : {"sinks", "slopes"}) {
    if (call.has(operand)) excerpt.operands[operand] = {y[1]};
  }
}

Excerpt attention_excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const Shape& q = call.input("q").shape;
  const Shape& k = call.input("k").shape;
  const std::vector<int64_t>& batches = request.wanted[0];
  const std::vector<int64_t>& heads = request.wanted[1];
  const std::vector<int64_t>& queries = request.wanted[2];
  const std::vector<int64_t> kv_heads = kv_heads_of(heads, q[1].size / k[1].size);
  std::vector<double> lengths(q[0].size, double(k[2].size));
  if (call.has("kv_len")) lengths = request.read("kv_len");
  std::vector<int64_t> positions;
  int64_t longest = 0;
  for (const int64_t batch : batches) {
    const int64_t length = std::clamp<int64_t>(int64_t(lengths[batch]), 0, k[2].size);
    for (const int64_t query : queries)
      positions.push_back(position_on_host(call, query, q[2].size, length));
    longest = std::max(longest, length);
  }

  const std::vector<int64_t> keys = every_index(longest);
  const std::vector<int64_t> width = every_index(value_type(call).dim(3));
  Excerpt excerpt{{{batches, heads, queries, width}},
                  {{"q", {batches, heads, queries, every_index(q[3])}},
                   {"k", {batches, kv_heads, keys, every_index(q[3])}}}};
  if (call.has("mask")) {
    excerpt.operands["mask"] =
        broadcast_picks(call.input("mask").shape, Picks{batches, heads, queries, keys});
  }
  complete(excerpt, call);
  if (call.has("kv_len")) excerpt.operands["kv_len"] = {batches};
  excerpt.indices.emplace("positions", index_tensor(shape_of({batches, queries}), positions));
  excerpt.terms = terms_of(call, longest);
  return excerpt;
}

Excerpt multi_head_excerpt(const ExcerptRequest& request) {
  const OpCall inner = by_heads(request.call);
  const Picks& wanted = request.wanted;
  const Picks apart = request.output == 1
                          ? wanted
                          : Picks{wanted[0],
                                  sorted_set(divided(wanted[2], inner.outputs[0].dim(3).size)),
                                  wanted[1],
                                  {0}};
  Excerpt excerpt = attention_excerpt({inner, 0, apart, request.read});
  excerpt.attributes = {{"heads", std::to_string(apart[1].size())},
                        {"kv_heads", std::to_string(excerpt.operands["k"][1].size())}};
  const auto join = [](Picks& picks) {
    picks = {picks[0], picks[2], indices_of_runs(picks[1], std::ssize(picks[3]))};
  };
  join(excerpt.outputs[0]);
  for (auto& [name, picks] : excerpt.operands) {
    if (has_heads(name)) join(picks);
  }
  return excerpt;
}

Excerpt paged_attention_excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const Shape& q = call.input("q").shape;
  const Shape& k = call.input("k").shape;
  const Shape& table_shape = call.input("page_table").shape;
  const int64_t entries = table_shape[1].size;
  const std::vector<int64_t>& rows = request.wanted[0];
  const std::vector<int64_t>& heads = request.wanted[1];
  const std::vector<double> starts = ordered_starts(request.read("q_start"), q[0].size);
  const std::vector<double> lengths = request.read("kv_len");
  const std::vector<double> table = request.read("page_table");

  // Every sequence stays, but only those with a picked row keep their pages.
  std::vector<int64_t> own_starts;
  for (const double start : starts)
    own_starts.push_back(std::ranges::lower_bound(rows, int64_t(start)) - rows.begin());
  std::vector<int64_t> positions(rows.size());
  std::vector<int64_t> pages;
  int64_t longest = 0;
  for (size_t batch = 0; batch < lengths.size(); ++batch) {
    if (own_starts[batch] == own_starts[batch + 1]) continue;
    const int64_t length = std::clamp<int64_t>(int64_t(lengths[batch]), 0, entries * k[1].size);
    const auto first = int64_t(starts[batch]);
    for (int64_t i = own_starts[batch]; i < own_starts[batch + 1]; ++i) {
      positions[i] =
          position_on_host(call, rows[i] - first, int64_t(starts[batch + 1]) - first, length);
    }
    for (int64_t entry = 0; entry * k[1].size < length; ++entry) {
      const auto page = int64_t(table[batch * entries + entry]);
      if (page >= 0 && page < k[0].size) pages.push_back(page);
    }
    longest = std::max(longest, length);
  }
  pages = sorted_set(pages);
  std::vector<int64_t> own_table;
  for (const double page : table) own_table.push_back(place_in(pages, int64_t(page)));

  const std::vector<int64_t> kv_heads = kv_heads_of(heads, q[1].size / k[2].size);
  const std::vector<int64_t> width = every_index(value_type(call).dim(3));
  Excerpt excerpt{{{rows, heads, width}},
                  {{"q", {rows, heads, every_index(q[2])}},
                   {"k", {pages, every_index(k[1]), kv_heads, every_index(q[2])}}},
                  {{"page_table", index_tensor(table_shape, own_table)},
                   {"q_start", index_tensor({std::ssize(starts)}, own_starts)},
                   {"positions", index_tensor({std::ssize(rows)}, positions)}}};
  complete(excerpt, call);
  if (call.has("mask"))
    excerpt.operands["mask"] = broadcast_picks(
        call.input("mask").shape, Picks{rows, heads, every_index(entries * k[1].size)});
  excerpt.terms = terms_of(call, longest);
  return excerpt;
}

}  // namespace heddle::ops::attention
