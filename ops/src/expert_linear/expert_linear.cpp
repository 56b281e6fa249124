// Each token times the experts that it names: the matmul loops, on the tiles of a `Routing`.

#include "builtin.hpp"
#include "expert_linear/routing.hpp"
#include "heddle/ops/code_product.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle::ops::expert_linear {

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  const TensorType& ids = call.input("ids");
  require_floats(call, "x");
  require_floats(call, "w");
  require(is_index(ids.element.scalar()) && ids.rank() == 2, call, "ids", "i32[n,k] or i64[n,k]");
  std::vector<std::optional<Dim>> rows = {ids.dim(0), ids.dim(1), {}};
  if (x.rank() == 2) rows = {ids.dim(0), {}};
  needs.require_shape("x", rows,
                      fmt::format("[{0},K] or [{0},{1},K] to fit 'ids'", to_string(ids.dim(0)),
                                  to_string(ids.dim(1))));
  needs.require_shape(
      "w", {{}, {}, x.dim(-1)},
      fmt::format("[E,N,{}] to fit 'x', which is {}", to_string(x.dim(-1)), to_string(x)));
  if (call.has("bias")) {
    require_floats(call, "bias");
    needs.require_shape("bias", {w.dim(0), w.dim(1)},
                        fmt::format("[{},{}], a value for each row of 'w'", to_string(w.dim(0)),
                                    to_string(w.dim(1))));
  }
  return {{x.element.scalar(), {ids.dim(0), ids.dim(1), w.dim(1)}}};
}

MatmulProblem problem_of(const OpCall& call, bool grouped) {
  MatmulProblem problem = routed_problem(call, call.input("x").element, call.input("w"), grouped);
  problem.may_round_first = grouped;
  return CodeProduct(call.input("x"), call.input("w"), true).apply(problem);
}

std::vector<Schedule> schedules(const OpCall& call, const Target& target) {
  const bool grouped = should_group(call, call.input("ids").shape, call.input("w").dim(0));
  std::vector<Schedule> all = matmul_schedules(problem_of(call, grouped), target);
  for (Schedule& schedule : all) schedule.settings.emplace_back("grouped", grouped ? 1 : 0);
  return all;
}

Products products(const BuildContext& context, Builder& builder) {
  const RoutedTiles tiles(context, builder, context.call.input("w").dim(0),
                          tile_rows(context.schedule));
  const Source x = context.source(builder, "x");
  const Source w = context.source(builder, "w");
  const Sink y = tiles.gathered(context.sink(builder));
  const CodeProduct codes(context.call.input("x"), context.call.input("w"), true);
  const MatmulOperands own = codes.apply(
      {tiles.gathered(x), tiles.chosen(w), true, y.map(tiles.biased("bias"))}, context.schedule);
  return {codes.apply({x, w, true, y}, context.schedule).a,
          {{{own.b}, tiles.or_zeros(own.y, y)}},
          true,
          own.options,
          tiles.groups()};
}

std::vector<Program> build(const BuildContext& context) {
  std::vector<Program> programs = matmuls(
      "nn.expert_linear", [&](Builder& builder) { return products(context, builder); },
      context.schedule);
  if (flag(context.schedule, "grouped"))
    programs.insert(programs.begin(),
                    sort_pairs(context, "nn.expert_linear.sort", context.call.input("w").dim(0),
                               {tile_rows(context.schedule)}));
  return programs;
}

void add_entries(Entries& ops) {
  ops.add({
      .id = "nn.expert_linear",
      .summary = "Each token times the experts that its ids name, as [n,k,N]. A bad id gives zeros",
      .inputs = {{"x", "[n,K], or [n,k,K] with a row for each id"},
                 {"w", "[E,N,K], in any format"},
                 {.name = "ids",
                  .help = "i32[n,k] or i64[n,k]",
                  .valid_indices = indices_into("ids", "w")},
                 {"bias", "[E,N]", true}},
      .infer = infer,
      .build = build,
      .schedules = schedules,
      .traits = {.kind = OpTraits::Kind::expert_linear, .experts = {"w"}},
      .workload =
          [](const OpCall& call, const Target& target, const Schedule& schedule) {
            return matmul_workload(problem_of(call, flag(schedule, "grouped")), target, schedule);
          },
  });
}

}  // namespace heddle::ops::expert_linear
