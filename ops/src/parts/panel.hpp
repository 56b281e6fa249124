#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "heddle/ir/fragment.hpp"
#include "heddle/registry/source.hpp"

namespace heddle::detail::inline ops {

/// The window of a matrix that a workgroup is multiplying. Staged, it is a tile that the workgroup
/// fills together; otherwise each lane decodes its own fragments straight from the source.
/// Columns past the matrix's end are zeros.
class Panel {
 public:
  /// What stands in the rows past the matrix's end.
  enum class Beyond : uint8_t { last_row, zeros };

  struct Window {
    uint32_t rows, cols;
    /// How many windows the tile holds at once. With several, they are copied asynchronously.
    uint32_t stages;
    bool swizzled = false;  ///< Where the columns allow it. Otherwise rows are padded.
    Beyond beyond = Beyond::last_row;
    /// If not 0, warpgroups multiply straight from the tile, each from so many of its columns.
    uint32_t piece = 0;
    uint32_t depth = 0;  ///< That of their `Spread`, if it is to order the columns.

    TileLayout layout(Scalar type) const;
    uint64_t bytes(Scalar type) const;
  };

  Panel(Source matrix, std::string_view name, Scalar type, Window window, const Spread& spread);

  /// Reads another matrix from now on. Its rows that fail `keeps` are zeros.
  void take_from(Source matrix, std::function<Expr(Expr row)> keeps = {});
  /// Puts the window that starts at (row, col) in a stage, if the panel has any.
  void fill(Expr row, Expr col, Expr stage) const;
  /// Takes fragments from that window from now on.
  void look_at(Expr row, Expr col, Expr stage);
  /// The fragment at (row, col) of the window. With `transposed`, its rows are the window's
  /// columns.
  Expr fragment(Role role, uint32_t rows, uint32_t cols, Expr row, Expr col,
                bool transposed = false) const;

  /// Of every run of `of` columns, the spread's `depth` from `first` on.
  struct Slice {
    uint32_t first, of;
  };
  /// That part of some rows of the window, as the rows of an `a` or the columns of a `b`.
  Expr slice(Role role, uint32_t lines, Expr first_line, Slice part) const;

 private:
  Expr is_kept(Expr row) const;
  std::vector<Expr> load(Expr row, Expr col, uint32_t count) const;
  void copy(Expr row, Expr col, uint32_t count, Expr index) const;

  Source matrix_;
  std::function<Expr(Expr)> keeps_;
  Scalar type_;
  Window window_;
  Spread spread_;
  std::optional<Tile> tile_;
  Expr first_row_, first_col_, stage_;
};

/// A loop that fills panels `stages` - 1 steps ahead of their use, with the waits and barriers.
struct PanelLoop {
  using Step = std::function<void(Expr at, Expr stage)>;

  Expr start, end;  ///< `start` is a multiple of `step`.
  uint32_t step, stages;
  Prefetch prefetch;
  /// Copies start after `use`, so that they are issued while its products are still running.
  bool fills_last = false;

  void run(const Step& fill, const Step& use) const;
};

/// One matrix of a batch. `leading` are its coordinates on the other axes.
Source matrix_at(const Source& batch, const Coords& leading);
Sink matrix_at(const Sink& batch, const Coords& leading);

}  // namespace heddle::detail::inline ops
