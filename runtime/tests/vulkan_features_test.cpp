// An adopted device's target is what its owner enabled, however that was written.
#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "vulkan_engine.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

const StrictCard& card_for_1_3() {
  static const StrictCard card{.api_version = VK_API_VERSION_1_3};
  return card;
}

/// The structures of whole versions, as engines for Vulkan 1.3 chain them.
struct Bundles {
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &v13};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &v12};
  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11};
};

/// Takes every feature that the target has but matrices, so that the layers see any that is off.
Program feature_user() {
  Builder b("features", Workgroup{32});
  const Expr i = b.local_index();
  const Expr value = b.input("in", u32, 32).load(i);
  const Expr sum = reduce_add(value, 32);
  b.output("bytes", u8, 32).store(i, cast(u8, sum));
  const auto bytes = [](Expr word) {
    return cast(u8, pack(std::array{word, word >> 8, word >> 16, word >> 24}));
  };
  const Expr dot = dot4(bytes(value), bytes(sum), b.constant(i32, 0));
  b.output("halves", f16, 32).store(i, cast(f16, dot));
  return b.finish();
}

/// The target of the engine's device, once a kernel has run rightly on it.
Target adopted_target(const StrictCard& card, const VulkanEngine::Enable& enable,
                      bool descriptors_only = false) {
  Target target;
  VulkanEngine::with(card, enable, [&](VulkanEngine& engine) {
    engine.handles.queue = engine.queue;
    engine.handles.descriptors_only = descriptors_only;
    const Device device = adopt_vulkan_device(engine.handles);
    const std::vector<Words> after =
        run(device, feature_user(), {Words(32, 1), Words(8), Words(16)});
    CHECK(after[1] == Words(8, 0x20202020));
    CHECK(after[2] == Words(16, 0x50005000));  // 32, as f16.
    target = device.target();
  });
  return target;
}

}  // namespace

TEST_CASE("a bare device gets no optional feature, whatever its card offers") {
  if (!has_strict_card()) return;
  const Target bare = adopted_target({}, VulkanEngine::enable_nothing);
  CHECK_FALSE((bare.device_addresses || bare.storage_8bit || bare.storage_16bit || bare.int8_dot ||
               bare.exact_f16 || bare.f32_round_to_even || bare.f32_keeps_specials));
  CHECK(bare.subgroup_size == 0);
  CHECK(bare.matrix_shapes.empty());
  CHECK(bare.max_invocations == StrictCard().open().target().max_invocations);
}

TEST_CASE("the wanted features give the target of a device that heddle opens") {
  if (!has_strict_card()) return;
  const Target opened = StrictCard().open().target();
  CHECK(adopted_target({}, VulkanEngine::enable_wanted) == opened);
  CHECK_FALSE(adopted_target({}, VulkanEngine::enable_wanted, true).device_addresses);

  static constexpr VkPhysicalDeviceFeatures kOwn{.robustBufferAccess = VK_TRUE};
  static constexpr std::array kExtensions = {"VK_KHR_8bit_storage", "VK_KHR_push_descriptor"};
  CHECK(opened == adopted_target({}, [](VkDeviceCreateInfo& info, VulkanFeatures& wanted) {
          info.pEnabledFeatures = &kOwn;
          info.enabledExtensionCount = kExtensions.size();
          info.ppEnabledExtensionNames = kExtensions.data();
          wanted.add_to(info);
          wanted.add_to(info);
          CHECK(info.pEnabledFeatures->robustBufferAccess == VK_TRUE);
          CHECK(info.enabledExtensionCount == wanted.extension_names().size() + 1);
          CHECK(std::ranges::count(wanted.feature_names(), "storageBuffer8BitAccess") == 1);
        }));

  // The layers object to a feature's own structure beside its version's.
  Bundles bundles;
  bundles.v12.timelineSemaphore = VK_TRUE;
  CHECK(opened ==
        adopted_target(card_for_1_3(), [&](VkDeviceCreateInfo& info, VulkanFeatures& wanted) {
          info.pNext = &bundles.core;
          wanted.add_to(info);
        }));
  CHECK((bundles.v12.timelineSemaphore == VK_TRUE && bundles.v12.shaderFloat16 == VK_TRUE));
}

TEST_CASE("features of a later Vulkan count with no extension, each by itself") {
  if (!has_strict_card()) return;
  const auto target_with = [](const std::function<void(Bundles&)>& choose) {
    Bundles bundles;
    choose(bundles);
    const Target target = adopted_target(
        card_for_1_3(),
        [&](VkDeviceCreateInfo& info, VulkanFeatures&) { info.pNext = &bundles.core; });
    return std::array{target.storage_16bit, target.storage_8bit, target.device_addresses,
                      target.subgroup_size != 0, target.int8_dot};
  };
  CHECK(target_with([](Bundles& it) {
          it.v11.storageBuffer16BitAccess = it.v12.bufferDeviceAddress =
              it.v13.subgroupSizeControl = it.v13.shaderIntegerDotProduct = VK_TRUE;
        }) == std::array{true, false, false, false, true});
  CHECK(target_with([](Bundles& it) {
          it.core.features.shaderInt64 = it.v12.bufferDeviceAddress =
              it.v12.storageBuffer8BitAccess = it.v13.subgroupSizeControl =
                  it.v13.computeFullSubgroups = VK_TRUE;
        }) == std::array{false, true, true, true, false});
}

TEST_CASE("the memory model without its device scope is refused") {
  Bundles bundles;
  bundles.v12.vulkanMemoryModel = VK_TRUE;
  VulkanEngine::with(
      card_for_1_3(),
      [&](VkDeviceCreateInfo& info, VulkanFeatures&) { info.pNext = &bundles.core; },
      [](VulkanEngine& engine) {
        check_error([&] { adopt_vulkan_device(engine.handles); }, {"vulkanMemoryModelDeviceScope"},
                    ErrorKind::unsupported);
      });
}

TEST_CASE("the ops are right on adopted devices", "[.full]") {
  uint64_t seed = 0;
  for (const StrictCard& card : {StrictCard(), StrictCard{.api_version = VK_API_VERSION_1_3,
                                                          .type = VK_PHYSICAL_DEVICE_TYPE_CPU}}) {
    for (const auto enable : {VulkanEngine::enable_nothing, VulkanEngine::enable_wanted}) {
      VulkanEngine::with(card, enable, [&](VulkanEngine& engine) {
        engine.handles.queue = engine.queue;
        const ConformanceReport report = run_conformance(
            builtin_ops(), {adopt_vulkan_device(engine.handles)}, {.seed = ++seed, .sample = 0.01});
        CHECK(report.count(CaseResult::Status::passed) > 0);
        for (const CaseResult& result : report.results) {
          if (result.status == CaseResult::Status::failed)
            FAIL_CHECK(result.command << ": " << result.message);
          if (result.status == CaseResult::Status::skipped) skip(result.message);
        }
      });
    }
  }
}
