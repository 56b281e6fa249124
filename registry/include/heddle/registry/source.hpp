// Kernels read operands through a Source and write them through a Sink. Both compose, which is
// how formats are decoded in registers and how ops fuse without a new kernel.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "heddle/ir/builder.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle {

/// The size of an axis in a kernel, with what is known of it while the kernel is built.
struct Extent {
  Expr value;
  int64_t multiple_of = 1;
  int64_t constant = -1;  ///< -1 if it is given at launch.

  /// A named dimension becomes the parameter of that name.
  static Extent of(Builder& builder, const Dim& dim);
  /// The largest power of two, up to `limit`, that certainly divides it.
  uint32_t common_run(uint32_t limit) const;
};

using Extents = std::vector<Extent>;

Extents extents_of(Builder& builder, const Shape& shape);
/// Of two sizes that are equal or 1, the one that NumPy's broadcasting gives.
Extent broadcast(const Extent& a, const Extent& b);
/// It is a u32. A constant that does not fit is refused, and so is a launch whose grid it would
/// wrap.
Extent product(Builder& builder, std::span<const Extent> extents);
/// Whether it has 2³² elements or more, or its names have bounds that allow as many.
bool needs_wide_index(std::span<const Extent> shape);
/// The coordinates of the `index`-th element, in row-major order. `index` is a u32 or an i64.
Coords unflatten(Expr index, std::span<const Extent> shape);
/// Runs `body` once for each `run` elements along the last axis, however many there are, and sizes
/// the grid to suit. `run` divides that axis.
void for_each_run(Builder& builder, const Extents& shape, uint32_t run,
                  const std::function<void(const Coords& start)>& body);

/// Maps a place in a view to a place in what it views.
using IndexMap = std::function<Coords(const Coords&)>;

/// A tensor that a kernel can read. A run is `count` values along the last axis: `count` is a power
/// of two, and the run starts at a multiple of it.
class Source {
 public:
  using Loader = std::function<Codes(const Coords& coords, uint32_t count)>;

  /// `loader` is never asked for more than `longest_run`, a power of two.
  Source(Builder& builder, Scalar type, Extents shape, uint32_t longest_run, Loader loader);
  /// A tensor whose values are computed one at a time.
  static Source computed(Builder& builder, Scalar type, Extents shape,
                         std::function<Expr(const Coords&)> value);
  /// A tensor in memory, plain or in a format.
  static Source stored(const Element& element, Extents shape, std::vector<PlaneMemory> planes);

  Builder& builder() const { return *builder_; }
  Scalar type() const { return type_; }
  const Extents& shape() const { return shape_; }
  /// An axis counted from the first, or if negative from the last.
  const Extent& extent(int axis) const { return shape_.at(axis < 0 ? shape_.size() + axis : axis); }
  uint32_t longest_run() const { return longest_run_; }

  Expr at(const Coords& coords) const { return load(coords, 1)[0]; }
  /// A run that lies inside the tensor.
  std::vector<Expr> load(const Coords& coords, uint32_t count) const;
  /// The same if `is_inside`, and otherwise zeros, with nothing read.
  std::vector<Expr> load_if(Expr is_inside, const Coords& coords, uint32_t count) const;
  /// The same before scales are applied, in one or more pieces.
  std::vector<Codes> load_codes(const Coords& coords, uint32_t count) const;
  /// A run that may pass the end of the last axis, which must not be empty. Zeros fill it.
  std::vector<Expr> load_padded(const Coords& coords, uint32_t count) const;

  /// Whether its runs lie in read-only memory as they are, so that `copy_async` can move them.
  bool is_plain() const { return plain_.has_value(); }
  /// `Memory::copy_async` of a run that lies inside the tensor.
  void copy_async(const Coords& coords, uint32_t count, Memory to, Expr index,
                  Expr keep = true) const;

  /// The codes of a stored 8-bit scheme that is packed along the last axis, as a plain u8 tensor.
  /// Null for any other source.
  const Source* code_bytes() const { return code_bytes_.get(); }

  /// The memory that a source is a view of.
  struct Storage {
    Element element;
    Extents shape;
    std::vector<PlaneMemory> planes;
    IndexMap place;  ///< From the source's coordinates to those of `shape`.
  };
  /// Null unless its rows lie in read-only memory as they are stored.
  const Storage* storage() const { return storage_.get(); }

  /// Its values as another type. Integers saturate. Floats are rounded only as they are loaded, so
  /// `as(f16).as(f32)` loses nothing.
  Source as(Scalar type) const;
  /// Applies `function` to each value, given with its place.
  Source map(Scalar type, std::function<Expr(Expr value, const Coords& coords)> function) const;
  /// `keeps_runs` promises that `map` leaves the last coordinate as it is.
  Source view(Extents shape, IndexMap map, bool keeps_runs) const;
  /// As in NumPy.
  Source broadcast(const Extents& shape) const;
  /// As a matrix: every axis but the last becomes one.
  Source rows() const;

 private:
  struct Plain {
    Memory memory;
    std::function<Expr(const Coords&)> index;
  };

  static Source bytes_of(Extents shape, PlaneMemory plane);

  Builder* builder_;
  Scalar type_;
  Extents shape_;
  uint32_t longest_run_;
  Loader loader_;
  std::optional<Plain> plain_;
  std::shared_ptr<const Source> code_bytes_;
  std::shared_ptr<const Storage> storage_;
};

/// A tensor that a kernel can write, in runs as for `Source`.
class Sink {
 public:
  using Storer = std::function<void(const Coords& coords, std::span<const Expr> values)>;

  Sink(Builder& builder, Extents shape, Storer storer);
  /// A plain tensor in memory. Values are converted to its type, and integers saturate.
  static Sink stored(Extents shape, PlaneMemory plane);

  Builder& builder() const { return *builder_; }
  const Extents& shape() const { return shape_; }
  const Extent& extent(int axis) const { return shape_.at(axis < 0 ? shape_.size() + axis : axis); }

  /// A run that lies inside the tensor.
  void store(const Coords& coords, std::span<const Expr> values) const;
  /// Stores the part of a run that lies inside.
  void store_clipped(const Coords& coords, std::span<const Expr> values) const;

  /// Applies `function` to each value on its way in.
  Sink map(std::function<Expr(Expr value, const Coords& coords)> function) const;
  Sink view(Extents shape, IndexMap map, bool keeps_runs) const;
  Sink rows() const;

 private:
  Builder* builder_;
  Extents shape_;
  Storer storer_;
};

/// A contiguous buffer that an op's programs share by its name. It is allocated for the op.
struct Scratch {
  Scratch(Builder& builder, std::string_view name, Access access, Scalar type,
          const Extents& shape);
  Source source() const { return Source::stored(plane.memory.type(), extents, {plane}); }
  Sink sink() const { return Sink::stored(extents, plane); }

  Extents extents;
  PlaneMemory plane;
};

/// The whole of an elementwise kernel: writes each value of `from` to `to`, and sizes the grid.
void copy(const Source& from, const Sink& to);

}  // namespace heddle
