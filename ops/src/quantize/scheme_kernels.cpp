// Quantising to a scheme: first the scales and zeros, and then the codes.
#include <algorithm>

#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/schedules.hpp"
#include "quantize/kernels.hpp"
#include "quantize/scheme_rounding.hpp"

namespace heddle::ops::quantize {
namespace {

using Level = Scheme::Level;

constexpr uint32_t kThreads = 128;

/// How far a group's finite values reach from zero, as f32 bits: the amax, or for affine values
/// the reach above and then the one below.
using Reach = std::vector<Expr>;
using ReachUse = std::function<void(const Coords& group, const Reach& reach)>;

Source bits_of(const Source& x) {
  return x.map(u32, [](Expr value, const Coords&) { return bitcast(u32, cast(f32, value)); });
}

/// What a `Reach` is made of.
struct Measure {
  uint32_t sides;
  bool counts_all;  ///< NaN and infinity count too, and reach further than any other value.

  void extend(const std::vector<Var>& reach, Expr bits) const {
    for (size_t side = 0; side < sides; ++side) {
      Expr size = reach_of(bits, side, sides);
      if (counts_all) size = select(is_finite(bits), size, kExponentBits);
      reach[side].set(max(reach[side].get(), size));
    }
  }
};

/// Gives `use` the reach of each group of `bits`. A group spans `block`, as in a `Plane`.
void reduce_groups(const Source& bits, const std::vector<uint32_t>& block, const Measure& measure,
                   const ReachUse& use) {
  Builder& builder = bits.builder();
  const auto span_of = [&](size_t from_last) {
    return block[from_last] == Plane::kWhole ? bits.extent(-1 - int(from_last))
                                             : Extent::of(builder, block[from_last]);
  };
  const bool has_rows = block.size() > 1 && bits.shape().size() > 1;
  const Extent width = span_of(0);
  const Extent height = has_rows ? span_of(1) : Extent::of(builder, 1);
  const uint32_t run = bits.extent(-1).common_run(width.common_run(4));
  // Lanes share a group's columns, and each gets about 32 values or more.
  const int64_t share = height.constant == 1 ? 32 : run;
  const uint32_t lanes =
      width.constant < 0 ? kThreads : covering(width.constant / share, 1, kThreads);
  const Extents groups = blocks_of(builder, {.block = block}, bits.shape());
  const Expr count = product(builder, groups).value;
  builder.set_workgroup({kThreads});
  builder.grid(ceil_div(count, kThreads / lanes));

  const Expr wanted = builder.group_id(0) * (kThreads / lanes) + builder.local_index() / lanes;
  const Expr lane = builder.local_index() % lanes;
  const Coords group = unflatten(min(wanted, count - 1), groups);
  std::vector<Var> reach;
  for (uint32_t side = 0; side < measure.sides; ++side) reach.push_back(builder.var(0, "reach"));
  const auto sweep_row = [&](Coords at) {
    const Expr first = group.back() * width.value;
    builder.loop(lane * run, min(width.value, bits.extent(-1).value - first), lanes * run,
                 [&](Expr col) {
                   at.back() = first + col;
                   for (const Expr& value : bits.load(at, run)) measure.extend(reach, value);
                 });
  };
  if (has_rows) {
    const size_t axis = group.size() - 2;
    const Expr top = group[axis] * height.value;
    builder.loop(0, min(height.value, bits.extent(-2).value - top), 1, [&](Expr row) {
      Coords at = group;
      at[axis] = top + row;
      sweep_row(at);
    });
  } else {
    sweep_row(group);
  }
  Reach reduced;
  for (const Var& side : reach) reduced.push_back(reduce_max(side.get(), lanes));
  builder.if_(wanted < count && lane == 0, [&] { use(group, reduced); });
}

class SchemeKernels {
 public:
  SchemeKernels(const BuildContext& context, const Scheme& scheme)
      : context_(context),
        scheme_(scheme),
        layouts_(planes_of(context.call.outputs[0].element)),
        keeps_nan_(context.call.attributes.flag("keep_nan")),
        measure_{scheme.is_affine() ? 2U : 1U, keeps_nan_ && !has_nan_code(scheme)} {}

  std::vector<Program> all() const {
    if (scheme_.level == Level::none) return {codes()};
    if (scheme_.level == Level::tensor && needs_reach())
      return {piece_reaches(), groups(), codes()};
    return {groups(), codes()};
  }

 private:
  /// A whole tensor's reach is taken in pieces of this many values, and then over the pieces.
  static constexpr uint32_t kPiece = 4096;

  bool needs_reach() const {
    return measure_.counts_all || !context_.call.has("scales") ||
           (scheme_.is_affine() && !context_.call.has("zeros"));
  }

  Extents shape(Builder& builder) const {
    return extents_of(builder, context_.call.input("x").shape);
  }

  /// Each piece's extreme values.
  Scratch pieces(Builder& builder, Access access) const {
    const Extents all = shape(builder);
    const Expr count = needs_wide_index(all)
                           ? product(builder, blocks_of(builder, {.block = {kPiece}}, all)).value
                           : ceil_div(product(builder, all).value, kPiece);
    return {builder, "piece_extremes", access, u32, {{count * measure_.sides}}};
  }

  Program piece_reaches() const {
    Builder builder("quant.quantize.amax");
    const Source x = bits_of(context_.source(builder, "x"));
    // Where no u32 counts all the values, each row has pieces of its own.
    const bool by_rows = needs_wide_index(x.shape());
    const IndexMap in_order = [&](const Coords& at) { return unflatten(at[0], x.shape()); };
    const Source flat = by_rows ? x.rows() : x.view({product(builder, x.shape())}, in_order, false);
    const Memory extremes = pieces(builder, Access::write).plane.memory;
    reduce_groups(flat, {kPiece}, measure_, [&](const Coords& at, const Reach& reach) {
      const Expr piece = by_rows ? at[0] * ceil_div(x.extent(-1).value, kPiece) + at[1] : at[0];
      for (uint32_t side = 0; side < measure_.sides; ++side)
        extremes.store(piece * measure_.sides + side, reach[side] | side * kSignBit);
    });
    return builder.finish();
  }

  /// Writes a group's scale and zero, each given or computed.
  ReachUse group_writer(Builder& builder) const {
    const auto given = [&](const char* operand) {
      if (!context_.call.has(operand)) return std::optional<Source>();
      const Source source = context_.source(builder, operand);
      return std::optional(source.shape().empty()
                               ? source.broadcast(blocks_of(builder, layouts_[1], shape(builder)))
                               : source);
    };
    return [this, &builder, scales = given("scales"), zeros = given("zeros"),
            planes = context_.planes(builder, "y", Access::write)](const Coords& group,
                                                                   const Reach& reach) {
      const auto side = [&](size_t i) { return bitcast(f32, reach[i]); };
      Expr scale = scales
                       ? given_scale(scheme_, scales->at(group))
                       : computed_scale(
                             scheme_, measure_.sides == 1 ? side(0) : strict_add(side(0), side(1)));
      if (measure_.counts_all) {
        const Scalar type = scheme_.scale_type();
        scale = select(is_finite(side(0)), scale,
                       builder.constant(type, from_bits(type, nan_scale_bits(scheme_))));
      }
      planes[1].memory.store(planes[1].index(group, group.back()), scale);
      if (!scheme_.is_affine()) return;
      const Expr zero = zeros ? min(cast(u32, zeros->at(group)), scheme_.highest_code())
                              : code_of(scheme_, side(1), widen_scale(scheme_.scale, scale), {});
      planes[2].memory.store(planes[2].index(group, group.back()), cast(u8, zero));
    };
  }

  Program groups() const {
    Builder builder("quant.quantize.scales");
    const ReachUse write = group_writer(builder);
    if (!needs_reach()) {
      const Extents all = blocks_of(builder, layouts_[1], shape(builder));
      for_each_run(builder, all, 1, [&](const Coords& group) { write(group, {}); });
    } else if (scheme_.level == Level::tensor) {
      reduce_groups(pieces(builder, Access::read).source(), {Plane::kWhole}, measure_, write);
    } else {
      reduce_groups(bits_of(context_.source(builder, "x")), layouts_[1].block, measure_, write);
    }
    return builder.finish();
  }

  Program codes() const {
    Builder builder("quant.quantize");
    Source x = context_.source(builder, "x");
    if (keeps_nan_ && has_nan_code(scheme_)) {
      x = x.as(f32).map(
          f32, [](Expr value, const Coords&) { return select(is_finite(value), value, NAN); });
    }
    store_codes(*context_.call.outputs[0].element.format(), x,
                context_.planes(builder, "y", Access::read_write), sweep_all);
    return builder.finish();
  }

  const BuildContext& context_;
  const Scheme& scheme_;
  std::vector<Plane> layouts_;
  bool keeps_nan_;
  Measure measure_;
};

/// The codes of `count` values along the last axis. Those past its end are 0.
std::vector<Expr> run_codes(const Format& format, const Source& x,
                            const std::vector<PlaneMemory>& planes, const Coords& start,
                            uint32_t count) {
  const Scheme& scheme = *format.scheme();
  const std::vector<Plane> layouts = format.planes();
  const Expr cols = x.extent(-1).value;
  const std::vector<Expr> values = x.load_padded(start, count);
  const bool one_group = planes.size() == 1 || layouts[1].block[0] % count == 0;
  std::vector<Expr> found;
  Expr scale;
  Expr zero;
  for (uint32_t i = 0; i < count; ++i) {
    Coords at = start;
    at.back() = min(start.back() + i, cols - 1);
    const auto load = [&](size_t plane) {
      return planes[plane].memory.load(index_in(planes[plane], layouts[plane], at));
    };
    if (planes.size() > 1 && (i == 0 || !one_group)) {
      scale = widen_scale(scheme.scale, load(1));
      if (scheme.is_affine()) zero = load(2);
    }
    found.push_back(
        select(start.back() + i < cols, code_of(scheme, cast(f32, values[i]), scale, zero), 0));
  }
  return found;
}

}  // namespace

// One invocation a word, since a word may hold codes of several groups. Bytes go up to four at a
// time, where rows divide into those.
void store_codes(const Format& format, const Source& x, const std::vector<PlaneMemory>& planes,
                 const Sweep& sweep) {
  Builder& builder = x.builder();
  const Scheme& scheme = *format.scheme();
  const Plane layout = format.planes()[0];
  const Scalar type = layout.type;
  const uint32_t slots = scheme.codes_per_element();
  const uint32_t across = scheme.axis == 0 ? slots : 1;
  const size_t axis = x.shape().size() - 1 - scheme.axis;
  Extents runs = blocks_of(builder, layout, x.shape());
  const uint32_t run = runs.back().common_run(4 / size_of(type));
  runs.back() = {runs.back().value / run};
  sweep(runs, [&](Coords place) {
    place.back() = place.back() * run;
    std::vector<Expr> elements(run, builder.constant(u32, 0));
    for (uint32_t down = 0; down < slots / across; ++down) {
      Coords at = place;
      at[axis] = place[axis] * slots + down;
      const Expr inside = at[axis] < x.shape()[axis].value;
      if (down > 0) at[axis] = min(at[axis], x.shape()[axis].value - 1);
      const std::vector<Expr> found = run_codes(format, x, planes, at, run * across);
      for (uint32_t i = 0; i < found.size(); ++i) {
        const Expr code = down == 0 ? found[i] : select(inside, found[i], 0);
        elements[i / across] = elements[i / across] | code << ((down + i % across) * scheme.bits);
      }
    }
    planes[0].memory.store(planes[0].index(place, place.back()), cast(type, pack(elements)));
  });
}

std::vector<Program> quantize_scheme(const BuildContext& context, const Scheme& scheme) {
  return SchemeKernels(context, scheme).all();
}

}  // namespace heddle::ops::quantize
