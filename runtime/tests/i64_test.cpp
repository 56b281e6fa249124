// i64 values, and positions and counts past 32 bits.
#include "testing/support.hpp"

namespace heddle::testing {
namespace i64_test {

Words words_of(const std::vector<int64_t>& values) {
  Words words;
  for (const int64_t value : values)
    words.insert(words.end(), {uint32_t(value), uint32_t(value >> 32)});
  return words;
}

TEST_CASE("i64 arithmetic is C's", "[i64]") {
  const std::vector<int64_t> edges = {
      0, 1, -1, -7, INT32_MIN, UINT32_MAX, 0x100000000, INT64_MAX, INT64_MIN, 0x123456789abcdef1};
  constexpr uint32_t kResults = 18;
  const auto count = uint32_t(edges.size());
  Builder b("i64");
  const Memory in = b.input("in", i64, count);
  const Memory out = b.output("out", i64, count * count * kResults);
  b.for_each(count * count, [&](Expr i) {
    const Expr x = in.load(i / count);
    const Expr y = in.load(i % count);
    const Expr divisor = max(cast(u32, y), 1);
    const Var kept = b.var(x);
    b.if_(x <= y, [&] { kept.set(-y); });
    const std::array<Expr, kResults> results = {x + y,
                                                x - y,
                                                x * y,
                                                x / divisor,
                                                x % divisor,
                                                min(x, y),
                                                kept.get(),
                                                cast(i64, x == y),
                                                cast(i64, cast(i8, x)),
                                                x / y,
                                                x % y,
                                                x & y,
                                                x | y,
                                                x ^ y,
                                                ~x,
                                                x << y,
                                                x >> y,
                                                x >> 33};
    for (uint32_t j = 0; j < kResults; ++j) out.store(i * kResults + j, results[j]);
  });
  const Program program = b.finish();
  CHECK(parse_program(to_text(program)) == program);

  std::vector<int64_t> expected;
  for (const int64_t x : edges) {
    for (const int64_t y : edges) {
      const auto left = uint64_t(x), right = uint64_t(y);
      const int64_t divisor = std::max(uint32_t(y), 1U);
      expected.insert(
          expected.end(),
          {int64_t(left + right), int64_t(left - right), int64_t(left * right), x / divisor,
           x % divisor, std::min(x, y), x <= y ? int64_t(0 - right) : x, x == y ? 1 : 0, int8_t(x),
           y == 0    ? -1
           : y == -1 ? int64_t(0 - left)
                     : x / y,
           y == 0 || y == -1 ? 0 : x % y, x & y, x | y, x ^ y, ~x, x << (y & 63), x >> (y & 63),
           x >> 33});
    }
  }
  on_each_device([&](const Device& device) {
    CHECK(run(device, program, {words_of(edges), Words(2 * expected.size())})[1] ==
          words_of(expected));
  });
}

TEST_CASE("what an i64 cannot do is refused", "[i64]") {
  Builder b("refused");
  const Expr x = b.constant(i64, 0x1p40);
  check_error([&] { b.constant(u32, 1) >> x; }, {"i64", "count"});
  check_error([&] { popcount(x); }, {"does not take i64"});
  check_error([&] { b.shared("tile", f32, 4).load(x); }, {"storage"});
  check_error([&] { b.loop(0, x, 1, [](Expr) {}); }, {"i64"});
  check_error([&] { b.constant(i64, 0x1p63); }, {"does not fit i64"});
}

/// Every kind of access, at i64 positions from `first` on.
Program far_accesses(int64_t first) {
  Builder b("far", Workgroup{1});
  const Memory in = b.input("in", u32, b.constant(i64, first + 4));
  const Memory data = b.storage("data", Access::read_write, u32, b.constant(i64, first + 4));
  const Expr at = b.constant(i64, first - 3) + b.param("three");
  const Memory staged = b.shared("staged", u32, 2);
  staged.copy_async(0, in, at + 2, 2);
  b.commit_copies();
  b.wait_copies();
  data.store(at, in.load(at + 1) + staged.load(1));
  data.store_bytes(at * 4 + 5, in.load_bytes(u8, at * 4, 1), 1);
  data.store(at + 3, data.atomic(Atomic::add, at + 2, 5));
  return b.finish();
}

void check_far_accesses(const Device& device, int64_t first) {
  const Program program = far_accesses(first);
  CHECK(parse_program(to_text(program)) == program);
  const std::vector buffers = {device.allocate(4 * first + 16), device.allocate(4 * first + 16)};
  Words words = {1, 20, 300, 4000};
  for (const Buffer& buffer : buffers)
    device.write(buffer.view(4 * first, 16), std::as_bytes(std::span(words)));
  Commands commands;
  commands.launch(device.compile(program), buffers, {3});
  device.submit(commands).wait();
  device.read(buffers[1].view(4 * first, 16), std::as_writable_bytes(std::span(words)));
  CHECK(words == Words{4020, 20 + 256, 305, 300});
}

TEST_CASE("every kind of access takes an i64 position", "[i64]") {
  on_each_device([](const Device& device) { check_far_accesses(device, 1023); });
  for (const auto& [id, first] : {std::pair("reference", (int64_t{1} << 30) - 2),
                                  {"cuda-sim", (int64_t{1} << 30) - 2},
                                  {"vulkan:portable", (1 << 25) - 2}}) {
    INFO(id);
    if (const std::optional<Device> device = try_open(id)) check_far_accesses(*device, first);
  }
}

TEST_CASE("a launch that 32 bits would wrap is refused", "[i64]") {
  const Device device = Device::open("reference");
  Builder b("narrow");
  const Expr n = b.param("n");
  const Memory out = b.output("out", u32, cast(i64, n) * 4);
  b.for_each(n * b.param("m"), [&](Expr i) { out.store(i, 0); });
  const Kernel kernel = device.compile(b.finish());
  const Buffer buffer = device.allocate(uint64_t{1} << 32);
  check_error([&] { Commands().launch(kernel, {buffer}, {1 << 28, 1}); },
              {"'out' spans 4294967296 bytes", "4294967295"}, ErrorKind::unsupported);
  check_error([&] { Commands().launch(kernel, {buffer}, {65536, 65537}); }, {"65536 times 65537"},
              ErrorKind::unsupported);
}

}  // namespace i64_test
}  // namespace heddle::testing
