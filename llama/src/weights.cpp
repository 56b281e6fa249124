#include "weights.hpp"

#include <algorithm>
#include <bit>

namespace heddle::llama {
namespace {

uint64_t padded_bytes(const View& plane) {
  return GGML_PAD(plane.count() * size_of(plane.type), 256);
}

bool bit_at(std::span<const std::byte> bytes, size_t bit) {
  return (bytes[bit / 8] >> bit % 8 & std::byte{1}) != std::byte{0};
}

/// Repacking only moves bits and flips some, alike in each band of rows. So watching where it puts
/// some patterns gives the way back, for any format.
class BitMoves {
 public:
  BitMoves(const Device& device, const TensorType& band)
      : bits_(8 * contiguous_planes(band)[0].count() * size_of(contiguous_planes(band)[0].type)),
        flips_(repacked(device, band, [](size_t) { return false; })),
        origins_(8 * flips_.size(), 0) {
    // With every other bit clear no scale is NaN, whose bits a device need not keep.
    for (const size_t parity : {0, 1}) {
      for (size_t digit = 1; digit <= 2 * bits_; digit *= 2) {
        const std::vector<std::byte> seen = repacked(device, band, [&](size_t bit) {
          return bit % 2 == parity && ((bit + 1) & digit) != 0;
        });
        for (size_t bit = 0; bit < origins_.size(); ++bit)
          origins_[bit] |= bit_at(seen, bit) != bit_at(flips_, bit) ? digit : 0;
      }
    }
  }

  /// Appends the band's bytes as they were.
  void undo(std::span<const std::byte> band, std::vector<std::byte>& all) const {
    all.resize(all.size() + bits_ / 8);
    const std::span<std::byte> own = std::span(all).last(bits_ / 8);
    for (size_t bit = 0; bit < origins_.size(); ++bit) {
      const size_t origin = origins_[bit] - 1;
      if (origin < bits_ && bit_at(band, bit) != bit_at(flips_, bit))
        own[origin / 8] |= std::byte{1} << origin % 8;
    }
  }

 private:
  std::vector<std::byte> repacked(const Device& device, const TensorType& band,
                                  const std::function<bool(size_t bit)>& is_set) const {
    std::vector<std::byte> bytes(bits_ / 8);
    for (size_t bit = 0; bit < bits_; ++bit) bytes[bit / 8] |= std::byte{is_set(bit)} << bit % 8;
    const HostTensor result =
        repack(device, Tensor::upload(device, {band, {std::move(bytes)}})).download(device);
    std::vector<std::byte> all;
    for (const Bytes& plane : result.planes())
      std::ranges::copy(plane.span(), std::back_inserter(all));
    return all;
  }

  size_t bits_;
  std::vector<std::byte> flips_;
  std::vector<size_t> origins_;  ///< For each repacked bit, 1 + its place before, or 0.
};

}  // namespace

std::optional<Element> repacked_element_of(const Node& tensor, const Target& target) {
  const std::optional<Element> element = element_of(tensor.type);
  if (!element || element->format() == nullptr || tensor.op != GGML_OP_NONE ||
      tensor.view_src != nullptr || ggml_is_empty(&tensor) || tensor.ne[1] % kUnitRows != 0)
    return std::nullopt;
  const Element better = repacked_element(*element, target);
  // A format that would grow by more was chosen for its size. Those are also decoded on the way,
  // which could not be undone.
  const Sizes unit = {kUnitRows, 64 * kUnitDepth};
  const bool grows =
      8 * bytes_for(type_with(better, unit)) > 9 * bytes_for(type_with(*element, unit));
  return better == *element || grows ? std::nullopt : std::optional(better);
}

uint64_t bytes_for(const TensorType& type) {
  uint64_t bytes = 0;
  for (const View& plane : contiguous_planes(type)) bytes += padded_bytes(plane);
  return bytes;
}

Tensor tensor_in(const Buffer& memory, const TensorType& type) {
  std::vector<Tensor::PlaneView> planes;
  uint64_t start = 0;
  for (const View& plane : contiguous_planes(type)) {
    planes.push_back({memory.view(start, plane.count() * size_of(plane.type)), plane});
    start += padded_bytes(plane);
  }
  return {type, planes};
}

std::vector<std::byte> unpacked(const Device& device, const HostTensor& repacked,
                                const Element& element) {
  const TensorType band{element, {kUnitRows, repacked.type().dim(-1)}};
  const BitMoves moves(device, band);
  const size_t bands = repacked.type().count() / band.count();
  std::vector<std::byte> all;
  for (size_t index = 0; index < bands; ++index) {
    std::vector<std::byte> bytes;
    for (const Bytes& plane : repacked.planes()) {
      const size_t each = plane.size() / bands;
      std::ranges::copy(plane.span().subspan(index * each, each), std::back_inserter(bytes));
    }
    moves.undo(bytes, all);
  }
  return all;
}

}  // namespace heddle::llama
