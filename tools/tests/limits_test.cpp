// Past each limit of the docs, the command refuses within a cap on its memory and its CPU time.
#include <fmt/format.h>

#include "shell.hpp"
#include "tensor/tests/file_bytes.hpp"

namespace heddle::testing {
namespace {

using namespace std::string_literals;

class CappedShell : public Shell {
 public:
  void refuses(const std::string& arguments, const std::string& message, int status = 2) const {
    fails(status, arguments, message, caps_);
  }

  void refuses_program(const std::string& body, const std::string& message,
                       const std::string& device = "reference", int status = 2,
                       int lanes = 1) const {
    write("p.hd",
          fmt::format("heddle 1\nprogram \"p\" workgroup({}) {{\noutput @y: u32[{}u]\n{}\n}}\n",
                      lanes, lanes, body));
    refuses("run p.hd --device " + device, message, status);
  }

  /// These bytes and then zeros, which take no room on the disk.
  void write_sparse(const std::string& name, const std::string& start, uint64_t size) const {
    std::filesystem::resize_file(write(name, start), size);
  }

 private:
  static std::string caps() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip("the cap on memory: a sanitizer maps terabytes of its own");
    return "ulimit -t 600 &&";
#else
    return "ulimit -t 60 && ulimit -d 1048576 &&";
#endif
  }

  std::string caps_ = caps();
};

/// `{0}` in the pattern counts from 0, and `{1}` from 1.
std::string repeated(size_t count, const std::string& pattern) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += fmt::format(fmt::runtime(pattern), i, i + 1);
  return text;
}

std::string filled(const std::string& name, const std::string& type) {
  return fmt::format("%{0}.at: {1} = each run=1 {{\n%{0}: {1} = yield %{0}.at, 1f\n}}\n", name,
                     type);
}

constexpr const char* kEndless =
    "%v: u32 = var 1u\nwhile {\n%n: u32 = get %v\n%m: u32 = mul %n, 3u\n"
    "set %v, %m\n%go: bool = ne %m, 0u\nbreak_unless %go\n"
    "store @y, local_index, %m\n}";

TEST_CASE("a program that is too large is refused") {
  const CappedShell shell;
  shell.refuses_program(repeated(100'000, "if true {{\n"), "nest at most 256 deep");
  shell.refuses_program("region " + repeated(100'000, "\"r\", "), "nest at most 256 deep");
  shell.refuses_program(repeated(1 << 20, "barrier\n"), "limit of 1048576 nodes");
  shell.refuses_program(repeated(100'000, "input @b{0}: u8[1u]\n"), "limit of 4096 buffers");
  shell.refuses_program(repeated(100'000, "param $p{0}: u32\n"), "limit of 4096 parameters");
  shell.refuses_program(repeated(100'000, "region \"{0}\"\n"), "limit of 16384 regions");
  shell.refuses_program(repeated(1000, "local @l{0}: f32[1048576u]\n"), "65536 bytes of local");
  shell.refuses_program("shared @s: f32[4294967295u]", "a constant from 1 to 1048576");
  shell.refuses_program("", "1 to 1024 invocations", "reference", 2, 1025);
  std::filesystem::create_symlink("/dev/zero", shell.path() / "endless.hd");
  shell.refuses("run endless.hd", "limit of 268435456 bytes");
}

TEST_CASE("fragments that would be written out as too much are refused") {
  const CappedShell shell;
  shell.refuses_program(filled("f", "a<f32,4096x4096>"), "the limit is 16384");
  std::string many;
  for (int i = 0; i < 1000; ++i) many += filled(fmt::format("f{}", i), "a<f32,128x128>");
  shell.refuses_program(many, "limit of 4194304 elements");
  const std::string sums = "accumulator<f32,128x128>";
  shell.refuses_program(filled("a", "a<f32,128x128>") + filled("b", "b<f32,128x128>") +
                            filled("c", sums) +
                            fmt::format("%d: {0} = multiply_add %a, %b, %c\n%v: {0} = var %d\n"
                                        "set %v, %d",
                                        sums),
                        "limit of 1048576 nodes");
}

TEST_CASE("a graph that is too large is refused") {
  const CappedShell shell;
  const auto graph = [&](const std::string& body) {
    shell.write("g.hd", "graph g(v0: f32[4]) -> (v1) {\n" + body + "}\n");
  };
  graph(repeated(1 << 20, "v{1} = math.exp(v{0})\n"));
  shell.refuses("opt g.hd", "limit of 1048576 inputs and results");
  graph("fused {\n" + repeated(129, "v{1} = math.exp(v{0})\n") + "}\n");
  shell.refuses("opt g.hd", "at most 128 nodes");
  graph(repeated(100'000, "fused {{\n"));
  shell.refuses("opt g.hd", "cannot hold another");
}

TEST_CASE("named dimensions cannot make the work exponential") {
  const CappedShell shell;
  shell.write("g.hd",
              "graph g(v0: f32[m], " + repeated(200, "w{0}: f32[n{0}], ") + ") -> (v200) {\n" +
                  repeated(200, "u{0} = math.add(v{0}, w{0})\nv{1} = tensor.concat(u{0}, v{0})\n") +
                  "}");
  shell.refuses("opt g.hd", "limit of 16384 bytes");
  shell.write("g.hd", "graph g(x: f32[" + repeated(7, "a{0}<=5,") + "1], z: f32[" +
                          repeated(7, "b{0}<=5,") + "1]) -> (y) { y = math.add(x, z) }");
  shell.refuses("run g.hd --device reference" + repeated(7, " --set a{0}=1 --set b{0}=1"),
                "262144 combinations of size classes");
}

TEST_CASE("a tensor that is too large is refused before its data is made") {
  const CappedShell shell;
  const std::string run = "run math.relu --device reference --in ";
  shell.refuses(run + "'x=f32[1,1,1,1,1,1,1,1,1]'", "9 axes, and the limit is 8");
  shell.refuses(run + "'x=f32[2147483648]'", "from 0 to 2147483647");
  shell.refuses(run + "'x=f32[2147483647,2147483647]'", "more than 2^48 elements");
  shell.refuses(run + "'x=f32[4194304,4194304]'", "at most 1 TiB");
  shell.refuses(run + "'x=f32[n,500000]' --set n=500000", "and the host has", 3);
  shell.write("g.hd", "graph g(x: q2s[8388608,8388608]) -> (y) { y = math.sum(x) }");
  shell.refuses("run g.hd --device reference", "and the host has", 3);
}

TEST_CASE("a header that is too large is refused") {
  const CappedShell shell;
  constexpr uint64_t kHuge = uint64_t{1} << 31;
  shell.write_sparse("a.npy", "\x93NUMPY\2\0"s + bytes_of(uint32_t{kHuge}), 2 * kHuge);
  shell.refuses("tensors a.npy", "the limit is 1048576");
  shell.write_sparse("a.safetensors", bytes_of(kHuge) + "{", 2 * kHuge);
  shell.refuses("tensors a.safetensors", "the limit is 100000000");
  shell.write_sparse("index.json", "{ \"weight_map\": ", kHuge);
  shell.refuses("tensors index.json", "the limit is 100000000");

  const std::string one_key = "GGUF" + bytes_of(3U, uint64_t{0}, uint64_t{1});
  const std::string key = one_key + bytes_of(uint64_t{1}) + "k";
  for (const std::string& start : {"GGUF" + bytes_of(3U, kHuge / 24, uint64_t{0}),
                                   key + bytes_of(8U, kHuge), key + bytes_of(9U, 8U, kHuge / 8)}) {
    shell.write_sparse("a.gguf", start, 2 * kHuge);
    shell.refuses("tensors a.gguf", "limit of 268435456 bytes");
  }
  shell.write("a.gguf", key + bytes_of(9U) + repeated(100'000, bytes_of(9U, uint64_t{1})));
  shell.refuses("tensors a.gguf", "nested over 32 deep");
  shell.write("a.gguf",
              one_key + bytes_of(uint64_t{17}) + "general.alignment" + bytes_of(4U, 1U << 31));
  shell.refuses("quantize a.gguf b.gguf --format q4_0", "from 1 to 2097152");

  const std::string deep = "{\"a\": " + std::string(30'000'000, '[');
  shell.write("a.safetensors", safetensors(deep, ""));
  shell.write("deep.json", deep);
  for (const std::string arguments : {"tensors a.safetensors", "tensors deep.json",
                                      "run math.exp --device reference --tuning deep.json"})
    shell.refuses(arguments, "more than 64 deep");
}

TEST_CASE("the reference device gives up on what would not end") {
  const CappedShell shell;
  shell.refuses_program("while {\nbreak_unless true\n}", "runaway loop", "reference", 1, 1024);
  shell.refuses_program(repeated(3, "%i{0}: u32 = for 0u, 65536u step=1 {{\n") + "}\n}\n}",
                        "limit of 134217728 steps", "reference", 1, 32);
  shell.refuses_program("grid 65536u, 32768u", "limit of 2^32 invocations");
  shell.refuses_program("grid 4294967295u, 4294967295u, 4294967295u", "4294967295 workgroups",
                        "reference:portable");
  shell.refuses_program("local @l: u32[256u]\n" +
                            repeated(2000, "%v{0}: u32x256 = load @l, 0u\nstore @l, 0u, %v{0}\n"),
                        "the interpreter's limit is 1073741824", "reference", 2, 1024);
  shell.refuses_program(
      "input @x: u32[1u]\nshared @s: u32[1u]\n"
      "while {\nbreak_unless true\ncopy_async @s, @x, 0u, 0u, true length=1\n}",
      "waited for none", "reference", 1);
}

TEST_CASE("the reference device allows more steps for more data") {
  const Shell shell;
  shell.write("p.hd", R"(heddle 1
program "p" workgroup(1024) {
  inout @y: u32[65536u]
  %i: u32 = for 0u, 4200000u step=1 {
  }
})");
  shell.succeeds("run p.hd --device reference");
}

TEST_CASE("the simulator gives up on what would not end") {
  if (!try_open("cuda-sim")) return;
  const CappedShell shell;
  shell.refuses_program(kEndless, "runaway loop", "cuda-sim", 1, 32);
  shell.refuses_program("grid 2147483647u\nstore @y, 0u, 1u", "limit of 2^27 warps", "cuda-sim", 1);
}

}  // namespace
}  // namespace heddle::testing
