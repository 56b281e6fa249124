#include "heddle/ops/tile_loader.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "heddle/ir/matrix_units.hpp"
#include "reject.hpp"

namespace heddle {
namespace {

using namespace ops;

/// What a lane moves at once. As padding it keeps rows aligned, and moves each to other banks.
constexpr uint32_t kChunkBytes = 16;
constexpr uint32_t kLineBytes = 128;

template <class Tensor>
Tensor last_two_axes(const Tensor& batch, const Coords& outer) {
  return batch.view(
      {batch.extent(-2), batch.extent(-1)},
      [outer](const Coords& at) {
        Coords coords = outer;
        coords.insert(coords.end(), at.begin(), at.end());
        return coords;
      },
      true);
}

/// As `load_padded`. But integer codes are finite, so there it is enough to zero their scales.
std::vector<Expr> load_padded_codes(const Source& matrix, Expr row, Expr col, uint32_t count) {
  if (matrix.type() != f32 || matrix.extent(1).common_run(count) != count)
    return matrix.load_padded({row, col}, count);
  const Expr inside = col < matrix.extent(1).value;
  std::vector<Expr> values;
  for (const Codes& piece : matrix.load_codes({row, select(inside, col, 0)}, count)) {
    if (piece.scale.empty() || !piece.offset.empty() || !is_integer(piece.codes[0].type().scalar))
      return matrix.load_padded({row, col}, count);
    const Expr scale = select(inside, piece.scale, 0);
    for (const Expr& code : piece.codes) values.push_back(cast(f32, code) * scale);
  }
  return values;
}

/// The column that lies at a place in a row: the inverse of `TileLayout::interleave`.
Expr column_at(const TileLayout& layout, Expr place) {
  const uint32_t width = layout.interleave;
  if (width == 0) return place;
  const uint32_t word = layout.swizzle / 4;
  return place / (4 * width) * (4 * width) + place / word % 4 * width +
         place % (4 * width) / layout.swizzle * word + place % word;
}

}  // namespace

Source matrix_at(const Source& batch, const Coords& outer) { return last_two_axes(batch, outer); }
Sink matrix_at(const Sink& batch, const Coords& outer) { return last_two_axes(batch, outer); }

TileLayout TileLoader::Staging::layout(Scalar type) const {
  const uint32_t chunk = kChunkBytes / size_of(type);
  if (piece != 0) {
    std::optional<TileLayout> blocks = warpgroup_layout(type, cols, piece);
    if (!blocks) {
      reject("a warpgroup takes a multiple of {} bytes from each row of a tile, not {}",
             kWarpgroupDepthBytes, piece * size_of(type));
    }
    if (depth > chunk / 4) blocks->interleave = depth;
    return *blocks;
  }
  if (swizzled && std::has_single_bit(cols) && cols >= chunk) return {cols, 0, chunk};
  return {cols, chunk};
}

uint64_t TileLoader::Staging::bytes(Scalar type) const {
  return uint64_t{stages} * rows * (cols + layout(type).padding) * size_of(type);
}

TileLoader::TileLoader(Source matrix, std::string_view name, Scalar type, Staging staging,
                       const Spread& fragments)
    : matrix_(std::move(matrix)), type_(type), staging_(staging), fragments_(fragments) {
  if (staging.stages != 0)
    tile_.emplace(matrix_.builder(), name, type, staging.stages * staging.rows,
                  staging.layout(type));
}

void TileLoader::take_from(Source matrix, std::function<Expr(Expr)> keeps) {
  matrix_ = std::move(matrix);
  keeps_ = std::move(keeps);
}

Expr TileLoader::is_kept(Expr row) const {
  if (keeps_) return matrix_.builder().constant(boolean, keeps_(row));
  if (staging_.beyond == Beyond::zeros) return row < matrix_.extent(0).value;
  return matrix_.builder().constant(boolean, true);
}

std::vector<Expr> TileLoader::load(Expr row, Expr col, uint32_t count) const {
  const Expr rows = matrix_.extent(0).value;
  const Expr nearest = min(row, rows - 1);
  const bool overhangs =
      !tile_ && staging_.cols != 0 && matrix_.extent(1).multiple_of % staging_.cols != 0;
  std::vector<Expr> values = overhangs ? load_padded_codes(matrix_, nearest, col, count)
                                       : matrix_.load_padded({nearest, col}, count);
  const Expr kept = is_kept(row);
  for (Expr& value : values) value = select(kept, cast(type_, value), 0);
  return values;
}

void TileLoader::copy(Expr row, Expr col, uint32_t count, Expr index) const {
  const Expr rows = matrix_.extent(0).value;
  const Expr inside = col < matrix_.extent(1).value;
  matrix_.copy_async({min(row, rows - 1), select(inside, col, 0)}, count, tile_->memory(), index,
                     inside && is_kept(row));
}

void TileLoader::fill(Expr row, Expr col, Expr stage) const {
  if (!tile_) return;
  // Neighbouring invocations take neighbouring vectors, each as long as one load or one decode is.
  Builder& builder = matrix_.builder();
  const uint32_t threads = builder.workgroup().size();
  const uint32_t chunk = kChunkBytes / size_of(type_);
  const TileLayout layout = staging_.layout(type_);
  const uint32_t unbroken = layout.interleave != 0 ? chunk / 4 : chunk;
  const uint32_t aligned = std::gcd(staging_.cols, matrix_.extent(1).common_run(unbroken));
  const bool copies = staging_.stages > 1 && matrix_.is_plain() && matrix_.type() == type_ &&
                      aligned * size_of(type_) >= 4;
  const uint32_t each =
      std::bit_floor(std::max(staging_.rows * staging_.cols / threads, chunk / 4));
  const uint32_t width =
      copies ? aligned
             : std::gcd(staging_.cols, std::min({std::max(matrix_.longest_run(), 4U), 16U, each}));
  // Copies of one row share their address, so a long row is taken a cache line at a time.
  const uint32_t line = kLineBytes / size_of(type_);
  const bool by_lines = copies && staging_.cols % line == 0 &&
                        staging_.rows * line >= threads * width &&
                        matrix_.extent(1).multiple_of % staging_.cols == 0;
  const uint32_t span = by_lines ? line : staging_.cols;
  const uint32_t vectors_a_row = span / width;
  const uint32_t vectors = staging_.rows * vectors_a_row;
  const Expr top = builder.constant(u32, stage) * staging_.rows;
  // Copies go in the order of the tile's memory, which spreads them over its banks.
  TileLayout as_stored = layout;
  as_stored.interleave = 0;
  const auto move = [&](Expr down, Expr own, uint32_t left) {
    const Expr across = own + left;
    if (copies) {
      const Expr column = column_at(layout, own) + column_at(layout, builder.constant(u32, left));
      return copy(down + row, column + col, width, tile_index(as_stored, top + down, across));
    }
    const std::vector<Expr> values = load(down + row, across + col, width);
    for (uint32_t done = 0; done < width; done += unbroken)
      tile_->store(top + down, across + done,
                   pack(std::span(values).subspan(done, std::min(width, unbroken))));
  };
  for (uint32_t first = 0; first < vectors; first += threads) {
    const Expr index = builder.local_index() + first;
    builder.if_(index < vectors, [&] {
      for (uint32_t left = 0; left < staging_.cols; left += span)
        move(index / vectors_a_row, index % vectors_a_row * width, left);
    });
  }
}

void TileLoader::look_at(Expr row, Expr col, Expr stage) {
  Builder& builder = matrix_.builder();
  first_row_ = builder.constant(u32, row);
  first_col_ = builder.constant(u32, col);
  stage_ = builder.constant(u32, stage);
}

Expr TileLoader::fragment(Role role, uint32_t rows, uint32_t cols, Expr row, Expr col,
                          bool transposed) const {
  const Type type = Type::fragment(role, type_, rows, cols);
  if (tile_) return tile_->load_fragment(type, stage_ * staging_.rows + row, col, transposed);
  const Run piece{piece_length(fragments_, type, transposed), transposed};
  return generate(matrix_.builder(), type, piece, [&](const Site& at) {
    const Expr down = transposed ? at.col() : at.row();
    const Expr across = transposed ? at.row() : at.col();
    return load(first_row_ + (down + row), first_col_ + (across + col), piece.length);
  });
}

Expr TileLoader::slice(Role role, uint32_t lines, Expr first_line, Slice part) const {
  const bool is_b = role == Role::b;
  const uint32_t depth = staging_.cols / part.of * fragments_.depth;
  const Type type = Type::fragment(role, type_, is_b ? depth : lines, is_b ? lines : depth);
  return generate(matrix_.builder(), type, {fragments_.depth, is_b}, [&](const Site& at) {
    const Expr row = (is_b ? at.col() : at.row()) + first_line;
    const Expr col = (is_b ? at.row() : at.col()) / fragments_.depth * part.of;
    if (tile_)
      return unpack(tile_->load(stage_ * staging_.rows + row, col + part.first, fragments_.depth));
    // Every slice asks for the whole vector, so that they share its loads.
    const std::vector<Expr> whole = load(first_row_ + row, first_col_ + col, part.of);
    return std::vector(whole.begin() + part.first, whole.begin() + part.first + fragments_.depth);
  });
}

void PipelinedLoop::run(const Step& fill, const Step& use) const {
  Builder& builder = end.builder();
  const auto fill_ahead = [&](Expr at, Expr stage) {
    // The limit is never reached, but shows that no bounds need checking where the steps fit.
    builder.if_(at < end, [&] { fill(min(at, (max(end, 1) - 1) / step * step), stage); });
    builder.commit_copies();
  };
  for (uint32_t stage = 0; stage + 1 < stages; ++stage) fill_ahead(start + stage * step, stage);
  // Dividing by any other number of stages would take a tenth of an iteration's instructions.
  std::optional<Var> next;
  if (stages > 1 && !std::has_single_bit(stages)) next = builder.var(0, "stage");
  const auto iteration = [&](Expr at) {
    if (stages <= 1) {
      fill(at, 0);
      if (stages == 1) builder.barrier();
      use(at, 0);
      if (stages == 1) builder.barrier();
      return;
    }
    // One barrier says both that this stage has arrived, and that the last one is free.
    const Expr count = (at - start) / step;
    const Expr stage = next ? next->get() : count % stages;
    builder.wait_copies(stages - 2);
    builder.barrier();
    if (fills_last) use(at, stage);
    fill_ahead(at + (stages - 1) * step,
               next ? min(stage - 1, stages - 1) : (count + (stages - 1)) % stages);
    if (!fills_last) use(at, stage);
    if (next) next->set(select(stage == stages - 1, 0, stage + 1));
  };
  builder.loop(start, end, step, iteration, Unroll::never, prefetch);
}

}  // namespace heddle
