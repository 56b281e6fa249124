#include <fmt/format.h>

#include "heddle/runtime/detail/tuning_table.hpp"
#include "heddle/tensor/files.hpp"
#include "tools/tests/shell.hpp"

using namespace heddle;
using nlohmann::json;
using testing::occurrences;
using testing::Shell;

namespace {

const std::string kLoad = " --load '" EXAMPLE_OPS "'";
const std::string kOnReference = kLoad + " --device reference";
const std::string kRouter = "example.router --in 'x=f32[2,256]' --in 'w=tq2_0[8,256]'";
const std::string kGraph = "'" TERNARY_MLP "'";

json document(const Shell& shell, const std::string& arguments) {
  return json::parse(shell.succeeds(arguments + " --json"));
}

/// The `repeat it:` line of the first failure, without `heddle`.
std::string repeat_command(const std::string& output) {
  const std::string_view mark = "repeat it: heddle ";
  REQUIRE(occurrences(output, mark) > 0);
  const size_t start = output.find(mark) + mark.size();
  return output.substr(start, output.find('\n', start) - start);
}

}  // namespace

TEST_CASE("a library that is loaded is not replaced by an output") {
  const Shell shell;
  std::filesystem::copy_file(TEST_LIBRARY, shell.path() / "ops.so");
  shell.fails(2, "emit math.relu --to ir --load ops.so -o ops.so", "which this command reads");
  shell.succeeds("ops --load ops.so");
}

TEST_CASE("--load adds to the lists, may be repeated, and takes a bare file name") {
  const Shell shell;
  std::filesystem::copy_file(TEST_LIBRARY, shell.path() / "second.so");
  const std::string ops = shell.succeeds("ops --load second.so" + kLoad);
  CHECK(occurrences(ops, "example.alibi_attention(q, k, v, slopes, kv_len?, sinks?)") == 1);
  CHECK(occurrences(ops, "test.twice") == 1);
  CHECK(occurrences(shell.succeeds("ops" + kLoad + " example.router"), "--in w") == 1);
  CHECK(occurrences(shell.succeeds("formats" + kLoad), "tq2_0") == 1);

  shell.fails(2, "run example.router", "there is no op 'example.router'");
  shell.fails(2, "ops" + kLoad + kLoad, "there already is a format or type 'tq2_0'");
  shell.fails(2, "conform --load absent.so", "cannot load the op library absent.so");
  shell.fails(2, "run nn.linear --load '" OTHER_VERSION "'", "built for heddle 0.0.7");
}

TEST_CASE("a loaded op is emitted, inspected, run and timed") {
  const Shell shell;
  CHECK(occurrences(shell.succeeds("emit example.alibi_attention --to glsl" + kLoad), "slopes") >
        0);
  CHECK(occurrences(shell.succeeds("emit " + kRouter + " --to cuda" + kLoad), "__global__") == 2);
  CHECK(shell.inspect(kRouter + kLoad).at("kernels").size() == 2);
  CHECK(document(shell, "run " + kRouter + " --check" + kOnReference).at("dispatches") == 2);
  CHECK(document(shell, "bench " + kRouter + " --seconds 0" + kOnReference).contains("median_ms"));
}

TEST_CASE("a loaded op and format fuse with the built-in ones") {
  const Shell shell;
  const std::string run = "run " + kGraph + " --set m=1 --check" + kOnReference;
  CHECK(document(shell, run).at("dispatches") == 2);
  CHECK(document(shell, run + " --pass none").at("dispatches") == 3);
  CHECK(occurrences(shell.succeeds("opt " + kGraph + kLoad), "example.squared_relu(h)\n  }") == 1);
  CHECK(document(shell, "calibrate " + kGraph +
                            " --in 'x=f32[1,256]' --in 'up=tq2_0[512,256]' "
                            "--in 'down=tq2_0[256,512]' -o ranges.json" +
                            kOnReference)
            .at("ranges")
            .contains("a"));

  shell.write("router.hd",
              "graph g(x: f32[2,32], w: f32[8,32]) -> (y) {\n"
              "  shares = example.router(x, w)\n  y = math.sqrt(shares)\n}\n");
  CHECK(document(shell, "run router.hd --check" + kOnReference).at("dispatches") == 2);
}

TEST_CASE("a loaded format is written to files and read from them") {
  const Shell shell;
  write_tensors(shell.path() / "in.safetensors",
                {{"w", HostTensor::random(parse_type("f32[4,256]"), 1)}});
  for (const std::string file : {"out.gguf", "out.safetensors"}) {
    shell.succeeds(fmt::format("quantize in.safetensors {} --format tq2_0{}", file, kLoad));
    const json tensor =
        document(shell, fmt::format("tensors {}{}", file, kLoad)).at("tensors").at(0);
    CHECK(tensor.at("type") == "tq2_0[4,256]");
    CHECK(tensor.at("readable") == true);
    shell.succeeds(
        fmt::format("run nn.linear --in 'x=f32[1,256]' --check --in w={}{}", file, kOnReference));
    // The library's format has taken the place of the built-in one, which reads the same bytes.
    shell.succeeds(
        fmt::format("run quant.dequantize --out y=own.npy --in x={}{}", file, kOnReference));
    shell.succeeds("run quant.dequantize --out y=built_in.npy --device reference --in x=" + file);
    CHECK(TensorFile(shell.path() / "own.npy").read().values() ==
          TensorFile(shell.path() / "built_in.npy").read().values());
  }
  shell.succeeds("run quant.dequantize --in x=in.safetensors --as x=tq2_0 --check" + kOnReference);
}

TEST_CASE("the template's ops and format conform on every device") {
  const Shell shell;
  for (const std::string device : {"reference", "vulkan", "cuda-sim"}) {
    if (!testing::try_open(device)) continue;
    const std::string options = fmt::format("{} --device {}{}", kLoad, device,
                                            device == "reference" ? "" : " --sample 0.2");
    for (const std::string cases : {"'example.*'", "--case 'format tq2_0*'"}) {
      const json report = document(shell, fmt::format("conform {}{}", cases, options));
      CHECK(report.at("passed") >= 2);
      CHECK(report.at("skipped") == 0);
    }
  }
  CHECK(document(shell, "conform 'example.*' --fuzz 1e9 --fuzz-count 30" + kOnReference)
            .at("passed") >= 25);
}

TEST_CASE("the command that repeats a failure loads the library") {
  const Shell shell;
  std::filesystem::copy_file(TEST_LIBRARY, shell.path() / "my ops.so");
  const std::string fault = "TEST_LIBRARY_FAULT='wrong op'";
  const std::string conform = "conform test.twice --load 'my ops.so' --device reference";
  for (const std::string more : {"", " --fuzz 1e9 --fuzz-count 3"}) {
    const std::string again = repeat_command(shell.heddle(conform + more, fault).out);
    CHECK(occurrences(again, "--load 'my ops.so'") == 1);
    CHECK(shell.heddle(again, fault).status == 1);
    shell.succeeds(again);
  }
  CHECK(occurrences(shell.heddle(conform + " --json", fault).out, "--load 'my ops.so'") == 1);
}

TEST_CASE("a kernel that was cached is not taken for an op that has changed") {
  if (!testing::try_open("vulkan")) return;
  const Shell shell;
  const std::string run = "run test.twice --device vulkan --load '" TEST_LIBRARY "'";
  CHECK(occurrences(shell.succeeds(run, "HEDDLE_CACHE_DIR=cache"), "[0, 8]") == 1);
  CHECK(occurrences(shell.succeeds(run, "HEDDLE_CACHE_DIR=cache TEST_LIBRARY_FAULT='wrong op'"),
                    "[0, 12]") == 1);
}

TEST_CASE("a loaded op is tuned, and its winner holds for that build of the library only") {
  const Shell shell;
  shell.write("router.hd",
              "graph g(x: f32[2,32], w: f32[8,32]) -> (y) {\n"
              "  shares = example.router(x, w)\n  y = math.sqrt(shares)\n}\n");
  const std::string bytes = detail::read_file(EXAMPLE_OPS);
  shell.write("moved.so", bytes);
  shell.write("rebuilt.so", bytes + "rebuilt");
  const std::string options = " --device reference --tuning tuning.json --load ";
  const auto tune = [&](const std::string& subject, const std::string& library) {
    return document(shell, "tune " + subject + " --seconds 0.2" + options + library);
  };
  const json fused = tune("router.hd", "moved.so").at("calls").at(0);
  CHECK(fused.at("timed") >= 1);
  CHECK(fused.at("call") != tune("router.hd", "rebuilt.so").at("calls").at(0).at("call"));

  // Which schedule wins depends on the clock, so one is written in.
  const json tuned = tune(kRouter, "'" EXAMPLE_OPS "'");
  const json& call = tuned.at("calls").at(0);
  CHECK(call.at("wrong").empty());
  const json winner =
      document(shell, "run " + kRouter + " --schedule rows:n=4" + kOnReference).at("schedule");
  REQUIRE(winner != call.at("rule"));
  const Device device = Device::open("reference", {.tuning_file = shell.path() / "tuning.json"});
  detail::tuning_of(device).remember(call.at("call"), detail::TuningTable::Entry{winner});
  CHECK(document(shell, "run " + kRouter + options + "moved.so").at("schedule") == winner);
  CHECK(document(shell, "run " + kRouter + options + "rebuilt.so").at("schedule") ==
        call.at("rule"));
}
