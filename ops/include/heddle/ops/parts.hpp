// Whole kernels that the built-in ops are made of, for use in others. Each takes sources and a
// sink, and sets the workgroup and the grid from a schedule that its rule offers. The headers
// beside this one have their pieces.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "heddle/ir/matrix_units.hpp"
#include "heddle/registry/op.hpp"

namespace heddle {

/// What a matmul's schedule is chosen for.
struct MatmulProblem {
  int64_t batch = 1, m = 1, n = 1, k = 1;
  bool transpose_b = false;
  Element a = f32, b = f32;
  bool batch_invariant = false;  ///< The choice must not depend on `batch` or `m`.
  bool fast = false;             ///< `precision=fast`.
  /// False if an operand is computed, or has rows of a named length, which may start within a word.
  bool is_copyable = true;
  bool has_fp8_bytes = false;  ///< `MatmulOptions::fp8` can be given, for the kinds that take it.
  /// If not 0, both are codes whose scales change after so many along K: fp8, or else integers.
  uint32_t block = 0;
  uint32_t weights = 1;  ///< How many `b`s one output has.
  uint32_t formats = 1;  ///< How many different elements the outputs' `b`s have.
  /// If not 0, only the device knows each matrix's rows. They are so many on average, out of `m`.
  double mean_rows = 0;
  /// An operand is stored as f32 though `a` is narrower, so its stages are larger.
  bool has_wider_operand = false;
  /// A kernel may first round f32 activations, into scratch memory of their shape.
  bool may_round_first = false;
  bool has_float_codes = false;  ///< `a` and `b` are made from fp8 or fp4 as they are read.
  bool may_split = true;         ///< A kernel after it may add parts of K.
};

/// The best of each kind that fits the target, the quickest by estimate first. Each is right for
/// any sizes.
std::vector<Schedule> matmul_schedules(const MatmulProblem& problem, const Target& target);

/// What can be said of a matmul's operands beyond their types.
struct MatmulOptions {
  /// The floats that the bytes of `a` and of `b` stand for, if any.
  std::array<Fp8, 2> fp8 = {};
  /// What matrix units take both as, if that is not the type of `a`.
  Scalar type = Scalar::none;
  bool a_is_softmax = false;
  /// In the shape of `a`, and false for a term that is left out, whatever `b` holds.
  std::optional<Source> seen = {};
  /// If not 0, their codes are multiplied, and the sums of each so many along K are scaled.
  uint32_t block = 0;
};

/// y[…,M,N] = a[…,M,K] · b[…,K,N], or b[…,N,K] with `transpose_b`. All three have the same batch
/// axes. Sums are i32 if both operands are integers, and otherwise f32. If `a` is f16 or bf16, `b`
/// may be rounded to its digits. A sum that comes out infinite or NaN may be made again in f32, and
/// then `y` is given that place twice.
struct MatmulOperands {
  Source a, b;
  bool transpose_b;
  Sink y;
  MatmulOptions options = {};
};

/// One program, or more if the schedule splits K or rounds `a` first. `operands` is called for
/// each.
std::vector<Program> matmul(std::string_view name,
                            const std::function<MatmulOperands(Builder&)>& operands,
                            const Schedule& schedule);

/// The running state of a softmax: the largest logit so far, and the sum of exp(logit − that).
struct SoftmaxState {
  Expr max;
  Expr sum;

  /// exp(logit − max), and 0 for −inf even when `max` is −inf too.
  Expr weight(Expr logit) const;
  SoftmaxState merge(const SoftmaxState& other) const;
  /// 1 / sum, or 0 if nothing was seen.
  Expr inverse_sum() const;
  /// The logarithm of the sum of exp(logit), or −inf.
  Expr log_sum() const;
};

std::vector<Schedule> softmax_schedules(int64_t row_length, bool rows_are_contiguous,
                                        const Target& target);

/// Softmax over each row of a matrix. `y` may be the memory of `x`. If given, `extra_logit(row)`
/// takes its share of the row but has no place in `y`, and `log_sums` takes each row's `log_sum`.
void softmax(const Source& x, const Sink& y, const Schedule& schedule,
             const std::function<Expr(Expr row)>& extra_logit = {},
             const std::optional<Sink>& log_sums = {});

/// Where a score stands.
struct ScoreSite {
  Expr batch, head, query, key;
  Expr position;  ///< The query's place among the keys, an i32.
};

/// Changes a score after its scale and cap, and before the mask. It returns −inf to hide a key.
using ScoreHook = std::function<Expr(Expr score, const ScoreSite& site)>;
/// Makes the hook for one program, asking the context for any operands of its own.
using ScoreHookMaker = std::function<ScoreHook(Builder& builder)>;

/// The programs of `nn.flash_attention`, for an op with its operands, attributes and schedules.
/// To make a variant, copy that entry, give it a new id, and have its `build` pass a hook.
std::vector<Program> flash_attention(const BuildContext& context, const ScoreHookMaker& hook = {});

}  // namespace heddle
