
#include <algorithm>

#include "../child.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "rivals.hpp"

namespace heddle::tools {
namespace {

using detail::fail;

constexpr std::string_view kScript =
#include "torch_attention.py.inc"
    ;

}  // namespace

Json time_pytorch(const Device& device, const AttentionSizes& sizes, double seconds) {
  std::vector<std::string> arguments = {"timeout",
                                        fmt::format("{:.0f}", std::max(seconds, 1.0)),
                                        "python3",
                                        "-c",
                                        std::string(kScript),
                                        device.info().id};
  for (const int64_t number : {sizes.batch, sizes.heads, sizes.kv_heads, sizes.queries, sizes.keys,
                               sizes.width, int64_t{sizes.causal}})
    arguments.push_back(std::to_string(number));
  const Finished python = run_program(arguments);
  constexpr int kTimedOut = 124;
  if (python.status == kTimedOut) fail(ErrorKind::toolchain, "it ran out of time");

  // Warnings may stand around the result. Without a result, the last line is the error.
  const std::string output = python.output + "\n" + python.errors;
  std::string last = "Python gave no result";
  for (const std::string_view line : detail::split(output, '\n')) {
    if (line.starts_with("[{\"name\"") && Json::accept(line)) return Json::parse(line);
    if (!detail::trim(line).empty()) last = line;
  }
  fail(ErrorKind::toolchain, "{}", last);
}

}  // namespace heddle::tools
