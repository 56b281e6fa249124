// Files as people save them, and names as they type them.
#include "heddle/conformance/conformance.hpp"
#include "shell.hpp"
#include "tensor/tests/file_bytes.hpp"

namespace heddle::testing {
namespace {

using namespace std::string_literals;
using nlohmann::json;

constexpr const char* kGraph =
    R"(graph layer(input: f32[m<=8,256], weight: const q4_k[8,256]) -> (result) {
  hidden = nn.linear(input, weight, activation=relu, dtype=f16)
  result = quant.quantize(hidden, format=q8s/row/f16)
}
)";

constexpr const char* kProgram = R"(heddle 1
program "twice" workgroup(4) {
  input @source: u32[4u]
  output @y: u32[4u]
  %loaded: u32 = load @source, local_index
  %sum: u32 = add %loaded, %loaded
  store @y, local_index, %sum
}
)";

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != text.npos);
  for (size_t at = text.find(from); at != text.npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

TEST_CASE("a .hd file means the same however it was saved") {
  const Shell shell;
  for (const std::string clean : {kGraph, kProgram}) {
    const auto meaning = [&](const std::string& text) {
      shell.write("a.hd", text);
      return shell.succeeds(clean == kGraph ? "opt a.hd --pass none" : "emit a.hd --to ir");
    };
    const std::string expected = meaning(clean);
    for (const std::string& saved :
         {replaced(clean, "\n", "\r\n"), "\xef\xbb\xbf" + clean, replaced(clean, " ", "\t"),
          "\n \n" + replaced(clean, "\n", " \n\n\t\n"), clean.substr(0, clean.size() - 1),
          "\xef\xbb\xbf# größe 重み\r\n" + replaced(clean, "\n", "# \"é\" \xe9 {\r\n") + "# end"}) {
      INFO(saved);
      CHECK(meaning(saved) == expected);
    }
  }
  shell.write("LOUD.HD", kProgram);
  CHECK(shell.succeeds("emit LOUD.HD --to ir") == shell.succeeds("emit a.hd --to ir"));
  shell.write("old.hd", replaced(kGraph, "\n", "\r"));
  shell.fails(2, "run old.hd", "end in CR alone");
  shell.write("wide.hd", "\xff\xfeg\0r\0"s);
  shell.fails(2, "run wide.hd", "UTF-16. Save it as UTF-8");
}

TEST_CASE("a type may have blanks, capitals, and NumPy's or PyTorch's names") {
  for (const auto& [typed, meant] :
       Named<std::string>{{"Q4_K[8, 256]", "q4_k[8,256]"},
                          {" float16 [ M <= 8 ,\t3 ] ", "f16[M<=8,3]"},
                          {"BFloat16[]", "bf16[]"},
                          {"uint8[1]", "u8[1]"},
                          {"Q4S / B32 / Float16 / U32: 1[2,32]", "q4s/b32/f16/u32:1[2,32]"},
                          {"GPTQ4/b128/V2[8,128]", "gptq4/b128/v2[8,128]"}}) {
    CHECK(to_string(parse_type(typed)) == meant);
  }
  check_error([] { parse_type("float64[2]"); }, {"no type or format 'float64'"});
  check_error([] { parse_type("Q4_KM[256]"); }, {"'q4_k'"});

  const Shell shell;
  std::string typed = replaced(kGraph, "f32[m<=8,256]", "Float32 [m <= 8, 256]");
  typed = replaced(replaced(typed, "q4_k", "Q4_K"), "dtype=f16", "dtype = float16");
  shell.write("clean.hd", kGraph);
  shell.write("typed.hd", replaced(typed, "q8s/row/f16", "Q8S/Row/FP16"));
  const auto kernels = [&](const std::string& subject) {
    return shell.succeeds("emit " + subject + " --to ir");
  };
  CHECK(kernels("typed.hd") == kernels("clean.hd"));
  CHECK(kernels("math.cast --in 'x=FLOAT32[2, 32]' --as x=Q8_0 --set dtype=Half") ==
        kernels("math.cast --in 'x=q8_0[2,32]' --set dtype=f16"));
}

TEST_CASE("a mistyped name gets the nearest") {
  const Shell shell;
  const auto nearest = [&](const std::string& arguments, const std::string& name) {
    const Shell::Result result = shell.heddle(arguments + " --device reference");
    INFO(arguments << "\n" << result.err);
    CHECK(result.status == 2);
    CHECK(occurrences(result.err, "Did you mean '" + name + "'") +
              occurrences(result.err, "The nearest is '" + name + "'") ==
          1);
  };
  const auto in_file = [&](const char* text, const char* right, const char* wrong,
                           const char* name) {
    shell.write("typo.hd", replaced(text, right, wrong));
    nearest("run typo.hd", name);
  };
  in_file(kGraph, "nn.linear", "nn.liner", "nn.linear");
  in_file(kGraph, "activation=", "activaton=", "activation");
  in_file(kGraph, "=relu", "=ReLU", "relu");
  in_file(kGraph, "(hidden,", "(hiden,", "hidden");
  in_file(kGraph, "(result)", "(resutl)", "result");
  in_file(kProgram, "= load", "= laod", "load");
  in_file(kProgram, "load @source", "load @sorce", "@source");
  in_file(kProgram, "add %loaded", "add %loded", "%loaded");

  shell.write("g.hd", kGraph);
  const HostTensor row = HostTensor::random(parse_type("f32[4]"), 1);
  write_tensors(shell.path() / "m.gguf", {{"blk.0.norm.weight", row}, {"output.weight", row}});
  nearest("run RMS_NORM", "nn.rms_norm");
  nearest("run nn.softmax --set axes=0", "axis");
  nearest("run nn.softmax --in x=m.gguf:blk.0.nrom.weight", "blk.0.norm.weight");
  const std::string norm = "run nn.rms_norm --in 'x=f32[4]' ";
  nearest(norm + "--in 'wieght=f32[4]'", "weight");
  nearest(norm + "--in 'weight=f32[4]' --as wieght=f16", "weight");
  nearest(norm + "--in 'weight=f32[4]' --constant weights", "weight");
  nearest("run g.hd --in 'inptu=f32[1,256]'", "input");
  nearest("run g.hd --set m=1 --out hiden=h.npy", "hidden");
  nearest("run g.hd --set m=1 --pass flash_attention", "flash-attention");
}

TEST_CASE("paths may hold spaces and colons") {
  const Shell shell;
  std::filesystem::create_directory(shell.path() / "my run 12:30");
  const HostTensor x = HostTensor::from_values(parse_type("f32[1,2]"), std::vector{-1.0, 2.0});
  write_tensors(shell.path() / "my run 12:30/a b:c.safetensors", {{"t:0", x}, {"w", x}});
  shell.write("my run 12:30/g: 1.hd",
              "graph g(x: f32[1,2], w: const f32[1,2]) -> (y) { y = nn.linear(x, w) }");
  const auto in_folder = [](const std::string& text) {
    return replaced(text, "~", "my run 12:30");
  };
  const std::string operands =
      " '~/g: 1.hd' --in 'x=~/a b:c.safetensors:t:0' --in 'w=~/a b:c.safetensors:w' ";
  const std::string cache = in_folder("HEDDLE_CACHE_DIR='~/the cache'");
  shell.succeeds(in_folder("run" + operands + "--out 'y=~/y =:1.npy'"), cache);
  CHECK(TensorFile(shell.path() / in_folder("~/y =:1.npy")).read().values() == std::vector{5.0});
  shell.succeeds(in_folder("calibrate" + operands + "--device reference -o '~/r: 1.json'"));
  shell.succeeds(in_folder(
      "opt '~/g: 1.hd' --pass 'quantize:mode=static,calibration=~/r: 1.json' -o '~/q: 1.hd'"));
  shell.succeeds(in_folder("emit '~/q: 1.hd' --to glsl -o '~/out: 1/'"));
  CHECK(!std::filesystem::is_empty(shell.path() / in_folder("~/out: 1")));
  shell.succeeds(in_folder("quantize '~' '~/m: 1.gguf' --format f16"));
  CHECK(listing(TensorFile(shell.path() / in_folder("~/m: 1.gguf"))) ==
        std::vector{"t:0 f16[1,2]"s, "w f16[1,2]"s});
}

TEST_CASE("an index may start with a byte-order mark") {
  const Shell shell;
  write_tensors(shell.path() / "1.safetensors",
                {{"w", HostTensor::random(parse_type("i8[2]"), 1)}});
  const auto index =
      shell.write("i.json", "\xef\xbb\xbf{\"weight_map\": {\"w\": \"1.safetensors\"}}\r\n");
  CHECK(listing(TensorFile(index)) == std::vector{"w i8[2]"s});
}

TEST_CASE("names stay text in code, JSON, JUnit and dot") {
  const std::string name = "*/ \"a\" <&> ?\?/\n#error größe %s\\";
  const std::string quoted = R"("*/ \22a\22 <&> ?\3f/\0a#error größe %s\5c")";
  const Shell shell;
  shell.write("p.hd",
              replaced(replaced(replaced(kProgram, "\"twice\"", quoted), "@y", "@" + quoted),
                       "  store", "  region " + quoted + "\n  print " + quoted + "\n  store"));
  const auto document = [&](const std::string& arguments) {
    return json::parse(shell.succeeds(arguments + " --json"));
  };
  CHECK(document("emit p.hd --to spirv-asm")["kernels"][0]["name"] == name);
  CHECK(document("run p.hd --device reference")["outputs"] == json{{name, "u32[4]"}});
  CHECK(occurrences(shell.heddle("run p.hd --device reference").err, name) == 4);
  if (try_open("cuda-sim")) CHECK(occurrences(shell.succeeds("emit p.hd --to ptx"), ".entry") == 1);

  shell.write("g.hd", replaced(kGraph, "layer", quoted));
  CHECK(document("opt g.hd")["subject"] == name);
  CHECK(shell.succeeds("opt g.hd --to dot")
            .starts_with("digraph \"*/ \\\"a\\\" <&amp;> ?\?/ #error größe %s\\\\\" {\n"));
  shell.write("latin.hd", replaced(kGraph, "layer", R"("gr\f6")"));
  CHECK(document("opt latin.hd")["subject"] == "gr\uFFFD");

  ConformanceReport report;
  report.results = {
      {.op = "größe 重 \U0001F600 <\r\1", .name = "\xf6 \xc0\x80 \xed\xa0\x80 \uFFFF \xe9"}};
  CHECK(occurrences(report.to_junit(),
                    "classname=\"größe 重 \U0001F600 &#60;&#13;?\" name=\"? ?? ??? ??? ? on") == 1);
}

TEST_CASE("quantize copies f64 and i64 whole") {
  const std::string ids = bytes_of(int64_t{1} << 40, int64_t{-1}), reals = bytes_of(0.1, 1e300);
  const Shell shell;
  shell.write("in.safetensors",
              safetensors(R"({"ids": {"dtype": "I64", "shape": [1,2], "data_offsets": [0,16]},
                              "norm": {"dtype": "F64", "shape": [2], "data_offsets": [16,32]},
                              "w": {"dtype": "F64", "shape": [1,1], "data_offsets": [32,40]}})",
                          ids + reals + bytes_of(0.5)));
  const json report =
      json::parse(shell.succeeds("quantize in.safetensors m.gguf --format f32 --json"));
  CHECK(report["tensors"][0]["type"] == "i64[1,2]");
  CHECK(report["tensors"][2]["from"] == "f64[1,1]");
  CHECK(report["bytes_out"] == 36);
  shell.succeeds("quantize m.gguf out.safetensors --format f32");
  const std::string out = detail::read_file(shell.path() / "out.safetensors");
  CHECK(out.ends_with(ids + reals + bytes_of(0.5F)));
  for (const char* part :
       {R"([0,16],"dtype":"I64")", R"([16,32],"dtype":"F64")", R"([32,36],"dtype":"F32")"})
    CHECK(occurrences(out, part) == 1);

  const std::string header = "{'descr': '>i8', 'fortran_order': False, 'shape': (1,)}";
  shell.write("big.npy",
              "\x93NUMPY\1\0"s + bytes_of(uint16_t(header.size())) + header + "\1\2\3\4\5\6\7\10");
  shell.succeeds("quantize big.npy little.npy --format f16");
  const std::string little = detail::read_file(shell.path() / "little.npy");
  CHECK(occurrences(little, "'<i8'") == 1);
  CHECK(little.ends_with("\10\7\6\5\4\3\2\1"));
}

}  // namespace
}  // namespace heddle::testing
