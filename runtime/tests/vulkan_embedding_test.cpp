// heddle on the caller's Vulkan device, buffers and command buffer.
#include <numeric>

#include "vulkan/vulkan.hpp"
#include "vulkan_engine.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Calls = std::map<std::string, int>;

/// Once where buffers go by descriptor, and once where they go by address.
void with_each_binding(const std::function<void(VulkanEngine&)>& test) {
  VulkanEngine::with({}, VulkanEngine::enable_nothing, test);
  VulkanEngine::with({}, VulkanEngine::enable_wanted, test);
}

/// The calls that `action` makes, other than questions.
Calls calls_of(const std::function<void()>& action) {
  StrictCard::take_calls();
  action();
  Calls engine_calls = StrictCard::take_calls();
  std::erase_if(engine_calls, [](const auto& call) {
    return call.first.starts_with("Get") || call.first.starts_with("Enumerate");
  });
  return engine_calls;
}

void run_in_engine(VulkanEngine& engine, const Device& device, const Commands& commands) {
  const VulkanCommands ready(device, commands);
  engine.run([&](VkCommandBuffer command_buffer) { record_vulkan(ready, command_buffer); });
}

}  // namespace

TEST_CASE("adopting and recording hide no copy, wait, submit or allocation") {
  with_each_binding([](VulkanEngine& engine) {
    const VulkanEngine::Storage storage = engine.make_storage(192);
    std::iota(storage.words.begin(), storage.words.begin() + 64, 0);
    std::optional<Device> device;
    CHECK(calls_of([&] { device = adopt_vulkan_device(engine.handles); }).empty());
    const bool by_address = device->target().device_addresses;
    CHECK(by_address == (engine.handles.device_info->pNext != nullptr));

    Commands commands;
    for (const auto& [function, count] : calls_of([&] {
           const Buffer all = adopt_vulkan_buffer(*device, storage.whole);
           const Kernel kernel = device->compile(add_program(5));
           commands.launch(kernel, {all.view(0, 256), all.view(256, 256)});
           commands.launch(kernel, {all.view(256, 256), all.view(512, 256)});
         })) {
      INFO(function);
      CHECK(std::set<std::string>{"CreateDescriptorSetLayout", "CreatePipelineLayout",
                                  "CreateShaderModule", "CreateComputePipelines",
                                  "DestroyShaderModule", "SetDebugUtilsObjectNameEXT"}
                .contains(function));
    }

    std::optional<VulkanCommands> ready;
    const Calls descriptors = {
        {"CreateDescriptorPool", 1}, {"AllocateDescriptorSets", 2}, {"UpdateDescriptorSets", 2}};
    CHECK(calls_of([&] { ready.emplace(*device, commands); }) ==
          (by_address ? Calls() : descriptors));
    CHECK(device->stats().allocations == 0);
    CHECK(device->stats().allocated_bytes == 0);
    // The prepared commands hold all that they need.
    commands = {};
    CHECK(calls_of([&] { device.reset(); }).empty());

    Calls recording = {{"CmdBeginDebugUtilsLabelEXT", 2}, {"CmdBindPipeline", 2},
                       {"CmdPushConstants", 2},           {"CmdDispatch", 2},
                       {"CmdEndDebugUtilsLabelEXT", 2},   {"CmdPipelineBarrier", 1}};
    if (!by_address) recording["CmdBindDescriptorSets"] = 2;
    for (const uint32_t first : {0U, 100U}) {
      storage.words[0] = first;
      engine.run([&](VkCommandBuffer command_buffer) {
        StrictCard::take_calls();
        record_vulkan(*ready, command_buffer);
        CHECK(StrictCard::take_calls() == recording);
      });
      CHECK(storage.words[128] == first + 10);
      CHECK(storage.words[191] == 73);
    }

    Calls leaving = {{"DestroyPipeline", 1}, {"DestroyPipelineLayout", 1}};
    if (!by_address)
      leaving.insert({{"DestroyDescriptorPool", 1}, {"DestroyDescriptorSetLayout", 1}});
    CHECK(calls_of([&] { ready.reset(); }) == leaving);
  });
}

TEST_CASE("a software driver is adopted without a probe, and is given no addresses") {
  const StrictCard software{.type = VK_PHYSICAL_DEVICE_TYPE_CPU};
  VulkanEngine::with(software, VulkanEngine::enable_wanted, [](VulkanEngine& engine) {
    engine.handles.queue = engine.queue;
    CHECK(calls_of([&] {
            CHECK_FALSE(adopt_vulkan_device(engine.handles).target().device_addresses);
          }) == Calls{{"CreateCommandPool", 1}, {"DestroyCommandPool", 1}});
  });
  StrictCard old = software;
  old.edit_report = [](VkBaseOutStructure& link) {
    if (link.sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES)
      std::ranges::copy("Mesa 22.3.6 (LLVM 15.0.6)",
                        reinterpret_cast<VkPhysicalDeviceDriverProperties&>(link).driverInfo);
  };
  VulkanEngine::with(old, VulkanEngine::enable_nothing, [](VulkanEngine& engine) {
    check_error([&] { adopt_vulkan_device(engine.handles); }, {"65535"}, ErrorKind::device);
  });
}

TEST_CASE("a buffer is adopted at any word, and its neighbours are left alone") {
  with_each_binding([](VulkanEngine& engine) {
    const Device device = adopt_vulkan_device(engine.handles);
    const Kernel kernel = device.compile(add_program(1000));
    for (const size_t first : {0, 1, 63, 64, 67}) {
      const VulkanEngine::Storage in = engine.make_storage(first + 64);
      const VulkanEngine::Storage out = engine.make_storage(200);
      std::iota(in.words.begin(), in.words.end(), 0);
      const Buffer output = adopt_vulkan_buffer(device, out.part(4 * first, 256));
      Commands commands;
      commands.launch(kernel, {adopt_vulkan_buffer(device, in.part(4 * first, 256)), output});
      run_in_engine(engine, device, commands);
      Words wanted(200);
      std::iota(&wanted[first], &wanted[first + 64], 1000 + first);
      CHECK(std::ranges::equal(out.words, wanted));

      const VulkanBuffer found = vulkan_buffer_of(output.view(8, 12));
      CHECK(std::tie(found.buffer, found.offset, found.size, found.usage) ==
            std::tuple(out.whole.buffer, 4 * first + 8, 12U, out.whole.usage));
    }
  });
}

TEST_CASE("a kernel's alignment is checked against the address, where it is given one") {
  VulkanEngine::with({}, VulkanEngine::enable_wanted, [](VulkanEngine& engine) {
    const Device device = adopt_vulkan_device(engine.handles);
    const VulkanEngine::Storage storage = engine.make_storage(128);
    // lavapipe's device addresses are the host's.
    const uint64_t past = reinterpret_cast<uintptr_t>(storage.words.data()) % 256;
    if (past == 0) return skip("this driver aligns every buffer to 256 bytes");
    Builder b("aligned");
    b.output("out", u32, 1).aligned(256).store(0, 7);
    const Kernel kernel = device.compile(b.finish());
    const Buffer all = adopt_vulkan_buffer(device, storage.whole);
    Commands commands;
    check_error([&] { commands.launch(kernel, {all}); }, {"multiple of 256"});
    commands.launch(kernel, {all.view(256 - past, 4)});
    run_in_engine(engine, device, commands);
    CHECK(storage.words[(256 - past) / 4] == 7);
  });
}

TEST_CASE("two adoptions of the same bytes get a barrier, and of other bytes none") {
  with_each_binding([](VulkanEngine& engine) {
    const Device device = adopt_vulkan_device(engine.handles);
    const Kernel kernel = device.compile(add_program(1));
    const auto barriers = [&](const Buffer& written, const Buffer& read) {
      const uint64_t before = device.stats().barriers;
      Commands commands;
      commands.launch(kernel, {device.allocate(256), written});
      commands.launch(kernel, {read, device.allocate(256)});
      run_in_engine(engine, device, commands);
      const uint64_t placed = device.stats().barriers - before;
      CHECK(written.overlaps(read) == (placed == 1));
      return placed;
    };
    const VulkanEngine::Storage storage = engine.make_storage(256);
    const auto at = [&](uint64_t offset) {
      return adopt_vulkan_buffer(device, storage.part(offset, 256));
    };
    CHECK(barriers(at(0), at(0)) == 1);
    CHECK(barriers(at(256), at(4)) == 1);
    CHECK(barriers(at(256), at(508)) == 1);
    CHECK(barriers(at(256), at(0)) == 0);
    CHECK(barriers(at(256), at(512)) == 0);
    CHECK(barriers(at(0), adopt_vulkan_buffer(device, engine.make_storage(64).whole)) == 0);
    const Buffer own = device.allocate(1024).view(512, 256);
    CHECK(barriers(own, adopt_vulkan_buffer(device, vulkan_buffer_of(own))) == 1);
  });
}

TEST_CASE("a queue is used under the caller's lock, and without one a submit fails clearly") {
  with_each_binding([](VulkanEngine& engine) {
    const VulkanEngine::Storage storage = engine.make_storage(128);
    Words words(64, 9);
    const auto bytes = std::as_writable_bytes(std::span(words));
    const Device alone = adopt_vulkan_device(engine.handles);
    const Buffer unreachable = adopt_vulkan_buffer(alone, storage.whole);
    CHECK(calls_of([&] {
            check_error([&] { alone.write(unreachable, bytes); }, {"write", "without a queue"});
            check_error([&] { alone.read(unreachable, bytes); }, {"read", "without a queue"});
            check_error([&] { alone.submit(Commands()); }, {"record_vulkan", "without a queue"});
          }).empty());

    int submits_under_lock = 0;
    engine.handles.queue = engine.queue;
    engine.handles.queue->lock = [] {
      CHECK_FALSE(StrictCard::take_calls().contains("QueueSubmit"));
    };
    engine.handles.queue->unlock = [&] {
      CHECK(StrictCard::take_calls() == Calls{{"QueueSubmit", 1}});
      ++submits_under_lock;
    };
    const Device device = adopt_vulkan_device(engine.handles);
    const Buffer in = adopt_vulkan_buffer(device, storage.part(12, 256));
    const Buffer out = device.allocate(256);
    device.write(in, bytes);
    Commands commands;
    commands.launch(device.compile(add_program(1)), {in, out});
    device.submit(commands);
    device.read(out, bytes);
    CHECK(words == Words(64, 10));
    CHECK(submits_under_lock == 3);

    VulkanBuffer no_transfers = storage.whole;
    no_transfers.usage &= ~(VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT);
    check_error([&] { device.write(adopt_vulkan_buffer(device, no_transfers), bytes); },
                {"TRANSFER_DST"});
    check_error([&] { device.read(adopt_vulkan_buffer(device, no_transfers), bytes); },
                {"TRANSFER_SRC"});
  });
}

TEST_CASE("a device that is described wrongly is refused") {
  VulkanEngine::with({}, VulkanEngine::enable_nothing, [](VulkanEngine& engine) {
    const auto refused = [&](const std::function<void(VulkanHandles&)>& spoil,
                             const std::string& why) {
      VulkanHandles handles = engine.handles;
      spoil(handles);
      check_error([&] { adopt_vulkan_device(handles); }, {why});
    };
    refused([](auto& it) { it.get_instance_proc_addr = nullptr; },
            "get_instance_proc_addr is null");
    refused([](auto& it) { it.instance = nullptr; }, "instance is null");
    refused([](auto& it) { it.instance_info = nullptr; }, "instance_info is null");
    refused([](auto& it) { it.physical_device = nullptr; }, "physical_device is null");
    refused([](auto& it) { it.device = nullptr; }, "device is null");
    refused([](auto& it) { it.device_info = nullptr; }, "device_info is null");
    refused(
        [](auto& it) {
          it.get_instance_proc_addr = [](auto, auto) { return PFN_vkVoidFunction(); };
        },
        "functions of Vulkan 1.1");
    const VkInstanceCreateInfo oldest{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
    refused([&](auto& it) { it.instance_info = &oldest; }, "Vulkan 1.0");
    refused([](auto& it) { it.queue = VulkanQueue(); }, "queue is null");
    refused([&](auto& it) { it.queue = {engine.queue.queue, 99}; }, "no queue family 99");
    refused([&](auto& it) { it.queue = {engine.queue.queue, 0, [] {}}; }, "both lock and unlock");
    check_error([&] { adopt_vulkan_device(engine.handles, {.validate = true}); },
                {"layers on the instance"});

    VulkanFeatures wanted(engine.handles.get_instance_proc_addr, engine.handles.instance,
                          engine.handles.physical_device);
    VkDeviceCreateInfo untrue = *engine.handles.device_info;
    wanted.add_to(untrue);
    refused([&](auto& it) { it.device_info = &untrue; }, "was not made with it");
  });
}

TEST_CASE("a buffer or commands that cannot be used are refused") {
  with_each_binding([](VulkanEngine& engine) {
    const Device device = adopt_vulkan_device(engine.handles);
    const VulkanEngine::Storage storage = engine.make_storage(64);
    const auto refused = [&](const VulkanBuffer& buffer, const std::string& why) {
      check_error([&] { adopt_vulkan_buffer(device, buffer); }, {why});
    };
    refused({}, "VkBuffer is null");
    refused(storage.part(0, 0), "size in bytes");
    refused(storage.part(0, VK_WHOLE_SIZE), "size in bytes");
    refused(storage.part(2, 4), "multiples of 4");
    refused(storage.part(0, 18), "multiples of 4");
    refused(storage.part(0, 1 << 20), "do not lie in");
    refused(storage.part(UINT64_MAX - 3, 8), "do not lie in");
    refused({storage.whole.buffer, 0, 256, VK_BUFFER_USAGE_TRANSFER_DST_BIT},
            device.target().device_addresses ? "descriptors_only" : "STORAGE_BUFFER_BIT");

    const Device other = adopt_vulkan_device(engine.handles);
    Commands foreign;
    foreign.launch(other.compile(add_program(1)), {other.allocate(256), other.allocate(256)});
    check_error([&] { VulkanCommands(device, foreign); }, {"does not belong"});
    const VulkanCommands nothing(device, {});
    check_error([&] { record_vulkan(nothing, nullptr); }, {"VkCommandBuffer is null"});

    for (const Device& opened : {Device::open("reference"), Device::open("vulkan")}) {
      check_error([&] { adopt_vulkan_buffer(opened, storage.whole); }, {"not a device from"});
      check_error([&] { VulkanCommands(opened, {}); }, {"not a device from"});
    }
    check_error([] { vulkan_buffer_of({}); }, {"not on a Vulkan device"});
    check_error([] { vulkan_buffer_of(Device::open("reference").allocate(4)); },
                {"not on a Vulkan device"});
  });
}

TEST_CASE("pipelines and dispatches bear the program's name, if the instance has debug utils") {
  static std::map<VkObjectType, std::string> names;
  static std::vector<std::string> labels;
  const auto watch = [](const Device& device) {
    names.clear();
    labels.clear();
    detail::VulkanApi& api = detail::driver_table(device);
    api.SetDebugUtilsObjectNameEXT = [](auto, auto* info) {
      names[info->objectType] = info->pObjectName;
      return VK_SUCCESS;
    };
    api.CmdBeginDebugUtilsLabelEXT = [](auto, auto* label) {
      labels.emplace_back(label->pLabelName);
    };
    api.CmdEndDebugUtilsLabelEXT = [](auto) { labels.emplace_back("end"); };
    Program program = add_program(1);
    program.name = "nn.add \xff\n";
    Commands commands;
    commands.launch(device.compile(program), {device.allocate(256), device.allocate(256)});
    device.submit(commands).wait();
  };
  if (!has_strict_card()) return;
  watch(Device::open("vulkan"));
  CHECK(names[VK_OBJECT_TYPE_PIPELINE] == "nn.add ??");
  CHECK(names[VK_OBJECT_TYPE_SHADER_MODULE] == "nn.add ??");
  CHECK(labels == std::vector<std::string>{"nn.add ??", "end"});

  VulkanEngine::with({}, VulkanEngine::enable_nothing, [&](VulkanEngine& engine) {
    engine.handles.queue = engine.queue;
    watch(adopt_vulkan_device(engine.handles));
    CHECK(names[VK_OBJECT_TYPE_BUFFER] == "heddle buffers");
    CHECK(labels.size() == 2);
    VkInstanceCreateInfo plain = *engine.handles.instance_info;
    plain.enabledExtensionCount = 0;
    engine.handles.instance_info = &plain;
    watch(adopt_vulkan_device(engine.handles));
    CHECK((names.empty() && labels.empty()));
  });
}
