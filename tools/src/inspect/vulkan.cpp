#include "compiler.hpp"

namespace heddle::tools {

Compiler vulkan_compiler(const Target& target, const std::string&, Notes& notes) {
  notes.emplace_back("registers, spills and occupancy are for a driver to decide");
  return {"shaderc", target, [](const LegalProgram& legal, Notes&) {
            const std::string text = disassemble_spirv(compile_glsl(to_source(legal)));
            return KernelFacts{.shared_bytes = legal.workgroup_bytes,
                               .listing = parse_listing(Isa::spirv, text)};
          }};
}

}  // namespace heddle::tools
