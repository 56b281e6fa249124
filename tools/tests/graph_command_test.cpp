// The heddle command on graphs.
#include "heddle/tensor/files.hpp"
#include "shell.hpp"

using namespace heddle;
using nlohmann::json;
using testing::kNoDriver;
using testing::occurrences;

namespace {

using Values = std::vector<double>;

constexpr std::string_view kMlp = R"(# A comment may come first.
graph mlp(x: f32[m<=64,64], w: const q4_0[24,64], b: const f32[24]) -> (y) {
  d = quant.dequantize(w)
  h = linalg.matmul(x, d, transpose_b=true)
  s = math.add(h, b)
  y = math.silu(s)
}
)";

constexpr std::string_view kSmall =
    R"(graph small(x: f32[m,2], w: const f32[n,2], r: f32[m,n]) -> (y) {
  h = nn.linear(x, w)
  s = math.add(h, r)
  y = math.relu(s)
}
)";

struct GraphShell : testing::Shell {
  GraphShell() {
    write("mlp.hd", kMlp);
    write("small.hd", kSmall);
    save("x.npy", "f32[1,2]", {1, 2});
    save("w.npy", "f32[2,2]", {3, 4, -5, -6});
    save("r.npy", "f32[1,2]", {100, 1});
  }

  void save(const std::string& file, const char* type, const Values& values) const {
    write_tensors(path() / file, {{"t", HostTensor::from_values(parse_type(type), values)}});
  }
  HostTensor read(const std::string& file, const std::string& name = "") const {
    return TensorFile(path() / file).read(name);
  }
  json report(const std::string& arguments) const {
    return json::parse(succeeds(arguments + " --json"));
  }
  json run(const std::string& arguments) const {
    return report("run --device reference " + arguments);
  }
};

const std::string kFiles = "small.hd --in x=x.npy --in w=w.npy --in r=r.npy";

}  // namespace

TEST_CASE("a graph whose attributes name sizes is run and checked") {
  const GraphShell shell;
  shell.write("named.hd", R"(graph named(x: f32[b,s,8], table: const f32[16,8]) -> (y) {
    rows = tensor.reshape(x, shape=-1x8)
    soft = nn.softmax(rows)
    back = tensor.reshape(soft, shape=bxsx8)
    first = tensor.slice(table, stop=s)
    y = math.add(back, first)
  })");
  const std::string out =
      shell.succeeds("run named.hd --set b=2 --set s=3 --check --device reference");
  CHECK(occurrences(out, "f32[2,3,8]") >= 1);
  CHECK(occurrences(out, "passed") == 1);
}

TEST_CASE("run takes a graph through its passes, and reports what it launched") {
  const GraphShell shell;
  const json fused = shell.report("run mlp.hd --set m=3 --check");
  CHECK(fused["dispatches"] == 1);
  CHECK(fused["peak_bytes"] == 0);
  CHECK(fused["constant_bytes"] == 24 * 2 * 18 + 24 * 4);
  CHECK(fused["compile_ms"] > 0);
  CHECK(fused["outputs"] == json{{"y", "f32[3,24]"}});
  CHECK(fused["check"]["passed"] == true);

  const json apart = shell.run("mlp.hd --in 'x=f32[3,64]' --pass none --check");
  CHECK(apart["dispatches"] == 4);
  CHECK(apart["peak_bytes"] >= 24 * 64 * 4);
  CHECK(apart["passes"].empty());
  CHECK(apart["check"]["compared"] == 4);

  CHECK(shell.run("--pass dce --pass fuse-dequantize-matmul mlp.hd --set m=1")["passes"] ==
        json::parse(R"([{"name": "dce", "changed": false},
                        {"name": "fuse-dequantize-matmul", "changed": true}])"));
  const std::string text = shell.succeeds("run mlp.hd --set m=1 --check --device reference");
  CHECK(text.starts_with("mlp(x: f32[m<=64,64], w: q4_0[24,64], b: f32[24])\n"));
  CHECK(occurrences(text, "passed: 1 stored value matches the host reference") == 1);
}

TEST_CASE("files give a graph's dimensions, and --out takes any value") {
  const GraphShell shell;
  shell.run(kFiles +
            " --check --out y=y.npy --out h=all.safetensors --out w=all.safetensors "
            "--out x=all.safetensors");
  CHECK(shell.read("y.npy").values() == Values{111, 0});
  CHECK(shell.read("all.safetensors", "h").values() == Values{11, -17});
  CHECK(shell.read("all.safetensors", "w").values() == Values{3, 4, -5, -6});
  CHECK(shell.read("all.safetensors", "x").values() == Values{1, 2});
}

TEST_CASE("--out takes a value that a pass makes, and --check follows the quantised graph") {
  const GraphShell shell;
  // Each row's scale is 1, so a half is lost to the even code.
  shell.save("w.npy", "f32[2,2]", {127, 2.5, -0.5, -127});
  const json report = shell.run(kFiles +
                                " --pass quantize:weights_only --pass default --check "
                                "--out w.q=q.safetensors --out y=y.npy");
  CHECK(report["outputs"]["w.q"] == "q8s/row[2,2]");
  CHECK(shell.read("q.safetensors").values() == Values{127, 2, 0, -127});
  CHECK(shell.read("y.npy").values() == Values{231, 0});
}

TEST_CASE("calibrate widens a file's ranges, and static quantising takes its scales from them") {
  const GraphShell shell;
  const std::string pass = " --pass quantize:mode=static,calibration=ranges.json --pass default";
  const std::string calibrate = "calibrate " + kFiles + " --device reference -o ranges.json";
  shell.fails(2, "run " + kFiles + pass, "'x'");
  CHECK(shell.report(calibrate)["ranges"] == json::parse(R"({"x": {"min": 0, "max": 2}})"));
  shell.save("x.npy", "f32[1,2]", {-127, 1});
  CHECK(shell.report(calibrate)["ranges"] == json::parse(R"({"x": {"min": -127, "max": 2}})"));

  // Every scale is 1, so 200 saturates and 2.5 goes to the even code.
  shell.save("x.npy", "f32[1,2]", {200, 2.5});
  shell.save("w.npy", "f32[2,2]", {127, 0, 0, 127});
  shell.run(kFiles + pass + " --check --out y=y.npy");
  CHECK(shell.read("y.npy").values() == Values{127 * 127 + 100, 2 * 127 + 1});

  shell.fails(2, "calibrate small.hd --in x=x.npy -o ranges.json", "has no --in for: w, r");
  shell.write("ranges.json", "notes");
  shell.fails(2, calibrate, "ranges.json: it is not JSON");
  CHECK(detail::read_file(shell.path() / "ranges.json") == "notes");
}

TEST_CASE("a graph's other inputs are random, and follow the seed") {
  const GraphShell shell;
  const auto values = [&](const std::string& seed) {
    shell.run("mlp.hd --set m=2 --out y=y.npy --seed " + seed);
    return shell.read("y.npy").values();
  };
  CHECK(values("1") == values("1"));
  CHECK(values("1") != values("2"));
}

TEST_CASE("--as converts an input, and retypes it if the declaration differs") {
  const GraphShell shell;
  const json retyped = shell.run(kFiles + " --as x=f16 --as w=bf16 --check --out y=y.npy");
  CHECK(retyped["outputs"]["y"] == "f16[1,2]");
  CHECK(retyped["constant_bytes"] == 8);
  CHECK(shell.read("y.npy").values() == Values{111, 0});

  shell.save("big.npy", "f32[24,64]", Values(size_t{24} * 64, -8));
  shell.fails(2, "run mlp.hd --set m=1 --in w=big.npy",
              "--in w is f32, and the graph declares q4_0. --as w=q4_0 converts it");
  shell.run("mlp.hd --set m=1 --in w=big.npy --as w=q4_0 --out d=d.npy");
  CHECK(shell.read("d.npy").values() == Values(size_t{24} * 64, -8));
  shell.fails(2, "run mlp.hd --set m=1 --as w=f16", "with the types of --as, at 'd'");
}

TEST_CASE("bench checks a graph, and times each of its kernels") {
  const GraphShell shell;
  const json timed = shell.report("bench mlp.hd --set m=2 --pass none --seconds 0");
  CHECK(timed["check"]["passed"] == true);
  CHECK(timed["median_ms"].is_number());
  CHECK(timed["kernels"].size() == 4);
}

TEST_CASE("emit and inspect give a graph's kernels in order, with no device") {
  const GraphShell shell;
  const auto emitted = [&](const std::string& arguments) {
    return json::parse(shell.succeeds("emit mlp.hd --json " + arguments, kNoDriver))["kernels"];
  };
  CHECK(emitted("--to cuda --set m=1").size() == 1);
  CHECK(emitted("--to glsl --set m=1") != emitted("--to glsl --set m=64"));
  const json files = emitted("--to spirv --pass none -o code/");
  REQUIRE(files.size() == 4);
  CHECK(files[0]["path"] == "code/0.quant.dequantize.spv");
  CHECK(files[3]["path"] == "code/3.math.silu.spv");

  const json kernels = shell.inspect("mlp.hd --set m=1 --pass none", kNoDriver)["kernels"];
  REQUIRE(kernels.size() == 4);
  CHECK(kernels[1]["values"] == json::array({"h"}));
  CHECK(kernels[1]["schedule"].get<std::string>().starts_with("rows:"));
  CHECK(occurrences(shell.succeeds("inspect mlp.hd --set m=1"), "rows:") == 1);
  if (testing::try_open("cuda-sim"))
    CHECK(shell.inspect("mlp.hd --set m=1 --simulate")["simulation"]["instructions"] > 0);
}

TEST_CASE("opt prints the rewritten graph, and what each pass did") {
  const GraphShell shell;
  const GraphShell::Result first =
      shell.heddle("opt mlp.hd --pass cse --pass fuse-dequantize-matmul", kNoDriver);
  CHECK(first.status == 0);
  CHECK(first.err == "cse: unchanged\nfuse-dequantize-matmul: changed\n");
  CHECK(occurrences(first.out, "fused {") == 1);

  CHECK(shell.succeeds("opt mlp.hd -o fused.hd").empty());
  CHECK(detail::read_file(shell.path() / "fused.hd") == first.out);
  const GraphShell::Result again = shell.heddle("opt fused.hd");
  CHECK(again.out == first.out);
  CHECK(occurrences(again.err, ": changed") == 0);
  CHECK(occurrences(again.err, "fuse-elementwise: unchanged\n") == 1);
  CHECK(shell.run("fused.hd --set m=2 --pass none --check")["dispatches"] == 1);

  CHECK(shell.heddle("opt mlp.hd --pass none").err.empty());
  CHECK(shell.succeeds("opt mlp.hd --to dot --for sm_80").starts_with("digraph"));
  const json document = shell.report("opt mlp.hd --pass fuse-dequantize-matmul");
  CHECK(document["graph"] == first.out);
  CHECK(document["passes"][0]["changed"] == true);
  const std::string help = shell.succeeds("opt --help");
  CHECK(occurrences(help, "fold-constants: ") == 1);
  CHECK(occurrences(help, "heddle opt mlp.hd") > 0);
}

TEST_CASE("opt --explain says why something was not fused") {
  const GraphShell shell;
  shell.write("two.hd", R"(graph two(x: f32[4,8], w: f32[8,8]) -> (y) {
    e = math.exp(x)
    y = linalg.matmul(e, w)
  })");
  CHECK(shell.heddle("opt two.hd --pass fuse-elementwise").err == "fuse-elementwise: unchanged\n");
  const std::string explained = shell.heddle("opt two.hd --pass fuse-elementwise --explain").err;
  CHECK(explained.starts_with("fuse-elementwise: unchanged\n  "));
  CHECK(occurrences(explained, "'e'") > 0);
}

TEST_CASE("bad input to a graph exits 2 and says what would fit") {
  const GraphShell shell;
  shell.write("typo.hd", "graph g(x: f32[4]) -> (y) {\n  y = math.rlu(x)\n}\n");
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, std::string>>{
           {"run typo.hd", "typo.hd:2:"},
           {"opt missing.hd", "missing.hd"},
           {"run mlp.hd", "--set m=N"},
           {"run mlp.hd --set m=65", "m<=64 cannot be 65"},
           {"run mlp.hd --in 'x=f32[65,64]'", "m<=64 cannot be 65"},
           {"run mlp.hd --set n=1", "no named dimension 'n'. The choices are: m"},
           {"run mlp.hd --in x=x.npy", "--in x is f32[1,2], and the graph declares f32[m<=64,64]"},
           {"run mlp.hd --in 'x=f16[1,64]'", "--as x=f16 changes the declaration"},
           {"run mlp.hd --in z=x.npy", "--in: mlp has no input 'z'"},
           {"run mlp.hd --as z=f16", "--as: mlp has no input 'z'"},
           {"run small.hd --in x=x.npy --in 'r=f32[2,2]'", "'m' in its f32[m,n] is 1 elsewhere"},
           {"run small.hd --in x=x.npy --set m=2", "'m' in its f32[m,2] is 2 elsewhere"},
           {"run mlp.hd --set m=1 --out z=z.npy", "--out: mlp has no value 'z'"},
           {"run mlp.hd --set m=1 --schedule tiled", "--schedule applies to one op"},
           {"run mlp.hd --set m=1 --constant w", "--constant applies to one op"},
           {"run mlp.hd --set m=1 --pass dse", "there is no pass 'dse'"},
           {"run nn.linear --pass cse", "--pass applies to graphs"},
           {"opt mlp.hd --pass cse:deep=1", "cse takes no options"},
           {"opt mlp.hd --to svg", "--to cannot be 'svg'"},
           {"emit mlp.hd --to spirv --pass none -o one.spv", "must name a folder"}})
    shell.fails(2, arguments, message);
}

TEST_CASE("--weights binds inputs by their exact names") {
  const testing::Shell shell;
  const HostTensor w = HostTensor::from_values(parse_type("f16[2]"), Values{3, 5});
  write_tensors(shell.path() / "w.safetensors", {{"l", w}});
  const auto declare = [&](const std::string& input) {
    shell.write("g.hd", fmt::format("graph g({}) -> (y) {{\ny = math.neg({})\n}}", input,
                                    input.substr(0, input.find(':'))));
  };
  const std::string run = "run g.hd --weights w.safetensors --device reference --out y=y.npy";
  declare("l: const f32[2]");
  shell.succeeds(run);
  CHECK(TensorFile(shell.path() / "y.npy").read().values() == Values{-3, -5});
  declare("l: const f32[3]");
  shell.fails(2, run, "'l' is f16[2], and the graph declares f32[3]");
  for (const std::string name : {"l.weight", "l.weight_scale"}) {
    declare(name + ": const f32[2]");
    shell.fails(2, run, fmt::format("has no tensor '{}'", name));
  }
}
