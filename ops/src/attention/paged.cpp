#include "attention/attention.hpp"
#include "heddle/ops/attention.hpp"

namespace heddle::ops::attention {

std::vector<TensorType> infer_paged(const OpCall& call, Constraints& needs) {
  for (const char* operand : {"q", "k", "v"}) require_floats(call, operand);
  require(call.input("q").rank() == 3, call, "q", "[n,H,D]");
  const Shape& q = call.input("q").shape;
  const Shape& k = call.input("k").shape;
  const Shape& v = call.input("v").shape;
  needs.require_shape("k", {{}, {}, {}, q[2]},
                      fmt::format("[pages,page,G,{}] to fit 'q'", to_string(q[2])));
  needs.require_shape(
      "v", {k[0], k[1], k[2], {}},
      fmt::format("[{},{},{},E] to fit 'k'", to_string(k[0]), to_string(k[1]), to_string(k[2])));
  require_groups(needs, k[2], "[pages,page,G,D]");
  const TensorType& table = call.input("page_table");
  require(is_index(table.element.scalar()) && table.rank() == 2, call, "page_table",
          "i32[B,P] or i64[B,P]");
  const Dim& batch = table.dim(0);
  require_vector(needs, "kv_len", i32, batch, "a length for each sequence");
  const TensorType& starts = call.input("q_start");
  needs.require(is_index(starts.element.scalar()) && starts.rank() == 1
                    ? equal(starts.dim(0), batch + 1)
                    : false,
                "q_start",
                fmt::format("i32[{}+1], where each sequence's rows start and the last one's end{}",
                            to_string(batch),
                            batch.is_named() ? ". That length needs a name of its own" : ""));
  require_vector(needs, "sinks", f32, q[1], "a logit for each head");
  static_cast<void>(AttentionOptions(call));
  return {{call.input("q").element.scalar(), {q[0], q[1], v[3]}}};
}

/// Valid data for `q_start`: the sequences share the rows evenly.
std::vector<double> even_starts(const OpCall& call, uint64_t) {
  const int64_t sequences = call.input("q_start").count() - 1;
  std::vector<double> starts = {0};
  for (int64_t i = 1; i <= sequences; ++i) {
    const int64_t start = i * call.input("q").dim(0).size / sequences;
    starts.push_back(double(start));
  }
  return starts;
}

void add_paged(Entries& ops) {
  OpEntry op = ops["nn.flash_attention"];
  op.id = "nn.paged_attention";
  op.summary = "Flash attention over a paged cache, for sequences of any lengths in one launch";
  op.inputs = {
      {"q", "[n,H,D], the sequences' queries one after another", false, Reads::few_times},
      {"k", "[pages,page,G,D], in any format"},
      {"v", "[pages,page,G,E], in any format"},
      {.name = "page_table",
       .help = "i32 or i64 [B,P], each sequence's pages; a bad one's keys are hidden",
       .valid_indices = indices_into("page_table", "k")},
      {.name = "kv_len", .help = "i32 or i64 [B], the keys in use", .valid_indices = full_lengths},
      {.name = "q_start",
       .help = "i32 or i64 [B+1]: sequence b has the rows from q_start[b] to q_start[b+1]",
       .valid_indices = even_starts},
      op.inputs.back()};
  op.infer = infer_paged;
  op.traits = {};
  ops.add(op);
}

}  // namespace heddle::ops::attention
