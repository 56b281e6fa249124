// What a launch and a compile may cost, in counts and never in time.
#include <cstdlib>
#include <new>

#include "heddle/support/parallel.hpp"
#include "long_program.hpp"
#include "testing/support.hpp"

using namespace heddle;

namespace {

thread_local size_t allocations = 0;

Program adding(uint32_t amount) {
  Builder b("add");
  const Memory total = b.storage("total", Access::read_write, u32, 1);
  b.for_each(1, [&](Expr i) { total.store(i, total.load(i) + amount); });
  return b.finish();
}

}  // namespace

// A sanitizer has its own, which must stay paired with its operator delete.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(std::max<size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
#endif

TEST_CASE("submitting a recording allocates nothing, even one that is cut into many submits") {
  if (const auto probe = std::make_unique<int>(); allocations == 0)
    return testing::skip("allocations are not counted under a sanitizer");
  // The validation layers allocate.
  if (!testing::try_open("vulkan")) return;
  const Device device = Device::open("vulkan");
  const Buffer total = device.allocate(4);
  uint32_t value = 0;
  device.write(total, std::as_bytes(std::span(&value, 1)));
  Commands commands;
  commands.launch(device.compile(adding(1)), {total});
  commands.launch(device.compile(testing::long_program()),
                  {device.upload(std::vector<std::byte>(4 * 256))}, {256, 1, 1, 1 << 24});
  const Recording recording = device.record(commands);
  for (int i = 0; i < 3; ++i) device.submit(recording).wait();

  const size_t before = allocations;
  for (int i = 0; i < 100; ++i) device.submit(recording).wait();
  const size_t made = allocations - before;
  CHECK(made == 0);
  device.read(total, std::as_writable_bytes(std::span(&value, 1)));
  CHECK(value == 103);
}

TEST_CASE("programs compiled together keep their order, and each is compiled once", "[threads]") {
  const Device device = Device::open("reference", {.cache_dir = ""});
  const std::vector<Program> programs = {adding(1), adding(2), adding(1), adding(3), adding(2)};
  const std::vector<Kernel> kernels = device.compile_all(programs);
  REQUIRE(kernels.size() == programs.size());
  for (size_t i = 0; i < programs.size(); ++i)
    CHECK(hash(kernels[i].program()) == hash(programs[i]));
  CHECK(device.stats().memory_hits == 2);
}

TEST_CASE("of the errors of parallel work, that of the lowest index is thrown", "[threads]") {
  const auto work = [](size_t index) {
    if (index >= 5) throw Error(ErrorKind::input, "at " + std::to_string(index) + ".");
  };
  testing::check_error([&] { detail::in_parallel(100, work, 4); }, {"at 5."});
}
