// The commands for files, run as a user runs them.
#include <cmath>

#include "heddle/tensor/files.hpp"
#include "shell.hpp"

using namespace heddle;
using namespace std::string_literals;
using nlohmann::json;
using testing::occurrences;
using testing::Shell;

namespace {

NamedTensor random(const std::string& name, const std::string& type) {
  return {name, HostTensor::random(parse_type(type), name.size())};
}

std::vector<std::string> column(const json& report, const char* key) {
  std::vector<std::string> cells;
  for (const json& tensor : report["tensors"]) cells.push_back(tensor[key]);
  return cells;
}

}  // namespace

TEST_CASE("tensors lists a file, and its text stays text") {
  const Shell shell;
  write_tensors(
      shell.path() / "m.gguf", {random("w\033[2J", "q4_0[2,64]"), random("b", "f32[3]")},
      {{"words", MetadataArray{std::vector<std::string>(100, "größe")}}, {"n", uint16_t{7}}});
  const std::string table = shell.succeeds("tensors m.gguf");
  for (const char* part : {"w\\x1b[2J  q4_0[2,64]  72 B", "string[100]", "2 tensors, 84 B"})
    CHECK(occurrences(table, part) == 1);
  const json report = json::parse(shell.succeeds("tensors m.gguf --json"));
  CHECK(column(report, "type") == std::vector{"q4_0[2,64]"s, "f32[3]"s});
  CHECK(report["metadata"]["n"] == 7);
  CHECK(report["metadata"]["words"].size() == 100);
  shell.write("short.gguf", detail::read_file(shell.path() / "m.gguf").substr(0, 100));
  shell.fails(2, "tensors short.gguf", "truncated");
}

TEST_CASE("quantize keeps names, order and metadata, and says which rows took the fallback") {
  const Shell shell;
  write_tensors(
      shell.path() / "in.gguf",
      {random("z", "bf16[4,64]"), random("norm", "f32[64]"), random("odd", "f32[2,40]"),
       random("ids", "i32[1,32]"), random("w.weight_scale", "f32[2,32]")},
      {{"general.name", "tiny"s}, {"general.file_type", 32U}, {"general.alignment", 64U}});
  const json report =
      json::parse(shell.succeeds("quantize in.gguf out.gguf --format q4_0 --fallback f16 --json"));
  const json listed = json::parse(shell.succeeds("tensors out.gguf --json"));
  CHECK(column(listed, "name") == std::vector{"z"s, "norm"s, "odd"s, "ids"s, "w.weight_scale"s});
  CHECK(column(listed, "element") == std::vector{"q4_0"s, "f32"s, "f16"s, "i32"s, "f32"s});
  CHECK(column(report, "type") == column(listed, "type"));
  CHECK(report["tensors"][2]["note"] == "fallback: rows of 40 do not fit q4_0");
  CHECK(report["fallbacks"] == 1);
  CHECK(report["bytes_out"] == listed["bytes"]);
  CHECK(listed["metadata"] == json{{"general.name", "tiny"},
                                   {"general.file_type", 2},
                                   {"general.alignment", 64},
                                   {"general.quantization_version", 2}});

  CHECK(occurrences(shell.succeeds("quantize in.gguf out.safetensors --format q4_0"),
                    "kept: rows of 40 do not fit q4_0 or the fallback q8_0") == 1);
  shell.succeeds("quantize out.safetensors back.gguf --format q4_0");
  CHECK(json::parse(shell.succeeds("tensors back.gguf --json"))["metadata"] == listed["metadata"]);
}

TEST_CASE("quantize gives in pieces what converting whole gives, and reports its error") {
  const Shell shell;
  const NamedTensor weight = random("w", "f16[3,301,160]");
  write_tensors(shell.path() / "in.safetensors", {weight});
  const std::vector<double> before = weight.tensor.values();
  for (const std::string format :
       {"q4_0", "q4a/b32/f16", "q8s", "bf16", "q4s/row/u32:1", "e4m3/b2x32", "mlc_q3"}) {
    const json report = json::parse(shell.succeeds(
        "quantize in.safetensors out.safetensors --jobs 3 --json --format " + format));
    const std::vector<double> after = TensorFile(shell.path() / "out.safetensors").read().values();
    CHECK((after == weight.tensor.convert(parse_element(format)).values()));
    double errors = 0;
    double values = 0;
    double largest = 0;
    for (size_t i = 0; i < before.size(); ++i) {
      errors += std::pow(after[i] - before[i], 2);
      values += std::pow(before[i], 2);
      largest = std::max(largest, std::abs(after[i] - before[i]));
    }
    CHECK(std::abs(report["tensors"][0]["error"].get<double>() / std::sqrt(errors / values) - 1) <
          1e-9);
    CHECK(report["tensors"][0]["largest_error"] == largest);
  }
}

TEST_CASE("a quantize that fails leaves the old file whole") {
  const Shell shell;
  write_tensors(shell.path() / "in.safetensors", {random("w", "f32[8,32]")});
  shell.write("old.gguf", "old");
  shell.fails(2, "quantize in.safetensors old.gguf --format q4s/b32", "cannot hold q4s/b32");
  shell.fails(2, "quantize in.safetensors old.gguf --format i8", "or a float type");
  shell.fails(2, "quantize in.safetensors old.gguf --format q4_0 --fallback q9", "'q9'");
  shell.fails(2, "quantize in.safetensors new.npy --format q4_0", "cannot hold q4_0");
  CHECK(detail::read_file(shell.path() / "old.gguf") == "old");
  CHECK(shell.files().size() == 4);  // With stdout and stderr.
}

TEST_CASE("quantize packs down columns even where a matrix has one row") {
  const Shell shell;
  const NamedTensor weight = random("w", "f32[5,1,16]");
  write_tensors(shell.path() / "in.safetensors", {weight});
  shell.succeeds("quantize in.safetensors out.safetensors --format q8s/col/u32:1");
  CHECK(TensorFile(shell.path() / "out.safetensors").read().values() ==
        weight.tensor.convert(parse_element("q8s/col/u32:1")).values());
  shell.fails(2, "quantize in.safetensors out.safetensors --format awq/b8", "read but not written");
}

TEST_CASE("--as only says which version a GPTQ layer is") {
  const Shell shell;
  const auto filled = [](const char* name, const char* type, const std::vector<double>& values) {
    return NamedTensor{name, HostTensor::from_values(parse_type(type), values)};
  };
  write_tensors(shell.path() / "m.safetensors",
                {filled("l.qweight", "i32[1,8]", std::vector(8, double{0x77777777})),
                 filled("l.qzeros", "i32[2,1]", {0x11111111, 0x22222222}),
                 filled("l.scales", "f16[2,8]", std::vector(16, 0.5)),
                 filled("l.g_idx", "i32[8]", {1, 0, 0, 0, 0, 1, 1, 1})});
  const std::string run =
      "run quant.dequantize --in x=m.safetensors:l --out y=y.npy --device reference ";
  const auto first = [&] { return TensorFile(shell.path() / "y.npy").read().values().at(0); };
  CHECK(occurrences(shell.heddle(run).err, "read as GPTQ version 1") == 1);
  CHECK(first() == (7 - 3) * 0.5);
  CHECK(shell.heddle(run + "--as x=gptq4/b4/v2").err.empty());
  CHECK(first() == (7 - 2) * 0.5);
  shell.fails(2, run + "--as x=gptq8/b4", "gptq4/b4 or gptq4/b4/v2");
}

TEST_CASE("quantize says what it leaves of a convolution, and what overflows") {
  const Shell shell;
  write_tensors(shell.path() / "m.safetensors",
                {random("conv", "f32[4,32,1,1]"),
                 {"large", HostTensor::random(parse_type("f32[1,32]"), 1, 1e7, 2e7)}});
  const json report =
      json::parse(shell.succeeds("quantize m.safetensors o.safetensors --format q4_0 --json"));
  CHECK(column(report, "note") ==
        std::vector{"kept: a convolution's weights"s, "its values overflow this format"s});
}
