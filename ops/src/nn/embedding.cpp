#include <algorithm>

#include "builtin.hpp"
#include "excerpts.hpp"
#include "valid_indices.hpp"

namespace heddle::detail::inline ops {
namespace of_embedding {

std::vector<TensorType> infer(const OpCall& call, Constraints&) {
  const TensorType& table = call.input("table");
  require_floats(call, "table");
  require(table.rank() == 2, call, "table", "[V,K]");
  require(call.input("ids").element == i32, call, "ids", "i32");
  TensorType y{table.element.scalar(), call.input("ids").shape};
  y.shape.push_back(table.dim(1));
  return {y};
}

Source look_up(const Named<Source>& inputs, const Attributes&) {
  const Source table = inputs.at("table");
  const Source ids = inputs.at("ids");
  Extents shape = ids.shape();
  shape.push_back(table.extent(1));
  return {table.builder(), table.type(), shape, std::min(table.longest_run(), 32U),
          [table, ids](const Coords& at, uint32_t count) {
            Builder& builder = table.builder();
            const Expr id = bitcast(u32, ids.at({at.begin(), at.end() - 1}));
            const Var run =
                builder.var(pack(std::vector(count, builder.constant(table.type(), 0))));
            builder.if_(id < table.extent(0).value,
                        [&] { run.set(pack(table.load({id, at.back()}, count))); });
            return Codes{unpack(run.get())};
          }};
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> table = inputs.at("table").values();
  const int64_t width = call.input("table").dim(1).size;
  Expected expected;
  for (const double id : inputs.at("ids").values()) {
    const bool known = id >= 0 && id < double(call.input("table").dim(0).size);
    for (int64_t i = 0; i < width; ++i)
      expected.values.emplace_back(known ? table[int64_t(id) * width + i] : 0);
  }
  return {expected};
}

Excerpt excerpt(const ExcerptRequest& request) {
  const Picks& wanted = request.wanted;
  const auto [rows, ids] = renumbered(request, "ids", {wanted.begin(), wanted.end() - 1},
                                      request.call.input("table").dim(0));
  return {{wanted}, {{"table", {rows, wanted.back()}}}, {{"ids", ids}}};
}

std::vector<Case> cases() {
  const CaseData some_bad = data::uniform(-2, 11);
  return {
      {"golden",
       {{"table", "f32[3,2]", data::values({1, 2, 3, 4, 5, 6})},
        {"ids", "i32[5]", data::values({2, 0, 3, -1, -2147483648.0})}},
       {},
       {data::values({5, 6, 1, 2, 0, 0, 0, 0, 0, 0})}},
      {"one id", {{"table", "bf16[10,7]"}, {"ids", "i32[]", data::values({9})}}},
      {"q4_0, to f16",
       {{"table", "q4_0[10,64]"}, {"ids", "i32[2,9]", some_bad}},
       {{"dtype", "f16"}}},
      {"a scheme, strided",
       {{"table", "q4s/b16/f16[10,37]"}, {"ids", "i32[3,4]", some_bad}},
       {},
       {},
       {},
       true},
      {"named sizes",
       {{"table", "f16[v,k]"}, {"ids", "i32[n]", some_bad}},
       {},
       {},
       {{"v", 10}, {"k", 12}, {"n", 20}}},
      {"an empty table", {{"table", "f32[0,4]"}, {"ids", "i32[3]", data::values({0, 1, -1})}}},
  };
}

}  // namespace of_embedding

OpEntry embedding_op() {
  using namespace of_embedding;
  return {
      .id = "nn.embedding",
      .category = "nn",
      .summary = "Rows of a table. An id outside it gives zeros",
      .inputs = {{"table", "[V,K], in any format"},
                 {.name = "ids",
                  .help = "i32[...]",
                  .valid_indices = indices_into("ids", "table")}},
      .infer = infer,
      .value = look_up,
      .reference = SampledReference{reference, excerpt},
      .cases = cases,
  };
}

}  // namespace heddle::detail::inline ops
