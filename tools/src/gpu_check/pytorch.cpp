#include <sys/wait.h>

#include <algorithm>
#include <cstdio>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "rivals.hpp"

namespace heddle::tools {
namespace {

using detail::fail;

constexpr std::string_view kScript =
#include "torch_attention.py.inc"
    ;
static_assert(kScript.find('\'') == std::string_view::npos, "the shell gets it in single quotes");

}  // namespace

Json time_pytorch(const Device& device, const AttentionSizes& sizes, double seconds) {
  const std::string command =
      fmt::format("timeout {:.0f} python3 -c '{}' {} {} {} {} {} {} {} {:d} 2>&1",
                  std::max(seconds, 1.0), kScript, device.info().id, sizes.batch, sizes.heads,
                  sizes.kv_heads, sizes.queries, sizes.keys, sizes.width, sizes.causal);
  // NOLINTNEXTLINE(bugprone-command-processor): none of the command is a user's text.
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) fail(ErrorKind::toolchain, "no shell could be started");
  std::string output;
  for (int character = 0; (character = std::fgetc(pipe)) != EOF;) output += char(character);
  const int status = pclose(pipe);
  constexpr int kTimedOut = 124;
  if (WIFEXITED(status) && WEXITSTATUS(status) == kTimedOut)
    fail(ErrorKind::toolchain, "it ran out of time");

  // Warnings may stand around the result. Without a result, the last line is the error.
  std::string last = "Python gave no result";
  for (const std::string_view line : detail::split(output, '\n')) {
    if (line.starts_with("[{\"name\"") && Json::accept(line)) return Json::parse(line);
    if (!detail::trim(line).empty()) last = line;
  }
  fail(ErrorKind::toolchain, "{}", last);
}

}  // namespace heddle::tools
