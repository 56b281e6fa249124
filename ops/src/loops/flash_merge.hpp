// What ends flash attention: storing its results, and merging those of workgroups that split the
// keys.
#pragma once

#include "loops/flash_operands.hpp"

namespace heddle::ops {

/// What some rows have made of their keys: a `SoftmaxState` for each, and the weighted mean of the
/// values.
struct Attended {
  Tile peak, total, mean;
};

class FlashResults {
 public:
  FlashResults(const BuildContext& context, Builder& builder, uint32_t splits);

  void store(TileKernel& kernel, const FlashOperands& in, const QueryTile& rows,
             const Attended& result) const;

 private:
  std::optional<Sink> means_;
  std::optional<Sink> states_;   ///< If the keys are split,
  std::optional<Source> sinks_;  ///< and otherwise these, if there are any.
  std::optional<Sink> log_sums_;
};

Program merge_splits(const BuildContext& context, uint32_t splits);

}  // namespace heddle::ops
