// What a profiler finds in a cubin.
#include <algorithm>
#include <filesystem>

#include "heddle/codegen/codegen.hpp"
#include "heddle/codegen/detail/nvrtc.hpp"
#include "heddle/codegen/detail/toolchain.hpp"
#include "heddle/graph/compiled_op.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::occurrences;

namespace {

std::string linear_source(const std::string& x) {
  const OpEntry op = builtin_ops().find("nn.linear");
  const Target& target = find_target("sm_80");
  const OpCall call = op.resolve({{"x", parse_type(x)}, {"w", parse_type("q4_0[256,256]")}}, {});
  return to_source(legalise(build_programs(op, call, target).at(0), target));
}

CudaBinary without_line_information(const std::string& source) {
  static decltype(detail::Nvrtc::compile) real;
  real = detail::nvrtc().compile;
  detail::nvrtc().compile = [](detail::Nvrtc::Handle program, int count, const char* const* given) {
    std::vector options(given, given + count);
    std::erase(options, std::string_view("--generate-line-info"));
    return real(program, int(options.size()), options.data());
  };
  const CudaBinary binary = compile_cuda(source, "sm_80");
  detail::nvrtc().compile = real;
  return binary;
}

/// ptxas's line of registers, barriers and memory.
std::string resources(const CudaBinary& binary) {
  const size_t start = binary.log.find("Used ");
  REQUIRE(start != std::string::npos);
  return binary.log.substr(start, binary.log.find('\n', start) - start);
}

}  // namespace

TEST_CASE("a cubin names its op and has its lines, with the same registers") {
  if (!detail::why_no_nvrtc().empty()) return testing::skip(detail::why_no_nvrtc());
  std::vector<std::string> names;
  for (const char* x : {"f32[1,256]", "f16[64,256]"}) {
    const std::string source = linear_source(x);
    const std::string& name = names.emplace_back(detail::cuda_source_name(source));
    CHECK(name.starts_with("nn.linear-"));
    const CudaBinary binary = compile_cuda(source, "sm_80");
    CHECK(occurrences(binary.ptx, "\"/heddle/" + name + '"') == 1);
    CHECK(occurrences(binary.ptx, ".loc\t1 ") > 50);
    for (const std::string& part :
         {name, std::string(".debug_line"), std::string(".text.nn_linear_")})
      CHECK(occurrences(binary.cubin, part) > 0);

    const CudaBinary bare = without_line_information(source);
    CHECK(occurrences(bare.cubin, ".debug_line") == 0);
    CHECK(resources(binary) == resources(bare));
  }
  CHECK(names[0] != names[1]);
}

TEST_CASE("a cubin does not depend on the working directory, nor its file's name on odd text") {
  if (!detail::why_no_nvrtc().empty()) return testing::skip(detail::why_no_nvrtc());
  Builder b("../a \"b\"\n");
  b.output("out", u32, 64).store(b.local_index(), b.local_index());
  const std::string source = to_source(legalise(b.finish(), find_target("sm_80")));
  CHECK(detail::cuda_source_name(source).find_first_of("/\" \n") == std::string::npos);

  const std::string here = compile_cuda(source, "sm_80").cubin;
  const testing::TemporaryFolder folder;
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  const std::string there = compile_cuda(source, "sm_80").cubin;
  std::filesystem::current_path(before);
  CHECK((here == there));
}
