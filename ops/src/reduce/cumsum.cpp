// Lanes take a row in stretches, and carry its sum from one to the next. A long row's parts start
// from the sums of those before them, which a first kernel makes.
#include "heddle/ops/schedules.hpp"
#include "loops/long_rows.hpp"
#include "reduce/reduce.hpp"
#include "reduce/reducer.hpp"

namespace heddle::ops::reduce {

class RunningSum {
 public:
  explicit RunningSum(const BuildContext& context)
      : context_(context), type_(sum_type(context.call)), splits_(splits_of(context.schedule)) {}

  std::vector<Program> programs() const {
    if (splits_ == 1) return {scan()};
    return {sum_parts(), scan()};
  }

 private:
  /// As rows that run the way that they are summed.
  template <class Tensor>
  Tensor in_order(const Tensor& tensor) const {
    Tensor rows = along(tensor, axis_of(context_.call));
    if (!context_.call.attributes.flag("reverse")) return rows;
    const Expr last = rows.extent(1).value - 1;
    return rows.view(
        rows.shape(), [last](const Coords& at) { return Coords{at[0], last - at[1]}; }, false);
  }

  Program sum_parts() const {
    Builder builder("math.cumsum.parts");
    const Source x = in_order(context_.source(builder, "x").as(type_));
    const Sink sums = part_results(x.extent(0), splits_, 1, type_, Access::write).sink();
    const RowPasses part(x, context_.schedule, splits_);
    const Expr sum = part.sum(type_, std::identity());
    builder.if_(part.is_first_lane, [&] { sums.store({part.row, part.split, 0}, {&sum, 1}); });
    return builder.finish();
  }

  Expr sum_before(const Source& x, const RowLanes& part) const {
    Builder& builder = x.builder();
    if (splits_ == 1) return builder.constant(type_, 0);
    const Source sums = part_results(x.extent(0), splits_, 1, type_, Access::read).source();
    const Var sum = builder.var(builder.constant(type_, 0), "earlier");
    builder.loop(part.lane, part.split, part.lanes,
                 [&](Expr earlier) { sum.set(sum.get() + sums.at({part.row, earlier, 0})); });
    return reduce_add(sum.get(), part.lanes);
  }

  Program scan() const {
    Builder builder("math.cumsum");
    const Source x = in_order(context_.source(builder, "x").as(type_));
    const Sink y = in_order(context_.sink(builder));
    const RowLanes part(x, context_.schedule, splits_);
    const uint32_t width = x.extent(1).common_run(power_of_two(context_.schedule, "run", 16));
    const Var carried = builder.var(sum_before(x, part), "carried");
    builder.loop(0, part_length(x, splits_).value, part.lanes * width, [&](Expr done) {
      const Expr col = part.start + done + part.lane * width;
      std::vector<Expr> sums = x.load_if(col < part.length, {part.row, col}, width);
      for (uint32_t i = 1; i < width; ++i) sums[i] = sums[i - 1] + sums[i];
      const LaneSums lanes(sums.back(), part.lane, part.lanes);
      if (context_.call.attributes.flag("exclusive")) {
        sums.insert(sums.begin(), builder.constant(type_, 0));
        sums.pop_back();
      }
      const Expr results = pack(sums) + (carried.get() + lanes.before);
      builder.if_(col < part.length, [&] { y.store({part.row, col}, unpack(results)); });
      carried.set(carried.get() + lanes.all);
    });
    return builder.finish();
  }

  const BuildContext& context_;
  Scalar type_;
  uint32_t splits_;
};

void add_cumsum(Entries& ops) {
  ops.add({
      .id = "math.cumsum",
      .summary = "The running sum along an axis",
      .inputs = {{"x", "floats or integers. Bytes and bools give i32", false, Reads::few_times}},
      .attributes = {{"axis", "negative counts from the last", "-1"},
                     {"exclusive", "a sum leaves out its own value", "false", {"false", "true"}},
                     {"reverse", "sums run from the end", "false", {"false", "true"}}},
      .infer =
          [](const OpCall& call, Constraints&) {
            const TensorType& x = call.input("x");
            const Scalar type = x.element.scalar();
            axis_of(call);
            return std::vector<TensorType>{
                {is_float(type) ? type : computed_in_or_i64(type), x.shape}};
          },
      .build = [](const BuildContext& context) { return RunningSum(context).programs(); },
      .schedules = reduction_schedules,
  });
}

}  // namespace heddle::ops::reduce
