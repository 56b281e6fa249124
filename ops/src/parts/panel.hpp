#pragma once

#include <optional>
#include <string_view>

#include "heddle/ir/fragment.hpp"
#include "heddle/registry/source.hpp"

namespace heddle::detail {

/// The window of a matrix that a workgroup is multiplying. Staged, it is a tile that the workgroup
/// fills together; otherwise each lane decodes its own fragments straight from the source.
/// Columns past the matrix's end are zeros.
class Panel {
 public:
  /// What stands in the rows past the matrix's end.
  enum class Beyond : uint8_t { last_row, zeros };

  struct Window {
    uint32_t rows, cols;
    bool staged;
    Beyond beyond = Beyond::last_row;
  };

  Panel(Source matrix, std::string_view name, Scalar type, Window window, const Spread& spread);

  /// The workgroup memory that a staged panel of 32-bit values takes.
  static uint64_t staged_bytes(uint64_t rows, uint64_t cols) {
    return rows * (cols + kPadding) * 4;
  }

  /// A staged panel needs a barrier after this, and one before the next.
  void move_to(Expr row, Expr col);
  /// The fragment at (row, col) of the window. With `transposed`, its rows are the window's
  /// columns.
  Expr fragment(Role role, uint32_t rows, uint32_t cols, Expr row, Expr col,
                bool transposed = false) const;

 private:
  /// Four words keep rows aligned for vector loads, and move each row to other banks.
  static constexpr uint32_t kPadding = 4;

  std::vector<Expr> load(Expr row, Expr col, uint32_t count) const;

  Source matrix_;
  Scalar type_;
  Window window_;
  Spread spread_;
  std::optional<Tile> tile_;
  Expr first_row_, first_col_;
};

/// One matrix of a batch. `leading` are its coordinates on the other axes.
Source matrix_at(const Source& batch, const Coords& leading);
Sink matrix_at(const Sink& batch, const Coords& leading);

}  // namespace heddle::detail
