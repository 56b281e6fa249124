#include "heddle/runtime/detail/driver_compiler.hpp"

#include "vulkan/pipeline.hpp"

namespace heddle::detail::inline runtime {
namespace {

// The device and the pipeline are made by the code that makes them for a launch. These two stand
// between that code and the driver, as a layer would, and add the request for statistics.
thread_local VulkanApi driver;

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* given,
                       const VkAllocationCallbacks* allocator, VkDevice* device) {
  const VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      const_cast<void*>(given->pNext), VK_TRUE};
  VkDeviceCreateInfo info = *given;
  info.pNext = &feature;
  return driver.CreateDevice(physical, &info, allocator, device);
}

VkResult create_pipeline(VkDevice device, VkPipelineCache cache, uint32_t,
                         const VkComputePipelineCreateInfo* given,
                         const VkAllocationCallbacks* allocator, VkPipeline* pipeline) {
  VkComputePipelineCreateInfo info = *given;
  info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
  return driver.CreateComputePipelines(device, cache, 1, &info, allocator, pipeline);
}

std::shared_ptr<Context> open_capturing(const std::shared_ptr<Instance>& instance,
                                        Capabilities capabilities) {
  capabilities.used.extensions.emplace(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  VulkanApi api = driver = instance->api();
  api.CreateDevice = create_device;
  const auto context = std::make_shared<Context>(instance, std::move(capabilities), api);
  driver = context->api;
  context->api.CreateComputePipelines = create_pipeline;
  return context;
}

/// `enumerate`, for items that must come with their `sType`.
template <class Item, class Info>
std::vector<Item> query(VkResult (*function)(VkDevice, const Info*, uint32_t*, Item*),
                        VkDevice device, const Info& info, VkStructureType type) {
  return enumerate_from(Item{type}, function, device, &info);
}

double value_of(const VkPipelineExecutableStatisticKHR& statistic) {
  switch (statistic.format) {
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR: return statistic.value.b32;
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR: return double(statistic.value.i64);
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR: return double(statistic.value.u64);
    default: return statistic.value.f64;
  }
}

void read_texts(const Context& context, const VkPipelineExecutableInfoKHR& executable,
                PipelineFacts& facts) {
  const auto get = context.api.GetPipelineExecutableInternalRepresentationsKHR;
  auto forms = query(get, context.device, executable,
                     VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR);
  std::vector<std::string> data(forms.size());
  for (size_t i = 0; i < forms.size(); ++i) {
    data[i].resize(forms[i].dataSize);
    forms[i].pData = data[i].data();
  }
  auto count = uint32_t(forms.size());
  check(get(context.device, &executable, &count, forms.data()), "read a pipeline's code");
  for (size_t i = 0; i < count; ++i) {
    if (forms[i].isText != VK_FALSE)
      facts.texts.emplace_back(forms[i].name, data[i].substr(0, data[i].find('\0')));
  }
}

PipelineFacts examine(const std::shared_ptr<Context>& context, const LegalProgram& legal) {
  Ledger ledger{};
  const Pipeline pipeline(context, legal, DiskCache(std::filesystem::path()), Dump(), ledger);
  const auto executables =
      query(context->api.GetPipelineExecutablePropertiesKHR, context->device,
            VkPipelineInfoKHR{VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, nullptr, *pipeline.handle},
            VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR);
  if (executables.empty()) return {};
  PipelineFacts facts{executables[0].subgroupSize};
  const VkPipelineExecutableInfoKHR first{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, nullptr,
                                          *pipeline.handle, 0};
  for (const auto& statistic :
       query(context->api.GetPipelineExecutableStatisticsKHR, context->device, first,
             VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR))
    facts.statistics.emplace_back(statistic.name, value_of(statistic));
  read_texts(*context, first, facts);
  return facts;
}

}  // namespace

std::vector<DriverCompiler> driver_compilers() {
  const auto instance = std::make_shared<Instance>(false);
  const VulkanApi& api = instance->api();
  std::vector<DriverCompiler> compilers;
  for (VkPhysicalDevice physical : instance->devices()) {
    const Capabilities capabilities(api, physical, false);
    compilers.push_back({capabilities.description, capabilities.target});
    const auto offered =
        enumerate<VkExtensionProperties>(api.EnumerateDeviceExtensionProperties, physical, nullptr);
    if (!capabilities.problem.empty() ||
        !has_extension(offered, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME))
      continue;
    compilers.back().examine = [instance, capabilities](const LegalProgram& legal) {
      return examine(open_capturing(instance, capabilities), legal);
    };
  }
  return compilers;
}

}  // namespace heddle::detail::inline runtime
