// Linear attention with a decay. For each token in turn, S ← exp(g)·S, then S ← S + k ⊗ u, and
// y = Sᵀq. In Mamba 2's scan u is v, and in the delta rule it is β(v − Sᵀk).
#pragma once

#include "heddle/tiles/schedule.hpp"
#include "recurrent/ragged.hpp"

namespace heddle::ops::recurrent {

/// What the two ops' calls have in common.
struct RecurrenceSizes {
  explicit RecurrenceSizes(const OpCall& call);

  bool is_delta;
  Dim rows, heads, values;
  uint32_t keys;
  /// What chunks are multiplied as: bf16 if the activations have no more digits, and otherwise f32.
  Scalar type;
};

/// One head of one sequence, by the grid's second and third axes. Matrices have a row a token.
struct Head {
  /// Also sets those axes.
  Head(const BuildContext& context, Builder& builder);

  Source queries() const;
  Source keys() const;
  Source values() const;
  Source gates() const;      ///< g, as one column.
  Source strengths() const;  ///< β, likewise.
  Sink outputs() const;
  /// As it is stored: [K,V] for the delta rule, and otherwise [V,K].
  std::pair<Source, Sink> state() const;
  /// Writes zeros to some columns of the rows of no sequence.
  void clear_idle_rows(Expr first_col, uint32_t cols) const;

  const BuildContext& context;
  Builder& builder;
  RecurrenceSizes sizes;
  RaggedSequence sequence;
  Expr index;
};

/// Token by token, with the state in registers.
struct StepSchedule {
  static StepSchedule from(const Schedule& schedule, const RecurrenceSizes& sizes);
  Schedule to_schedule() const {
    return {"steps", {{"threads", threads}, {"lanes", lanes}, {"run", run}}};
  }
  uint32_t cols() const { return threads / lanes * run; }

  uint32_t threads;
  uint32_t lanes;  ///< They share the keys of `run` columns.
  uint32_t run;
};

inline constexpr uint32_t kChunk = 32;

/// `kChunk` tokens at a time, on matrix units.
struct ChunkSchedule {
  static constexpr uint32_t kTeamCols = 16;

  static ChunkSchedule from(const Schedule& schedule);
  Schedule to_schedule() const {
    return {"chunks", {{"teams", teams}, {"stages", stages}, {"splits", splits}}};
  }
  /// Empty if the target has no matrix units for it.
  std::optional<TileSchedule> for_tiles(const Target& target) const;

  uint32_t teams, stages;
  uint32_t splits;  ///< Workgroups that prepare the chunks of one sequence.
};

/// Takes `schedule.cols()` columns of the state through the whole sequence.
void step_columns(const Head& head, const StepSchedule& schedule, Expr first_col);
Program step_through(const BuildContext& context, const std::string& name);
std::vector<Program> chunk_through(const BuildContext& context, const std::string& name);
std::vector<Schedule> recurrence_schedules(const OpCall& call, const Target& target);
Workload recurrence_workload(const OpCall& call, const Target& target, const Schedule& schedule);

}  // namespace heddle::ops::recurrent
