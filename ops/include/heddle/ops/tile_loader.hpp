// Bringing the tiles of a matrix to the lanes that multiply them, through stages of workgroup
// memory.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "heddle/ir/fragment.hpp"
#include "heddle/registry/source.hpp"

namespace heddle {

/// Loads the tile of a matrix that a workgroup is multiplying. The workgroup fills a stage with it
/// together. With no stages, each lane decodes its own fragments straight from the source.
/// Columns past the matrix's end are zeros.
class TileLoader {
 public:
  /// What stands in the rows past the matrix's end.
  enum class Beyond : uint8_t { last_row, zeros };

  struct Staging {
    uint32_t rows, cols;
    /// How many tiles workgroup memory holds. With several, they are copied asynchronously.
    uint32_t stages;
    bool swizzled = false;  ///< Where the columns allow it. Otherwise rows are padded.
    Beyond beyond = Beyond::last_row;
    /// If not 0, warpgroups multiply straight from the tile, each from so many of its columns.
    uint32_t piece = 0;
    uint32_t depth = 0;  ///< That of their `Spread`, if it is to order the columns.

    TileLayout layout(Scalar type) const;
    uint64_t bytes(Scalar type) const;
  };

  TileLoader(Source matrix, std::string_view name, Scalar type, Staging staging,
             const Spread& fragments);

  /// Reads another matrix from now on. Its rows that fail `keeps` are zeros.
  void take_from(Source matrix, std::function<Expr(Expr row)> keeps = {});
  /// Puts the tile that starts at (row, col) in a stage, if there are any.
  void fill(Expr row, Expr col, Expr stage) const;
  /// Takes fragments from that tile from now on.
  void look_at(Expr row, Expr col, Expr stage);
  /// The fragment at (row, col) of the tile. With `transposed`, its rows are the tile's
  /// columns.
  Expr fragment(Role role, uint32_t rows, uint32_t cols, Expr row, Expr col,
                bool transposed = false) const;

  /// Of every `of` columns, the fragments' `depth` from `first` on.
  struct Slice {
    uint32_t first, of;
  };
  /// That part of some rows of the tile, as the rows of an `a` or the columns of a `b`.
  Expr slice(Role role, uint32_t lines, Expr first_line, Slice part) const;

 private:
  Expr is_kept(Expr row) const;
  std::vector<Expr> load(Expr row, Expr col, uint32_t count) const;
  void copy(Expr row, Expr col, uint32_t count, Expr index) const;

  Source matrix_;
  std::function<Expr(Expr)> keeps_;
  Scalar type_;
  Staging staging_;
  Spread fragments_;
  std::optional<Tile> tile_;
  Expr first_row_, first_col_, stage_;
};

/// A loop that fills tiles `stages` - 1 iterations ahead of their use, with the waits and barriers.
struct PipelinedLoop {
  using Step = std::function<void(Expr at, Expr stage)>;

  Expr start, end;  ///< `start` is a multiple of `step`.
  uint32_t step, stages;
  Prefetch prefetch;
  /// Copies start after `use`, so that they are issued while its products are still running.
  bool fills_last = false;

  void run(const Step& fill, const Step& use) const;
};

/// One matrix of a batch. `outer` are its coordinates on the other axes.
Source matrix_at(const Source& batch, const Coords& outer);
Sink matrix_at(const Sink& batch, const Coords& outer);

}  // namespace heddle
