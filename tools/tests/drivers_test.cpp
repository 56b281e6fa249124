// Machines whose driver, loader or NVRTC is missing or does not fit.
#include "heddle/codegen/detail/toolchain.hpp"
#include "stand_ins.hpp"

using namespace heddle;
using namespace heddle::testing;
using nlohmann::json;

namespace {

constexpr const char* kNoVulkan =
    "VK_DRIVER_FILES=/nonexistent VK_ICD_FILENAMES=/nonexistent VK_ADD_DRIVER_FILES= ";

/// Both commands give the reason, as text and as JSON, and gpu-check does not pass.
void check_no_card(const Shell& shell, const std::string& settings, const std::string& api,
                   const std::string& reason) {
  INFO(settings);
  const auto reason_in = [&](const std::string& document) {
    return json::parse(document).at("no_card").at(api).get<std::string>();
  };
  CHECK(occurrences(reason_in(shell.succeeds("devices --json", settings)), reason) > 0);
  CHECK(occurrences(shell.succeeds("devices", settings), reason) > 0);

  const Shell::Result result = shell.heddle("gpu-check --json", settings);
  CHECK(result.status == 3);
  CHECK(occurrences(reason_in(result.out), reason) > 0);
  const std::string report = detail::read_file(shell.path() / "gpu-check.md");
  CHECK(occurrences(report, "**No card") == 1);
  CHECK(occurrences(report, api + " has no card") == 1);
  CHECK(occurrences(report, "Passed") == 0);
  CHECK_FALSE(std::filesystem::exists(shell.path() / "gpu-check-sweep.json"));
}

}  // namespace

TEST_CASE("the toolkit's stub is named as the reason for having no card", "[drivers]") {
  const std::optional<std::filesystem::path> stub = cuda_stub();
  if (!stub) return;
  const Shell shell;
  std::filesystem::create_symlink(*stub, shell.path() / "libcuda.so.1");
  check_no_card(shell, kNoVulkan + ("LD_LIBRARY_PATH=" + shell.path().string()), "CUDA",
                "the toolkit's stub");
}

TEST_CASE("cuInit's failure is named as the reason for having no card", "[drivers]") {
  const Shell shell;
  const std::string settings = kNoVulkan + fake_driver(shell);
  check_no_card(shell, settings + "FAKE_CUDA_INIT=999", "CUDA", "CUDA_ERROR_UNKNOWN");
  check_no_card(shell, settings + "FAKE_CUDA_INIT=100 CUDA_VISIBLE_DEVICES=7", "CUDA",
                "CUDA_VISIBLE_DEVICES is '7'");
}

TEST_CASE("Vulkan's reason for having no card is given, in its loader's words too", "[drivers]") {
  const std::optional<Device> device = try_open("vulkan");
  if (!device) return;
  const Shell shell;
  if (device->target().cpu_class)
    check_no_card(shell, "CUDA_VISIBLE_DEVICES=", "Vulkan", "only software devices");
  check_no_card(shell, kNoDriver, "Vulkan", "no Vulkan 1.1 driver");
  shell.write("driver.json", R"({"file_format_version": "1.0.0",
      "ICD": {"library_path": "libabsent_driver.so", "api_version": "1.3.0"}})");
  check_no_card(shell,
                std::string(kNoDriver) +
                    " VK_DRIVER_FILES=$PWD/driver.json VK_ICD_FILENAMES=$PWD/driver.json",
                "Vulkan", "libabsent_driver.so");
}

TEST_CASE("with no card, gpu-check rehearses on request and claims no pass", "[drivers]") {
  const Shell shell;
  const Shell::Result result = shell.heddle("gpu-check math.add --reduced --json", kNoDriver);
  CHECK(result.status == 3);
  const json document = json::parse(result.out);
  CHECK(document.at("verdict") == "No card: only rehearsed");
  CHECK(document.at("devices").at(0).at("software"));
  CHECK(document.at("devices").at(0).at("conformance").at("passed") > 0);
}

TEST_CASE("ptxas reports on every compile, whether or not NVRTC has a cache", "[drivers]") {
  if (!detail::why_no_nvrtc().empty()) return skip(detail::why_no_nvrtc());
  // As that version does beside a driver: one with a cache has a hit, and so runs no ptxas.
  static detail::Nvrtc played;
  played = detail::nvrtc();
  played.compile = [](detail::Nvrtc::Handle program, int count, const char* const* given) {
    constexpr int kInvalidOption = 5;
    std::vector options(given, given + count);
    const bool has_cache = played.version >= 12090;
    const bool is_bypassed = std::erase(options, std::string_view("--no-cache")) != 0;
    if (is_bypassed && !has_cache) return kInvalidOption;
    if (has_cache && !is_bypassed) std::erase(options, std::string_view("--ptxas-options=-v"));
    if (detail::nvrtc().version >= 12090) options.push_back("--no-cache");
    return detail::nvrtc().compile(program, int(options.size()), options.data());
  };
  for (const int version : {12000, 12080, 12090, 13000}) {
    played.version = version;
    const std::string log = detail::compile_with(played, "__global__ void idle() {}", "sm_80").log;
    CHECK(occurrences(log, "bytes spill stores") == 1);
  }
}

TEST_CASE("a CUDA 12 driver gets NVRTC 12, though a newer one is installed", "[drivers]") {
  if (!try_open("cuda-sim")) return;
  if (detail::nvrtc().version < 13000) return skip("NVRTC 13 is not installed");
  const Shell shell;
  const std::string settings = fake_driver(shell) + fake_nvrtc(shell, "libnvrtc.so.12", "12.4");
  for (const auto& [driver, chosen] : {std::pair{"12040", "NVRTC 12.4"}, {"13000", "NVRTC 13."}}) {
    const json report = json::parse(
        shell.succeeds("run math.add --check --json", settings + "FAKE_CUDA_VERSION=" + driver));
    CHECK(report.at("device") == "cuda:0");
    CHECK(occurrences(report.at("device_name").get<std::string>(), chosen) == 1);
  }
}

TEST_CASE("a card that no NVRTC fits is refused, with what is wrong with each", "[drivers]") {
  if (!try_open("cuda-sim")) return;
  const Shell shell;
  const std::string settings = kNoVulkan + fake_driver(shell) + "FAKE_CUDA_VERSION=11080 ";
  const std::string too_new = "too new for the driver, which is for CUDA 11.8";
  const std::string old = settings + fake_nvrtc(shell, "libnvrtc.so", "11.8");
  shell.succeeds("run math.add --check --device cuda:1", old);
  shell.fails(3, "run math.add --device cuda:4", too_new, old);
  shell.fails(3, "run math.add --device cuda:4", "NVRTC 11.8 could not compile for compute_90a",
              old);

  const std::string none = old + "FAKE_NVRTC=12.0";
  const Shell::Result fallen_back = shell.heddle("run math.add", none);
  CHECK(fallen_back.status == 0);
  CHECK(occurrences(fallen_back.err, "is passed over") > 0);
  CHECK(occurrences(fallen_back.err, too_new) > 0);
  const Shell::Result checked = shell.heddle("gpu-check", none);
  CHECK(checked.status == 3);
  CHECK(occurrences(checked.out, too_new) > 0);
}
