// The pieces of attention, for ops that have the operands and attributes of `nn.attention`.
#pragma once

#include <optional>
#include <utility>

#include "heddle/ops/parts.hpp"

namespace heddle {

enum class Causal : uint8_t { none, top_left, bottom_right };

// The operand `v`, or without one the first `values` columns of `k`.
TensorType value_type(const OpCall& call);
Source value_source(const BuildContext& context, Builder& builder);
/// Whether `slopes` is given, and is not an operand that a copy of the op has redeclared.
bool has_alibi(const OpCall& call);
/// The output `lse`, if it is asked for.
std::optional<Sink> log_sum_sink(const BuildContext& context, Builder& builder);

/// What matrix units may take q, k and v as: q's type, or f32 if k or v is of one with more range.
/// For a q in a format that is a 16-bit output's type, or f16 under `precision=fast`. That also
/// takes an f32 q as f16, or as bf16 if k or v is of a type with more range.
Scalar product_type(const OpCall& call);
/// False if ordinary operands would leave that type's range, so that matrix units would be slow.
bool suits_product_type(const OpCall& call);

/// An i32 from data as a u32 from 0 to `most`.
inline Expr clamp_length(Expr length, Expr most) { return min(bitcast(u32, max(length, 0)), most); }

/// The attributes of attention, checked.
struct AttentionOptions {
  explicit AttentionOptions(const OpCall& call);

  Causal causal = Causal::none;
  std::optional<double> scale;  ///< By default 1/√D.
  double softcap = 0;
  uint32_t window = 0;
};

/// Which keys a query sees, and what its products with them become, within one program.
class Scoring {
 public:
  /// For sequences of so many queries, and room for so many keys. With pages, `first_row` is where
  /// the sequence starts in `q`.
  Scoring(const BuildContext& context, Builder& builder, Expr queries, Expr keys,
          const ScoreHookMaker& hook = {}, Expr first_row = {});

  /// The keys [first, end) that a query may see. Both grow with the query.
  std::pair<Expr, Expr> visible(Expr query, Expr key_count) const;
  /// Whether a key before `key_count` is `visible` to any query.
  Expr is_in_view(Expr key, Expr key_count) const;
  /// Whether a mask or a hook may hide a key that is `visible`.
  bool hides_keys() const { return mask_ || hook_; }
  /// The logit for q·k, or −inf. The key may lie past the end.
  Expr logit(Expr product, const ScoreSite& site, Expr key_count) const;
  /// Its two halves: the logit of a key that is `visible`, and −inf in its place for any other.
  Expr visible_logit(Expr product, ScoreSite site, Expr key_count) const;
  Expr hide_invisible(Expr logit, const ScoreSite& site, Expr key_count) const;
  /// The scale, if it is positive and all that `visible_logit` applies. Otherwise empty.
  Expr plain_scale() const;

 private:
  Builder& builder_;
  AttentionOptions options_;
  Expr queries_, keys_, scale_;
  std::optional<Source> mask_, slopes_;
  ScoreHook hook_;
};

/// For `flash_attention`: some that fit the target, the quickest by estimate first.
std::vector<Schedule> flash_schedules(const OpCall& call, const Target& target);
Workload flash_workload(const OpCall& call, const Target& target, const Schedule& schedule);

}  // namespace heddle
