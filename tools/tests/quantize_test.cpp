// The commands for files, run as a user runs them.
#include <cmath>

#include "heddle/tensor/files.hpp"
#include "shell.hpp"
#include "tensor/tests/file_bytes.hpp"

using namespace heddle;
using namespace std::string_literals;
using nlohmann::json;
using testing::occurrences;
using testing::Shell;

namespace {

NamedTensor random(const std::string& name, const std::string& type) {
  return {name, HostTensor::random(parse_type(type), name.size())};
}

NamedTensor filled(const char* name, const char* type, const std::vector<double>& values) {
  return {name, HostTensor::from_values(parse_type(type), values)};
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

TEST_CASE("a GPTQ layer runs with the zeros that were packed, and is converted to l.weight") {
  const Shell shell;
  const auto save = [&](uint32_t zeros) {
    write_tensors(shell.path() / "m.safetensors",
                  {filled("l.qweight", "i32[1,8]", std::vector(8, double{0x55555555})),
                   filled("l.qzeros", "u32[1,1]", {double(zeros)}),
                   filled("l.scales", "f16[1,8]", std::vector(8, 1.0)),
                   filled("x", "f32[1,8]", std::vector(8, 1.0))});
  };
  const auto product = [&](const std::string& more) {
    shell.succeeds(
        "run nn.linear --in x=m.safetensors:x --in w=m.safetensors:l --out y=y.npy --device "
        "reference" +
        more);
    return TensorFile(shell.path() / "y.npy").read().values();
  };
  save(0xff444444);
  CHECK(product("") == std::vector<double>{0, 0, 0, 0, 0, 0, 40, 40});
  CHECK(product(" --as w=gptq4/b8/v2") == std::vector<double>{8, 8, 8, 8, 8, 8, -80, -80});
  save(0x55555550 - 0x11111111);
  CHECK(product("") == std::vector<double>{40, 0, 0, 0, 0, 0, 0, 0});

  shell.succeeds("quantize m.safetensors o.safetensors --format f16");
  CHECK(testing::listing(TensorFile(shell.path() / "o.safetensors"))[0] == "l.weight f16[8,8]");
  shell.succeeds("quantize m.safetensors o.safetensors --format f16 --skip l.weight");
  CHECK(testing::listing(TensorFile(shell.path() / "o.safetensors"))[0] == "l gptq4/b8[8,8]");
}

TEST_CASE("run and quantize apply fp8's scale, and refuse a foreign layout by name") {
  const Shell shell;
  shell.write("m.safetensors",
              testing::safetensors_of({{"l.weight", "F8_E4M3", {1, 2}, "\x7e\xf6"},
                                       {"l.weight_scale", "F32", {}, testing::bytes_of(0x1p-9F)}}));
  shell.succeeds("quantize m.safetensors o.gguf --format f16");
  shell.succeeds(
      "run quant.dequantize --in x=m.safetensors:l.weight --out y=y.npy --device reference");
  shell.succeeds("quantize m.safetensors kept.gguf --format q8_0 --skip l.weight");
  for (const char* file : {"o.gguf", "kept.gguf", "y.npy"})
    CHECK(TensorFile(shell.path() / file).read().values() == std::vector{0.875, -0.4375});

  shell.write("m.safetensors", testing::safetensors_of({{"l.weight_packed", "I32", {2, 4}},
                                                        {"l.weight_scale", "F16", {2, 1}}}));
  shell.fails(2, "quantize m.safetensors n.gguf --format q8_0", "compressed-tensors");
  shell.fails(2, "run math.relu --in x=m.safetensors:l.weight", "compressed-tensors");
  CHECK(occurrences(shell.succeeds("tensors m.safetensors"), "compressed-tensors") == 1);

  write_tensors(shell.path() / "m.safetensors",
                {random("l.data", "i8[2,32]"), random("l.scales", "f16[2,32]"),
                 random("l.mins", "f16[2,32]")});
  shell.fails(2, "quantize m.safetensors n.gguf --format q8_0", "'l.data' and 'l.scales'");
  shell.succeeds("quantize m.safetensors n.gguf --format q8_0 --skip 'l.*'");
}

TEST_CASE("quantize keeps what llama.cpp keeps, and what --skip names") {
  const Shell shell;
  const auto check_formats = [&](const std::vector<std::string>& kept,
                                 const std::vector<std::string>& converted,
                                 const std::string& options, const Metadata& metadata = {}) {
    std::vector<NamedTensor> tensors;
    for (const std::string& name : kept) tensors.push_back(random(name, "f32[2,32]"));
    for (const std::string& name : converted) tensors.push_back(random(name, "f32[2,32]"));
    write_tensors(shell.path() / "m.safetensors", tensors, metadata);
    shell.succeeds("quantize m.safetensors o.safetensors " + options);
    const TensorFile file(shell.path() / "o.safetensors");
    for (size_t i = 0; i < tensors.size(); ++i) {
      CAPTURE(tensors[i].name);
      CHECK(testing::same_bytes(file.read(tensors[i].name), tensors[i].tensor) ==
            (i < kept.size()));
    }
  };
  for (const std::string options : {"--format q4_0", "--format f16"}) {
    check_formats({"blk.0.ffn_gate_inp.weight",
                   "model.layers.0.block_sparse_moe.gate.weight",
                   "model.layers.0.mlp.gate.weight",
                   "model.layers.0.mlp.router.weight",
                   "model.layers.0.mlp.shared_expert_gate.weight",
                   "position_embd.weight",
                   "wpe.weight",
                   "bert.embeddings.position_embeddings.weight",
                   "model.decoder.embed_positions.weight",
                   "token_types.weight",
                   "embeddings.token_type_embeddings.weight",
                   "blk.0.attn_q_norm.weight",
                   "blk.0.ssm_conv1d.weight",
                   "blk.0.ssm_a",
                   "backbone.layers.0.mixer.A_log",
                   "blk.0.time_mix_w1.weight",
                   "model.layers.0.attention.w1",
                   "enc.blk.0.attn_rel_b.weight",
                   "blk.0.altup_router.weight",
                   "v.patch_embd.weight"},
                  {"token_embd.weight", "lm_head.weight", "blk.0.ffn_gate.weight",
                   "blk.0.ffn_gate_exps.weight", "model.layers.0.mlp.gate_proj.weight",
                   "model.layers.0.mlp.experts.gate_up_proj",
                   "model.layers.0.block_sparse_moe.experts.0.w1.weight",
                   "rwkv.blocks.0.attention.gate.weight",
                   "blocks.0.norm_attn_norm.attn.Wqkv.weight", "blk.0.attn_k_b.weight"},
                  options);
  }
  check_formats({"blk.0.attn_k_b.weight", "blk.0.table"}, {"blk.0.attn_q.weight"}, "--format q4_0",
                {{"general.architecture", "glm5-next"s}});
  check_formats({"a.up.weight", "b.up.weight", "c"}, {"a.down.weight"},
                "--format q4_0 --skip '*.up.*' --skip c");
  shell.fails(2, "quantize m.safetensors o.gguf --format q4_0 --skip up", "matches no tensor");

  write_tensors(shell.path() / "m.safetensors", {random("conv", "f32[4,32,1,1]")});
  CHECK(occurrences(shell.succeeds("quantize m.safetensors o.gguf --format q4_0"),
                    "kept: a convolution's weights") == 1);
}

TEST_CASE("quantize and --as refuse what the format would spoil") {
  const Shell shell;
  const auto save = [&](double value, double others = 0.5) {
    std::vector values(512, others);
    values[300] = value;
    write_tensors(shell.path() / "m.safetensors", {filled("w", "f32[2,256]", values)});
  };
  const std::string quantize = "quantize m.safetensors o.safetensors --format ";
  const std::string run = "run quant.dequantize --device reference --in x=m.safetensors --as x=";
  for (const auto& [format, within, beyond] :
       std::vector<std::tuple<std::string, double, double>>{{"f16", 65504, 1e6},
                                                            {"bf16", 1e38, 3.4e38},
                                                            {"q4_0", 5e5, 1e6},
                                                            {"q4_1", 9e5, -1e5},
                                                            {"q8_0", 8e6, 1e7},
                                                            {"q2_k", 1e6, 1e7},
                                                            {"q4_k", -1e6, -1e7},
                                                            {"q6_k", 1e8, 1e9},
                                                            {"iq4_nl", 1e6, 1e8},
                                                            {"mlc_q4", 6e4, 1e5},
                                                            {"q4s/b32/f16", 4e5, 1e6},
                                                            {"e2m1/b16/ue4m3", 2600, 4000},
                                                            {"e4m3/none/native", 448, 500},
                                                            {"q4s/none", 7, -8}}) {
    CAPTURE(format);
    save(within);
    shell.succeeds(quantize + format);
    save(beyond);
    shell.fails(2, quantize + format, "tensor 'w': it holds");
  }
  for (const double value : {double{NAN}, -HUGE_VAL}) {
    save(value);
    for (const std::string format : {"q8_0", "q4_k", "mxfp4", "e4m3/row"})
      shell.fails(2, quantize + format, "tensor 'w': it holds");
    shell.fails(2, run + "q8_0", "--as x: it holds");
  }
  shell.succeeds(quantize + "f16");
  CHECK(TensorFile(shell.path() / "o.safetensors").read().values()[300] == -HUGE_VAL);
  save(1e6);
  shell.fails(2, run + "q4_0", "1000000, which overflows q4_0");
  shell.fails(2, "run tensor.transpose --in x=m.safetensors --as x=i8 --device reference",
              "overflows i8");
  save(1e-9, 1e-10);
  shell.fails(2, quantize + "q8_0", "all zeros");
}

TEST_CASE("quantize joins the parts of a split GGUF model") {
  const Shell shell;
  for (const uint16_t part : {0, 1}) {
    write_tensors(shell.path() / ("m-0000" + std::to_string(part + 1) + "-of-00002.gguf"),
                  {random(part == 0 ? "a" : "b", "f32[2,32]")},
                  {{"split.no", part}, {"split.count", uint16_t{2}}, {"split.tensors.count", 2}});
  }
  const std::string first = "quantize --format q8_0 m-00001-of-00002.gguf ";
  shell.succeeds(first + "o.gguf");
  const TensorFile joined(shell.path() / "o.gguf");
  CHECK(testing::listing(joined) == std::vector{"a q8_0[2,32]"s, "b q8_0[2,32]"s});
  CHECK(find_value(joined.metadata(), "split.count") == nullptr);
  shell.fails(2, first + "m-00002-of-00002.gguf", "which this command reads");
  shell.fails(2, "quantize --format q8_0 m-00002-of-00002.gguf o.gguf", "Give the first");
  std::filesystem::remove(shell.path() / "m-00002-of-00002.gguf");
  shell.fails(2, first + "o.gguf", "part 2 of the split model");
}
