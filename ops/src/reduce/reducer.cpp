#include "reduce/reducer.hpp"

#include "loops/long_rows.hpp"

namespace heddle::ops::reduce {

class Reduction {
 public:
  Reduction(std::string id, Reducer reducer, const BuildContext& context)
      : id_(std::move(id)),
        reducer_(std::move(reducer)),
        context_(context),
        axis_(axis_of(context.call)),
        splits_(splits_of(context.schedule)) {}

  std::vector<Program> programs() const {
    if (splits_ > 1) return {reduce_parts(), merge()};
    Builder builder(id_);
    const Source x = source(builder);
    const Sink y = along(context_.sink(builder), axis_);
    const RowPasses row(x, context_.schedule);
    store(y, row, reducer_.measure(row));
    return {builder.finish()};
  }

 private:
  Source source(Builder& builder) const {
    return along(context_.source(builder, "x").as(reducer_.type), axis_);
  }

  Scratch partials(const Extent& rows, Access access) const {
    return part_results(rows, splits_, reducer_.totals, reducer_.total_type, access);
  }

  void store(const Sink& y, const RowLanes& row, const Totals& totals) const {
    const Expr result = reducer_.result(totals);
    y.builder().if_(row.is_first_lane, [&] { y.store({row.row, 0}, {&result, 1}); });
  }

  Program reduce_parts() const {
    Builder builder(id_ + ".parts");
    const Source x = source(builder);
    const Sink to = partials(x.extent(0), Access::write).sink();
    const RowPasses part(x, context_.schedule, splits_);
    const Totals own = reducer_.of_part(reducer_.measure(part));
    builder.if_(part.is_first_lane, [&] { to.store({part.row, part.split, 0}, own); });
    return builder.finish();
  }

  /// Reduces the parts' totals as a row, and so in the same order each time.
  Program merge() const {
    Builder builder(id_);
    const Sink y = along(context_.sink(builder), axis_);
    const Parts parts{partials(y.extent(0), Access::read).source(), context_.schedule};
    const RowLanes row(parts.all, context_.schedule);
    store(y, row, reducer_.merge(parts));
    return builder.finish();
  }

  std::string id_;
  Reducer reducer_;
  const BuildContext& context_;
  size_t axis_;
  uint32_t splits_;
};

RowPasses Parts::row_of(uint32_t total) const {
  const IndexMap place = [total](const Coords& at) { return Coords{at[0], at[1], total}; };
  return {all.view({all.extent(0), all.extent(1)}, place, false), schedule};
}

std::vector<Schedule> reduction_schedules(const OpCall& call, const Target& target) {
  const size_t axis = axis_of(call);
  return with_split(row_schedules(call, axis, target), call.input("x").shape[axis].size,
                    splits_to_fill(call, axis, target), target);
}

OpEntry reduction_op(const std::string& name, const std::string& summary, std::string_view help,
                     Element (*element)(const OpCall&, Constraints&),
                     const std::function<Reducer(const OpCall&)>& reducer) {
  return {
      .id = "math." + name,
      .summary = summary + " along an axis, which stays with size 1",
      .inputs = {{"x", std::string(help), false, Reads::few_times}},
      .attributes = {{"axis", "negative counts from the last", "-1"}},
      .infer =
          [element](const OpCall& call, Constraints& needs) {
            TensorType y{element(call, needs), call.input("x").shape};
            y.shape[axis_of(call)] = 1;
            return std::vector{y};
          },
      .build =
          [id = "math." + name, reducer](const BuildContext& context) {
            return Reduction(id, reducer(context.call), context).programs();
          },
      .schedules = reduction_schedules,
  };
}

}  // namespace heddle::ops::reduce
