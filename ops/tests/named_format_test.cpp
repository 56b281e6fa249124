// What conformance cannot show of the named formats: their errors, and the code that they become.
#include <algorithm>

#include "heddle/codegen/codegen.hpp"
#include "heddle/graph/compiled_op.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"
#include "words_loaded.hpp"

using namespace heddle;

namespace {

Program linear_program(const std::string& format, const std::string& schedule) {
  const OpEntry op = builtin_ops().find("nn.linear");
  const OpCall call =
      op.resolve({{"x", parse_type("f32[1,4096]")}, {"w", parse_type(format + "[4096,4096]")}}, {});
  return build_programs(op, call, find_target("sm_80"), parse_schedule(schedule)).at(0);
}

size_t legal_words_loaded(const Program& written, const std::string& buffer) {
  return testing::words_loaded(legalise(written, find_target("sm_80")).program, buffer);
}

}  // namespace

TEST_CASE("a format that a device cannot write says where it can be written") {
  const auto quantise = [](const std::string& format) {
    const OpEntry op = builtin_ops().find("quant.quantize");
    build_programs(op, op.resolve({{"x", parse_type("f32[8,256]")}}, {{"format", format}}),
                   find_target("portable"));
  };
  testing::check_error([&] { quantise("q4_k"); }, {"q4_k", "on the host only", "heddle quantize"});
  testing::check_error([&] { quantise("iq4_nl"); }, {"on the host only"});
  testing::check_error([&] { quantise("gptq4/b32"); }, {"can be read but not written"});
}

TEST_CASE("a format's table is declared once, and a small one is never read from memory") {
  const Program program = linear_program("iq4_nl", "rows:n=2,step=64");
  CHECK(std::ranges::count(program.buffers, Space::table, &BufferDecl::space) == 1);
  CHECK(legal_words_loaded(
            program, std::ranges::find(program.buffers, Space::table, &BufferDecl::space)->name) ==
        0);
}

TEST_CASE("a CPU's lanes hold a table between them, unless only some look it up") {
  Target target = find_target("sm_80");
  target.cpu_class = true;
  target.subgroup_size = 8;
  const auto uses_shuffles = [&](bool by_all) {
    Builder builder("lookup");
    const Memory table =
        builder.table("table", f32, std::vector<double>{1, 2, 3, 5, 8, 13, 21, 34, 55});
    const Memory out = builder.output("out", f32, 64);
    const Expr index = builder.local_index();
    builder.if_(index < (by_all ? 64 : 3), [&] { out.store(index, table.load(index % 9)); });
    return legalise(builder.finish(), target).uses_subgroups;
  };
  CHECK(uses_shuffles(true));
  CHECK_FALSE(uses_shuffles(false));
}

TEST_CASE("the few-row loop loads each word of a weight once") {
  CHECK(legal_words_loaded(linear_program("q4_k", "rows:n=1,step=256"), "w") == 144 / 4);
  CHECK(legal_words_loaded(linear_program("q4_k", "rows:n=1,step=64"), "w") == (16 + 32) / 4);
  CHECK(legal_words_loaded(linear_program("mxfp4", "rows:n=1,step=128"), "w") == 17);
  CHECK(legal_words_loaded(linear_program("awq/b128", "rows:step=16"), "w.qweight") == 16);
}
