// The recurrence a chunk of tokens at a time. With Γ[i,j] the decay from token j to token i, and
// γ that from the chunk's start:
//
//   U = T · (V − γ∘K·S), where T = (I + strictly lower(β∘Γ∘K·Kᵀ))⁻¹ · diag(β); without β, U = V
//   Y = γ∘Q·S + P·U,     where P = lower(Γ∘Q·Kᵀ)
//   S ← γ[last]·S + Kᵀ·(Γ[last,:]∘U)
//
// A first kernel makes T, P and the decays of all chunks side by side. The second passes the state
// from chunk to chunk, transposed, so that it never leaves the registers. A third has work
// only if a state came out not finite.
#include <array>
#include <bit>

#include "heddle/ops/matmul_loop.hpp"
#include "heddle/ops/schedules.hpp"
#include "heddle/tiles/kernel.hpp"
#include "recurrent/recurrence.hpp"

namespace heddle::ops::recurrent {

ChunkSchedule ChunkSchedule::from(const Schedule& schedule) {
  return {power_of_two(schedule, "teams", 8), setting(schedule, "stages", 1, 4),
          setting(schedule, "splits", 1, 4096)};
}

std::optional<TileSchedule> ChunkSchedule::for_tiles(const Target& target) const {
  const MatrixShape* shape = target.matrix_shape(bf16, bf16);
  if (shape == nullptr || std::max({shape->m, shape->n, shape->k}) > kTeamCols) return std::nullopt;
  const std::optional<Spread> lanes = matrix_spread(*shape, target);
  if (!lanes) return std::nullopt;
  return TileSchedule{.lanes = {lanes->down, lanes->across, 2, 2},
                      .warps_down = teams,
                      .stages = stages,
                      .swizzle = target.api == Api::cuda};
}

template <class Tensor>
Tensor transposed(const Tensor& matrix) {
  return matrix.view(
      {matrix.extent(1), matrix.extent(0)}, [](const Coords& at) { return Coords{at[1], at[0]}; },
      false);
}

/// What the first kernel gives the second, for each token.
struct Prepared {
  Prepared(const Head& head, Access access)
      : mixing(rows(head, "mixing", access, head.sizes.type, kChunk)),
        decays(rows(head, "decays", access, f32, 2)) {
    if (head.sizes.is_delta) solving = rows(head, "solving", access, head.sizes.type, kChunk);
  }

  static Scratch rows(const Head& head, std::string_view name, Access access, Scalar type,
                      uint32_t cols) {
    return {head.builder, name, access, type,
            extents_of(head.builder, {head.sizes.rows, head.sizes.heads, cols})};
  }

  Scratch mixing;                  ///< P.
  Scratch decays;                  ///< γ, and Γ[last,:].
  std::optional<Scratch> solving;  ///< T.
};

/// (I + a)⁻¹ of a strictly lower triangle, from the inverses of ever larger blocks of its diagonal.
/// A series in a's powers would take as few products, but loses every digit if keys are alike.
Tile inverse_with_identity(TileKernel& k, const Tile& a) {
  const Tile row = k.row_indices(kChunk);
  const Tile col = k.col_indices(kChunk);
  const Tile inverse = k.zeros(f32, {kChunk, kChunk});
  inverse.set(select(row == col, 1.0F, select(row / 2 == col / 2, -a, 0.0F)));
  // Unrolled, each round would have workgroup memory of its own.
  k.builder().loop(
      1, std::countr_zero(kChunk), 1,
      [&](Expr level) {
        const auto in_corner = [&](Expr i, Expr j, Expr value) {
          return select(((i ^ j) >> level) == 1, value, 0.0F);
        };
        const Tile corners = map(f32, in_corner, row, col, a);
        inverse.set(inverse - dot(dot(inverse, corners), inverse));
      },
      Unroll::never);
  return inverse;
}

Program prepare_chunks(const BuildContext& context, const std::string& name,
                       const ChunkSchedule& schedule, TileSchedule tiles) {
  constexpr uint32_t kDepth = 32;
  tiles.warps_down = kChunk / ChunkSchedule::kTeamCols;
  Builder builder(name + ".prepare", {tiles.threads()});
  const Head head(context, builder);
  builder.grid(schedule.splits);
  const Source queries = head.queries();
  const Source keys = head.keys();
  const Source gates = head.gates();
  const Source strengths = head.sizes.is_delta ? head.strengths() : gates;
  const Prepared to(head, Access::write);
  const auto own = [&](const Scratch& all) {
    return head.sequence.rows_of(all.sink(), {head.index});
  };

  TileKernel::run(builder, tiles, [&](TileKernel& k) {
    builder.loop(
        builder.group_id(0) * kChunk, head.sequence.length, schedule.splits * kChunk,
        [&](Expr first) {
          const Tile by_queries = k.zeros(f32, {kChunk, kChunk});
          const Tile by_keys = k.zeros(f32, {kChunk, kChunk});
          k.pipeline(0, head.sizes.keys, kDepth, [&](Expr col) {
            const auto load = [&](const Source& rows) {
              return cast(head.sizes.type, k.load(rows, {kChunk, kDepth}, first, col));
            };
            const Tile chunk = load(keys);
            by_queries.set(dot(load(queries), transpose(chunk), by_queries));
            if (to.solving) by_keys.set(dot(chunk, transpose(chunk), by_keys));
          });
          // Each decay is the sum of its own gates. A difference of running sums would lose the
          // digits of a small one, and make NaN of −inf.
          const Tile row = k.row_indices(kChunk);
          const Tile col = k.col_indices(kChunk);
          const Tile down = k.load(gates, {kChunk, 1}, first, 0);
          const Tile across = k.load(transposed(gates), {1, kChunk}, 0, first);
          const Tile decays = exp(scan(select(row > col, down, 0.0F), 0, std::plus<Expr>()));
          k.store(own(to.decays), exp(row_sum(select(col <= row, across, 0.0F))), first, 0);
          k.store(own(to.decays), exp(row_sum(select(col > row, across, 0.0F))), first, 1);
          k.store(own(to.mixing), select(row >= col, by_queries * decays, 0.0F), first, 0);
          if (!to.solving) return;
          const Tile a =
              select(row > col, by_keys * decays * k.load(strengths, {kChunk, 1}, first, 0), 0.0F);
          k.store(
              own(*to.solving),
              inverse_with_identity(k, a) * k.load(transposed(strengths), {1, kChunk}, 0, first),
              first, 0);
        },
        Unroll::never);
  });
  return builder.finish();
}

/// The columns of the state that one workgroup of the last two kernels has.
struct Columns {
  /// Also sets the grid's first axis.
  Columns(const Head& head, const TileSchedule& tiles, Access access)
      : count(tiles.warps_down * ChunkSchedule::kTeamCols),
        first(head.builder.group_id(0) * count),
        groups{ceil_div(Extent::of(head.builder, head.sizes.values).value, count)},
        flags(head.builder, "is_spoilt", access, u32,
              {{Extent::of(head.builder, head.context.call.input("slots").dim(0)).value + 1},
               Extent::of(head.builder, head.sizes.heads),
               groups}),
        own_flag{head.builder.group_id(2), head.index, head.builder.group_id(0)} {
    head.builder.grid(groups.value);
  }

  uint32_t count;
  Expr first;
  Extent groups;
  Scratch flags;  ///< Whether they came out not finite, and so were not stored.
  Coords own_flag;
};

Program pass_state(const BuildContext& context, const std::string& name,
                   const TileSchedule& tiles) {
  Builder builder(name, {tiles.threads()});
  const Head head(context, builder);
  const Columns columns(head, tiles, Access::write);
  const uint32_t cols = columns.count;
  const auto depth = uint32_t(divide_up(head.sizes.keys, 16) * 16);
  const Expr col = columns.first;
  const std::pair<Source, Sink> stored = head.state();
  const Source queries = head.queries();
  const Source keys = head.keys();
  const Source values = transposed(head.values());
  const Sink outputs = transposed(head.outputs());
  const Prepared from(head, Access::read);
  const auto own = [&](const Scratch& all) {
    return head.sequence.rows_of(all.source(), {head.index});
  };
  const Source decays = transposed(own(from.decays));
  const auto narrow = [&](const Tile& tile) { return cast(head.sizes.type, tile); };

  const Var is_spoilt = builder.var(0U, "is_spoilt");

  TileKernel::run(builder, tiles, [&](TileKernel& k) {
    const Tile state = k.zeros(f32, {cols, depth});
    builder.if_(head.sequence.has_slot, [&] {
      state.set(k.load(head.sizes.is_delta ? transposed(stored.first) : stored.first, {cols, depth},
                       col, 0));
    });
    k.pipeline(0, head.sequence.length, kChunk, [&](Expr first) {
      const auto rows = [&](const Source& matrix, uint32_t size) {
        return narrow(k.load(matrix, {kChunk, size}, first, 0));
      };
      const Tile chunk = rows(keys, depth);
      const Tile since_start = k.load(decays, {1, kChunk}, 0, first);
      Tile updates = k.load(values, {cols, kChunk}, col, first);
      if (from.solving)
        updates = dot(narrow(updates - dot(narrow(state), transpose(chunk)) * since_start),
                      transpose(rows(own(*from.solving), kChunk)));
      const Tile recalled = dot(narrow(state), transpose(rows(queries, depth))) * since_start;
      k.store(outputs, dot(narrow(updates), transpose(rows(own(from.mixing), kChunk)), recalled),
              col, first);
      const Expr whole = decays.at({0, min(first + kChunk, head.sequence.length) - 1});
      state.set(dot(narrow(updates * k.load(decays, {1, kChunk}, 1, first)), chunk, state * whole));
    });
    k.visit(std::array<TileOperand, 1>{state}, [&](Expr, Expr, std::span<const Expr> held) {
      is_spoilt.set(is_spoilt.get() | cast(u32, !is_finite(held[0])));
    });
    k.effects([&] { is_spoilt.set(reduce_max(is_spoilt.get(), tiles.threads())); });
    builder.if_(head.sequence.has_slot && is_spoilt.get() == 0, [&] {
      k.store(head.sizes.is_delta ? transposed(stored.second) : stored.second, state, col, 0);
    });
  });
  builder.if_(builder.local_index() == 0,
              [&] { columns.flags.sink().store(columns.own_flag, std::vector{is_spoilt.get()}); });
  head.clear_idle_rows(col, cols);
  return builder.finish();
}

/// A token that is not finite spoils the earlier ones of its chunk, as products multiply it by 0.
/// It also stays in the state, which is how it is found. Those columns go a token at a time.
Program redo_columns(const BuildContext& context, const std::string& name,
                     const TileSchedule& tiles) {
  const StepSchedule steps{.threads = 128, .lanes = 32, .run = 1};
  Builder builder(name + ".redo", {steps.threads});
  const Head head(context, builder);
  const Columns columns(head, tiles, Access::read);
  const Expr count = columns.flags.source().at(columns.own_flag) * columns.count;
  builder.loop(
      columns.first, columns.first + count, steps.cols(),
      [&](Expr col) { step_columns(head, steps, col); }, Unroll::never);
  return builder.finish();
}

std::vector<Program> chunk_through(const BuildContext& context, const std::string& name) {
  const ChunkSchedule schedule = ChunkSchedule::from(context.schedule);
  const std::optional<TileSchedule> tiles = schedule.for_tiles(context.target);
  if (!tiles) reject("chunks need matrix units for bf16, which {} lacks", context.target.name);
  return {prepare_chunks(context, name, schedule, *tiles), pass_state(context, name, *tiles),
          redo_columns(context, name, *tiles)};
}

}  // namespace heddle::ops::recurrent
