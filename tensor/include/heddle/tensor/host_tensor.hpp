// Tensors in the host's memory: making, converting and decoding them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "heddle/tensor/tensor_type.hpp"

namespace heddle {

/// Immutable bytes, shared by copies. They may be part of a mapped file, and need not be aligned.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::vector<std::byte> bytes);
  /// `owner` keeps `bytes` alive.
  Bytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
      : bytes_(bytes), owner_(std::move(owner)) {}

  std::span<const std::byte> span() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  Bytes slice(size_t offset, size_t size) const { return {bytes_.subspan(offset, size), owner_}; }
  /// The value of the `index`-th `type`.
  double at(Scalar type, size_t index) const;

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

/// A tensor in the host's memory: one contiguous array for each plane of its element type.
class HostTensor {
 public:
  /// Fails unless the planes have the sizes that the type needs.
  HostTensor(TensorType type, std::vector<Bytes> planes);
  /// Converts as the IR's `cast` does, or quantises.
  static HostTensor from_values(const TensorType& type, std::span<const double> values);
  /// Uniform in [low, high), or whole numbers in [low, high]. The same on every machine.
  static HostTensor random(const TensorType& type, uint64_t seed, double low, double high);
  /// Floats in [-1, 1), and integers up to 127 in size.
  static HostTensor random(const TensorType& type, uint64_t seed);

  const TensorType& type() const { return type_; }
  const std::vector<Bytes>& planes() const { return planes_; }
  /// Every value, decoded, in row-major order. An i64 past 2⁵³ is rounded.
  std::vector<double> values() const;
  HostTensor convert(const Element& element) const;

 private:
  TensorType type_;
  std::vector<Bytes> planes_;
};

}  // namespace heddle
