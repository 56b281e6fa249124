// A batch of sequences of any lengths, whose rows follow one another, each with a state in a slot.
#pragma once

#include "builtin.hpp"

namespace heddle::ops::recurrent {

/// `slots` and `q_start`.
std::vector<OperandSpec> batch_operands();
void require_batch(Constraints& needs);
/// How many sequences schedules plan for, and their mean length.
std::pair<int64_t, int64_t> planned_sequences(const OpCall& call, const Dim& rows);

/// The sequence that a workgroup serves, by the grid's third axis. One more than the batch has
/// stands for the rows of no sequence.
class RaggedSequence {
 public:
  /// The whole workgroup makes it.
  RaggedSequence(const BuildContext& context, Builder& builder, Expr rows);

  /// Its rows of a tensor of [n,…,size], at these coordinates between.
  template <class Tensor>
  Tensor rows_of(const Tensor& tensor, const Coords& between = {}) const {
    const auto map = [between, start = first](const Coords& at) {
      Coords coords = between;
      coords.insert(coords.begin(), start + at[0]);
      coords.push_back(at[1]);
      return coords;
    };
    return tensor.view({{length}, tensor.extent(-1)}, map, true);
  }
  /// Calls `body` on each row of no sequence, if this workgroup stands for those.
  void each_idle_row(const Builder::IndexBody& body) const;

  Expr first, length;
  Expr slot;
  /// If not, it starts from zeros and keeps nothing. It is false for a sequence with no rows.
  Expr has_slot;

 private:
  Expr rows_, first_of_all_, is_idle_;
};

}  // namespace heddle::ops::recurrent
