#include "heddle/ops/rows.hpp"

#include "heddle/ir/profile.hpp"
#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/operands.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle {
namespace {

constexpr int kSumShrink = 32;

/// `value` / 2^`bits`, or 0 if that is subnormal. A driver could move a factor out of the sum.
Expr shrunk(Expr value, uint32_t bits) {
  const Expr word = bitcast(u32, value);
  const Expr smaller = select((word & kExponentBits) > bits << 23, word - (bits << 23), 0);
  return select(is_finite(value), bitcast(f32, smaller), value);
}

Expr from_lane(Expr value, Expr lane, uint32_t lanes) {
  return lanes == 1 ? value : shuffle(value, lane, lanes);
}

}  // namespace

Extent part_length(const Source& matrix, uint32_t splits) {
  constexpr uint32_t kLongestRun = 16;
  const Extent& row = matrix.extent(1);
  if (splits == 1) return row;
  if (row.constant < 0)
    return {ceil_div(row.value, splits * kLongestRun) * kLongestRun, kLongestRun};
  const int64_t runs = divide_up(row.constant, int64_t{splits} * kLongestRun);
  return Extent::of(matrix.builder(), runs * kLongestRun);
}

RowLanes::RowLanes(const Source& matrix, const Schedule& schedule, uint32_t splits) {
  Builder& builder = matrix.builder();
  const uint32_t threads = power_of_two(schedule, "threads", 1024);
  lanes = power_of_two(schedule, "lanes", threads);
  const Expr rows = matrix.extent(0).value;
  builder.set_workgroup({threads});
  builder.grid(ceil_div(rows, threads / lanes), splits);

  const Expr wanted = builder.group_id(0) * (threads / lanes) + builder.local_index() / lanes;
  const Expr exists = lanes == threads ? builder.constant(boolean, true) : wanted < rows;
  lane = (builder.local_index() % lanes).named("lane");
  row = (lanes == threads ? wanted : min(wanted, rows - 1)).named("row");
  Expr end = matrix.extent(1).value;
  split = start = builder.constant(u32, 0);
  if (splits > 1) {
    const Expr part = part_length(matrix, splits).value;
    split = builder.group_id(1).named("split");
    start = (split * part).named("start");
    end = min(start + part, end);
  }
  length = select(exists, end, 0).named("length");
  is_first_lane = exists && lane == 0;
}

LaneSums::LaneSums(Expr value, Expr lane, uint32_t lanes,
                   const std::function<Expr(Expr, Expr)>& add, Expr zero) {
  // A shuffle that is wider than a subgroup takes barriers, so only the subgroups' sums have one.
  constexpr uint32_t kNarrow = 32;
  if (lanes > kNarrow) {
    const LaneSums near(value, lane % kNarrow, kNarrow, add, zero);
    const uint32_t groups = lanes / kNarrow;
    const LaneSums far(from_lane(near.all, lane % groups * kNarrow, lanes), lane % groups, groups,
                       add, zero);
    before = add(from_lane(far.before, lane / kNarrow, groups), near.before);
    all = far.all;
    return;
  }
  const auto earlier = [&](Expr own, uint32_t gap) {
    return select(lane >= gap, from_lane(own, (lane - gap) % lanes, lanes), zero);
  };
  for (uint32_t gap = 1; gap < lanes; gap *= 2) value = add(earlier(value, gap), value);
  before = earlier(value, 1);
  all = from_lane(value, lanes - 1, lanes);
}

Expr WideSum::shrunk() const {
  return select(is_finite(plain), heddle::shrunk(plain, kSumShrink), again);
}

Expr WideSum::value(Expr divisor) const {
  const Expr total = select(is_finite(plain), plain, again);
  return (divisor.empty() ? total : total / divisor) *
         select(is_finite(plain), 1.0F, std::exp2(kSumShrink));
}

RowPasses::RowPasses(const Source& matrix, const Schedule& schedule, uint32_t splits)
    : RowLanes(matrix, schedule, splits),
      matrix_(matrix),
      width_(matrix.extent(1).common_run(power_of_two(schedule, "run", 16))) {
  Builder& builder = matrix.builder();
  const int64_t part = part_length(matrix, splits).constant;
  const int64_t iterations = divide_up(part, int64_t{lanes} * width_);
  if (iterations * width_ > setting(schedule, "hold", 0, 128) || part < 0) return;
  for (int64_t iteration = 0; iteration < iterations; ++iteration) {
    const Var& values = held_.emplace_back(
        builder.var(pack(std::vector(width_, builder.constant(matrix.type(), 0))), "held"));
    const Expr col = column(iteration);
    builder.if_(col < length, [&] { values.set(pack(matrix.load({row, col}, width_))); });
  }
}

void RowPasses::each_vector(const VectorBody& body) const {
  Builder& builder = matrix_.builder();
  if (held_.empty()) {
    builder.loop(column(0), length, lanes * width_,
                 [&](Expr col) { body(col, matrix_.load({row, col}, width_)); });
  }
  for (size_t iteration = 0; iteration < held_.size(); ++iteration) {
    const Expr col = column(iteration);
    builder.if_(col < length, [&] { body(col, unpack(held_[iteration].get())); });
  }
}

void RowPasses::add_up(const Var& total, const std::function<Expr(Expr)>& term) const {
  each_vector([&](Expr, const std::vector<Expr>& values) {
    Expr part = term(values[0]);
    for (size_t i = 1; i < values.size(); ++i) part = part + term(values[i]);
    total.set(total.get() + part);
  });
}

Expr RowPasses::sum(Scalar type, const std::function<Expr(Expr)>& term) const {
  Builder& builder = matrix_.builder();
  const Var total = builder.var(builder.constant(type, 0), "total");
  add_up(total, term);
  return reduce_add(total.get(), lanes);
}

Expr RowPasses::sum_again(Expr first, const std::function<Expr(Expr)>& term) const {
  Builder& builder = matrix_.builder();
  const Var total = builder.var(0.0F, "shrunk_total");
  builder.if_(!is_finite(first), [&] { add_up(total, term); });
  return reduce_add(total.get(), lanes);
}

WideSum RowPasses::both_sums() const {
  const Expr all = sum(f32, std::identity());
  return {all, sum_again(all, [](Expr value) { return shrunk(value, kSumShrink); })};
}

Expr RowPasses::mean() const { return both_sums().value(cast(f32, matrix_.extent(1).value)); }

Expr RowPasses::inverse_root_mean_square(const std::function<Expr(Expr)>& term, double eps) const {
  constexpr int kShrink = 80;
  const auto square = [](Expr value) { return value * value; };
  const Expr count = cast(f32, matrix_.extent(1).value);
  const Expr all = sum(f32, [&](Expr value) { return square(term(value)); });
  const Expr again =
      sum_again(all, [&](Expr value) { return square(shrunk(term(value), kShrink)); });
  return select(is_finite(all), rsqrt(all / count + eps),
                rsqrt(again / count + std::ldexp(eps, -2 * kShrink)) * std::exp2(-kShrink));
}

std::vector<Schedule> row_schedules(const OpCall& call, size_t axis, const Target& target) {
  const TensorType& x = call.input("x");
  const int64_t length = x.shape[axis].size;
  const bool contiguous = axis + 1 == x.rank();
  const Profile profile = profile_of(target);
  const uint32_t width = !contiguous ? 4 : x.element == f32 ? profile.vector_width : 8;
  const auto schedule = [&](uint32_t threads, uint32_t lanes, uint32_t hold) {
    return Schedule{"rows",
                    {{"threads", threads}, {"lanes", lanes}, {"run", width}, {"hold", hold}}};
  };
  const uint32_t threads = profile.workgroup_size;
  // More than 512 invocations would leave each too few registers for its share of a row.
  const uint32_t most = std::min(profile.largest_workgroup, length > 32768 ? 1024U : 512U);
  const uint32_t lanes = covering(length / 16, 2, most);
  const Schedule shared = schedule(std::max(threads, lanes), lanes, profile.spare_registers);
  const Schedule alone = schedule(threads, 1, 0);
  if (contiguous) return {shared, alone};
  // Neighbouring rows lie side by side, so a lane takes a whole one if that occupies the device.
  const bool many_rows = planned_count(x.shape) >= length * threads * target.compute_units;
  return many_rows && !call.attributes.flag("batch_invariant") ? std::vector{alone, shared}
                                                               : std::vector{shared, alone};
}

}  // namespace heddle
