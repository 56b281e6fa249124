#include <algorithm>

#include "builtin.hpp"

namespace heddle::ops::embedding {

std::vector<TensorType> infer(const OpCall& call, Constraints&) {
  const TensorType& table = call.input("table");
  require_floats(call, "table");
  require(table.rank() == 2, call, "table", "[V,K]");
  require(is_index(call.input("ids").element.scalar()), call, "ids", "i32 or i64");
  TensorType y{table.element.scalar(), call.input("ids").shape};
  y.shape.push_back(table.dim(1));
  return {y};
}

Source look_up(const Named<Source>& inputs, const Attributes&) {
  const Source table = inputs.at("table");
  const Source ids = inputs.at("ids").as(i32);
  Extents shape = ids.shape();
  shape.push_back(table.extent(1));
  return {table.builder(), table.type(), shape, std::min(table.longest_run(), 32U),
          [table, ids](const Coords& at, uint32_t count) {
            const Expr id = bitcast(u32, ids.at({at.begin(), at.end() - 1}));
            return Codes{table.load_if(id < table.extent(0).value, {id, at.back()}, count)};
          }};
}

void add_entries(Entries& ops) {
  ops.add({
      .id = "nn.embedding",
      .summary = "Rows of a table. An id outside it gives zeros",
      .inputs = {{"table", "[V,K], in any format"},
                 {.name = "ids",
                  .help = "i32 or i64, of any shape",
                  .valid_indices = indices_into("ids", "table")}},
      .infer = infer,
      .value = look_up,
  });
}

}  // namespace heddle::ops::embedding
