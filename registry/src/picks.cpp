#include "heddle/registry/picks.hpp"

#include <algorithm>
#include <cstring>

#include "heddle/tensor/format.hpp"
#include "heddle/tensor/split.hpp"

namespace heddle {
namespace {

/// Decodes the picks of a format, a few blocks at a time.
class Decoder {
 public:
  Decoder(const TensorType& type, const Picks& picks)
      : shape_(shape_of(picks)), values_(TensorType{f32, shape_}.count()) {
    for (size_t axis = 0; axis < picks.size(); ++axis) {
      // A row is short, and some formats cannot be cut inside one.
      const bool is_whole = axis + 1 == picks.size() && !is_cheaper_cut(type, picks[axis]);
      pieces_.push_back(pieces_of(picks[axis], type.shape[axis].size,
                                  is_whole ? kMaxDim : cut_step(type, int(axis))));
    }
  }

  HostTensor run(const HostTensor& whole) && {
    decode(whole);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values_));
    return {{f32, shape_}, {std::vector(bytes.begin(), bytes.end())}};
  }

 private:
  /// A stretch of an axis, and the picks in it.
  struct Piece {
    int64_t start, stop;
    std::vector<int64_t> from = {}, to = {};
  };

  static bool is_cheaper_cut(const TensorType& type, const std::vector<int64_t>& columns) {
    return 2 * std::ssize(columns) < type.dim(-1).size &&
           std::ranges::count(planes_of(type.element), ".g_idx", &Plane::suffix) == 0;
  }

  static std::vector<Piece> pieces_of(const std::vector<int64_t>& picks, int64_t length,
                                      int64_t step) {
    // Longer pieces would save little, and be decoded into more memory.
    constexpr int64_t kLongest = 1024;
    std::vector<Piece> pieces;
    for (size_t i = 0; i < picks.size(); ++i) {
      const int64_t start = picks[i] / step * step;
      if (pieces.empty() || start < pieces.back().start || start > pieces.back().stop ||
          start - pieces.back().start >= kLongest)
        pieces.push_back({start, start});
      Piece& piece = pieces.back();
      piece.stop = std::max(piece.stop, std::min(start + step, length));
      piece.from.push_back(picks[i] - piece.start);
      piece.to.push_back(int64_t(i));
    }
    return pieces;
  }

  void decode(const HostTensor& part) {
    const size_t axis = from_.size();
    if (axis == pieces_.size()) {
      const std::vector<float> decoded = part.type().element.format()->decode(part);
      const std::vector<int64_t> from = places_of(from_, part.type().shape);
      const std::vector<int64_t> to = places_of(to_, shape_);
      for (size_t i = 0; i < from.size(); ++i) values_[to[i]] = decoded[from[i]];
      return;
    }
    for (const Piece& piece : pieces_[axis]) {
      from_.push_back(piece.from);
      to_.push_back(piece.to);
      decode(shard(part, int(axis), piece.start, piece.stop));
      from_.pop_back();
      to_.pop_back();
    }
  }

  Shape shape_;
  std::vector<float> values_;
  std::vector<std::vector<Piece>> pieces_;
  Picks from_, to_;  ///< Of the pieces in hand.
};

}  // namespace

Shape shape_of(const Picks& picks) {
  Shape shape;
  for (const std::vector<int64_t>& indices : picks) shape.emplace_back(std::ssize(indices));
  return shape;
}

std::vector<int64_t> places_of(const Picks& picks, const Shape& shape) {
  std::vector<int64_t> places = {0};
  for (size_t axis = 0; axis < picks.size(); ++axis) {
    std::vector<int64_t> inner;
    inner.reserve(places.size() * picks[axis].size());
    for (const int64_t outer : places) {
      for (const int64_t index : picks[axis]) inner.push_back(outer * shape[axis].size + index);
    }
    places = std::move(inner);
  }
  return places;
}

std::vector<int64_t> sorted_set(std::vector<int64_t> indices) {
  std::ranges::sort(indices);
  indices.erase(std::ranges::unique(indices).begin(), indices.end());
  return indices;
}

int64_t place_in(std::span<const int64_t> set, int64_t index) {
  const auto found = std::ranges::lower_bound(set, index);
  return found != set.end() && *found == index ? found - set.begin() : -1;
}

HostTensor take(const HostTensor& tensor, const Picks& picks) {
  const TensorType& type = tensor.type();
  if (type.element.format() != nullptr) return Decoder(type, picks).run(tensor);
  if (picks.empty()) return tensor;
  const size_t size = size_of(type.element.scalar());
  const TensorType taken{type.element, shape_of(picks)};
  std::vector<std::byte> bytes(taken.count() * size);
  std::byte* to = bytes.data();
  for (const int64_t row : places_of({picks.begin(), picks.end() - 1}, type.shape)) {
    for (const int64_t col : picks.back()) {
      std::memcpy(to, &tensor.planes()[0].span()[(row * type.dim(-1).size + col) * size], size);
      to += size;
    }
  }
  return {taken, {std::move(bytes)}};
}

}  // namespace heddle
