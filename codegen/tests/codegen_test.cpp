#include "heddle/codegen/codegen.hpp"

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <locale>

#include "heddle/codegen/detail/toolchain.hpp"
#include "testing/every_op.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::check_error;
using testing::occurrences;

namespace {

std::string source_for(const Program& program, std::string_view target) {
  return to_source(legalise(program, find_target(target)));
}

/// out[i] = function(in[i])
Program map_program(Scalar from, Scalar to, const std::function<Expr(Expr)>& function) {
  Builder b("map");
  const Memory in = b.input("in", from, 64).aligned(256);
  b.output("out", to, 64).aligned(256).store(b.local_index(), function(in.load(b.local_index())));
  return b.finish();
}

void check_compiles(const Program& program, const Target& target) {
  INFO(target.name);
  const LegalProgram legal = legalise(program, target);
  const std::string source = to_source(legal);
  INFO(source);
  if (target.api == Api::vulkan) {
    CHECK(occurrences(disassemble_spirv(compile_glsl(source)), "OpEntryPoint GLCompute") == 1);
  } else if (!detail::why_no_nvrtc().empty()) {
    testing::skip(detail::why_no_nvrtc());
  } else {
    const CudaBinary binary = compile_cuda(source, target.cuda_arch);
    CHECK(occurrences(binary.ptx, ".entry " + entry_point(legal) + "(") == 1);
    CHECK(binary.cubin.starts_with("\177ELF"));
  }
}

}  // namespace

TEST_CASE("every opcode compiles for every target") {
  for (const Target& target : known_targets()) check_compiles(testing::every_op_program(), target);
}

TEST_CASE("any name compiles and runs") {
  const std::vector<std::string> names = {"int",      "input",     "gl_x",
                                          "gl",       "threadIdx", "a.b",
                                          "a_b",      "größe",     "*/ x\n#error y \\",
                                          "",         "2",         "main",
                                          "__FILE__", "t1",        "GL_core_profile"};
  Builder b("double", Workgroup{1});
  std::vector<testing::Words> buffers;
  for (const std::string& name : names) {
    b.region(name, [&] { b.output(name, u32, 1).store(0, (b.param(name) + 1).named(name)); });
    buffers.emplace_back(1);
  }
  const Program program = b.finish();
  CHECK(parse_program(to_text(program)) == program);
  check_compiles(program, find_target("sm_80"));

  // The portable target has room for these parameters only if no buffer is misaligned.
  Program aligned = program;
  for (BufferDecl& buffer : aligned.buffers) buffer.alignment = 256;
  std::vector<Argument> arguments;
  for (uint32_t i = 0; i < names.size(); ++i) arguments.emplace_back(i);
  testing::on_each_device([&](const Device& device) {
    const auto results = testing::run(device, aligned, buffers, arguments);
    for (uint32_t i = 0; i < names.size(); ++i) CHECK(results[i][0] == i + 1);
  });
}

TEST_CASE("names and regions reach the code") {
  const Program program = map_program(f32, f32, [](Expr x) {
    x.builder().region("nn.gate",
                       [&] { x.builder().region("square", [&] { x = (x * x).named("energy"); }); });
    return x + 1;
  });
  for (const char* target : {"portable", "sm_80"}) {
    const std::string source = source_for(program, target);
    INFO(source);
    CHECK(occurrences(source, "// nn.gate/square\n  float energy_ = t1 * t1;") == 1);
    CHECK(occurrences(source, "] = energy_ + 1.0f;") == 1);
  }
}

TEST_CASE("a decimal-comma locale changes no byte") {
  const Program program = map_program(f32, f32, [](Expr x) { return x * 0.5 + 1000; });
  const auto all_text = [&] {
    return source_for(program, "portable") + source_for(program, "sm_80") +
           to_text(parse_program(to_text(program)));
  };
  const std::string plain = all_text();
  CHECK(occurrences(plain, ", 0.5f, 1000.0f)") == 1);
  CHECK(occurrences(plain, "* 0.5f) + 1000.0f") == 1);

  struct Comma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const testing::TemporaryFolder folder;
  const std::string definition = folder.write(
      "source",
      "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
  const std::string command = "localedef -c -i " + definition + " " +
                              (folder.path() / "comma").string() + " >/dev/null 2>&1";
  // NOLINTNEXTLINE(bugprone-command-processor): few machines have such a locale, so one is made.
  const bool ran = std::system(command.c_str()) != -1;
  setenv("LOCPATH", folder.path().c_str(), 1);
  const std::locale previous = std::locale::global(std::locale(std::locale::classic(), new Comma));
  if (!ran || std::setlocale(LC_NUMERIC, "comma") == nullptr)
    testing::skip("localedef could not make a decimal-comma C locale");
  const std::string under_comma = all_text();
  std::locale::global(previous);
  unsetenv("LOCPATH");
  CHECK(under_comma == plain);
}

TEST_CASE("a signed remainder never reaches the driver") {
  const Program program = map_program(i32, i32, [](Expr x) { return x % 768 + -7 % x; });
  const std::string spirv = disassemble_spirv(compile_glsl(source_for(program, "portable")));
  CHECK(occurrences(spirv, "OpUMod") == 2);
  CHECK(occurrences(spirv, "OpSMod") + occurrences(spirv, "OpSRem") == 0);
}

TEST_CASE("guards go where ranges prove them idle") {
  const std::string guarded =
      source_for(map_program(u32, u32, [](Expr x) { return (5 / x) << x; }), "sm_80");
  CHECK(occurrences(guarded, "max(") == 1);
  CHECK(occurrences(guarded, "& 31u") == 1);
  const std::string bare = source_for(
      map_program(u32, u32, [](Expr x) { return (5 / (x % 9 + 1)) << (x % 9); }), "sm_80");
  CHECK(occurrences(bare, "max(") + occurrences(bare, "& 31u") + occurrences(bare, "?") == 0);
}

TEST_CASE("SPIR-V keeps its float controls, and none of GLSL's variables") {
  const Program program = map_program(f32, f32, [](Expr x) { return (x * 3 + 1).named("y") * x; });
  const LegalProgram legal = legalise(program, Target{.f32_keeps_specials = true});
  const std::string spirv = disassemble_spirv(compile_glsl(to_source(legal)));
  CHECK(occurrences(spirv, "SPV_KHR_float_controls") == 1);
  CHECK(occurrences(spirv, "OpVariable %_ptr_Function") == 0);
  CHECK(occurrences(spirv, " Fma ") == 1);
  CHECK(occurrences(spirv, "NoContraction") == 2);
}

TEST_CASE("a card is given no divisor past Vulkan's range") {
  const auto over = [](float divisor) {
    return source_for(map_program(f32, f32, [&](Expr x) { return x / divisor; }), "rdna2");
  };
  CHECK(occurrences(over(3), " / 3.0f") == 1);
  CHECK(occurrences(over(0x1p127F), "* 0.25f) / 4.25") == 1);
}

TEST_CASE("what a target lacks is emulated, and said") {
  const Program program =
      map_program(f32, f16, [](Expr x) { return cast(f16, reduce_add(x, 32)); });
  CHECK(legalise(program, find_target("rdna3")).emulated.empty());
  const std::string source = source_for(program, "portable");
  for (const char* what : {"Emulated: subgroup operations", "Emulated: 8- and 16-bit stores",
                           "Emulated: f16 conversions"})
    CHECK(occurrences(source, what) == 1);
  const std::string spirv = disassemble_spirv(compile_glsl(source));
  CHECK(occurrences(spirv, "OpCapability") == 1);
  CHECK(occurrences(spirv, "OpExtension") == 0);
}

TEST_CASE("a program past a target's limit is refused, with both numbers") {
  Builder wide("wide", Workgroup{256});
  check_error([&] { legalise(wide.finish(), Target{}); },
              {"256 invocations", "portable allows 128"}, ErrorKind::unsupported);
  Builder large("large");
  large.shared("tile", f32, 5000).store(0, 1);
  check_error([&] { legalise(large.finish(), Target{}); },
              {"20000 bytes of workgroup memory", "16384"}, ErrorKind::unsupported);
}

TEST_CASE("a compiler's complaint is passed on") {
  check_error([] { compile_glsl("#version 450\nvoid main() { nonsense; }"); }, {"nonsense"},
              ErrorKind::toolchain);
  if (!detail::why_no_nvrtc().empty()) return testing::skip(detail::why_no_nvrtc());
  check_error([] { compile_cuda("__global__ void k() { nonsense; }", "sm_80"); }, {"nonsense"},
              ErrorKind::toolchain);
}

TEST_CASE("an extension that the compiler lacks is named") {
  check_error(
      [] { compile_glsl("#version 450\n#extension GL_KHR_later : require\nlater<int> x;"); },
      {"needs the GLSL extension GL_KHR_later, which shaderc 20"}, ErrorKind::toolchain);
}

TEST_CASE("an emulated subgroup operation that only some may reach is refused") {
  const auto under = [](const std::function<Expr(Expr)>& condition) {
    return map_program(u32, u32, [&](Expr x) {
      const Var sum = x.builder().var(0);
      const Var again = x.builder().var(true);
      x.builder().while_([&] { return again.get(); },
                         [&] {
                           sum.set(sum.get() + reduce_add(x, 32));
                           again.set(condition(x));
                         });
      return sum.get();
    });
  };
  const Program divergent = under([](Expr x) { return x > 1; });
  check_error([&] { legalise(divergent, Target{}); }, {"reduce_add", "whole workgroup"},
              ErrorKind::unsupported);
  CHECK_NOTHROW(legalise(divergent, find_target("rdna3")));
  CHECK_NOTHROW(
      legalise(under([](Expr x) { return reduce_max(x, 64) > x.builder().param("n"); }), Target{}));
}

TEST_CASE("two views of one written binding are marked as aliased") {
  Builder b("views", Workgroup{1});
  const Memory data = b.storage("data", Access::read_write, f32, 8).aligned(256);
  data.store(1, 2);
  data.store(4, data.load(0, 4));
  CHECK(occurrences(disassemble_spirv(compile_glsl(source_for(b.finish(), "portable"))),
                    " Aliased") >= 2);
}

TEST_CASE("a guarded index past an array, and bytes stored beside signed atomics, compile") {
  const Program program = map_program(u32, i32, [](Expr x) {
    Builder& b = x.builder();
    const Memory cells = b.shared("cells", i32, 4);
    for (uint32_t i = 0; i < 5; ++i) b.if_(i < x, [&] { cells.store(i, 1); });
    cells.store_bytes(x, cast(u8, x), 1);
    return cells.atomic(Atomic::min, 0, -1);
  });
  for (const char* target : {"portable", "sm_80"}) check_compiles(program, find_target(target));
}

TEST_CASE("a GLSL workgroup array leaves the next one aligned for matrix loads") {
  Builder b("kernel");
  const Memory flag = b.shared("flag", u32, 1);
  flag.store(0, 1);
  b.output("out", u32, 1).store(0, flag.load(0));
  CHECK(testing::occurrences(to_source(legalise(b.finish(), find_target("rdna3"))),
                             "shared uint flag_[4];") == 1);
}
