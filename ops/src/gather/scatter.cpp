// Writing at indices that are data. No result depends on timing.
#include "gather/gather.hpp"
#include "loops/monoid.hpp"
#include "loops/sorting.hpp"

namespace heddle::ops::gather {

/// What the indices and the updates broadcast to.
Shape shape_of_updates(const OpCall& call) {
  const size_t axis = axis_of(call);
  return spliced(call.input("x").shape, axis, 1, {call.input("indices").shape[axis]});
}

Source for_each_update(const Source& source, const OpCall& call) {
  return source.broadcast(extents_of(source.builder(), shape_of_updates(call)));
}

std::vector<TensorType> infer_put(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  const TensorType& updates = call.input("updates");
  shape_along(call, needs);
  const Shape shape = shape_of_updates(call);
  for (const char* operand : {"indices", "updates"})
    needs.require(broadcasts_to(call.input(operand).shape, shape), operand,
                  "able to broadcast to " + to_string(shape));
  if (is_float(x.element.scalar())) {
    require_floats(call, "updates");
  } else {
    require(!is_float(updates.element.scalar()), call, "updates", "integers or bools, as 'x' is");
  }
  return {{x.element.scalar(), x.shape}};
}

/// Each place notes the last update that names it.
class Put {
 public:
  explicit Put(const BuildContext& context) : context_(context), axis_(axis_of(context.call)) {}

  std::vector<Program> programs() const { return {clear(), claim(), write()}; }

 private:
  Scratch claims(Builder& builder, Access access) const {
    return {builder, "claims", access, u32, extents_of(builder, context_.call.input("x").shape)};
  }

  Program clear() const {
    Builder builder("tensor.scatter_elements.clear");
    const Sink to = claims(builder, Access::write).sink();
    const Source zero = Source::computed(builder, u32, {}, [](const Coords&) { return Expr(0); });
    copy(zero.broadcast(to.shape()), to);
    return builder.finish();
  }

  Program claim() const {
    Builder builder("tensor.scatter_elements.claim");
    const Source indices =
        for_each_update(context_.source(builder, "indices"), context_.call).as(i32);
    const Scratch all = claims(builder, Access::read_write);
    for_each_run(builder, indices.shape(), 1, [&](const Coords& at) {
      const Coords place =
          spliced(at, axis_, 1, {from_either_end(indices.at(at), all.extents[axis_])});
      builder.if_(place[axis_] < all.extents[axis_].value, [&] {
        all.plane.memory.atomic(Atomic::max, all.plane.index(place, place.back()), at[axis_] + 1);
      });
    });
    return builder.finish();
  }

  Program write() const {
    Builder builder("tensor.scatter_elements");
    const Source x = context_.source(builder, "x");
    const Source updates =
        for_each_update(context_.source(builder, "updates"), context_.call).as(moved_as(x));
    const Source last = claims(builder, Access::read).source();
    const auto updated = [&](Expr value, const Coords& at) {
      const Expr claim = last.at(at);
      return select(claim != 0,
                    updates.load_if(claim != 0, spliced(at, axis_, 1, {claim - 1}), 1)[0], value);
    };
    copy(x.as(moved_as(x)).map(moved_as(x), updated), context_.sink(builder));
    return builder.finish();
  }

  const BuildContext& context_;
  size_t axis_;
};

/// Sorts the indices, so that each place finds its own updates side by side, in their order.
class Accumulate {
 public:
  explicit Accumulate(const BuildContext& context)
      : context_(context), axis_(axis_of(context.call)) {}

  std::vector<Program> programs() const {
    const SortedRows rows = {context_.call.input("indices").shape, axis_,
                             std::bind_front(&Accumulate::keys, this),
                             std::bind_front(&Accumulate::keep_order, this)};
    std::vector<Program> all = merge_sort("tensor.scatter_reduce.sort", rows, context_.schedule);
    all.push_back(fold());
    return all;
  }

 private:
  Scratch sorted(Builder& builder, std::string_view name, Access access) const {
    return {builder, name, access, u32, extents_of(builder, context_.call.input("indices").shape)};
  }

  Source keys(Builder& builder) const {
    const Extent size = Extent::of(builder, context_.call.input("x").shape[axis_]);
    return context_.source(builder, "indices").as(i32).map(u32, [size](Expr index, const Coords&) {
      return ~from_either_end(index, size);
    });
  }

  SortedRows::Emit keep_order(Builder& builder) const {
    const Sink places = along(sorted(builder, "places", Access::write).sink(), axis_);
    const Sink order = along(sorted(builder, "order", Access::write).sink(), axis_);
    return [=](Expr row, Expr rank, const Entry& entry) {
      places.store({row, rank}, std::vector{~entry.key});
      order.store({row, rank}, {&entry.col, 1});
    };
  }

  /// The rank of the first update whose place is not before that of `at`.
  Expr first_from(const Source& places, const Coords& at) const {
    return partition_point(0U, places.shape()[axis_].value, [&](Expr rank) {
      return places.at(spliced(at, axis_, 1, {rank})) < at[axis_];
    });
  }

  Program fold() const {
    Builder builder("tensor.scatter_reduce");
    const OpCall& call = context_.call;
    const Monoid monoid = Monoid::of(call.attributes.text("reduction"),
                                     computed_in_or_i64(call.input("x").element.scalar()));
    const Source x = context_.source(builder, "x").as(monoid.type);
    const Source updates =
        for_each_update(context_.source(builder, "updates"), call).as(monoid.type);
    const Source places = for_each_update(sorted(builder, "places", Access::read).source(), call);
    const Source order = for_each_update(sorted(builder, "order", Access::read).source(), call);
    const Sink y = context_.sink(builder);
    for_each_run(builder, x.shape(), 1, [&](const Coords& at) {
      const auto on_axis = [&](Expr index) { return spliced(at, axis_, 1, {index}); };
      const Var total = builder.var(monoid.total_of(x.at(at)), "total");
      builder.loop(first_from(places, at), first_from(places, on_axis(at[axis_] + 1)), 1,
                   [&](Expr rank) {
                     const Expr update = updates.at(on_axis(order.at(on_axis(rank))));
                     total.set(monoid.combine(total.get(), monoid.total_of(update)));
                   });
      y.store(at, std::vector{monoid.value_of(total.get())});
    });
    return builder.finish();
  }

  const BuildContext& context_;
  size_t axis_;
};

void add_scatters(Entries& ops) {
  const std::vector<OperandSpec> operands = {
      {"x", "any tensor", false, Reads::few_times},
      indices_operand(),
      {"updates", "a value for each index", false, Reads::few_times}};
  ops.add({
      .id = "tensor.scatter_elements",
      .summary = "NumPy's put_along_axis, on a copy. The last update wins, and one out of range is "
                 "skipped",
      .inputs = operands,
      .attributes = {axis_attribute()},
      .infer = infer_put,
      .build = [](const BuildContext& context) { return Put(context).programs(); },
  });
  ops.add({
      .id = "tensor.scatter_reduce",
      .summary = "As tensor.scatter_elements, but each place combines its value with all its "
                 "updates, in their order",
      .inputs = operands,
      .attributes = {axis_attribute(),
                     {"reduction", "how two are combined", "add", {"add", "mul", "min", "max"}}},
      .infer = infer_put,
      .build = [](const BuildContext& context) { return Accumulate(context).programs(); },
      .schedules =
          [](const OpCall& call, const Target& target) {
            return sort_schedules(call.input("indices").shape[axis_of(call)], target);
          },
  });
}

}  // namespace heddle::ops::gather
