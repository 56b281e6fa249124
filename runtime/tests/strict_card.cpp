#include "strict_card.hpp"

#include <cstring>
#include <deque>
#include <utility>

#include "vulkan/vulkan.hpp"

namespace heddle::testing {
namespace {

using detail::VulkanApi;

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags kCoherent = kVisible | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr std::array<VkMemoryType, 6> kTypes = {
    {{0, 1},
     {kLocal, 0},
     {kVisible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, 1},
     {kCoherent, 1},
     {kCoherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT | VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD,
      1},
     {kLocal | kCoherent, 0}}};

struct State {
  StrictCard card;
  VulkanApi real;
  VkPhysicalDeviceLimits limits;
  std::map<VkDeviceMemory, std::pair<VkMemoryType, uint64_t>> memories;
  std::deque<VkFence> pending;
  std::string last_call;
  std::map<std::string, int> calls;
  std::shared_ptr<detail::Instance> validated;
} state;

void require(bool holds, const char* rule) {
  if (!holds) faults().misuses.emplace_back(rule);
}

uint64_t heap_bytes(uint32_t heap) {
  return heap == 0 ? state.card.local_bytes : state.card.host_bytes;
}

void edit_chain(void* first) {
  auto* link = static_cast<VkBaseOutStructure*>(first);
  for (; link != nullptr && state.card.edit_report; link = link->pNext)
    state.card.edit_report(*link);
}

void describe_device(VulkanApi& api) {
  api.CreateInstance = [](auto* given, auto* allocator, auto* instance) {
    VkApplicationInfo application = *given->pApplicationInfo;
    application.apiVersion = state.card.api_version;
    VkInstanceCreateInfo info = *given;
    info.pApplicationInfo = &application;
    return state.real.CreateInstance(&info, allocator, instance);
  };
  api.GetPhysicalDeviceProperties = [](VkPhysicalDevice device, VkPhysicalDeviceProperties* out) {
    state.real.GetPhysicalDeviceProperties(device, out);
    out->deviceType = state.card.type;
    if (state.card.edit_limits) state.card.edit_limits(out->limits);
    state.limits = out->limits;
  };
  api.GetPhysicalDeviceProperties2 = [](VkPhysicalDevice device, VkPhysicalDeviceProperties2* out) {
    state.real.GetPhysicalDeviceProperties2(device, out);
    out->properties.deviceType = state.card.type;
    out->properties.limits = state.limits;
    edit_chain(out->pNext);
  };
  api.GetPhysicalDeviceFeatures2 = [](VkPhysicalDevice device, VkPhysicalDeviceFeatures2* out) {
    state.real.GetPhysicalDeviceFeatures2(device, out);
    edit_chain(out);
  };
  api.GetPhysicalDeviceQueueFamilyProperties = [](auto device, auto* count, auto* families) {
    state.real.GetPhysicalDeviceQueueFamilyProperties(device, count, families);
    if (families != nullptr) families->timestampValidBits = state.card.timestamp_bits;
  };
  api.EnumerateDeviceExtensionProperties = [](auto device, auto* layer, auto* count, auto* all) {
    const VkResult result =
        state.real.EnumerateDeviceExtensionProperties(device, layer, count, all);
    // Renaming keeps the count.
    for (uint32_t i = 0; all != nullptr && i < *count; ++i) {
      char* name = all[i].extensionName;
      if (std::ranges::count(state.card.hidden_extensions, name) != 0) name[0] = '\0';
      if (i == 0 && !state.card.added_extension.empty())
        std::memcpy(name, state.card.added_extension.c_str(),
                    state.card.added_extension.size() + 1);
    }
    return result;
  };
  api.CreateDevice = [](auto physical, auto* given, auto* allocator, auto* device) {
    std::vector<const char*> names(given->ppEnabledExtensionNames,
                                   given->ppEnabledExtensionNames + given->enabledExtensionCount);
    const std::string& added = state.card.added_extension;
    require(std::erase(names, added) == (added.empty() ? 0 : 1), "a required extension is off");
    VkDeviceCreateInfo info = *given;
    info.enabledExtensionCount = uint32_t(names.size());
    info.ppEnabledExtensionNames = names.data();
    return state.real.CreateDevice(physical, &info, allocator, device);
  };
}

void separate_memory(VulkanApi& api) {
  api.GetPhysicalDeviceMemoryProperties = [](auto, VkPhysicalDeviceMemoryProperties* out) {
    *out = {.memoryTypeCount = kTypes.size(),
            .memoryHeapCount = 2,
            .memoryHeaps = {{heap_bytes(0), VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {heap_bytes(1)}}};
    std::ranges::copy(kTypes, out->memoryTypes);
  };
  api.GetBufferMemoryRequirements = [](auto device, auto buffer, auto* needs) {
    state.real.GetBufferMemoryRequirements(device, buffer, needs);
    needs->memoryTypeBits = (1 << kTypes.size()) - 1;
  };
  api.AllocateMemory = [](auto device, auto* given, auto* allocator, auto* memory) {
    VkMemoryAllocateInfo info = *given;
    const VkMemoryType type = kTypes.at(std::exchange(info.memoryTypeIndex, 0));
    uint64_t used = info.allocationSize;
    require(used <= heap_bytes(type.heapIndex), "memory is larger than its heap");
    require(state.memories.size() < state.limits.maxMemoryAllocationCount, "too many allocations");
    require((type.propertyFlags & VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD) == 0,
            "a memory type's feature is off");
    for (const auto& [handle, held] : state.memories)
      used += held.first.heapIndex == type.heapIndex ? held.second : 0;
    if (used > heap_bytes(type.heapIndex)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    const VkResult result = state.real.AllocateMemory(device, &info, allocator, memory);
    if (result == VK_SUCCESS) state.memories[*memory] = {type, info.allocationSize};
    return result;
  };
  api.FreeMemory = [](auto device, auto memory, auto* allocator) {
    require(state.memories.erase(memory) == 1, "memory is freed twice");
    state.real.FreeMemory(device, memory, allocator);
  };
  api.MapMemory = [](auto device, auto memory, auto... rest) {
    require((state.memories.at(memory).first.propertyFlags & kCoherent) == kCoherent,
            "mapped memory is not coherent, and heddle flushes none");
    return state.real.MapMemory(device, memory, rest...);
  };
}

void check_work(VulkanApi& api) {
  api.CmdDispatch = [](auto commands, auto x, auto y, auto z) {
    const uint32_t* most = state.limits.maxComputeWorkGroupCount;
    require(x <= most[0] && y <= most[1] && z <= most[2], "too many workgroups");
    state.real.CmdDispatch(commands, x, y, z);
  };
  api.QueueSubmit = [](auto queue, auto count, auto* info, auto fence) {
    state.pending.push_back(fence);
    return state.real.QueueSubmit(queue, count, info, fence);
  };
  api.GetFenceStatus = [](auto device, auto fence) {
    if (std::ranges::count(state.pending, fence) != 0) return VK_NOT_READY;
    return state.real.GetFenceStatus(device, fence);
  };
  api.WaitForFences = [](auto device, auto count, auto* fences, auto... rest) {
    while (std::ranges::count(state.pending, *fences) != 0) state.pending.pop_front();
    return state.real.WaitForFences(device, count, fences, rest...);
  };
  api.DestroyFence = [](auto device, auto fence, auto* allocator) {
    require(std::ranges::count(state.pending, fence) == 0, "work in flight is destroyed");
    state.real.DestroyFence(device, fence, allocator);
  };
}

/// By the registry's lists of what each function may return.
bool can_fail(const std::string& function) {
  switch (faults().kind) {
    case ErrorKind::toolchain: return function == "CreateComputePipelines";
    case ErrorKind::device_lost:
      return std::set<std::string>{"CreateDevice", "QueueSubmit", "GetFenceStatus", "WaitForFences",
                                   "GetQueryPoolResults"}
          .contains(function);
    default: return true;
  }
}

void count_object(const std::string& function) {
  for (const std::string verb : {"Create", "Allocate", "Destroy", "Free"}) {
    // Descriptor sets go with their pool.
    if (!function.starts_with(verb) || function == "AllocateDescriptorSets") continue;
    const std::string object =
        function == "CreateComputePipelines" ? "Pipeline" : function.substr(verb.size());
    faults().live[object] += verb == "Create" || verb == "Allocate" ? 1 : -1;
  }
}

PFN_vkVoidFunction intercept(const char* name, PFN_vkVoidFunction real);

const VulkanApi& replacements() {
  static const VulkanApi table = [] {
    VulkanApi api;
    describe_device(api);
    separate_memory(api);
    check_work(api);
    api.GetDeviceProcAddr = [](VkDevice device, const char* name) {
      return intercept(name, state.real.GetDeviceProcAddr(device, name));
    };
    return api;
  }();
  return table;
}

template <auto Member>
struct Hook;

template <class Result, class... Args, Result (*VulkanApi::*Member)(Args...)>
struct Hook<Member> {
  static inline std::string name;

  static Result call(Args... args) {
    const std::scoped_lock lock(stand_in_mutex);
    const auto next = replacements().*Member ? replacements().*Member : state.real.*Member;
    ++state.calls[name];
    // However long a fence is polled, that counts as one call.
    const bool polls = std::exchange(state.last_call, name) == name && name == "GetFenceStatus";
    if constexpr (std::is_same_v<Result, VkResult>) {
      if (!polls && can_fail(name) && faults().strikes(name)) {
        // A wait that reports a loss counts as the end of the work.
        if (name == "WaitForFences" && faults().kind == ErrorKind::device_lost) next(args...);
        return state.card.failure;
      }
      const VkResult result = next(args...);
      if (result == VK_SUCCESS) count_object(name);
      return result;
    } else {
      count_object(name);
      return next(args...);
    }
  }
};

template <auto Member>
PFN_vkVoidFunction hook(const char* name, PFN_vkVoidFunction real) {
  state.real.*Member = reinterpret_cast<decltype(&Hook<Member>::call)>(real);
  Hook<Member>::name = name;
  return reinterpret_cast<PFN_vkVoidFunction>(&Hook<Member>::call);
}

PFN_vkVoidFunction intercept(const char* name, PFN_vkVoidFunction real) {
#define HEDDLE_HOOK(function) {"vk" #function, hook<&VulkanApi::function>},
  static const std::map<std::string, PFN_vkVoidFunction (*)(const char*, PFN_vkVoidFunction)>
      hooks = {HEDDLE_VULKAN_GLOBAL_FUNCTIONS(HEDDLE_HOOK) HEDDLE_VULKAN_INSTANCE_FUNCTIONS(
          HEDDLE_HOOK) HEDDLE_VULKAN_DEVICE_FUNCTIONS(HEDDLE_HOOK)};
#undef HEDDLE_HOOK
  return real == nullptr ? nullptr : hooks.at(name)(name + 2, real);
}

}  // namespace

PFN_vkGetInstanceProcAddr StrictCard::loader() const {
  check_layers();
  state = {*this};
  return [](VkInstance instance, const char* name) {
    return intercept(name, detail::system_loader()(instance, name));
  };
}

std::map<std::string, int> StrictCard::take_calls() { return std::exchange(state.calls, {}); }

Device StrictCard::open(bool portable) const {
  const auto opened = std::make_shared<detail::Instance>(validate, loader());
  if (validate) state.validated = opened;
  return open_vulkan(opened, {0, portable}, {});
}

void StrictCard::check_layers() {
  if (const auto instance = std::move(state.validated)) instance->check_messages();
}

bool has_strict_card() {
  const std::optional<Device> device = try_open("vulkan:0");
  if (device && !device->target().cpu_class) skip("the first Vulkan device is not a software one");
  faults() = {};
  return device && device->target().cpu_class;
}

}  // namespace heddle::testing
