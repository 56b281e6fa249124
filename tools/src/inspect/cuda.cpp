// Figures from ptxas's log, and machine code from nvdisasm.
#include "../child.hpp"
#include "compiler.hpp"
#include "heddle/codegen/detail/toolchain.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::tools {
namespace {

using detail::fail;

std::string disassemble(std::string_view cubin) {
  const auto [status, listing, errors] =
      run_program({"nvdisasm", "--print-code", "--no-dataflow", "/dev/stdin"}, cubin);
  if (status != 0)
    fail(ErrorKind::toolchain, "nvdisasm failed ({})", errors.substr(0, errors.find('\n')));
  return listing;
}

KernelFacts examine(const LegalProgram& legal, Notes& notes) {
  const CudaBinary binary = compile_cuda(to_source(legal), legal.target.cuda_arch);
  KernelFacts facts;
  const auto figure = [&](const std::string& words) {
    const std::optional<uint32_t> number = detail::ptxas_figure(binary.log, words);
    if (number) facts.statistics.emplace_back(words, *number);
    return number;
  };
  facts.registers = figure("registers");
  facts.spill_bytes = figure("bytes spill stores");
  figure("bytes spill loads");
  facts.local_bytes = figure("bytes stack frame");
  if (!facts.registers || !facts.spill_bytes)
    fail(ErrorKind::toolchain, "ptxas did not report registers and spills:\n{}", binary.log);
  facts.shared_bytes = figure("bytes smem").value_or(0) + legal.dynamic_workgroup_bytes;
  facts.occupancy = occupancy_on(
      legal.target, {legal.program.workgroup.size(), *facts.registers, facts.shared_bytes});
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
  if (const std::string why = detail::why_no_nvrtc(); !why.empty())
    fail(ErrorKind::toolchain, "{}", why);
  return {"ptxas", target, examine};
}

}  // namespace heddle::tools
