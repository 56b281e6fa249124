// What the tests share. It covers Catch2 2 and 3.
#pragma once

#if HEDDLE_CATCH_VERSION >= 3
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/ir/builder.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle::testing {

using Words = std::vector<uint32_t>;

/// Counts something that could not be tested here. The reasons are printed at the end.
void skip(const std::string& reason);
void print_skips();

/// A validated device, or nothing after a `skip`.
std::optional<Device> try_open(const std::string& id, DeviceOptions options = {});
/// The CUDA toolkit's stub of libcuda, or nothing after a `skip`.
std::optional<std::filesystem::path> cuda_stub();
/// The interpreter, plain and on two targets; Vulkan with and without optional features; and the
/// CUDA simulator.
void on_each_device(const std::function<void(const Device&)>& test);

/// Runs a program on buffers that start with these words, and gives what they hold afterwards.
std::vector<Words> run(const Device& device, const Program& program, std::vector<Words> buffers,
                       const std::vector<Argument>& arguments = {});
/// Runs `function` on each row of the columns, loaded as u32s. It returns 32-bit values.
std::vector<Words> map_words(
    const Device& device, const std::vector<Words>& columns,
    const std::function<std::vector<Expr>(const std::vector<Expr>&)>& function);

uint32_t bits(float value);
float as_float(uint32_t word);
size_t occurrences(std::string_view text, std::string_view part);

/// Checks that `action` throws an `Error` of this kind whose message holds each of the parts.
void check_error(const std::function<void()>& action, const std::vector<std::string>& parts,
                 ErrorKind kind = ErrorKind::input);

/// A folder that is removed with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, std::string_view contents) const;
  std::vector<std::filesystem::path> files() const;

 private:
  std::filesystem::path path_;
};

}  // namespace heddle::testing
