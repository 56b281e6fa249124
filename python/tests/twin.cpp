// examples/first_python.py's attention in C++, which must compile to the same instructions.
#include <cmath>

#include "heddle/ops/matmul_loop.hpp"
#include "heddle/registry/op_library.hpp"
#include "heddle/tiles/kernel.hpp"

using namespace heddle;

namespace {

std::vector<Program> build(const BuildContext& context) {
  constexpr uint32_t kRows = 64, kKeys = 32;
  const auto width = uint32_t(context.call.input("q").dim(2).size);
  Builder b("example.attention");
  const Source q = context.source(b, "q");
  const Source k = context.source(b, "k");
  const Source v = context.source(b, "v");
  const Sink y = context.sink(b);
  const Expr length = k.extent(1).value;
  b.grid(ceil_div(q.extent(1).value, kRows), q.extent(0).value);
  const Expr row = b.group_id(0) * kRows;
  const Expr head = b.group_id(1);
  TileKernel::run(
      b, TileSchedule::suiting(context.target, f16, {kRows, width}), [&](TileKernel& t) {
        const Tile queries = t.load(matrix_at(q, {head}), {kRows, width}, row, 0);
        const Tile peak = t.fill(f32, {kRows, 1}, -HUGE_VAL);
        const Tile total = t.zeros(f32, {kRows, 1});
        const Tile out = t.zeros(f32, {kRows, width});
        t.pipeline(0, length, kKeys, [&](Expr key) {
          const Tile keys = t.load(matrix_at(k, {head}), {kKeys, width}, key, 0);
          const Tile values = t.load(matrix_at(v, {head}), {kKeys, width}, key, 0);
          const Tile products = dot(queries, transpose(keys)) * (1 / std::sqrt(width));
          const Tile scores = select(t.col_indices(kKeys) + key < length, products, -HUGE_VAL);
          const Tile highest = max(peak, row_max(scores));
          const Tile weights = exp(scores - highest);
          const Tile decay = exp(peak - highest);
          const Tile kept = total * decay;
          total.set(kept + row_sum(weights));
          const Tile rounded = cast(f16, weights * 32768);
          out.set(dot(rounded, values, out * decay));
          peak.set(highest);
        });
        t.store(matrix_at(y, {head}), out / (total * 32768), row, 0);
      });
  return {b.finish()};
}

void add_twin(Registry& registry) {
  registry.add({.id = "twin.attention",
                .category = "twin",
                .summary = "Flash attention",
                .inputs = {{"q"}, {"k"}, {"v"}},
                .infer = [](const OpCall& call) { return std::vector{call.input("q")}; },
                .build = build});
}

}  // namespace

const OpLibrary heddle_op_library{add_twin};
