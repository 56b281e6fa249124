#include <cstdlib>
#include <set>

#include "fault_sweep.hpp"
#include "heddle/codegen/codegen.hpp"
#include "heddle/codegen/detail/nvrtc.hpp"
#include "heddle/support/files.hpp"

using namespace heddle;
using namespace heddle::testing;
using detail::read_file;
namespace fs = std::filesystem;

namespace {

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

fs::path only_folder(const TemporaryFolder& dumps) {
  const std::set<std::string> names = names_in(dumps.path());
  REQUIRE(names.size() == 1);
  return dumps.path() / *names.begin();
}

std::set<std::string> with_passes(std::set<std::string> files) {
  int number = 0;
  for (const std::string stage :
       {"built",       "simplify", "fragments",    "tables",        "subgroups",
        "simplify",    "memory",   "narrow-types", "simplify",      "bindings",
        "conversions", "gathers",  "prefetch",     "arithmetic",    "grid",
        "addresses",   "simplify", "quirks",       "displacements", "unrolling"}) {
    files.insert((number < 10 ? "0" : "") + std::to_string(number) + "-" + stage + ".hd");
    ++number;
  }
  return files;
}

}  // namespace

TEST_CASE("every stage is dumped on each back end, whether or not the cache has the kernel") {
  const Program program = add_program(3);
  const std::string profiled =
      detail::cuda_source_name(to_source(legalise(program, find_target("sm_80"))));
  const std::map<std::string, std::set<std::string>> wanted = {
      {"reference", {"00-built.hd", "01-fragments.hd"}},
      {"reference:rdna3", with_passes({})},
      {"vulkan", with_passes({"kernel.comp", "kernel.spv", "kernel.spvasm"})},
      {"cuda-sim",
       with_passes({"kernel.cu", "kernel.ptx", "kernel.cubin", "compiler.log", profiled})}};
  for (const auto& [id, files] : wanted) {
    const TemporaryFolder cache;
    for (const bool is_cached : {false, true}) {
      INFO(id << (is_cached ? ", cached" : ""));
      const TemporaryFolder dumps;
      const std::optional<Device> device =
          try_open(id, {.cache_dir = cache.path(), .dump_dir = dumps.path()});
      if (!device) break;
      CHECK(can_add(*device, 3));
      const fs::path folder = only_folder(dumps);
      CHECK(names_in(folder) == files);
      CHECK(parse_program(read_file(folder / "00-built.hd")) == program);
      const LegalProgram legal = legalise(program, device->target());
      if (id != "reference") CHECK(read_file(folder / "19-unrolling.hd") == to_text(legal.program));
      if (id == "vulkan") {
        CHECK(device->stats().disk_hits == (is_cached ? 1 : 0));
        CHECK(read_file(folder / "kernel.comp") == to_source(legal));
        CHECK(read_file(folder / "kernel.spv").starts_with("\x03\x02\x23\x07"));
        CHECK(occurrences(read_file(folder / "kernel.spvasm"), "OpEntryPoint GLCompute") == 1);
      } else if (id == "cuda-sim") {
        CHECK(read_file(folder / "kernel.cu") == to_source(legal));
        CHECK(occurrences(read_file(folder / "kernel.ptx"), ".entry") == 1);
        CHECK(read_file(folder / "kernel.cubin").starts_with("\177ELF"));
        CHECK(occurrences(read_file(folder / "compiler.log"), "registers") > 0);
      }
    }
  }
}

TEST_CASE("a compile that fails leaves the stages that it reached, and its error") {
  const TemporaryFolder dumps;
  const Device device = Device::open("reference:portable", {.dump_dir = dumps.path()});
  Program program = add_program(1);
  program.workgroup = {256};
  const auto compile = [&] { device.compile(program); };
  check_error(compile, {"needs 256 invocations"}, ErrorKind::unsupported);
  const fs::path folder = only_folder(dumps);
  CHECK(occurrences(read_file(folder / "error.txt"), "needs 256 invocations") == 1);

  // Of what lies there already, only stages go.
  for (const char* name : {"kernel.spv", "kernel.mine"}) detail::write_file(folder / name, {"old"});
  check_error(compile, {}, ErrorKind::unsupported);
  CHECK(names_in(folder) == with_passes({"error.txt", "kernel.mine"}));

  fs::remove_all(folder);
  program.grid[0] = kNoId;
  check_error(compile, {"the grid"});
  CHECK(names_in(only_folder(dumps)) == std::set<std::string>{"00-built.hd", "error.txt"});
}

TEST_CASE("a program's name cannot lead a dump out of its folder") {
  for (const std::string& name : {std::string("../../up"), std::string("/root"), std::string(".."),
                                  std::string("-r\n*\0", 5), std::string(5000, 'x')}) {
    const TemporaryFolder dumps;
    Program program = add_program(1);
    program.name = name;
    Device::open("reference", {.dump_dir = dumps.path()}).compile(program);
    const fs::path folder = only_folder(dumps);
    CHECK(fs::exists(folder / "00-built.hd"));
    CHECK(folder.filename().string().find_first_of(std::string(" \n*\0", 4)) == std::string::npos);
    CHECK(folder.filename().string().find_first_of(".-") != 0);
  }
}

TEST_CASE("programs of one name, and one program on two targets, are dumped apart") {
  const TemporaryFolder dumps;
  for (const char* id : {"reference:portable", "reference:sm_80"})
    Device::open(id, {.dump_dir = dumps.path()})
        .compile_all(std::array{add_program(1), add_program(2)});
  CHECK(names_in(dumps.path()).size() == 4);
}

TEST_CASE("the option overrides HEDDLE_DUMP_DIR, and a folder that cannot be made is an error") {
  const TemporaryFolder dumps;
  setenv("HEDDLE_DUMP_DIR", (dumps.path() / "new folder").c_str(), 1);
  const Device quiet = Device::open("reference", {.dump_dir = ""});
  const Device dumping = Device::open("reference");
  unsetenv("HEDDLE_DUMP_DIR");
  quiet.compile(add_program(1));
  CHECK(names_in(dumps.path()).empty());
  dumping.compile(add_program(1));
  CHECK(names_in(only_folder(dumps)).size() == 1);

  const fs::path file = dumps.write("a file", "kept");
  check_error([&] { Device::open("reference", {.dump_dir = file}).compile(add_program(1)); },
              {"cannot dump", "a file"});
  CHECK(read_file(file) == "kept");
}
