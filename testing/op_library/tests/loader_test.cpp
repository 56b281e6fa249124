#include <sys/stat.h>

#include <cstdlib>
#include <sstream>

#include "heddle/conformance/check_library.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/registry/op_library.hpp"
#include "heddle/support/files.hpp"
#include "heddle/tensor/split.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::check_error;
using testing::occurrences;
namespace fs = std::filesystem;

namespace {

/// While it lives, the test library has this fault.
struct Fault {
  explicit Fault(const char* name) { setenv("TEST_LIBRARY_FAULT", name, 1); }
  Fault(const Fault&) = delete;
  Fault& operator=(const Fault&) = delete;
  ~Fault() { unsetenv("TEST_LIBRARY_FAULT"); }
};

void check_refused(const fs::path& library, std::vector<std::string> parts,
                   ErrorKind kind = ErrorKind::input, Registry registry = builtin_ops()) {
  const size_t ops = registry.ops().size();
  const size_t formats = registry.formats.named().size();
  parts.push_back(library.string());
  check_error([&] { load_op_library(registry, library); }, parts, kind);
  CHECK(registry.ops().size() == ops);
  CHECK(registry.formats.named().size() == formats);
}

ConformanceReport check_with(const char* fault, const std::string& ops = "*") {
  const Fault injected(fault);
  return check_op_library(builtin_ops(), TEST_LIBRARY, {Device::open("reference")}, {.ops = ops});
}

std::string text_of(const ConformanceReport& report) {
  return (std::ostringstream() << report).str();
}

}  // namespace

TEST_CASE("what a library adds outlives its registry, and its errors are heddle's") {
  OpEntry op;
  TensorType type;
  {
    Registry registry = builtin_ops();
    const OpEntry* linear = &registry.find("nn.linear");
    load_op_library(registry, EXAMPLE_OPS);
    load_op_library(registry, TEST_LIBRARY);
    CHECK(&registry.find("nn.linear") == linear);
    CHECK(registry.ops().size() == builtin_ops().ops().size() + 4);
    op = registry.find("example.router");
    type = parse_type("tq2_0[2,512]", registry.formats);
  }
  const OpCall call = op.resolve({{"x", parse_type("f16[5,512]")}, {"w", type}}, {});
  CHECK(call.outputs[0] == parse_type("f16[5,2]"));
  const HostTensor weights = HostTensor::random(type, 1);
  const std::vector<double> values = weights.values();
  CHECK(shard(shard(weights, 1, 256, 512), 0, 1, 2).values() ==
        std::vector(values.end() - 256, values.end()));

  check_error([&] { op.resolve({{"x", parse_type("f16[5,7]")}, {"w", type}}, {}); },
              {"example.router: 'x' is f16[5,7]"});
  // This one comes from the matmul loop, of which the library may have its own copy.
  check_error(
      [&] { build_programs(op, call, find_target("portable"), parse_schedule("rows:lanes=3")); },
      {"lanes"});
}

TEST_CASE("a taken id or name is refused, and nothing is added") {
  {
    const Fault fault("taken id");
    check_refused(TEST_LIBRARY, {"there already is an op 'nn.linear'"});
  }
  {
    const Fault fault("taken name");
    check_refused(TEST_LIBRARY, {"there already is a format or type 'Q4S'"});
  }
  Registry registry = builtin_ops();
  load_op_library(registry, TEST_LIBRARY);
  check_refused(TEST_LIBRARY, {"there already is an op 'test.twice'"}, ErrorKind::input, registry);
}

TEST_CASE("whatever the entry point throws becomes an Error, and nothing is added") {
  {
    const Fault fault("error");
    check_refused(TEST_LIBRARY, {"it needs a licence file"}, ErrorKind::unsupported);
  }
  {
    const Fault fault("exception");
    check_refused(TEST_LIBRARY, {"threw an exception: its table is empty"});
  }
  const Fault fault("number");
  check_refused(TEST_LIBRARY, {"not a std::exception"});
}

TEST_CASE("a library for another version or ABI is refused before it is called") {
  check_refused(OTHER_VERSION,
                {"built for heddle 0.0.7, and this is heddle " + std::string(version())});
#ifdef __GLIBCXX__
  check_refused(OTHER_ABI, {"C++ ABI of libstdc++ in debug mode"});
#else
  testing::skip("a library of another ABI: that is made with libstdc++'s debug mode");
#endif
}

TEST_CASE("a file that is no op library is refused") {
  const testing::TemporaryFolder folder;
  check_refused(folder.path() / "absent.so", {"No such file"});
  check_refused(folder.path(), {"not a file"});
  REQUIRE(mkfifo((folder.path() / "pipe.so").c_str(), 0600) == 0);
  check_refused(folder.path() / "pipe.so", {"not a file"});
  check_refused(folder.write("empty.so", ""), {"not a shared library"});
  check_refused(TERNARY_MLP, {"not a shared library"});
  const std::string whole = detail::read_file(TEST_LIBRARY);
  check_refused(folder.write("half.so", whole.substr(0, whole.size() / 2)), {"cut short"});
  check_refused(HEDDLE_COMMAND, {"executable"});
  check_refused(HEDDLE_CUDA_SIM, {"does not define heddle_op_library"});
}

TEST_CASE("a library that was rebuilt while it was loaded is not taken for the new one") {
  const testing::TemporaryFolder folder;
  const fs::path library = folder.path() / "my ops: 1.so";
  const std::string bytes = detail::read_file(TEST_LIBRARY);
  detail::write_file(library, {bytes});
  Registry registry;
  load_op_library(registry, library);
  detail::write_file(library, {bytes, "rebuilt"});
  check_refused(library, {"has changed since this process loaded it"});
}

TEST_CASE("one call checks a library's ops, and its formats in the built-in ops") {
  const ConformanceReport report = check_with("");
  CHECK(report);
  CHECK(report.count(CaseResult::Status::skipped) == 0);
  std::vector<std::string> ops;
  for (const CaseResult& result : report.results) {
    if (ops.empty() || ops.back() != result.op) ops.push_back(result.op);
    CHECK((result.op == "test.twice" || result.name.starts_with("format fixed")));
  }
  CHECK(ops == std::vector<std::string>{"linalg.matmul", "nn.embedding", "nn.flash_attention",
                                        "nn.linear", "quant.dequantize", "quant.quantize",
                                        "test.twice"});
}

TEST_CASE("a wrong op or format fails, and the report says where and how to repeat it") {
  const ConformanceReport op = check_with("wrong op", "test.*");
  CHECK_FALSE(op);
  INFO(op);
  for (const char* part : {"0 passed, 1 failed", "FAILED test.twice 'golden' on reference", "12",
                           "repeat it: heddle conform test.twice", "--load ", TEST_LIBRARY})
    CHECK(occurrences(text_of(op), part) > 0);

  const ConformanceReport load = check_with("wrong load");
  for (const CaseResult& result : load.results) {
    const bool reads_it = result.op != "test.twice" && result.op != "quant.quantize";
    CHECK((result.status == CaseResult::Status::failed) == reads_it);
  }
  CHECK(occurrences(text_of(load), "FAILED") == 10);
  CHECK(text_of(load).ends_with(" more"));
  CHECK(check_with("wrong store", "quant.quantize").count(CaseResult::Status::failed) == 1);
}

TEST_CASE("a format that cannot be written is skipped with the reason, which is no pass") {
  const ConformanceReport report = check_with("read only", "nn.embedding");
  CHECK_FALSE(report);
  CHECK(report.count(CaseResult::Status::skipped) == 1);
  CHECK(occurrences(text_of(report), "fixed has no `encode`") == 1);
}
