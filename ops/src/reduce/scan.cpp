// Lanes take a row in stretches, and carry its total from one to the next. A long row's parts start
// from the totals of those before them, which a first kernel makes.
#include "heddle/ops/schedules.hpp"
#include "loops/long_rows.hpp"
#include "loops/monoid.hpp"
#include "reduce/reduce.hpp"
#include "reduce/reducer.hpp"

namespace heddle::ops::reduce {

class Scan {
 public:
  Scan(std::string id, Monoid monoid, const BuildContext& context)
      : id_(std::move(id)),
        monoid_(std::move(monoid)),
        context_(context),
        splits_(splits_of(context.schedule)) {}

  std::vector<Program> programs() const {
    if (splits_ == 1) return {scan()};
    return {fold_parts(), scan()};
  }

 private:
  /// As rows that run the way that they are scanned.
  template <class Tensor>
  Tensor in_order(const Tensor& tensor) const {
    Tensor rows = along(tensor, axis_of(context_.call));
    if (!context_.call.attributes.flag("reverse")) return rows;
    const Expr last = rows.extent(1).value - 1;
    return rows.view(
        rows.shape(), [last](const Coords& at) { return Coords{at[0], last - at[1]}; }, false);
  }

  Source source(Builder& builder) const {
    return in_order(context_.source(builder, "x").as(monoid_.type));
  }

  Scratch parts(const Source& x, Access access) const {
    return part_results(x.extent(0), splits_, 1, monoid_.total_type, access);
  }

  Program fold_parts() const {
    Builder builder(id_ + ".parts");
    const Source x = source(builder);
    const Sink totals = parts(x, Access::write).sink();
    const RowPasses part(x, context_.schedule, splits_);
    const Expr total = monoid_.fold(part, monoid_.total_of);
    builder.if_(part.is_first_lane, [&] { totals.store({part.row, part.split, 0}, {&total, 1}); });
    return builder.finish();
  }

  Expr total_before(const Source& x, const RowLanes& part) const {
    Builder& builder = x.builder();
    if (splits_ == 1) return monoid_.start(builder);
    const Source totals = parts(x, Access::read).source();
    const Var own = builder.var(monoid_.start(builder), "earlier");
    builder.loop(part.lane, part.split, part.lanes, [&](Expr earlier) {
      own.set(monoid_.combine(own.get(), totals.at({part.row, earlier, 0})));
    });
    return monoid_.across(own.get(), part).all;
  }

  Program scan() const {
    Builder builder(id_);
    const Source x = source(builder);
    const Sink y = in_order(context_.sink(builder));
    const RowLanes part(x, context_.schedule, splits_);
    const Attributes& attributes = context_.call.attributes;
    const uint32_t width = x.extent(1).common_run(power_of_two(context_.schedule, "run", 16));
    const Var carried = builder.var(total_before(x, part), "carried");
    builder.loop(0, part_length(x, splits_).value, part.lanes * width, [&](Expr done) {
      const Expr col = part.start + done + part.lane * width;
      std::vector<Expr> run = x.load_if(col < part.length, {part.row, col}, width);
      std::ranges::transform(run, run.begin(), monoid_.total_of);
      for (uint32_t i = 1; i < width; ++i) run[i] = monoid_.combine(run[i - 1], run[i]);
      const LaneSums lanes = monoid_.across(run.back(), part);
      if (attributes.has("exclusive") && attributes.flag("exclusive")) {
        run.insert(run.begin(), monoid_.start(builder));
        run.pop_back();
      }
      const Expr before = monoid_.combine(carried.get(), lanes.before);
      for (Expr& own : run) own = monoid_.value_of(monoid_.combine(before, own));
      builder.if_(col < part.length, [&] { y.store({part.row, col}, run); });
      carried.set(monoid_.combine(carried.get(), lanes.all));
    });
    return builder.finish();
  }

  std::string id_;
  Monoid monoid_;
  const BuildContext& context_;
  uint32_t splits_;
};

OpEntry scan_op(const std::string& id, const std::string& what, std::string_view fold) {
  const bool grows = fold == "add" || fold == "mul";
  OpEntry op = {
      .id = id,
      .summary = fmt::format("The running {} along an axis", what),
      .inputs = {{"x",
                  grows ? "floats or integers. Bytes and bools give i32"
                        : "floats, integers or bools",
                  false, Reads::few_times}},
      .attributes = {{"axis", "negative counts from the last", "-1"},
                     {"reverse", "it runs from the end", "false", {"false", "true"}}},
      .infer =
          [grows](const OpCall& call, Constraints&) {
            const TensorType& x = call.input("x");
            const Scalar type = x.element.scalar();
            axis_of(call);
            return std::vector<TensorType>{
                {grows && !is_float(type) ? computed_in_or_i64(type) : type, x.shape}};
          },
      .build =
          [id, fold](const BuildContext& context) {
            return Scan(id, Monoid::of(fold, folded_in(fold, context.call)), context).programs();
          },
      .schedules = reduction_schedules,
  };
  if (grows) {
    op.attributes.insert(
        op.attributes.begin() + 1,
        {"exclusive", "a result leaves out its own value", "false", {"false", "true"}});
  }
  return op;
}

void add_scans(Entries& ops) {
  ops.add(scan_op("math.cumsum", "sum", "add"));
  ops.add(scan_op("math.cumprod", "product", "mul"));
  ops.add(scan_op("math.cummin", "least value", "min"));
  ops.add(scan_op("math.cummax", "largest value", "max"));
}

}  // namespace heddle::ops::reduce
