#include "operand.hpp"

#include <numeric>

#include "heddle/ir/detail/matrix_units.hpp"

namespace heddle::detail::inline tiles {
namespace {

bool is_repacked(const Window& window) {
  const Source::Storage* storage = window.matrix.storage();
  return storage != nullptr && storage->element.format() != nullptr &&
         storage->element.format()->is_tiled();
}

/// Whether bytes that are not copied, and so are zeros, stand for zeros.
bool can_decode_later(const Window& window) {
  const Source::Storage* storage = window.matrix.storage();
  return storage != nullptr && storage->element.format() != nullptr &&
         storage->element.format()->encoding() && !window.options.rescale;
}

Route route_outside_pipelines(const TileSchedule& schedule, const Usage& usage) {
  using enum TileSchedule::Invariants;
  if (schedule.invariants == registers && !usage.is_b && !usage.is_part && schedule.layers == 1)
    return Route::held;
  const bool must_stage = usage.is_b && schedule.uses_warpgroups();
  return schedule.invariants == reloaded && !must_stage ? Route::unstaged : Route::converted;
}

Route choose_route(const TileSchedule& schedule, const Usage& usage, const Window& window) {
  if (usage.pipeline == Usage::kOutside) return route_outside_pipelines(schedule, usage);
  const Scalar type = usage.operand_type;
  const bool is_direct = schedule.direct && !usage.is_b;
  const bool is_wide = schedule.lanes.depth * size_of(type) > 4 && !splits(schedule, type);
  const bool is_late = is_direct && schedule.late_scales && is_repacked(window);
  if (!is_late && (schedule.stages == 0 || (is_direct && is_wide))) return Route::unstaged;
  const std::optional<Window> bytes =
      can_decode_later(window) || is_repacked(window) ? encoded_window(window) : std::nullopt;
  if (is_repacked(window)) {
    const bool suits_units = schedule.lanes.depth == 2 && schedule.lanes.across == 4 &&
                             schedule.lanes.down % 8 == 0 && is_float(type) && !usage.is_part &&
                             schedule.stages != 0 &&
                             usage.shape.cols % (kUnitDepth * schedule.layers) == 0;
    if (is_direct && suits_units && bytes) return Route::units;
    if (is_direct && schedule.late_scales)
      reject(
          "late scales need whole units of repacked weights, a multiple of {} deep for each layer",
          kUnitDepth);
    return Route::converted;
  }
  if (schedule.stages == 1 && !schedule.producer) return Route::converted;
  if (bytes && can_copy(*bytes)) return Route::encoded;
  // A warpgroup takes `b` as it lies.
  const bool may_convert = !(usage.is_b && schedule.uses_warpgroups()) && is_float(type);
  return can_copy(window) && (window.matrix.type() == type || may_convert) ? Route::copied
                                                                           : Route::converted;
}

void settle_route(const TileSchedule& schedule, Usage& usage, const Window& window) {
  const Route route = usage.route = choose_route(schedule, usage, window);
  usage.is_staged_ahead = usage.pipeline != Usage::kOutside && route != Route::unstaged;
  usage.type = route == Route::copied                                 ? window.matrix.type()
               : route == Route::converted || route == Route::encoded ? usage.operand_type
                                                                      : Scalar::none;

  usage.raw_type = Scalar::none;
  if (route != Route::encoded && route != Route::units) return;
  const Window bytes = encoded_window(window).value();
  usage.raw_type = bytes.matrix.type();
  usage.raw_shape = bytes.shape;
}

/// Three terms hold all of an f32's digits, unless the last would be subnormal.
std::vector<Expr> split_value(Expr value, uint32_t count, bool shows_loss) {
  constexpr uint32_t kLeast = (127U - 102) << 24;
  std::vector<Expr> terms;
  Expr rest = value;
  while (terms.size() + 1 < count) {
    terms.push_back(bitcast(f32, (bitcast(u32, rest) + 0x8000) & 0xffff0000));
    rest = rest - terms.back();
  }
  terms.push_back(count < 3 || !shows_loss
                      ? rest
                      : select((bitcast(u32, value) << 1) - 1 < kLeast - 1, NAN, rest));
  return terms;
}

Expr converted(Expr fragment, Scalar type, const std::function<Expr(Expr)>& change = {}) {
  const Type from = fragment.type();
  if (from.scalar == type && !change) return fragment;
  return generate(fragment.builder(), Type::fragment(from.role, type, from.rows, from.cols),
                  [&](const Site& at) {  // Only from f32 are floats narrowed in pairs.
                    const Expr value =
                        is_float(from.scalar) ? cast(f32, at(fragment)) : at(fragment);
                    return cast(type, change ? change(value) : value);
                  });
}

/// An accumulator is the next product's `a` as it lies, if one warp has its whole rows.
bool needs_exchange(const TileSchedule& schedule, const TileNode& node, Role role) {
  if (!node.is_held()) return role == Role::b && !node.origin && schedule.stages != 0;
  return role == Role::b || schedule.warps_across > 1 || schedule.layers > 1 ||
         node.shape.cols == 1 ||
         (schedule.uses_matrix_units() && schedule.lanes.depth != schedule.lanes.run);
}

}  // namespace

DotOperand::DotOperand(TileContext& context, const Tile& tile, Role role)
    : context_(context),
      role_(role),
      tile_(needs_exchange(context.schedule, tile.node(), role) ? exchange(context, tile) : tile) {
  if (context.trace == Trace::survey && node().origin) survey();
}

void DotOperand::survey() const {
  const TileNode& view = node();
  Usage& usage = *view.origin->usage;
  if (usage.operand_type != Scalar::none && usage.operand_type != view.type)
    reject("one load is multiplied as {} and as {}; load it twice", usage.operand_type, view.type);
  usage.operand_type = view.type;
  usage.is_b |= role_ == Role::b;
  usage.is_part |= view.is_transposed || view.shape != usage.shape;
  const bool is_along_depth = (role_ == Role::b) == view.is_transposed;
  usage.piece = std::gcd(usage.piece, std::gcd(usage.shape.cols, view.col));
  if (!is_along_depth) usage.piece = std::gcd(usage.piece, lines());
  if (view.origin->window) settle_route(context_.schedule, usage, *view.origin->window);
}

Route DotOperand::route() const {
  const Origin* origin = node().origin.get();
  if (origin == nullptr) return Route::unstaged;
  return origin->window ? origin->usage->route : Route::converted;
}

uint32_t DotOperand::lines() const {
  return role_ == Role::a ? node().shape.rows / context_.schedule.warps_down
                          : node().shape.cols / context_.schedule.warps_across;
}

Expr DotOperand::first_line() const {
  return (role_ == Role::a ? context_.warp_down() : context_.warp_across()) * lines();
}

Type DotOperand::type_of(Scalar scalar, uint32_t depth) const {
  return role_ == Role::a ? Type::fragment(role_, scalar, lines(), depth)
                          : Type::fragment(role_, scalar, depth, lines());
}

Expr DotOperand::read_freely(Expr first, uint32_t depth) const {
  const TileNode& view = node();
  const Type type = type_of(view.type, depth);
  const Window* window = view.origin && view.col == 0 ? &view.origin->window.value() : nullptr;
  // Runs go the way that the memory does.
  const bool down = window != nullptr && view.is_transposed;
  const Run run{piece_length(context_.schedule.lanes, type, down), down};
  const uint32_t length = std::gcd(run.length, 1U << 8);
  return generate(context_.builder, type, {length, down}, [&](const Site& at) {
    const Expr row = at.row() + (role_ == Role::a ? first_line() : first);
    const Expr col = at.col() + (role_ == Role::a ? first : first_line());
    if (window == nullptr) return view.read(row, col, length);
    return window->read(view.type, (down ? col : row) + view.row, down ? row : col, length);
  });
}

Expr DotOperand::fragment(Expr first, uint32_t depth) const {
  const TileNode& view = node();
  if (view.is_held()) {
    return as_a(view.variable ? view.variable->get() : view.fragment, uint32_t(first.literal()),
                depth);
  }
  if (route() == Route::held && !view.origin->held.empty())
    return view.origin->held[uint32_t(first.literal()) / depth];
  if (route() == Route::unstaged || route() == Route::held) return read_freely(first, depth);
  const Usage& usage = *view.origin->usage;
  Expr row = role_ == Role::a ? first_line() : context_.builder.constant(u32, first);
  Expr col = role_ == Role::a ? context_.builder.constant(u32, first) : first_line();
  if (view.is_transposed) std::swap(row, col);
  const Expr top = context_.builder.constant(u32, view.origin->stage) * usage.shape.rows;
  return usage.tile.value().load_fragment(type_of(usage.type, depth), top + row + view.row,
                                          col + view.col, view.is_transposed);
}

std::vector<Expr> DotOperand::terms(Expr first, uint32_t depth) const {
  const Expr whole = fragment(first, depth);
  const TileNode& view = node();
  if (!splits(context_.schedule, view.type)) return {converted(whole, view.type)};
  const Scalar stored =
      view.origin && view.origin->window ? view.origin->window->matrix.type() : f32;
  const uint32_t count = stored == f16 ? 2 : stored == bf16 || size_of(stored) == 1 ? 1 : 3;
  if (count == 1) return {converted(whole, bf16)};
  std::vector<Expr> all;
  for (uint32_t term = 0; term < count; ++term) {
    all.push_back(converted(whole, bf16, [&](Expr value) {
      return split_value(cast(f32, value), count, context_.schedule.shows_lost_digits)[term];
    }));
  }
  return all;
}

uint32_t held_depth(const TileSchedule& schedule, Scalar type, uint32_t depth) {
  if (schedule.uses_warpgroups()) return depth;
  if (!schedule.uses_matrix_units()) return std::gcd(depth, 8U);
  return std::gcd(
      depth, std::max(size_of(type) == 1 ? 32 : 16U, schedule.lanes.across * schedule.lanes.depth));
}

void hold_operand(TileContext& context, Origin& origin) {
  const Usage& usage = *origin.usage;
  const DotOperand operand(context,
                           Tile({.context = &context,
                                 .type = usage.operand_type,
                                 .shape = usage.shape,
                                 .read = [](Expr, Expr, uint32_t) { return std::vector<Expr>(); },
                                 .origin = std::make_shared<Origin>(origin)}),
                           Role::a);
  const uint32_t depth = held_depth(context.schedule, usage.operand_type, usage.shape.cols);
  for (uint32_t first = 0; first < usage.shape.cols; first += depth)
    origin.held.push_back(operand.fragment(first, depth));
}

}  // namespace heddle::detail::inline tiles
