#include <numeric>

#include "parts/matmul_loops.hpp"
#include "parts/panel.hpp"
#include "parts/settings.hpp"

namespace heddle::detail {

TiledSchedule TiledSchedule::from(const Schedule& schedule) {
  const TiledSchedule tiled{
      power_of_two(schedule, "m", 512),      power_of_two(schedule, "n", 512),
      power_of_two(schedule, "k", 256),      power_of_two(schedule, "teams_m", 32),
      power_of_two(schedule, "teams_n", 32), power_of_two(schedule, "down", 128),
      power_of_two(schedule, "across", 128), setting(schedule, "staged", 0, 1) != 0};
  if (tiled.m < tiled.teams_m * tiled.down || tiled.n < tiled.teams_n * tiled.across)
    reject("m must be at least teams_m * down, and n at least teams_n * across");
  limit_unrolling(uint64_t{tiled.m} * tiled.n * tiled.k / tiled.threads());
  return tiled;
}

Schedule TiledSchedule::to_schedule() const {
  return {"tiled",
          {{"m", m},
           {"n", n},
           {"k", k},
           {"teams_m", teams_m},
           {"teams_n", teams_n},
           {"down", down},
           {"across", across},
           {"staged", staged ? 1 : 0}}};
}

void multiply_tiles(const Product& product, const TiledSchedule& schedule) {
  Builder& builder = product.a.builder();
  const bool transposed = product.transpose_b;
  const uint32_t rows = schedule.m / schedule.teams_m;
  const uint32_t cols = schedule.n / schedule.teams_n;
  // A lane's columns come in runs only where b's memory runs that way.
  const Spread spread{schedule.down, schedule.across,
                      transposed ? 1 : std::gcd(cols / schedule.across, 4U)};
  // From a tile, a lane takes one vector of K at a time. Decoding its own, it takes whole blocks.
  const uint32_t depth = schedule.staged ? std::min(schedule.k, 4U) : schedule.k;
  builder.set_workgroup({schedule.threads()});
  set_spread(builder, spread);
  builder.grid(ceil_div(product.y.extent(1).value, schedule.n),
               ceil_div(product.y.extent(0).value, schedule.m), 0);

  const Expr first_row = (builder.group_id(1) * schedule.m).named("first_row");
  const Expr first_col = (builder.group_id(0) * schedule.n).named("first_col");
  const Expr team_row = (team_index(builder) / schedule.teams_n * rows).named("team_row");
  const Expr team_col = (team_index(builder) % schedule.teams_n * cols).named("team_col");
  Panel a(product.a, "a_tile", product.sum_type, {schedule.m, schedule.k, schedule.staged}, spread);
  Panel b(product.b, "b_tile", product.sum_type,
          transposed ? Panel::Window{schedule.n, schedule.k, schedule.staged}
                     : Panel::Window{schedule.k, schedule.n, schedule.staged, Panel::Beyond::zeros},
          spread);

  const Type accumulator = Type::fragment(Role::accumulator, product.sum_type, rows, cols);
  const Var sums = builder.var(fill(builder, accumulator, 0), "sum");
  builder.loop(
      0, product.a.extent(1).value, schedule.k,
      [&](Expr k) {
        k.named("k");
        builder.region("load a", [&] { a.move_to(first_row, k); });
        builder.region("load b",
                       [&] { b.move_to(transposed ? first_col : k, transposed ? k : first_col); });
        if (schedule.staged) builder.barrier();
        builder.loop(0, schedule.k, depth, [&](Expr at) {
          const Expr left = a.fragment(Role::a, rows, depth, team_row, at);
          const Expr right = b.fragment(Role::b, depth, cols, transposed ? team_col : at,
                                        transposed ? at : team_col, transposed);
          sums.set(multiply_add(left, right, sums.get()));
        });
        if (schedule.staged) builder.barrier();
      },
      Unroll::never);

  builder.region("store", [&] {
    const Expr result = sums.get();
    visit(builder, accumulator, {spread.run}, [&](const Site& at) {
      std::vector<Expr> run;
      for (uint32_t i = 0; i < spread.run; ++i) run.push_back(at(result, i));
      product.y.store_clipped({first_row + team_row + at.row(), first_col + team_col + at.col()},
                              run);
    });
  });
}

}  // namespace heddle::detail
