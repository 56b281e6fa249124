// Programs, graphs, and what is typed on a command line. Each must print as text that reads back.
#include <algorithm>

#include "heddle/graph/passes.hpp"
#include "targets.hpp"
#include "testing/every_op.hpp"

namespace heddle::testing {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGraph = R"(heddle 1
# A comment.
graph "a mlp"(x: f32[m<=8,64], w: const f32[32,64], b: const q8_0[32]) -> (y) {
  t = const tensor.transpose(w, order=1x0)
  h = linalg.matmul(x, t)
  fused {
    s = math.add(h, b=b)
    y = math.mul(s, -0.5)
  }
})";

bool run_program(std::string_view input, const fs::path&) {
  const auto program = unless_refused([&] { return parse_program(input); });
  if (!program) return false;
  expect(parse_program(to_text(*program)) == *program, "a program's text reads back");
  unless_refused([&] { return simplify(*program); });
  return true;
}

std::vector<std::string> program_seeds(const fs::path&) {
  const auto small = [](const std::function<void(Builder&, const Memory&)>& body) {
    Builder b("p", Workgroup{32});
    body(b, b.storage("y", Access::read_write, u32, b.param("n")));
    return to_text(b.finish());
  };
  return {
      to_text(every_op_program()),
      small([](Builder& b, const Memory& y) { y.store(b.global_id(0), y.load(1) / 3 + 1); }),
      small([](Builder& b, const Memory& y) {
        b.loop(0, 4, 1, [&](Expr i) { b.if_(i < 2, [&] { y.store(i, reduce_add(i, 8)); }); });
      }),
      small([](Builder& b, const Memory& y) {
        set_spread(b, {4, 8, 2});
        const Type sums = Type::fragment(Role::accumulator, i32, 4, 16);
        const Expr ones = fill(b, sums, 1);
        visit(b, sums, {}, [&](const Site& at) { y.store(at.col(), cast(u32, at(ones))); });
      }),
  };
}

bool run_graph(std::string_view input, const fs::path&) {
  const Registry& ops = fuzzed_ops();
  const auto graph = unless_refused([&] { return parse_graph(input, ops); });
  if (!graph) return false;
  const std::string text = to_text(*graph, ops);
  expect(to_text(parse_graph(text, ops), ops) == text, "a graph's text reads back");
  expect(to_dot(*graph, ops).ends_with("}\n"), "a graph can be drawn");
  return true;
}

std::string graph_of(const OpEntry& op, const Case& sample) {
  GraphBuilder builder(fuzzed_ops(), "g");
  std::vector<GraphBuilder::Argument> arguments;
  for (const Case::Input& input : sample.inputs) {
    const bool is_updated = std::ranges::count(op.outputs, input.name) != 0;
    arguments.emplace_back(input.name,
                           builder.input(input.name, input.type,
                                         is_updated ? Graph::Kind::state : Graph::Kind::input));
  }
  return to_text(builder.finish(builder.call_all(op.id, arguments, sample.attributes)),
                 fuzzed_ops());
}

std::vector<std::string> graph_seeds(const fs::path&) {
  std::vector<std::string> seeds = {std::string(kGraph)};
  for (const auto& [id, op] : fuzzed_ops().ops()) {
    const std::vector<Case> cases = op.cases();
    seeds.push_back(graph_of(op, *std::ranges::max_element(cases, {}, [](const Case& sample) {
                               return sample.inputs.size() + sample.attributes.all().size();
                             })));
  }
  return seeds;
}

bool run_pass_options(std::string_view input) {
  // That option names a file to read, and those have a target of their own.
  if (input.find("calibration") != input.npos) return false;
  static const PassManager passes(fuzzed_ops());
  static const Graph original = parse_graph(kGraph, fuzzed_ops());
  Graph graph = original;
  return unless_refused([&] { return passes.run(graph, {std::string(input)}); }).has_value();
}

bool run_type(std::string_view input, const fs::path&) {
  const Formats& formats = fuzzed_ops().formats;
  const auto type = unless_refused([&] { return parse_type(input, formats); });
  if (type) {
    const std::string text = to_string(*type);
    expect(to_string(parse_type(text, formats)) == text, "a type's text reads back");
    expect(type->has_names() || !contiguous_planes(*type).empty(), "a type can be laid out");
  }
  const auto schedule = unless_refused([&] { return parse_schedule(input); });
  expect(!schedule || parse_schedule(to_string(*schedule)) == *schedule,
         "a schedule's text reads back");
  return type || run_pass_options(input) || (schedule && !schedule->settings.empty());
}

std::vector<std::string> type_seeds(const fs::path&) {
  return {"f16[1,4096]",
          "bool[]",
          "q4_k[m<=512, 256]",
          "q4s/b32/f16[1536,576]",
          "e2m1/b2x16/ue4m3/packed:1[2,3,16]",
          "q8a/col/bf16/native[n,7]",
          "gptq4/b128/v2/g_idx[8,256]",
          "awq/b32[8,64]",
          "mlc_q3[2,41]",
          "tiled:m=64,n=64,k=32",
          "default",
          "flash-attention:threshold=512",
          "quantize:target=int4,mode=dynamic,weights_only,format=q4_0,skip=x*"};
}

}  // namespace

std::vector<FuzzTarget> text_targets() {
  return {{"program", run_program, program_seeds},
          {"graph", run_graph, graph_seeds},
          {"type", run_type, type_seeds}};
}

}  // namespace heddle::testing
