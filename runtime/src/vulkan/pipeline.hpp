#pragma once

#include "backend.hpp"
#include "vulkan/context.hpp"
#include "vulkan/work_estimate.hpp"

namespace heddle::detail::inline runtime {

struct Pipeline final : CompiledKernel {
  /// Takes the SPIR-V from `cache` if it is there, and counts which it was in `ledger`.
  Pipeline(const std::shared_ptr<Context>& context, const LegalProgram& source,
           const DiskCache& cache, const Dump& dump, Ledger& ledger);

  std::string label;                         ///< The program's name, for debuggers and profilers.
  Unique<VkDescriptorSetLayout> set_layout;  ///< Null where buffers go by address.
  Unique<VkPipelineLayout> layout;
  Unique<VkPipeline> handle;
  WorkEstimate work;
};

}  // namespace heddle::detail::inline runtime
