// A layer that is saved in parts is read as one weight, or refused by its layout's name.
#include <cmath>

#include "file_bytes.hpp"
#include "testing/support.hpp"

using namespace heddle;
using namespace std::string_literals;
using testing::Array;
using testing::bytes_of;
using testing::check_error;
using testing::listing;
using testing::safetensors_of;
using testing::TemporaryFolder;

namespace {

using Values = std::vector<double>;

/// 448 and −224.
const Array kCodes = {"l.weight", "F8_E4M3", {1, 2}, "\x7e\xf6"};
const Array kScale = {"l.weight_scale", "F32", {}, bytes_of(0x1p-9F)};
const Values kScaled = {0.875, -0.4375};

/// With `settings`, if there are any, as its `quantization_config`.
TensorFile saved(const std::vector<Array>& arrays, const std::string& settings = "") {
  const TemporaryFolder folder;
  if (!settings.empty())
    folder.write("config.json", R"({"quantization_config":{)" + settings + "}}");
  return TensorFile(folder.write("m.safetensors", safetensors_of(arrays)));
}

Array ones(const std::vector<int64_t>& shape) {
  Array array{"l.weight", "F8_E4M3", shape};
  array.bytes.assign(array.count(), '\x38');
  return array;
}

/// 1, 2, 3, …
Array counting(const std::string& name, const std::vector<int64_t>& shape) {
  Array array{name, "F32", shape};
  for (int64_t i = 1; i <= array.count(); ++i) array.bytes += bytes_of(float(i));
  return array;
}

/// An [8,8] layer of one group, with codes of 5 and scales of 1.
std::vector<Array> gptq(uint32_t zeros) {
  Array scales{"l.scales", "F16", {1, 8}};
  for (int row = 0; row < 8; ++row) scales.bytes += bytes_of(uint16_t{0x3c00});
  return {{"l.qweight", "I32", {1, 8}, std::string(32, '\x55')},
          {"l.qzeros", "I32", {1, 1}, bytes_of(zeros)},
          scales};
}

Values zeros_of(const TensorFile& file) {
  const Values values = file.read("l").values();
  Values zeros;
  for (size_t row = 0; row < 8; ++row) zeros.push_back(5 - values.at(8 * row));
  return zeros;
}

}  // namespace

TEST_CASE("fp8 is multiplied by the scale beside it, under each of its names") {
  for (const std::string name :
       {"weight_scale", "weight_scale_inv", "scale_weight", "qscale_weight", "scale"}) {
    CAPTURE(name);
    const TensorFile file =
        saved({kCodes, {"l." + name, "F32", {1}, kScale.bytes}, {"l.input_scale", "F32", {}}});
    CHECK(listing(file) == std::vector{"l.weight e4m3/native[1,2]"s, "l.input_scale f32[]"s});
    CHECK(file.read("l.weight").values() == kScaled);
    CHECK(file.read("l." + name).values() == Values{0x1p-9});
    CHECK(file.read("l.weight.codes").values() == Values{448, -224});
  }
  for (const Array& scale :
       {Array{kScale.name, "BF16", {1, 1}, bytes_of(uint16_t{0x3b00})},
        Array{kScale.name, "F16", {1}, bytes_of(uint16_t{0x1800})},
        Array{kScale.name, "F64", {}, bytes_of(0x1p-9)},
        Array{kScale.name, "F8_E8M0", {1, 1}, "\x76"}, Array{kScale.name, "U8", {1, 1}, "\x76"}})
    CHECK(saved({kCodes, scale}).read().values() == kScaled);
}

TEST_CASE("the shape of the scales says what shares one") {
  const auto values = [](const std::vector<int64_t>& codes, const std::vector<int64_t>& scales) {
    return saved({ones(codes), counting("l.weight_scale", scales)}).read().values();
  };
  CHECK(values({2, 2}, {2}) == Values{1, 1, 2, 2});
  CHECK(values({2, 2}, {2, 1}) == Values{1, 1, 2, 2});
  CHECK(values({2, 2}, {1, 2}) == Values{1, 2, 1, 2});
  CHECK(values({2, 4}, {2, 2}) == Values{1, 1, 2, 2, 3, 3, 4, 4});
  CHECK(values({2, 4}, {1, 1, 2, 1}) == Values{1, 1, 2, 2, 1, 1, 2, 2});
  CHECK(values({2, 2, 2}, {2}) == Values{1, 1, 1, 1, 2, 2, 2, 2});
  CHECK(values({2, 2, 2}, {2, 1, 2}) == Values{1, 2, 1, 2, 3, 4, 3, 4});
  check_error([&] { values({2, 4}, {3, 1}); }, {"'l.weight_scale' are [3,1]"});
  check_error([&] { values({2, 2, 2}, {3, 1, 1}); }, {"[3,1,1]"});
}

TEST_CASE("blocks are 128 by 128 unless they are configured, and the last may be short") {
  const auto check_blocks = [](int64_t rows, int64_t columns, int64_t height, int64_t width,
                               const std::string& settings = "") {
    const int64_t across = (columns + width - 1) / width;
    const Array scales = counting("l.weight_scale_inv", {(rows + height - 1) / height, across});
    Values expected;
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t block = i / columns / height * across + i % columns / width;
      expected.push_back(double(1 + block));
    }
    CHECK((saved({ones({rows, columns}), scales}, settings).read().values() == expected));
  };
  check_blocks(256, 128, 128, 128);
  check_blocks(130, 258, 128, 128);
  check_blocks(3, 200, 128, 128);
  check_blocks(130, 200, 100, 192, R"("quant_method":"fp8","weight_block_size":[100,192])");
  check_blocks(9, 9, 7, 5, R"("config_groups":{"g":{"weights":{"block_structure":[7,5]}}})");
  const std::vector unfit = {ones({8, 8}), counting("l.weight_scale_inv", {2, 2})};
  check_error([&] { saved(unfit, R"("weight_block_size":[128,128])").read(); }, {"128x128"});
}

TEST_CASE("int8 is multiplied by its scales, unless it has zero points") {
  const Array codes = {"l.weight", "I8", {2, 1}, "\x80\x7f"};
  const Array scales = counting("l.weight_scale", {2, 1});
  Array zeros = {"l.weight_zero_point", "I8", {2, 1}};
  CHECK(saved({codes, scales}).read().values() == Values{-128, 254});
  CHECK(saved({codes, scales, zeros}).read().values() == Values{-128, 254});
  zeros.bytes = "\1\2";
  check_error([&] { saved({codes, scales, zeros}).read(); }, {"compressed-tensors", "zero_point"});
}

TEST_CASE("a layout that is malformed, or that heddle does not read, is refused by its name") {
  struct Layout {
    std::string name;
    std::vector<Array> parts;
    std::string settings = {};
  };
  const auto part = [](const std::string& name, const char* dtype = "F16") {
    return Array{"l." + name, dtype, {2, 32}};
  };
  for (Layout layout : std::vector<Layout>{
           {"compressed-tensors",
            {part("weight_packed", "I32"), part("weight_scale"), part("weight_shape", "I64")}},
           {"sparse bitmask", {part("compressed"), part("bitmask", "U8"), part("row_offsets")}},
           {"bitsandbytes",
            {part("weight", "BF16"), part("weight.absmax"), part("weight.quant_map"),
             part("weight.quant_state.bitsandbytes__nf4", "U8")}},
           {"bitsandbytes", {part("weight", "I8"), part("SCB"), part("weight_format", "U8")}},
           {"MLX", {part("weight", "U32"), part("scales"), part("biases")}},
           {"NVFP4",
            {part("weight", "U8"), part("weight_scale", "F8_E4M3"), part("weight_scale_2")}},
           {"SmoothQuant", {part("weight", "I8"), part("weight_scale"), part("pre_quant_scale")}},
           {"BitNet", {part("weight", "U8"), part("weight_scale")}},
           {"mxfp4", {part("experts_blocks", "U8"), part("experts_scales", "U8")}},
           {"mxfp4", {part("mlp1_weight.blocks", "U8"), part("mlp1_weight.scales", "U8")}},
           {"HQQ", {part("W_q", "U8"), part("scale"), part("zero"), part("nbits", "I32")}},
           {"quanto", {part("weight._data", "F8_E4M3"), part("weight._scale")}},
           {"quanto",
            {part("weight._data._data", "U8"), part("weight._scale"), part("weight._shift")}},
           {"EXL2", {part("q_weight", "I32"), part("q_scale", "I32"), part("q_invperm", "I32")}},
           {"Marlin", {part("B", "I32"), part("s")}},
           {"Marlin", {part("qweight", "I32"), part("scales")}},
           {"'marlin'", gptq(0), R"("is_marlin_format":true)"},
           {"GEMV",
            {{"l.qweight", "I32", {32, 16}},
             {"l.qzeros", "I32", {32, 1}},
             {"l.scales", "F16", {32, 8}}}},
           {"GEMV", {part("qweight", "I16"), part("qzeros"), part("scales")}},
           {"GEMV", gptq(0), R"("quant_method":"awq","version":"gemv")"},
           {"torchao", {part("_weight_qdata", "F8_E4M3"), part("_weight_scale")}},
           {"AQLM", {part("codes", "I16"), part("codebooks"), part("scales")}},
           {"fp4 codes", {part("weight", "I8"), {"l.scale", "F8_E8M0", {2, 2}}}},
           {"GPTQModel's fp8", {kCodes, kScale}, R"("weight_scale_semantics":"inverse")"},
           {"transform_config", {kCodes, kScale}, R"("transform_config":{"config_groups":1})"},
           {"'novel'", {kCodes, kScale}, R"("quant_method":"novel")"},
           {"'novel'", gptq(0), R"("quant_method":"novel")"},
           {"'novel'", {part("packed", "U8")}, R"("quant_method":"novel")"},
           {"'novel'", {part("weight"), part("row_scales")}, R"("quant_method":"novel")"},
           {"'novel'", {{"l.data", "U8", {64}}}, R"("quant_method":"novel")"},
           {"no scales", {kCodes}, R"("quant_method":"fp8")"},
           {"l.weight_offsets", {part("weight", "U8"), part("weight_offsets")}},
           {"l.weight_scale_2", {kCodes, kScale, part("weight_scale_2")}},
       }) {
    CAPTURE(layout.name, layout.parts[0].name);
    layout.parts.insert(layout.parts.end(), {part("bias"), part("norm.weight")});
    const TensorFile file = saved(layout.parts, layout.settings);
    REQUIRE(file.entries().size() == 3);
    CHECK(!file.entries()[0].element);
    check_error([&] { file.read(file.entries()[0].name); }, {layout.name});
    CHECK(file.read("l.bias").type() == file.read("l.norm.weight").type());
  }
}

TEST_CASE("a layer's parts may lie in two shards, whichever file is opened") {
  const TemporaryFolder folder;
  const auto first = folder.write("a.safetensors", safetensors_of({kCodes}));
  const auto second = folder.write("b.safetensors", safetensors_of({kScale, {"x", "F32", {}}}));
  folder.write("model.safetensors.index.json",
               R"({"metadata":{"loss":NaN},"weight_map":{"l.weight":"a.safetensors",
                   "l.weight_scale":"b.safetensors","x":"b.safetensors"}})");
  for (const auto& path : {folder.path(), first, second})
    CHECK(TensorFile(path).read("l.weight").values() == kScaled);
  CHECK(TensorFile(first).entries().size() == 1);
  std::filesystem::remove(second);
  check_error([&] { TensorFile(first).read(); }, {"'l.weight_scale' is in shard b.safetensors"});
}

TEST_CASE("heddle's own files stay whole beside any configuration") {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"quantization_config":{"quant_method":"novel"}})");
  std::vector<NamedTensor> tensors;
  for (const auto& [name, type] :
       std::vector<std::pair<std::string, std::string>>{{"a.weight", "q4a/b16/f16[2,32]"},
                                                        {"a.scales", "f16[2,2]"},
                                                        {"b.weight", "q8_0[2,32]"},
                                                        {"b.weight_scale", "f32[1]"},
                                                        {"c.weight", "e4m3/none/native[2,2]"},
                                                        {"d.weight", "f16[2,2]"},
                                                        {"e", "gptq4/b8[8,8]"},
                                                        {"k", "i8[2,2]"},
                                                        {"k_scale", "f32[1]"}})
    tensors.push_back({name, HostTensor::random(parse_type(type), 1)});
  write_tensors(folder.path() / "m.safetensors", tensors);
  const TensorFile file(folder.path());
  CHECK(file.entries().size() == tensors.size());
  for (const auto& [name, tensor] : tensors) CHECK(testing::same_bytes(file.read(name), tensor));
}

TEST_CASE("fp8 codes that heddle copied are multiplied by the scale copied with them") {
  const TemporaryFolder folder;
  const TensorFile parts = saved({kCodes, kScale});
  write_tensors(folder.path() / "m.safetensors", {{"l.weight", parts.read("l.weight.codes")},
                                                  {kScale.name, parts.read(kScale.name)}});
  CHECK(TensorFile(folder.path()).read().values() == kScaled);
}

TEST_CASE("AutoRound's packing_format gives GPTQ's version, and so do symmetric zeros") {
  const auto zero = [](uint32_t word, const std::string& settings) {
    return zeros_of(saved(gptq(word), settings))[0];
  };
  const std::string packing = R"("quant_method":"auto-round","packing_format":)";
  CHECK(zero(0x88888888, packing + R"("auto_round")") == 8);
  CHECK(zero(0x33333333, packing + R"("auto_round:gptqmodel")") == 3);
  CHECK(zero(0x88888888, packing + R"("auto_round:auto_gptq")") == 9);
  check_error([&] { zero(0, packing + R"("auto_round:other")"); }, {"'auto_round:other'"});
  CHECK(zero(0x88888888, "") == 8);
  CHECK(zero(0x77777777, "") == 8);
  CHECK(zero(0x88888888, R"("quant_method":"gptq")") == 9);
}

TEST_CASE("a zero of 0 in GPTQ's first version is read as its packer meant it") {
  CHECK(zeros_of(saved(gptq(0x55555550U - 0x11111111U))) == Values{0, 5, 5, 5, 5, 5, 5, 5});
  CHECK(zeros_of(saved(gptq(0x30001002U - 0x11111111U))) == Values{2, 0, 0, 1, 0, 0, 0, 3});
  // AutoGPTQ ORs in −1. Only the configuration tells that from a 0 followed by ones.
  const TensorFile overwritten = saved(gptq(0xfffff421));
  CHECK(zeros_of(overwritten) == Values{2, 3, 5, 0, 0, 0, 0, 0});
  CHECK(testing::occurrences(overwritten.entry("l").note, "AutoGPTQ") == 1);
  CHECK(zeros_of(saved(gptq(0xfffff421), R"("meta":{"quantizer":["gptqmodel:2.2.0"]})")) ==
        Values{2, 3, 5, 0, 1, 1, 1, 1});
}

TEST_CASE("a g_idx that names no group is refused") {
  std::vector<Array> arrays = gptq(0);
  arrays.push_back({"l.g_idx", "I32", {8}, bytes_of(0, 0, 0, 1, 0, 0, 0, 0)});
  check_error([&] { saved(arrays).read(); }, {"column 3 in group 1"});
}

TEST_CASE("a configuration is JSON as Python writes it, and a fault in it is placed") {
  const std::string others = R"("limit":[0.0,Infinity,-Infinity,{"a":NaN}],)";
  CHECK(zeros_of(saved(gptq(0), others + R"("checkpoint_format":"gptq_v2")"))[0] == 0);
  check_error([] { saved(gptq(0), "\n \"bits\":4,").read(); },
              {"config.json", "line 2, column 11"});
  const TemporaryFolder folder;
  folder.write("config.json", "\xef\xbb\xbf{\"quantization_config\":{\"format\":\"gptq_v2\"}}\r\n");
  CHECK(zeros_of(TensorFile(folder.write("m.safetensors", safetensors_of(gptq(0)))))[0] == 0);
}

TEST_CASE("an f64 that does not fit f32 is refused") {
  check_error([] { saved({{"x", "F64", {2}, bytes_of(1.0, 1e39)}}).read(); }, {"element 1", "f32"});
  CHECK(saved({{"x", "F64", {1}, bytes_of(-HUGE_VAL)}}).read().values() == Values{-HUGE_VAL});
}

TEST_CASE("experts that are stored one by one are read as their stack, in their own format") {
  std::vector<Array> arrays;
  for (const int expert : {1, 0}) {
    const std::string name = "mlp.experts." + std::to_string(expert) + ".up.weight";
    arrays.push_back({name, "F8_E4M3", {2, 1}, kCodes.bytes});
    arrays.push_back({name + "_scale", "F32", {}, bytes_of(float(expert + 1))});
  }
  const HostTensor stack = saved(arrays).read("mlp.experts.up.weight");
  CHECK(to_string(stack.type()) == "e4m3/row/native[2,2,1]");
  CHECK(stack.values() == Values{448, -224, 896, -448});
  arrays.resize(2);
  check_error([&] { saved(arrays).read("mlp.experts.up.weight"); }, {"expert 0 is missing"});
  arrays.push_back({"mlp.experts.0.up.weight", "F32", {2, 1}});
  check_error([&] { saved(arrays).read("mlp.experts.up.weight"); }, {"f32[2,1]", "e4m3"});
}

TEST_CASE("NVFP4 is multiplied by both of its scales") {
  const Array scales = {"l.weight_scale", "F8_E4M3", {1, 1}, "\x3c"};  // 1.5
  // The codes of 1 and of -6.
  const std::string codes(8, '\xf2');
  const auto first_two = [&](const char* name, const char* second) {
    Values values =
        saved({{name, "U8", {1, 8}, codes}, scales, {second, "F32", {}, bytes_of(4.0F)}})
            .read("l.weight")
            .values();
    values.resize(2);
    return values;
  };
  CHECK(first_two("l.weight", "l.weight_scale_2") == Values{6, -36});
  CHECK(first_two("l.weight_packed", "l.weight_global_scale") == Values{0.375, -2.25});
  check_error(
      [&] {
        saved({{"l.weight", "U8", {1, 8}},
               scales,
               {"l.weight_scale_2", "F32", {}},
               {"l.pre_quant_scale", "F32", {16}}})
            .read("l.weight");
      },
      {"ModelOpt", "pre_quant_scale"});
}

TEST_CASE("one shard has no stack of experts, as it may lack the last of them") {
  const TemporaryFolder folder;
  const auto shard =
      folder.write("a.safetensors", safetensors_of({counting("experts.0.w", {1, 2})}));
  folder.write("b.safetensors", safetensors_of({counting("experts.1.w", {1, 2})}));
  folder.write("m.safetensors.index.json",
               R"({"weight_map":{"experts.0.w":"a.safetensors","experts.1.w":"b.safetensors"}})");
  CHECK(TensorFile(shard.parent_path()).read("experts.w").values() == Values{1, 2, 1, 2});
  check_error([&] { TensorFile(shard).read("experts.w"); }, {"other shards"});
}

TEST_CASE("a packed layer that is no matrix is refused, and the rest are usable") {
  const TensorFile file = saved({{"l.weight_packed", "I32", {4}},
                                 {"l.weight_scale", "F32", {1}},
                                 {"l.weight_shape", "I64", {2}},
                                 {"l.weight_zero_point", "I32", {1}},
                                 counting("b", {1})});
  check_error([&] { file.read("l.weight"); }, {"compressed-tensors", "has no rows"});
  CHECK(file.read("b").values() == Values{1});
}
