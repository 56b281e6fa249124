#include "parts/panel.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "heddle/ir/detail/draft.hpp"

namespace heddle::detail {
namespace {

/// What a lane moves at once. As padding it keeps rows aligned, and moves each to other banks.
constexpr uint32_t kChunkBytes = 16;

template <class Tensor>
Tensor last_two_axes(const Tensor& batch, const Coords& leading) {
  return batch.view(
      {batch.extent(-2), batch.extent(-1)},
      [leading](const Coords& at) {
        Coords coords = leading;
        coords.insert(coords.end(), at.begin(), at.end());
        return coords;
      },
      true);
}

}  // namespace

Source matrix_at(const Source& batch, const Coords& leading) {
  return last_two_axes(batch, leading);
}
Sink matrix_at(const Sink& batch, const Coords& leading) { return last_two_axes(batch, leading); }

TileLayout Panel::Window::layout(Scalar type) const {
  const uint32_t chunk = kChunkBytes / size_of(type);
  if (swizzled && std::has_single_bit(cols) && cols >= chunk) return {cols, 0, chunk};
  return {cols, chunk};
}

uint64_t Panel::Window::bytes(Scalar type) const {
  return uint64_t{stages} * rows * (cols + layout(type).padding) * size_of(type);
}

Panel::Panel(Source matrix, std::string_view name, Scalar type, Window window, const Spread& spread)
    : matrix_(std::move(matrix)), type_(type), window_(window), spread_(spread) {
  if (window.stages != 0)
    tile_.emplace(matrix_.builder(), name, type, window.stages * window.rows, window.layout(type));
}

void Panel::take_from(Source matrix, std::function<Expr(Expr)> keeps) {
  matrix_ = std::move(matrix);
  keeps_ = std::move(keeps);
}

Expr Panel::is_kept(Expr row) const {
  if (keeps_) return matrix_.builder().constant(boolean, keeps_(row));
  if (window_.beyond == Beyond::zeros) return row < matrix_.extent(0).value;
  return matrix_.builder().constant(boolean, true);
}

std::vector<Expr> Panel::load(Expr row, Expr col, uint32_t count) const {
  const Expr rows = matrix_.extent(0).value;
  std::vector<Expr> values = matrix_.load_padded({min(row, rows - 1), col}, count);
  const Expr kept = is_kept(row);
  for (Expr& value : values) value = select(kept, cast(type_, value), 0);
  return values;
}

void Panel::copy(Expr row, Expr col, uint32_t count, Expr index) const {
  const Expr rows = matrix_.extent(0).value;
  const Expr inside = col < matrix_.extent(1).value;
  matrix_.copy_async({min(row, rows - 1), select(inside, col, 0)}, count, tile_->memory(), index,
                     inside && is_kept(row));
}

void Panel::fill(Expr row, Expr col, Expr stage) const {
  if (!tile_) return;
  // Neighbouring invocations take neighbouring runs, each as long as one load or one decode is.
  Builder& builder = matrix_.builder();
  const uint32_t threads = builder.workgroup().size();
  const uint32_t chunk = kChunkBytes / size_of(type_);
  const uint32_t aligned = std::gcd(window_.cols, matrix_.extent(1).common_run(chunk));
  const bool copies = window_.stages > 1 && matrix_.is_plain() && matrix_.type() == type_ &&
                      aligned * size_of(type_) >= 4;
  const uint32_t each = std::bit_floor(std::max(window_.rows * window_.cols / threads, chunk / 4));
  const uint32_t run =
      copies ? aligned
             : std::gcd(window_.cols, std::min({std::max(matrix_.longest_run(), 4U), 16U, each}));
  const uint32_t runs_a_row = window_.cols / run;
  const uint32_t runs = window_.rows * runs_a_row;
  const Expr top = builder.constant(u32, stage) * window_.rows;
  for (uint32_t first = 0; first < runs; first += threads) {
    const Expr index = builder.local_index() + first;
    builder.if_(index < runs, [&] {
      const Expr down = index / runs_a_row;
      const Expr across = index % runs_a_row * run;
      if (copies) return copy(down + row, across + col, run, tile_->index(top + down, across));
      const std::vector<Expr> values = load(down + row, across + col, run);
      for (uint32_t done = 0; done < run; done += chunk)
        tile_->store(top + down, across + done,
                     pack(std::span(values).subspan(done, std::min(run, chunk))));
    });
  }
}

void Panel::look_at(Expr row, Expr col, Expr stage) {
  Builder& builder = matrix_.builder();
  first_row_ = builder.constant(u32, row);
  first_col_ = builder.constant(u32, col);
  stage_ = builder.constant(u32, stage);
}

Expr Panel::fragment(Role role, uint32_t rows, uint32_t cols, Expr row, Expr col,
                     bool transposed) const {
  const Type type = Type::fragment(role, type_, rows, cols);
  if (tile_) return tile_->load_fragment(type, stage_ * window_.rows + row, col, transposed);
  const Run run{piece_length(spread_, type, transposed), transposed};
  return generate(matrix_.builder(), type, run, [&](const Site& at) {
    const Expr down = transposed ? at.col() : at.row();
    const Expr across = transposed ? at.row() : at.col();
    return load(first_row_ + (down + row), first_col_ + (across + col), run.length);
  });
}

void Pipeline::run(const Step& fill, const Step& use) const {
  Builder& builder = end.builder();
  const auto fill_ahead = [&](Expr at, Expr stage) {
    // The limit is never reached, but shows that no bounds need checking where the steps fit.
    builder.if_(at < end, [&] { fill(min(at, (max(end, 1) - 1) / step * step), stage); });
    builder.commit_copies();
  };
  for (uint32_t stage = 0; stage + 1 < stages; ++stage) fill_ahead(start + stage * step, stage);
  const auto round = [&](Expr at) {
    if (stages <= 1) {
      fill(at, 0);
      if (stages == 1) builder.barrier();
      use(at, 0);
      if (stages == 1) builder.barrier();
      return;
    }
    // One barrier says both that this stage has arrived, and that the last one is free.
    const Expr count = (at - start) / step;
    builder.wait_copies(stages - 2);
    builder.barrier();
    fill_ahead(at + (stages - 1) * step, (count + (stages - 1)) % stages);
    use(at, count % stages);
  };
  builder.loop(start, end, step, round, Unroll::never, prefetch);
}

}  // namespace heddle::detail
