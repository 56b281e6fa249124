// Random op cases and graphs: they find planted faults, and none in the built-in ops.
#include <fstream>
#include <set>
#include <sstream>

#include "checked_graphs.hpp"
#include "fuzz/fuzz_case.hpp"

using namespace heddle;
using testing::builtins;
using testing::occurrences;
using enum CaseResult::Status;

namespace {

/// A user's op, y = 2x, with one small case. It is wrong from column 40 on.
Registry doubling() {
  Registry registry;
  registry.add({
      .id = "test.double",
      .inputs = {{"x"}},
      .infer =
          [](const OpCall& call) {
            if (call.input("x").rank() != 2) throw Error(ErrorKind::input, "x must be a matrix");
            return std::vector{TensorType{f32, call.input("x").shape}};
          },
      .value =
          [](const Named<Source>& inputs, const Attributes&) {
            return inputs.at("x").map(f32, [](Expr x, const Coords& at) {
              return cast(f32, x) * 2 + select(at[1] < 40, 0.0F, 8.0F);
            });
          },
      .reference =
          [](const OpCall&, const Named<HostTensor>& inputs) {
            Expected y;
            for (const double x : inputs.at("x").values()) y.values.push_back(rounded(x) * 2);
            return std::vector{y};
          },
      .cases = [] { return std::vector<Case>{{"small", {{"x", "f32[2,5]"}}}}; },
  });
  return registry;
}

/// The built-in ops, with the kernel of `math.sub` in the place of that of `math.max`.
Registry with_a_wrong_max() {
  Registry registry;
  for (auto [id, op] : builtins().ops()) {
    if (id == "math.max") op.value = builtins().find("math.sub").value;
    registry.add(op);
  }
  return registry;
}

ConformanceReport run(const Registry& registry, const std::string& device, FuzzKind kind,
                      uint64_t count, const std::filesystem::path& folder = {}) {
  return fuzz(registry, {Device::open(device)},
              {.kinds = {kind}, .seconds = 1e9, .count = count, .folder = folder});
}

std::string contents(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

void check_clean(const std::string& device, FuzzKind kind, uint64_t count) {
  const ConformanceReport report = run(builtins(), device, kind, count);
  for (const CaseResult& result : report.results) {
    INFO(result.name << " on " << device << ": " << result.message);
    CHECK((result.status == passed || result.message.starts_with("inconclusive")));
  }
  CHECK(report.results.size() == count);
  CHECK(20 * report.count(skipped) <= count);
}

}  // namespace

TEST_CASE("random op cases find a fault that an op's own cases miss, and shrink it") {
  const Registry registry = doubling();
  const Device device = Device::open("reference");
  REQUIRE(run_conformance(registry, {device}).count(failed) == 0);
  const testing::TemporaryFolder folder;
  const ConformanceReport report = run(registry, "reference", FuzzKind::ops, 40, folder.path());
  CHECK(report.count(passed) > 0);
  REQUIRE(report.count(failed) > 0);
  CHECK(folder.files().size() == report.count(failed));
  size_t smallest = 0;
  for (const std::filesystem::path& file : folder.files()) {
    smallest += occurrences(contents(file), "(x: f32[1,41])");
    CHECK(replay(registry, {device}, file).count(failed) == 1);
  }
  CHECK(2 * smallest > report.count(failed));
}

TEST_CASE("random graphs find a wrong op, and shrink to its node") {
  const Registry registry = with_a_wrong_max();
  const Device device = Device::open("reference");
  const testing::TemporaryFolder folder;
  REQUIRE(run(registry, "reference", FuzzKind::graphs, 40, folder.path()).count(failed) > 0);
  REQUIRE_FALSE(folder.files().empty());
  for (const std::filesystem::path& file : folder.files()) {
    INFO(contents(file));
    const Graph graph = parse_graph(contents(file), registry);
    REQUIRE(graph.nodes.size() == 1);
    CHECK(graph.nodes[0].op == "math.max");
    CHECK(replay(registry, {device}, file).count(failed) == 1);
    CHECK(replay(builtins(), {device}, file).count(passed) == 1);
  }
}

TEST_CASE("the text of a random op case or graph reads back the same") {
  uint64_t seed = 0;
  for (const auto& [id, op] : builtins().ops()) {
    const std::string text = detail::random_op_case(builtins(), op, ++seed)->text();
    CHECK(detail::saved_op_case(builtins(), text, id, seed)->text() == text);
    const std::string graph = detail::random_graph(builtins(), seed)->text();
    CHECK(detail::saved_graph(builtins(), graph, id, seed)->text() == graph);
  }
}

TEST_CASE("a saved op case that lacks something says what") {
  const auto check = [](const std::string& comments, const std::string& nodes, const char* part) {
    const std::string text = comments + "graph g(x: f32[m]) -> (y) {\n" + nodes + "\n}";
    testing::check_error([&] { detail::saved_op_case(builtins(), text, "a.hd", 0); },
                         {"a.hd", part});
  };
  check("", "y = math.exp(x)", "# size m = NUMBER");
  check("# size m = -1\n", "y = math.exp(x)", "'-1' is not a size");
  check("# size m = 1\n# data x = 0 one\n", "y = math.exp(x)", "'one' is not a number");
  check("# size m = 1\n", "z = math.exp(x)\ny = math.exp(z)", "one node");
}

TEST_CASE("random graphs give every default pass something to change") {
  const PassManager manager(builtins());
  std::set<std::string> changed;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Graph graph = parse_graph(detail::random_graph(builtins(), seed)->text(), builtins());
    for (const PassReport& report :
         manager.run(graph, {"flash-attention:threshold=0", "default"})) {
      if (report.changed) changed.insert(report.name);
    }
  }
  CHECK(changed == std::set<std::string>{"cse", "dce", "flash-attention", "fold-constants",
                                         "fuse-linears", "fuse-dequantize-matmul",
                                         "fuse-elementwise"});
}

TEST_CASE("the built-in ops pass random op cases and graphs") {
  for (const char* device : {"reference", "reference:sm_80"}) {
    check_clean(device, FuzzKind::ops, 2 * builtins().ops().size());
    check_clean(device, FuzzKind::graphs, 20);
  }
}
