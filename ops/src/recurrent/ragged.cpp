#include "recurrent/ragged.hpp"

#include "heddle/ops/attention.hpp"
#include "heddle/ops/schedules.hpp"

namespace heddle::ops::recurrent {

std::vector<OperandSpec> batch_operands() {
  return {{.name = "slots",
           .help = "i32 or i64 [B], each sequence's state; with a bad one it starts from zeros and "
                   "keeps nothing",
           .valid_indices = indices_into("slots", "state")},
          starts_operand()};
}

void require_batch(Constraints& needs) {
  const TensorType& slots = needs.call.input("slots");
  needs.require(is_index(slots.element.scalar()) && slots.rank() == 1, "slots", "i32[B] or i64[B]");
  require_starts(needs, slots.dim(0));
}

std::pair<int64_t, int64_t> planned_sequences(const OpCall& call, const Dim& rows) {
  const int64_t count = std::max<int64_t>(std::min(call.input("slots").dim(0).size, rows.size), 1);
  return {count, std::max<int64_t>(divide_up(rows.size, count), 1)};
}

RaggedSequence::RaggedSequence(const BuildContext& context, Builder& builder, Expr rows)
    : rows_(rows) {
  const Source slots = context.source(builder, "slots").as(i32);
  const Source starts = context.source(builder, "q_start").as(i32);
  const Expr count = slots.extent(0).value;
  const Expr index = builder.group_id(2);
  const uint32_t threads = builder.workgroup().size();
  const auto start_of = [&](Expr sequence) { return clamp_length(starts.at({sequence}), rows); };
  builder.grid(0, 0, count + 1);
  is_idle_ = index == count;
  first_of_all_ = start_of(0);
  slot = bitcast(u32, slots.load_if(!is_idle_, {index}, 1)[0]).named("slot");

  // Whatever the operands hold, no two sequences share a row or a slot.
  const Var latest = builder.var(0U, "latest");
  const Var is_taken = builder.var(0U, "is_taken");
  builder.loop(builder.local_index(), index + 1, threads,
               [&](Expr earlier) { latest.set(max(latest.get(), start_of(earlier))); });
  builder.loop(index + 1 + builder.local_index(), count, threads, [&](Expr later) {
    const Expr takes =
        bitcast(u32, slots.at({later})) == slot && start_of(later) < start_of(later + 1);
    is_taken.set(is_taken.get() | cast(u32, takes));
  });
  first = reduce_max(latest.get(), threads).named("first");
  length = (max(start_of(min(index + 1, count)), first) - first).named("length");
  has_slot = reduce_max(is_taken.get(), threads) == 0 && length != 0 &&
             slot < Extent::of(builder, context.call.input("state").dim(0)).value;
}

void RaggedSequence::each_idle_row(const Builder::IndexBody& body) const {
  rows_.builder().loop(0, select(is_idle_, first_of_all_ + (rows_ - first), 0), 1, [&](Expr i) {
    body(select(i < first_of_all_, i, first + (i - first_of_all_)));
  });
}

}  // namespace heddle::ops::recurrent
