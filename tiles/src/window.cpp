#include "window.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/op_table.hpp"

namespace heddle::detail::inline tiles {
namespace {

constexpr uint32_t kVectorBytes = 16;

/// As `load_padded`. But integer codes are finite, so there it is enough to zero their scales.
std::vector<Expr> load_scaled(const Window& window, Expr row, Expr col, uint32_t count) {
  const Source& matrix = window.matrix;
  const Expr inside = col < matrix.extent(1).value;
  std::vector<Expr> values;
  for (const Codes& piece : matrix.load_codes({row, select(inside, col, 0)}, count)) {
    const bool is_finite =
        !piece.scale.empty() && piece.offset.empty() && is_integer(piece.codes[0].type().scalar);
    Expr scale = piece.scale;
    if (window.options.rescale && !scale.empty()) scale = window.options.rescale(scale, row);
    if (is_finite) scale = select(inside, scale, 0);
    for (const Expr& code : piece.codes) {
      Expr value = code.is_literal() ? matrix.builder().constant(f32, code) : cast(f32, code);
      if (!scale.empty()) value = value * scale;
      if (!piece.offset.empty()) value = value + piece.offset;
      values.push_back(is_finite ? value : select(inside, value, 0));
    }
  }
  return values;
}

bool depends_on(Expr value, Expr other) {
  const Program& program = Draft::of(value.builder()).program;
  return std::ranges::binary_search(dependencies(program, std::array{value.id()}), other.id());
}

/// Neighbouring invocations take neighbouring vectors of the first `cols` columns.
void each_vector(const Crew& crew, uint32_t rows, uint32_t cols, uint32_t width,
                 const std::function<void(Expr down, Expr across)>& move) {
  const uint32_t in_a_row = cols / width;
  const uint32_t vectors = rows * in_a_row;
  for (uint32_t first = 0; first < vectors; first += crew.size) {
    const Expr index = crew.index + first;
    const auto own = [&] { move(index / in_a_row, index % in_a_row * width); };
    if (first + crew.size <= vectors) {
      own();
    } else {
      index.builder().if_(index < vectors, own);
    }
  }
}

uint32_t copy_width(const Window& window) {
  const uint32_t longest = kVectorBytes / size_of(window.matrix.type());
  return std::gcd(std::gcd(window.shape.cols, window.alignment),
                  window.matrix.extent(1).common_run(longest));
}

}  // namespace

Expr Window::keeps(Expr down) const {
  Builder& builder = matrix.builder();
  Expr kept = options.pads_rows ? down + row < matrix.extent(0).value : true;
  kept = builder.constant(boolean, kept);
  return options.keeps ? kept && options.keeps(down) : kept;
}

std::vector<Expr> Window::read(Scalar type, Expr down, Expr across, uint32_t count) const {
  const Expr nearest = min(down + row, matrix.extent(0).value - 1);
  const bool is_scaled = matrix.type() == f32 && !matrix.is_plain();
  const uint32_t aligned = std::min(count, alignment);
  const uint32_t length = is_scaled ? matrix.extent(1).common_run(aligned) : aligned;
  const Expr kept = keeps(down);
  std::vector<Expr> values;
  for (uint32_t done = 0; done < count; done += length) {
    const Expr at = across + col + done;
    for (const Expr& value : is_scaled ? load_scaled(*this, nearest, at, length)
                                       : matrix.load_padded({nearest, at}, length))
      values.push_back(cast(type, select(kept, value, 0)));
  }
  return values;
}

std::optional<RowAxis> row_axis_of(const Source& matrix) {
  const Source::Storage* storage = matrix.storage();
  if (storage == nullptr) return std::nullopt;
  // Nothing can be known of a variable's value.
  const Expr row = matrix.builder().var(0U).get();
  const Expr col = matrix.builder().var(0U).get();
  const Coords place = storage->place({row, col});
  if (place.back().id() != col.id()) return std::nullopt;
  std::optional<RowAxis> found;
  for (size_t axis = 0; axis + 1 < place.size(); ++axis) {
    if (depends_on(place[axis], col)) return std::nullopt;
    if (depends_on(place[axis], row)) found = {axis, !found && place[axis].id() == row.id()};
  }
  return found;
}

std::optional<Window> encoded_window(const Window& window) {
  const Source::Storage* storage = window.matrix.storage();
  const Format* format = storage == nullptr ? nullptr : storage->element.format();
  if (format == nullptr || storage->planes.size() != 1) return std::nullopt;
  const Plane plane = format->planes()[0];
  const uint32_t cols = plane.block.empty() ? 1 : plane.block[0];
  const uint32_t rows = plane.block.size() < 2 ? 1 : plane.block[1];
  const std::optional<RowAxis> axis = row_axis_of(window.matrix);
  if (!axis || plane.transposed || plane.block.size() > 2 || cols == 0 || rows == 0 ||
      window.shape.cols % cols != 0 || window.alignment % cols != 0 ||
      window.matrix.extent(1).value.id() != storage->shape.back().value.id())
    return std::nullopt;
  // Rows that share their blocks are taken or left together.
  if (rows > 1 && (!axis->is_direct || axis->axis + 2 != storage->shape.size() ||
                   window.shape.rows % rows != 0 || known_multiple(window.row) % rows != 0 ||
                   window.options.keeps || window.options.pads_rows))
    return std::nullopt;

  const uint32_t each = plane.elements_per_block;
  const auto in_blocks = [](const Extent& extent, uint32_t block, uint32_t elements) {
    if (block == 1 && elements == 1) return extent;
    const int64_t blocks = extent.constant >= 0              ? (extent.constant + block - 1) / block
                           : extent.multiple_of % block == 0 ? extent.multiple_of / block
                                                             : 1;
    if (extent.constant >= 0) return Extent::of(extent.value.builder(), blocks * elements);
    return Extent{ceil_div(extent.value, block) * elements, blocks * elements};
  };
  Extents shape = storage->shape;
  shape.back() = in_blocks(shape.back(), cols, each);
  shape[axis->axis] = in_blocks(shape[axis->axis], rows, 1);
  // The rows' numbers pass through the map as they are, so those of their blocks do too.
  const Source elements =
      Source::stored(plane.type, shape, storage->planes)
          .view({in_blocks(window.matrix.extent(0), rows, 1), shape.back()}, storage->place, true);
  return Window{elements,
                {window.shape.rows / rows, window.shape.cols / cols * each},
                window.row >> std::countr_zero(rows),
                (window.col >> std::countr_zero(cols)) * each,
                window.options};
}

void convert_window(const Window& window, const SharedTile& to, Expr top, const Crew& crew) {
  const Scalar type = to.memory().type();
  const auto [rows, cols] = window.shape;
  const uint32_t chunk = kVectorBytes / size_of(type);
  // Each vector is as long as one load or one decode is, unless that would leave lanes idle.
  const uint32_t each = std::bit_floor(std::max(rows * cols / crew.size, chunk / 4));
  const uint32_t width =
      std::gcd(cols, std::min({std::max(window.matrix.longest_run(), 4U), 16U, each}));
  const auto convert = [&](Expr down, Expr across) {
    const std::vector<Expr> values = window.read(type, down, across, width);
    for (uint32_t done = 0; done < width; done += chunk) {
      to.store(top + down, across + done,
               pack(std::span(values).subspan(done, std::min(width, chunk))));
    }
  };
  // Unrolled, much of what a fused op computes would be under way at once, and spill.
  constexpr uint32_t kMostComputed = 64;
  if (window.matrix.storage() != nullptr || each <= kMostComputed)
    return each_vector(crew, rows, cols, width, convert);
  const uint32_t in_a_row = cols / width;
  crew.index.builder().loop(
      crew.index, rows * in_a_row, crew.size,
      [&](Expr index) { convert(index / in_a_row, index % in_a_row * width); }, Unroll::never);
}

bool can_copy(const Window& window) {
  return window.matrix.is_plain() && copy_width(window) * size_of(window.matrix.type()) >= 4;
}

void copy_window(const Window& window, const SharedTile& to, Expr top, const Crew& crew) {
  constexpr uint32_t kLineBytes = 128;
  const Source& matrix = window.matrix;
  const uint32_t rows = window.shape.rows;
  const uint32_t cols = window.shape.cols;
  const uint32_t width = copy_width(window);
  // Copies of one row share their address, so a long row is taken a cache line at a time.
  const uint32_t line = kLineBytes / size_of(matrix.type());
  const uint32_t span = cols % line == 0 && rows * line >= crew.size * width ? line : cols;
  // A copy that is not kept reads nothing. Without clamps, addresses lie a constant apart.
  const bool is_direct = row_axis_of(matrix).value_or(RowAxis{}).is_direct;
  each_vector(crew, rows, span, width, [&](Expr down, Expr across) {
    const Expr row = down + window.row;
    const Expr kept = row < matrix.extent(0).value && window.keeps(down);
    for (uint32_t left = 0; left < cols; left += span) {
      const Expr col = across + left + window.col;
      const Expr inside = col < matrix.extent(1).value;
      matrix.copy_async(
          is_direct ? Coords{row, col} : Coords{min(row, matrix.extent(0).value - 1), col}, width,
          to.memory(), to.index(top + down, across + left), inside && kept);
    }
  });
}

}  // namespace heddle::detail::inline tiles
