#include "parts/panel.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace heddle::detail {
namespace {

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

Panel::Panel(Source matrix, std::string_view name, Scalar type, Window window, const Spread& spread)
    : matrix_(std::move(matrix)), type_(type), window_(window), spread_(spread) {
  if (window.staged)
    tile_.emplace(matrix_.builder(), name, type, window.rows, TileLayout{window.cols, kPadding});
}

std::vector<Expr> Panel::load(Expr row, Expr col, uint32_t count) const {
  row = first_row_ + row;
  const Expr rows = matrix_.extent(0).value;
  std::vector<Expr> values = matrix_.load_padded({min(row, rows - 1), first_col_ + col}, count);
  for (Expr& value : values)
    value = window_.beyond == Beyond::zeros ? select(row < rows, cast(type_, value), 0)
                                            : cast(type_, value);
  return values;
}

void Panel::move_to(Expr row, Expr col) {
  Builder& builder = matrix_.builder();
  first_row_ = builder.constant(u32, row);
  first_col_ = builder.constant(u32, col);
  if (!tile_) return;

  // Neighbouring invocations take neighbouring runs, each as long as one load or one decode is.
  const uint32_t threads = builder.workgroup().size();
  const uint32_t each = std::bit_floor(std::max(window_.rows * window_.cols / threads, 1U));
  const uint32_t run =
      std::gcd(window_.cols, std::min({std::max(matrix_.longest_run(), 4U), 16U, each}));
  const uint32_t runs_a_row = window_.cols / run;
  const uint32_t runs = window_.rows * runs_a_row;
  for (uint32_t first = 0; first < runs; first += threads) {
    const Expr index = builder.local_index() + first;
    builder.if_(index < runs, [&] {
      const Expr tile_row = index / runs_a_row;
      const Expr tile_col = index % runs_a_row * run;
      tile_->store(tile_row, tile_col, pack(load(tile_row, tile_col, run)));
    });
  }
}

Expr Panel::fragment(Role role, uint32_t rows, uint32_t cols, Expr row, Expr col,
                     bool transposed) const {
  const Type type = Type::fragment(role, type_, rows, cols);
  if (tile_) return tile_->load_fragment(type, row, col, transposed);
  const Run run = transposed ? Run{rows, true} : Run{role == Role::a ? cols : spread_.run};
  return generate(matrix_.builder(), type, run, [&](const Site& at) {
    const Expr down = transposed ? at.col() : at.row();
    const Expr across = transposed ? at.row() : at.col();
    return load(down + row, across + col, run.length);
  });
}

}  // namespace heddle::detail
