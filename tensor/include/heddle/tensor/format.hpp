// A weight format is one definition, after which it works in every kernel.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "heddle/ir/builder.hpp"
#include "heddle/tensor/host_tensor.hpp"
#include "heddle/tensor/tensor_type.hpp"
#include "heddle/tensor/view.hpp"

namespace heddle {

/// One of the plain arrays that a tensor is stored as: its codes, its scales.
struct Plane {
  /// In `block`, the whole axis.
  static constexpr uint32_t kWhole = 0;

  std::string suffix;  ///< Added to the tensor's name: empty, or such as `.scales`.
  Scalar type = u8;
  /// How many values one block spans on each axis, innermost first. Other axes have 1.
  std::vector<uint32_t> block;
  uint32_t elements_per_block = 1;  ///< They lie along the last axis.
  bool single = false;              ///< One element for the whole tensor: its shape is [1].
  uint32_t alignment = 1;           ///< Each row starts at a multiple of this many elements.
};

/// A plain element has one plane.
std::vector<Plane> planes_of(const Element& element);
/// Each plane as a contiguous array. The type must have no named dimension.
std::vector<View> contiguous_planes(const TensorType& type);

/// A place in a tensor: a u32 for each axis.
using Coords = std::vector<Expr>;

/// A plane as a kernel sees it.
struct PlaneMemory {
  Memory memory;
  std::vector<Expr> strides;

  /// The element at `column` of the plane's row for `coords`, whose last entry is ignored. On
  /// an axis that the plane has in blocks, give the block's index.
  Expr index(const Coords& coords, Expr column) const;
};

/// A run of values that share a scale: value = code · scale + offset. Either may be empty.
/// Keeping them apart lets a kernel take the scale out of a sum.
struct Codes {
  std::vector<Expr> codes;
  Expr scale;
  Expr offset;
};

/// The parts of a `VALUE/LEVEL/SCALE/STORE` name.
struct Scheme {
  enum class Level : uint8_t { tensor, row, block };

  uint32_t bits = 8;
  bool full_range = false;  ///< The most negative code is used too.
  Level level = Level::tensor;
  uint32_t block = 0;
  Scalar scale = f32;

  int32_t highest_code() const { return (1 << (bits - 1)) - 1; }
  int32_t lowest_code() const { return -highest_code() - (full_range ? 1 : 0); }
};

/// What a caller fixes when quantising. What is empty is computed from the values.
struct GivenParts {
  std::span<const float> scales;
};

class Format {
 public:
  Format() = default;
  Format(const Format&) = delete;
  Format& operator=(const Format&) = delete;
  virtual ~Format() = default;

  virtual std::string name() const = 0;
  virtual std::vector<Plane> planes() const = 0;
  /// The last axis must be a multiple of this.
  virtual uint32_t block_length() const { return 1; }
  /// The longest run that `load` takes: a power of two.
  virtual uint32_t longest_run() const = 0;

  /// `count` values along the last axis. It is a power of two, and the run starts at a multiple of
  /// it and lies inside the tensor.
  virtual Codes load(std::span<const PlaneMemory> planes, const Coords& coords,
                     uint32_t count) const = 0;
  /// On the host. It is the reference for `load`, so the two should share no code.
  virtual std::vector<float> decode(const HostTensor& tensor) const = 0;

  /// Quantises on the host. By default it fails.
  virtual std::vector<Bytes> encode(const TensorType& type, std::span<const float> values,
                                    const GivenParts& given) const;
  /// Quantises and stores the `block_length()` values at `coords`. By default it fails.
  virtual void store_block(std::span<const PlaneMemory> planes, const Coords& coords,
                           std::span<const Expr> values) const;
  /// Null unless it is a scheme, which `quant.quantize` encodes from this description.
  virtual const Scheme* scheme() const { return nullptr; }
  /// The name of a scheme that holds the codes and scales of `load` without loss, if its rows can
  /// be read in wider loads than this format's. Constant weights are repacked to it.
  virtual std::string repacks_to() const { return {}; }
};

}  // namespace heddle
