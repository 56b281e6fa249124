// Launches, the kernel cache, and what happens when a driver fails.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <future>

#include "heddle/support/files.hpp"
#include "testing/support.hpp"
#include "vulkan/api.hpp"
#include "vulkan/vulkan.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// out = in + amount, for n words.
Program adding_program(uint32_t amount) {
  Builder b("add");
  const Expr n = b.param({"n", u32, 2, 1000});
  const Memory in = b.input("in", u32, n);
  const Memory out = b.output("out", u32, n);
  b.for_each(n, [&](Expr i) { out.store(i, in.load(i) + amount); });
  return b.finish();
}

bool adds_right(const Device& device, uint32_t amount) {
  return run(device, adding_program(amount), {{1, 2}, {0, 0}}, {2})[1] ==
         Words{1 + amount, 2 + amount};
}

}  // namespace

TEST_CASE("a launch is checked against its program") {
  const Device device = Device::open("reference");
  const Kernel kernel = device.compile(adding_program(1));
  const Buffer buffer = device.allocate(64);
  Commands commands;
  check_error([&] { commands.launch(kernel, {buffer}, {2}); }, {"takes 2 buffers, not 1"});
  check_error([&] { commands.launch(kernel, {buffer, buffer}); }, {"takes 1 parameters, not 0"});
  check_error([&] { commands.launch(kernel, {buffer, buffer}, {3}); },
              {"'n' is 3", "multiple of 2"});
  check_error([&] { commands.launch(kernel, {buffer, buffer}, {2.5}); }, {"'n' is u32"});
  check_error([&] { commands.launch(kernel, {buffer, buffer}, {18}); },
              {"'in' has 64 bytes", "needs 72"});
  check_error([&] { commands.launch(kernel, {buffer, buffer.view(2, 8)}, {2}); },
              {"'out' starts at byte 2"});
  check_error(
      [&] { commands.launch(kernel, {buffer, Device::open("reference").allocate(64)}, {2}); },
      {"not on the kernel's device"});
  check_error([&] { buffer.view(60, 5); }, {"do not lie in a buffer of 64"});
  commands.launch(kernel, {buffer, buffer}, {0});
  CHECK(commands.size() == 0);
}

TEST_CASE("device ids") {
  check_error([] { Device::open("metal"); }, {"no device 'metal'", "reference[:TARGET]"});
  check_error([] { Device::open("reference:sm_70"); }, {"no target 'sm_70'", "sm_75"});
  check_error([] { Device::open("cuda:sm_80"); }, {"no device 'cuda:sm_80'", "cuda-sim[:sm_XX]"});
  check_error([] { Device::open("cuda-sim:rdna3"); }, {"reference:rdna3"});
  CHECK(list_devices().back().id == "reference");
}

TEST_CASE("launches take effect in order, with barriers only between those that depend") {
  on_each_device([](const Device& device) {
    const Kernel kernel = device.compile(adding_program(1));
    const Buffer all = device.upload(std::vector<std::byte>(1024));
    const auto part = [&](uint64_t index) { return all.view(index * 256, 8); };
    Commands commands;
    commands.launch(kernel, {part(0), part(1)}, {2});
    commands.launch(kernel, {part(0), part(2)}, {2});
    commands.launch(kernel, {part(2), part(3)}, {2});  // Reads what was written.
    commands.launch(kernel, {part(1), part(0)}, {2});
    commands.launch(kernel, {part(1), part(2)}, {2});  // Writes what was read.
    const Recording recording = device.record(commands);
    CHECK(device.stats().barriers == (device.info().id.starts_with("vulkan") ? 2 : 0));
    for (int i = 0; i < 10; ++i) device.submit(recording);
    Words words(256);
    device.read(all, std::as_writable_bytes(std::span(words)));
    CHECK(Words{words[0], words[64], words[128], words[192]} == Words{20, 19, 20, 20});
    CHECK(device.submit(recording).launch_ms().empty());
    CHECK(device.submit(device.record(commands, Timing::each_launch)).launch_ms().size() == 5);
  });
}

TEST_CASE("handles outlive their device") {
  for (const char* id : {"vulkan", "cuda-sim"}) {
    std::optional<Device> device = try_open(id);
    if (!device) continue;
    const Buffer buffer = device->upload(std::vector<std::byte>(8));
    Commands commands;
    commands.launch(device->compile(adding_program(1)), {buffer, buffer}, {2});
    const Event event = device->submit(commands);
    device.reset();
    CHECK_NOTHROW(event.wait());
  }
}

TEST_CASE("a lost device stays lost, and a new one works") {
  const std::optional<Device> device = try_open("vulkan");
  if (!device) return;
  detail::VulkanApi& api = detail::driver_table(*device);
  const auto submit = std::exchange(api.QueueSubmit, [](VkQueue, uint32_t, const VkSubmitInfo*,
                                                        VkFence) { return VK_ERROR_DEVICE_LOST; });
  check_error([&] { device->submit(Commands()); }, {"device is lost"}, ErrorKind::device_lost);
  api.QueueSubmit = submit;
  check_error([&] { device->submit(Commands()); }, {"device is lost"}, ErrorKind::device_lost);
  CHECK(adds_right(Device::open("vulkan"), 1));
}

TEST_CASE("a kernel that uses subgroups pins their size") {
  const std::optional<Device> device = try_open("vulkan");
  if (!device) return;
  if (device->target().subgroup_size == 0)
    return skip("the Vulkan device cannot pin a subgroup size");
  static PFN_vkCreateComputePipelines create;
  static uint32_t pinned;
  create = std::exchange(
      detail::driver_table(*device).CreateComputePipelines,
      [](VkDevice on, VkPipelineCache cache, uint32_t count,
         const VkComputePipelineCreateInfo* info, const VkAllocationCallbacks* allocator,
         VkPipeline* made) {
        const auto* size =
            static_cast<const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT*>(
                info->stage.pNext);
        pinned = size == nullptr ? 0 : size->requiredSubgroupSize;
        return create(on, cache, count, info, allocator, made);
      });
  map_words(*device, {Words(64)},
            [](const std::vector<Expr>& in) { return std::vector{reduce_add(in[0], 4)}; });
  CHECK(pinned == device->target().subgroup_size);
}

TEST_CASE("a validation message is an error") {
  const std::optional<Device> device = try_open("vulkan");
  if (!device) return;
  if (!device->is_validated()) return skip("Vulkan's validation layers are not installed");
  static PFN_vkQueueSubmit submit;
  submit = std::exchange(detail::driver_table(*device).QueueSubmit,
                         [](VkQueue queue, uint32_t, const VkSubmitInfo* info, VkFence fence) {
                           VkSubmitInfo mislabelled = *info;
                           mislabelled.sType = VK_STRUCTURE_TYPE_EVENT_CREATE_INFO;
                           return submit(queue, 1, &mislabelled, fence);
                         });
  check_error([&] { device->submit(Commands()).wait(); }, {"validation layers report", "sType"},
              ErrorKind::check);
}

TEST_CASE("kernels come from memory, then from disk, and a damaged entry is replaced") {
  for (const char* id : {"vulkan", "cuda-sim"}) {
    const TemporaryFolder folder;
    const auto counts = [&] {
      const Device device = Device::open(id, {.cache_dir = folder.path()});
      CHECK(adds_right(device, 7));
      CHECK(adds_right(device, 7));
      return std::vector{device.stats().compiles, device.stats().disk_hits,
                         device.stats().memory_hits};
    };
    if (!try_open(id)) continue;
    CHECK(counts() == std::vector<uint64_t>{1, 0, 1});
    CHECK(counts() == std::vector<uint64_t>{0, 1, 1});
    for (const auto& file : folder.files())
      std::filesystem::resize_file(file, std::filesystem::file_size(file) / 2);
    CHECK(counts() == std::vector<uint64_t>{1, 0, 1});
    CHECK(counts() == std::vector<uint64_t>{0, 1, 1});
    CHECK(adds_right(Device::open(id, {.cache_dir = folder.write("a file, not a folder", "")}), 7));
  }
}

TEST_CASE("one writer of a shared cache", "[.writer]") {
  CHECK(adds_right(Device::open("vulkan"), 99));
}

TEST_CASE("eight processes compile one kernel into an empty cache") {
  if (!try_open("vulkan")) return;
  const TemporaryFolder folder;
  const std::string setting = "HEDDLE_CACHE_DIR=" + folder.path().string();
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<pid_t> writers(8);
  for (pid_t& writer : writers) {
    writer = fork();
    if (writer == 0)
      _exit(execlp("env", "env", setting.c_str(), self.c_str(), "[writer]", "--out", "/dev/null",
                   nullptr));
  }
  for (const pid_t writer : writers) {
    int status = -1;
    waitpid(writer, &status, 0);
    CHECK(status == 0);
  }
  for (const auto& file : folder.files()) CHECK(file.extension() == ".kernel");
  const Device device = Device::open("vulkan", {.cache_dir = folder.path()});
  CHECK(adds_right(device, 99));
  CHECK(device.stats().disk_hits == 1);
}

TEST_CASE("eight threads first call the same and different kernels", "[threads]") {
  for (const char* id : {"reference", "vulkan", "cuda-sim"}) {
    const std::optional<Device> device = try_open(id, {.cache_dir = ""});
    if (!device) continue;
    std::vector<std::future<bool>> threads;
    for (uint32_t i = 0; i < 8; ++i)
      threads.push_back(std::async(std::launch::async, [&, i] {
        return adds_right(*device, 100) && adds_right(*device, i);
      }));
    for (std::future<bool>& thread : threads) CHECK(thread.get());
    CHECK(device->stats().compiles == 9);
  }
}
