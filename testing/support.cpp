#include "testing/support.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>

#include "heddle/support/files.hpp"

namespace heddle::testing {
namespace {

std::map<std::string, int>& skips() {
  static std::map<std::string, int> counts;
  return counts;
}

}  // namespace

void skip(const std::string& reason) { ++skips()[reason]; }

void print_skips() {
  for (const auto& [reason, count] : skips()) fmt::print("skipped {} times: {}\n", count, reason);
}

std::optional<Device> try_open(const std::string& id, DeviceOptions options) try {
  options.validate = true;
  return Device::open(id, options);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::device) throw;
  skip(error.what());
  return std::nullopt;
}

std::optional<std::filesystem::path> cuda_stub() {
  if (std::filesystem::exists(HEDDLE_CUDA_STUB)) return HEDDLE_CUDA_STUB;
  skip("CUDA's stub library is not installed");
  return std::nullopt;
}

void on_each_device(const std::function<void(const Device&)>& test) {
  for (const char* id : {"reference", "reference:portable", "reference:sm_80", "vulkan",
                         "vulkan:portable", "cuda-sim"}) {
    INFO("on " << id);
    if (const std::optional<Device> device = try_open(id)) test(*device);
  }
}

std::vector<Words> run(const Device& device, const Program& program, std::vector<Words> buffers,
                       const std::vector<Argument>& arguments) {
  std::vector<Buffer> uploaded;
  for (const Words& words : buffers)
    uploaded.push_back(device.upload(std::as_bytes(std::span(words))));
  Commands commands;
  commands.launch(device.compile(program), uploaded, arguments);
  device.submit(commands);
  for (size_t i = 0; i < buffers.size(); ++i)
    device.read(uploaded[i], std::as_writable_bytes(std::span(buffers[i])));
  return buffers;
}

std::vector<Words> map_words(
    const Device& device, const std::vector<Words>& columns,
    const std::function<std::vector<Expr>(const std::vector<Expr>&)>& function) {
  const size_t rows = columns[0].size();
  Builder builder("map");
  const Memory in = builder.input("in", u32, rows * columns.size());
  size_t results = 0;
  builder.for_each(rows, [&](Expr row) {
    std::vector<Expr> values;
    for (size_t i = 0; i < columns.size(); ++i) values.push_back(in.load(row + i * rows));
    values = function(values);
    results = values.size();
    const Memory out = builder.output("out", u32, rows * results);
    for (size_t i = 0; i < results; ++i) out.store(row + i * rows, bitcast(u32, values[i]));
  });
  Words joined;
  for (const Words& column : columns) joined.insert(joined.end(), column.begin(), column.end());
  const Words out = run(device, builder.finish(), {joined, Words(rows * results, 0xdeadbeef)})[1];
  std::vector<Words> split;
  for (size_t i = 0; i < results; ++i)
    split.emplace_back(out.data() + i * rows, out.data() + (i + 1) * rows);
  return split;
}

uint32_t bits(float value) { return std::bit_cast<uint32_t>(value); }
float as_float(uint32_t word) { return std::bit_cast<float>(word); }

size_t occurrences(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void check_error(const std::function<void()>& action, const std::vector<std::string>& parts,
                 ErrorKind kind) {
  try {
    action();
  } catch (const Error& error) {
    INFO("the message is: " << error.what());
    CHECK(error.kind() == kind);
    for (const std::string& part : parts) {
      INFO("it should hold: " << part);
      CHECK(occurrences(error.what(), part) > 0);
    }
    return;
  }
  FAIL_CHECK("there was no error; expected one with: " << parts.at(0));
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "heddle-test-XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::string& name,
                                             std::string_view contents) const {
  detail::write_file(path_ / name, {contents});
  return path_ / name;
}

std::vector<std::filesystem::path> TemporaryFolder::files() const {
  std::vector<std::filesystem::path> all(std::filesystem::directory_iterator(path_), {});
  std::ranges::sort(all);
  return all;
}

}  // namespace heddle::testing
