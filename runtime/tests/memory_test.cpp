#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "testing/support.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

std::vector<std::byte> pattern(size_t size) {
  std::vector<std::byte> bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = std::byte(i * 7 + i / 251 + 1);
  return bytes;
}

}  // namespace

// Neighbouring invocations share words, so a store that rewrote a whole word would lose bytes.
TEST_CASE(
    "records of any size are copied exactly, through any space, between views that start "
    "anywhere") {
  struct Record {
    Type type;
    uint32_t stride, alignment;
  };
  const std::vector<Record> records = {{u8, 1, 1},
                                       {f16, 2, 2},
                                       {Type::vector(i8, 3), 3, 1},
                                       {Type::vector(u32, 4), 17, 1},
                                       {Type::vector(u32, 4), 18, 2},
                                       {Type::vector(bf16, 7), 20, 4},
                                       {Type::vector(i16, 16), 32, 16}};
  on_each_device([&](const Device& device) {
    for (const Record& record : records) {
      const auto [type, stride, alignment] = record;
      INFO(to_string(type) << " every " << stride << " bytes");
      const uint32_t size = size_of(type.scalar) * type.cols;
      const uint32_t total = 15 * stride + size;
      Builder b("copy", Workgroup{16});
      const Memory in = b.input("in", u8, total);
      const Memory out = b.output("out", u8, total);
      const Memory shared = b.shared("shared", u8, total);
      const Memory local = b.local("local", u8, size + alignment);
      const Expr own = b.local_index() * stride;
      const Expr other = (b.local_index() ^ 1) * stride;
      shared.store_bytes(own, in.load_bytes(type, own, alignment), alignment);
      b.barrier();
      local.store_bytes(alignment, shared.load_bytes(type, other, alignment), alignment);
      out.store_bytes(other, local.load_bytes(type, alignment, alignment), alignment);

      const std::vector<std::byte> source = pattern(total + alignment);
      std::vector<std::byte> actual(total + 3 * alignment + 5);
      std::vector<std::byte> expected = actual;
      for (uint32_t i = 0; i < 16; ++i)
        std::memcpy(&expected[3 * alignment + i * stride], &source[alignment + i * stride], size);
      const Buffer destination = device.upload(actual);
      Commands commands;
      commands.launch(device.compile(b.finish()), {device.upload(source).view(alignment, total),
                                                   destination.view(3 * alignment, total)});
      device.submit(commands);
      device.read(destination, actual);
      CHECK((actual == expected));
    }
  });
}

TEST_CASE("an f16 view may start at element 1") {
  on_each_device([](const Device& device) {
    Builder b("widen");
    const Memory in = b.input("in", f16, 3);
    const Memory out = b.output("out", f32, 3);
    b.for_each(3, [&](Expr i) { out.store(i, cast(f32, in.load(i))); });
    const std::array<uint16_t, 4> halves = {0x7e00, 0x3c00, 0xc000, 0x0001};
    const Buffer result = device.allocate(12);
    Commands commands;
    commands.launch(device.compile(b.finish()),
                    {device.upload(std::as_bytes(std::span(halves))).view(2, 6), result});
    device.submit(commands);
    std::array<float, 3> values = {};
    device.read(result, std::as_writable_bytes(std::span(values)));
    CHECK(values == std::array{1.0F, -2.0F, 0x1p-24F});
  });
}

TEST_CASE("tables, local arrays, vectors and bools") {
  on_each_device([](const Device& device) {
    const auto out = map_words(device, {{0, 1, 2}}, [](const std::vector<Expr>& in) {
      Builder& b = in[0].builder();
      const Memory flags = b.local("flags", boolean, 3);
      b.loop(0, 3, 1, [&](Expr i) { flags.store(i, i == in[0]); }, Unroll::always);
      const Var pair = b.var(
          cast(i32, b.table("small", i8, std::array{-3.0, 100.0, -128.0, 9.0}).load(in[0], 2)));
      pair.set(pair.get() * 2);
      return std::vector{pair.get()[0], pair.get()[1],
                         cast(f32, b.table("half", f16, std::array{0.5, -8.0, 3.0}).load(in[0])),
                         cast(u32, flags.load(1))};
    });
    CHECK(out == std::vector<Words>{{uint32_t(-6), 200, uint32_t(-256)},
                                    {200, uint32_t(-256), 18},
                                    {bits(0.5F), bits(-8), bits(3)},
                                    {0, 1, 0}});
  });
}

TEST_CASE("a table holds floats that have no literal") {
  on_each_device([](const Device& device) {
    const auto out = map_words(device, {{0, 1, 2}}, [](const std::vector<Expr>& in) {
      return std::vector{
          in[0].builder().table("edges", f32, std::array{-0.0, -HUGE_VAL, 0x1p-149}).load(in[0])};
    });
    CHECK(out[0] == Words{0x80000000, 0xff800000, 1});
  });
}

TEST_CASE("atomics, in storage and in workgroup memory") {
  on_each_device([](const Device& device) {
    Builder b("atomics");
    const Memory cells = b.storage("cells", Access::read_write, i32, 9);
    const Memory count = b.shared("count", u32, 1);
    b.grid(3);
    b.if_(b.local_index() == 0, [&] { count.store(0, 0); });
    b.barrier();
    count.atomic(Atomic::add, 0, 1);
    b.barrier();
    const Expr i = bitcast(i32, b.global_id(0));
    cells.atomic(Atomic::add, 0, bitcast(i32, count.load(0)));
    cells.atomic(Atomic::min, 1, 5 - i);
    cells.atomic(Atomic::max, 2, i - 5);
    cells.atomic(Atomic::bit_and, 3, ~i);
    cells.atomic(Atomic::bit_or, 4, i);
    cells.atomic(Atomic::bit_xor, 5, i + 1);
    cells.atomic(
        Atomic::add, 8,
        cells.atomic(Atomic::exchange, 6, 0) + cast(i32, cells.compare_exchange(7, 3, 4) == 3));
    CHECK(run(device, b.finish(), {{0, 0, 0, 0xfff, 0, 0, 10, 3, 0}})[0] ==
          Words{192 * 64, uint32_t(-186), 186, 0xf00, 255, 192, 0, 4, 11});
  });
}

TEST_CASE("an asynchronous copy arrives by its wait") {
  on_each_device([](const Device& device) {
    Builder b("reverse");
    const Memory in = b.input("in", u32, 128);
    const Memory stage = b.shared("stage", u32, 128);
    const Expr i = b.local_index();
    stage.copy_async(i * 2, in, i * 2, 2);
    b.commit_copies();
    b.wait_copies();
    b.barrier();
    b.output("out", u32, 64).store(i, stage.load(127 - i));
    Words numbers(128);
    std::iota(numbers.begin(), numbers.end(), 0);
    CHECK(run(device, b.finish(), {numbers, Words(64)})[1] ==
          Words(numbers.rbegin(), numbers.rbegin() + 64));
  });
}

TEST_CASE("a buffer past the binding range runs by address, or is split") {
  constexpr uint32_t kCount = (1 << 25) + 1;
  for (const char* id : {"vulkan", "vulkan:portable"}) {
    const std::optional<Device> device = try_open(id);
    if (!device) continue;
    Builder b("last", Workgroup{1});
    const Memory in = b.input("weight", u32, kCount);
    b.output("out", u32, 1).store(0, in.load(kCount - 1) + 1);
    const Program program = b.finish();
    Words weight(kCount);
    weight.back() = 41;
    CHECK(run(*device, program, {weight, {0}})[1] == Words{42});
  }
}

TEST_CASE("buffers keep their bytes while others come and go") {
  on_each_device([](const Device& device) {
    std::vector<std::pair<Buffer, std::vector<std::byte>>> live;
    for (size_t i = 0; i < 120; ++i) {
      std::vector<std::byte> bytes(i * 7919 % 5000, std::byte(i));
      live.emplace_back(device.upload(bytes), bytes);
      if (i % 3 == 2) live.erase(live.begin() + std::ptrdiff_t(i * 31 % live.size()));
    }
    for (const auto& [buffer, bytes] : live) {
      std::vector<std::byte> read(bytes.size());
      device.read(buffer, read);
      CHECK((read == bytes));
    }
    live.clear();
    CHECK(device.stats().allocated_bytes == 0);
    check_error([&] { device.allocate(uint64_t{1} << 45); }, {"35184372088832"},
                ErrorKind::out_of_memory);
  });
}
