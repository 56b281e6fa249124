// The subcommands. Each returns the process's exit status, or throws an Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace heddle {
class Registry;
}

namespace heddle::tools {

inline constexpr int kSuccess = 0;
inline constexpr int kCheckFailed = 1;
inline constexpr int kBadInput = 2;
inline constexpr int kDeviceOrToolchain = 3;
inline constexpr int kInconclusive = 4;

/// The command line. Each subcommand reads the parts that it offers.
struct Options {
  const Registry* ops = nullptr;  ///< In place of the built-in ones.
  std::string subject;
  std::vector<std::string> inputs, conversions, constants, settings, outputs, passes;
  std::vector<std::string> libraries;
  std::string schedule, weights;
  std::string device, tuning_file;
  uint64_t seed = 0;
  bool json = false;

  std::string form, target, path, name;
  bool legalised = false;
  bool simulate = false;
  bool explain = false;

  bool check = false;
  double seconds = 1, tuning_seconds = 60;

  std::string cases = "*";
  std::string junit;
  double sample = 1;
  uint32_t jobs = 1;
  std::optional<double> fuzz_seconds;
  std::optional<uint64_t> fuzz_count;
  std::vector<std::string> fuzz_kinds;

  std::string format;
  std::string fallback = "q8_0";
  std::vector<std::string> skips;

  bool reduced = false;
  double budget_seconds = 480;
  std::optional<double> timeout_seconds;
  std::vector<std::string> parts;
};

/// The whole command. It throws nothing, and complains on standard error.
int run_command_line(int argc, const char* const* argv, const Registry* ops = nullptr);

int devices_command(const Options& options);
int ops_command(const Options& options);
int formats_command(const Options& options);
int tensors_command(const Options& options);
int quantize_command(const Options& options);
int emit_command(const Options& options);
int export_command(const Options& options);
int inspect_command(const Options& options);
int opt_command(const Options& options);
/// The passes and their options, for `heddle opt --help`.
std::string describe_passes();
int calibrate_command(const Options& options);
int run_command(const Options& options);
int conform_command(const Options& options);
int bench_command(const Options& options);
int tune_command(const Options& options);
int gpu_check_command(const Options& options);

}  // namespace heddle::tools
