// Figures from ptxas's log, and machine code from nvdisasm.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>

#include "compiler.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::tools {
namespace {

using detail::fail;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// It has no name, so nothing is left behind however the process ends.
File temporary_file(std::string_view contents) {
  File file(std::tmpfile(), std::fclose);
  if (!file || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fflush(file.get()) != 0)
    fail(ErrorKind::toolchain, "a temporary file could not be written: {}", std::strerror(errno));
  return file;
}

std::string contents_of(const File& file) {
  std::string text;
  std::array<char, 4096> piece{};
  if (std::fseek(file.get(), 0, SEEK_SET) != 0) return text;
  while (const size_t size = std::fread(piece.data(), 1, piece.size(), file.get()))
    text.append(piece.data(), size);
  return text;
}

std::string disassemble(std::string_view cubin) {
  const File input = temporary_file(cubin);
  const File output = temporary_file("");
  const File errors = temporary_file("");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(errors.get()), STDERR_FILENO);
  const std::array<const char*, 5> arguments = {"nvdisasm", "--print-code", "--no-dataflow",
                                                "/dev/stdin", nullptr};
  pid_t child = 0;
  const int failure = posix_spawnp(&child, arguments[0], &actions, nullptr,
                                   const_cast<char* const*>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure == ENOENT) fail(ErrorKind::toolchain, "nvdisasm is not on PATH");
  if (failure != 0)
    fail(ErrorKind::toolchain, "nvdisasm could not be started ({})", std::strerror(failure));
  if (int status = 0; waitpid(child, &status, 0) != child || status != 0) {
    const std::string said = contents_of(errors);
    fail(ErrorKind::toolchain, "nvdisasm failed ({})", said.substr(0, said.find('\n')));
  }
  return contents_of(output);
}

/// Each number that stands before `words`. The log has one for each function that was not inlined.
std::vector<uint32_t> numbers_before(std::string_view log, std::string_view words) {
  std::vector<uint32_t> numbers;
  for (size_t end = log.find(words); end != log.npos; end = log.find(words, end + 1)) {
    const size_t start = log.find_last_not_of("0123456789", end - 1) + 1;
    if (const auto number = detail::parse_integer(log.substr(start, end - start)))
      numbers.push_back(uint32_t(*number));
  }
  return numbers;
}

KernelFacts examine(const LegalProgram& legal, Notes& notes) {
  const CudaBinary binary = compile_cuda(to_source(legal), legal.target.cuda_arch);
  KernelFacts facts;
  const auto figure = [&](const std::string& words) -> std::optional<uint32_t> {
    const std::vector<uint32_t> numbers = numbers_before(binary.log, ' ' + words);
    if (numbers.empty()) return std::nullopt;
    facts.statistics.emplace_back(words, std::ranges::max(numbers));
    return std::ranges::max(numbers);
  };
  facts.registers = figure("registers");
  facts.spill_bytes = figure("bytes spill stores");
  figure("bytes spill loads");
  facts.local_bytes = figure("bytes stack frame");
  if (!facts.registers || !facts.spill_bytes)
    fail(ErrorKind::toolchain, "ptxas did not report registers and spills:\n{}", binary.log);
  facts.shared_bytes = figure("bytes smem").value_or(0) + legal.dynamic_workgroup_bytes;
  facts.occupancy = occupancy_on(legal.target.cuda_arch, {legal.program.workgroup.size(),
                                                          *facts.registers, facts.shared_bytes});
  if (!facts.occupancy)
    notes.push_back(fmt::format("the limits of an {} SM are not known, so neither is occupancy",
                                legal.target.cuda_arch));
  if (const size_t at = binary.log.find("wgmma.mma_async instructions are serialized");
      at != std::string::npos)
    notes.push_back("ptxas: " + binary.log.substr(at, binary.log.find('\n', at) - at));
  try {
    facts.listing = parse_listing(Isa::sass, disassemble(binary.cubin));
  } catch (const Error& error) {
    notes.push_back(fmt::format("{}, so the instructions are those of the PTX", error.what()));
    facts.listing = parse_listing(Isa::ptx, binary.ptx);
  }
  return facts;
}

}  // namespace

Compiler cuda_compiler(const Target& target) {
  if (const std::string why = why_no_nvrtc(); !why.empty()) fail(ErrorKind::toolchain, "{}", why);
  return {"ptxas", target, examine};
}

}  // namespace heddle::tools
