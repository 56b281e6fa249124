#include <algorithm>

#include "attention/attention.hpp"
#include "heddle/ops/attention.hpp"

namespace heddle::ops::attention {

std::vector<TensorType> infer_paged(const OpCall& call, Constraints& needs) {
  require(call.input("q").rank() == 3, call, "q", "[n,H,D]");
  const Shape& q = call.input("q").shape;
  const Shape& k = call.input("k").shape;
  needs.require_shape("k", {{}, {}, {}, q[2]},
                      fmt::format("[pages,page,G,{}] to fit 'q'", to_string(q[2])));
  require_groups(needs, k[2], "[pages,page,G,D]");
  const TensorType& table = call.input("page_table");
  require(is_index(table.element.scalar()) && table.rank() == 2, call, "page_table",
          "i32[B,P] or i64[B,P]");
  require_vector(needs, "kv_len", i32, table.dim(0), "a length for each sequence");
  require_starts(needs, table.dim(0));
  return infer_outputs(needs, {q[0], q[1], table.dim(1) * k[1]});
}

void add_paged(Entries& ops) {
  OpEntry op = ops["nn.flash_attention"];
  op.id = "nn.paged_attention";
  op.summary = "Flash attention over a paged cache, for sequences of any lengths in one launch";
  op.inputs = {
      {"q", "[n,H,D], the sequences' queries one after another", false, Reads::few_times},
      {"k", "[pages,page,G,D], in any format"},
      {.name = "v", .help = "[pages,page,G,E], in any format", .replaced_by = "values"},
      {.name = "page_table",
       .help = "i32 or i64 [B,P], each sequence's pages; a bad one's keys are hidden",
       .valid_indices = indices_into("page_table", "k")},
      {.name = "kv_len", .help = "i32 or i64 [B], the keys in use", .valid_indices = full_lengths},
      starts_operand(),
      *std::ranges::find(op.inputs, "sinks", &OperandSpec::name),
      *std::ranges::find(op.inputs, "slopes", &OperandSpec::name),
      {"mask", "bool or floats, broadcast to [n,H,P*page], by each key's place in its sequence",
       true}};
  op.infer = infer_paged;
  op.traits = {OpTraits::Kind::flash_attention};
  ops.add(op);
}

}  // namespace heddle::ops::attention
