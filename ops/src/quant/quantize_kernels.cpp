// Magnitudes are compared and clamped as integers, and divisions are strict, so every device
// writes the host's bytes.
#include "quant/quantize_kernels.hpp"

#include <bit>
#include <cfloat>

#include "parts/settings.hpp"

namespace heddle::detail {
namespace {

using Level = Scheme::Level;

constexpr uint32_t kThreads = 128;
constexpr uint32_t kSign = 0x80000000;
constexpr uint32_t kInfinityBits = 0x7f800000;

/// The bits of each value's magnitude, with NaN and infinity left out.
Source magnitudes(const Source& x) {
  return x.map(u32, [](Expr value, const Coords&) {
    const Expr bits = bitcast(u32, cast(f32, value)) & ~kSign;
    return select(bits < kInfinityBits, bits, 0);
  });
}

/// Gives `store` the largest of each `length` values along the matrix's rows.
void reduce_groups(const Source& matrix, const Extent& length, Expr groups_a_row,
                   const std::function<void(Expr row, Expr group, Expr largest)>& store) {
  Builder& builder = matrix.builder();
  const uint32_t run = matrix.extent(1).common_run(length.common_run(4));
  const uint32_t lanes =
      length.constant < 0 ? kThreads : covering(length.constant / 32, 1, kThreads);
  const Expr groups = matrix.extent(0).value * groups_a_row;
  builder.set_workgroup({kThreads});
  builder.grid(ceil_div(groups, kThreads / lanes));

  const Expr wanted = builder.group_id(0) * (kThreads / lanes) + builder.local_index() / lanes;
  const Expr lane = builder.local_index() % lanes;
  const Expr index = min(wanted, groups - 1);
  const Expr row = (index / groups_a_row).named("row");
  const Expr group = (index % groups_a_row).named("group");
  const Expr first = group * length.value;
  const Var largest = builder.var(0, "largest");
  builder.loop(lane * run, min(length.value, matrix.extent(1).value - first), lanes * run,
               [&](Expr at) {
                 for (const Expr& value : matrix.load({row, first + at}, run))
                   largest.set(max(largest.get(), value));
               });
  const Expr reduced = reduce_max(largest.get(), lanes);
  builder.if_(wanted < groups && lane == 0, [&] { store(row, group, reduced); });
}

/// A scale as it is stored: within its type's positive range, unless `is_zero`.
Expr stored_scale(const Scheme& scheme, Expr scale, Expr is_zero) {
  const auto [least, most] =
      scheme.scale == f16 ? std::pair(0x1p-24F, 65504.0F) : std::pair(FLT_MIN, FLT_MAX);
  const Expr bits = bitcast(u32, scale);
  const Expr clamped =
      clamp(bits & ~kSign, std::bit_cast<uint32_t>(least), std::bit_cast<uint32_t>(most)) |
      (bits & kSign);
  return cast(scheme.scale, bitcast(f32, select(is_zero, 0, clamped)));
}

Expr scale_for(const Scheme& scheme, Expr amax_bits) {
  const double steps = (scheme.highest_code() - scheme.lowest_code()) / 2.0;
  return stored_scale(scheme, strict_div(bitcast(f32, amax_bits), steps), amax_bits == 0);
}

class SchemeKernels {
 public:
  SchemeKernels(const BuildContext& context, const Scheme& scheme)
      : context_(context), scheme_(scheme), shape_(context.call.input("x").shape) {}

  std::vector<Program> all() const {
    if (context_.call.has("scales")) return {given_scales(), codes()};
    if (scheme_.level == Level::tensor) return {partial_maxima(), tensor_scale(), codes()};
    return {group_scales(), codes()};
  }

 private:
  /// A whole tensor's amax is taken in pieces of this many values, and then over the pieces.
  static constexpr uint32_t kPiece = 4096;

  PlaneMemory scales(Builder& builder) const {
    return context_.planes(builder, "y", Access::write)[1];
  }

  /// The coordinates of a row of `x` seen as a matrix, and a column.
  Coords place(Builder& builder, Expr row, Expr col) const {
    Coords coords = unflatten(row, extents_of(builder, {shape_.begin(), shape_.end() - 1}));
    coords.push_back(col);
    return coords;
  }

  Scratch pieces(Builder& builder, Access access) const {
    const Extent count = product(builder, extents_of(builder, shape_));
    return {builder,
            "piece_maxima",
            access,
            u32,
            {Extent::of(builder, 1), {ceil_div(count.value, kPiece)}}};
  }

  Program given_scales() const {
    Builder builder("quant.quantize.scales");
    const Source given = context_.source(builder, "scales");
    copy(given.map(scheme_.scale,
                   [&](Expr scale, const Coords&) {
                     const Expr magnitude = bitcast(u32, scale) & ~kSign;
                     return stored_scale(scheme_, scale,
                                         magnitude == 0 || magnitude > kInfinityBits);
                   }),
         Sink::stored(given.shape(), scales(builder)));
    return builder.finish();
  }

  Program group_scales() const {
    Builder builder("quant.quantize.scales");
    const Source x = magnitudes(context_.source(builder, "x")).rows();
    const PlaneMemory plane = scales(builder);
    const bool by_row = scheme_.level == Level::row;
    const Extent length = by_row ? x.extent(1) : Extent::of(builder, scheme_.block);
    reduce_groups(x, length,
                  by_row ? builder.constant(u32, 1) : ceil_div(x.extent(1).value, scheme_.block),
                  [&](Expr row, Expr group, Expr amax) {
                    plane.memory.store(plane.index(place(builder, row, group), group),
                                       scale_for(scheme_, amax));
                  });
    return builder.finish();
  }

  Program partial_maxima() const {
    Builder builder("quant.quantize.amax");
    const Source x = magnitudes(context_.source(builder, "x"));
    const Source flat = x.view(
        {Extent::of(builder, 1), product(builder, x.shape())},
        [&](const Coords& at) { return unflatten(at[1], x.shape()); }, false);
    const Scratch maxima = pieces(builder, Access::write);
    reduce_groups(flat, Extent::of(builder, kPiece), maxima.extents[1].value,
                  [&](Expr, Expr piece, Expr amax) { maxima.plane.memory.store(piece, amax); });
    return builder.finish();
  }

  Program tensor_scale() const {
    Builder builder("quant.quantize.scales");
    const Source maxima = pieces(builder, Access::read).source();
    const PlaneMemory plane = scales(builder);
    reduce_groups(maxima, maxima.extent(1), builder.constant(u32, 1),
                  [&](Expr, Expr, Expr amax) { plane.memory.store(0, scale_for(scheme_, amax)); });
    return builder.finish();
  }

  /// One invocation a word, since a word may hold codes of several blocks.
  Program codes() const {
    Builder builder("quant.quantize");
    const Source x = context_.source(builder, "x").rows();
    const std::vector<PlaneMemory> planes = context_.planes(builder, "y", Access::read_write);
    const uint32_t per_word = 32 / scheme_.bits;
    const Expr cols = x.extent(1).value;
    const Expr words_a_row = ceil_div(cols, per_word);
    builder.for_each(x.extent(0).value * words_a_row, [&](Expr index) {
      const Expr row = index / words_a_row;
      const Expr word = index % words_a_row;
      const Coords coords = place(builder, row, word);
      const std::vector<Expr> values = x.load_padded({row, word * per_word}, per_word);
      Expr packed = builder.constant(u32, 0);
      Expr scale;
      for (uint32_t i = 0; i < per_word; ++i) {
        if (i == 0 || scheme_.block % per_word != 0) {
          const Expr group = scheme_.level == Level::block
                                 ? min(word * per_word + i, cols - 1) / scheme_.block
                                 : 0;
          scale =
              cast(f32, planes[1].memory.load(
                            scheme_.level == Level::tensor ? 0 : planes[1].index(coords, group)));
        }
        const Expr code = clamp(cast(i32, round(strict_div(cast(f32, values[i]), scale))),
                                scheme_.lowest_code(), scheme_.highest_code());
        packed = packed | (bitcast(u32, code) & ((1U << scheme_.bits) - 1)) << (i * scheme_.bits);
      }
      planes[0].memory.store(planes[0].index(coords, word), packed);
    });
    return builder.finish();
  }

  const BuildContext& context_;
  const Scheme& scheme_;
  const Shape& shape_;
};

Program quantize_blocks(const BuildContext& context, const Format& format) {
  Builder builder("quant.quantize");
  const Source x = context.source(builder, "x");
  const std::vector<PlaneMemory> planes = context.planes(builder, "y", Access::write);
  const uint32_t length = format.block_length();
  Extents blocks = x.shape();
  blocks.back() = {blocks.back().value / length};
  builder.for_each(product(builder, blocks).value, [&](Expr index) {
    Coords coords = unflatten(index, blocks);
    coords.back() = coords.back() * length;
    format.store_block(planes, coords, unpack(cast(f32, pack(x.load(coords, length)))));
  });
  return builder.finish();
}

}  // namespace

std::vector<Program> build_quantize(const BuildContext& context) {
  const Format& format = *context.call.outputs[0].element.format();
  if (const Scheme* scheme = format.scheme()) return SchemeKernels(context, *scheme).all();
  return {quantize_blocks(context, format)};
}

}  // namespace heddle::detail
