#include "radv.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "../child.hpp"

namespace heddle::tools {
namespace {

namespace fs = std::filesystem;

/// Makes the RADV in a folder the only driver. The libraries beside it are on no search path, so
/// they are loaded first, in whatever order works.
void use_folder(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder / "icd.json", ignored)) return;
  for (const char* variable : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"})
    setenv(variable, (folder / "icd.json").c_str(), 1);
  unsetenv("VK_ADD_DRIVER_FILES");
  std::vector<fs::path> libraries(fs::directory_iterator(folder, ignored), {});
  const auto load = [](const fs::path& file) { return dlopen(file.c_str(), RTLD_NOW) != nullptr; };
  for (bool loaded_one = true; loaded_one;) loaded_one = std::erase_if(libraries, load) > 0;
}

std::optional<detail::DriverCompiler> open_family(const std::string& family) {
  setenv("RADV_FORCE_FAMILY", family.c_str(), 1);
  // A RADV that ignores the variable would offer a real card, perhaps of another family.
  for (const detail::DriverCompiler& driver : detail::driver_compilers()) {
    if (driver.examine && driver.description.find("RADV " + family) != std::string::npos)
      return driver;
  }
  return std::nullopt;
}

/// RADV aborts on a family that it does not know, so a child process tries first.
bool has_family(const std::string& family) {
  Child child([&](int to_parent) {
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    if (open_family(family)) detail::write_all(to_parent, "found\n");
  });
  constexpr double kPatience = 600;
  return child.read_line(kPatience).has_value();
}

}  // namespace

std::optional<detail::DriverCompiler> open_radv(std::string_view target) {
  if (const char* folder = std::getenv("HEDDLE_RADV_DIR"); folder != nullptr && *folder != '\0')
    use_folder(folder);
  setenv("MESA_VK_IGNORE_CONFORMANCE_WARNING", "true", 1);
  setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
  // Mesa has had two names for the first RDNA 3 chip.
  using Names = std::vector<std::string>;
  for (const std::string& family :
       target == "rdna2" ? Names{"NAVI21"} : Names{"GFX1100", "NAVI31"}) {
    if (has_family(family)) return open_family(family);
  }
  return std::nullopt;
}

}  // namespace heddle::tools
