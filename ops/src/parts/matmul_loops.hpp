// The two main loops of a matmul. Each works on matrices, and uses the grid's x and y.
#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::detail {

struct Product {
  Source a, b;
  bool transpose_b;
  Sink y;
  Scalar sum_type;
};

/// For few rows, where reading `b` is all the cost. Each lane keeps `m` × `n` sums and takes `step`
/// values of K at a time. `lanes` of them share those sums, each on its own slices of K.
struct RowsSchedule {
  uint32_t threads, lanes, m, n, step;

  static RowsSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
};

/// A workgroup makes `m` × `n` of the output, `k` deep at a time. Its `teams_m` × `teams_n` teams
/// each have `down` × `across` lanes.
struct TiledSchedule {
  uint32_t m, n, k, teams_m, teams_n, down, across;
  bool staged;

  static TiledSchedule from(const Schedule& schedule);
  Schedule to_schedule() const;
  uint32_t threads() const { return teams_m * teams_n * down * across; }
};

void multiply_rows(const Product& product, const RowsSchedule& schedule);
void multiply_tiles(const Product& product, const TiledSchedule& schedule);

}  // namespace heddle::detail
