// The faults that the reference device reports.
#include "testing/support.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Kernel64 = std::function<void(Builder& b, Memory data, Expr i)>;

/// Runs on a read_write buffer of 64 words, in a region called `suspect`.
void run_kernel(const Kernel64& body) {
  Builder b("kernel");
  const Memory data = b.storage("data", Access::read_write, u32, 64);
  b.region("suspect", [&] { body(b, data, b.local_index()); });
  run(Device::open("reference"), b.finish(), {Words(64)});
}

void check_fault(const Kernel64& body, const std::vector<std::string>& parts) {
  check_error([&] { run_kernel(body); }, parts, ErrorKind::check);
}

}  // namespace

TEST_CASE("an access out of bounds names the buffer, the index, the invocation and the region") {
  check_fault([](Builder&, Memory data, Expr i) { data.store(i + 1, 0); },
              {"write of 'data'[64] is out of bounds", "invocation 63", "region 'suspect'"});
  check_fault([](Builder&, Memory data, Expr i) { data.store(i, data.load(62, 4)[0]); },
              {"read of 'data'[62] is out of bounds"});
  check_fault([](Builder& b, Memory, Expr i) { b.local("own", f32, 4).store(i, 0); },
              {"'own'[4] is out of bounds"});
  check_fault([](Builder&, Memory data, Expr i) { data.store_bytes(i * 2, i, 4); },
              {"not aligned to 4"});
}

TEST_CASE("a read of memory that nothing wrote") {
  check_fault(
      [](Builder& b, Memory data, Expr i) { data.store(i, b.shared("tile", u32, 64).load(i)); },
      {"'tile'[0] finds uninitialised memory"});

  const Device device = Device::open("reference");
  Builder b("reader", Workgroup{1});
  const Memory fresh = b.input("fresh", u32, 1);
  b.output("out", u32, 1).store(0, fresh.load(0));
  Commands commands;
  commands.launch(device.compile(b.finish()), {device.allocate(4), device.allocate(4)});
  check_error([&] { device.submit(commands).wait(); }, {"uninitialised"}, ErrorKind::check);
}

TEST_CASE("two reductions that share workgroup memory need a barrier between them") {
  const auto reductions = [](bool separated) {
    return [=](Builder& b, Memory data, Expr i) {
      const Memory partial = b.shared("partial", u32, 64);
      const Var total = b.var(0);
      for (uint32_t round = 0; round < 2; ++round) {
        partial.store(i, i + round);
        b.barrier();
        b.loop(0, 64, 1, [&](Expr j) { total.set(total.get() + partial.load(j)); });
        if (separated) b.barrier();
      }
      data.store(i, total.get());
    };
  };
  CHECK_NOTHROW(run_kernel(reductions(true)));
  check_fault(reductions(false), {"write of 'partial'[0] is in a race with the read by other "
                                  "invocations, with no barrier between"});
}

TEST_CASE("races in storage, within a workgroup and between them") {
  check_fault([](Builder&, Memory data, Expr i) { data.store(i / 2, i); },
              {"race with the write by invocation 0"});
  check_fault([](Builder&, Memory data, Expr i) { data.store(i, data.load(i ^ 1)); },
              {"race with the read"});
  check_fault([](Builder&, Memory data, Expr i) { data.store(i, data.atomic(Atomic::add, 0, 1)); },
              {"race with the atomic update"});
  check_fault(
      [](Builder& b, Memory data, Expr i) {
        b.grid(2);
        b.barrier();
        data.store(i, 1);
      },
      {"another workgroup"});
  CHECK_NOTHROW(run_kernel([](Builder& b, Memory data, Expr i) {
    const Expr other = data.load(i ^ 1);
    b.barrier();
    data.store(i, other);
  }));
}

TEST_CASE("a race through two names for one buffer") {
  const Device device = Device::open("reference");
  Builder b("shift");
  const Memory in = b.input("in", u32, 64);
  b.output("out", u32, 64).store(b.local_index(), in.load(b.local_index()));
  const Kernel kernel = device.compile(b.finish());
  const Buffer buffer = device.upload(std::vector<std::byte>(260));
  const auto copy_by = [&](uint64_t bytes) {
    Commands commands;
    commands.launch(kernel, {buffer, buffer.view(bytes, 256)});
    device.submit(commands).wait();
  };
  CHECK_NOTHROW(copy_by(0));
  check_error([&] { copy_by(4); }, {"race"}, ErrorKind::check);
}

TEST_CASE("a barrier or a subgroup operation that only some reach") {
  check_fault([](Builder& b, Memory, Expr i) { b.if_(i < 10, [&] { b.barrier(); }); },
              {"divergent barrier: 10 of 64"});
  check_fault([](Builder& b, Memory data,
                 Expr i) { b.if_(i < 10, [&] { data.store(i, reduce_add(i, 8)); }); },
              {"divergent subgroup operation", "invocation 8"});
}

TEST_CASE("a copy that was not waited for") {
  const auto copy = [](uint32_t pending) {
    Builder b("copy", Workgroup{1});
    const Memory in = b.input("in", u32, 2);
    const Memory stage = b.shared("stage", u32, 2);
    for (uint32_t i = 0; i < 2; ++i) {
      stage.copy_async(i, in, i, 1);
      b.commit_copies();
    }
    b.wait_copies(pending);
    b.output("out", u32, 1).store(0, stage.load(0));
    return run(Device::open("reference"), b.finish(), {{5, 6}, {0}})[1];
  };
  CHECK(copy(1) == Words{5});
  check_error([&] { copy(2); }, {"'stage'[0] finds uninitialised"}, ErrorKind::check);
}

TEST_CASE("print goes to the caller") {
  std::vector<std::string> lines;
  const Device device = Device::open(
      "reference", {.on_print = [&](std::string_view line) { lines.emplace_back(line); }});
  Builder b("talk", Workgroup{2});
  b.print("{}: {} and {}%", {b.local_index(), -1, 0.1});
  run(device, b.finish(), {});
  CHECK(lines == std::vector<std::string>{"0: -1 and 0.1%", "1: -1 and 0.1%"});
}

TEST_CASE("a barrier does not order a write-only buffer") {
  Builder b("twice");
  const Memory out = b.output("out", u32, 64);
  out.store(b.local_index(), 0);
  b.barrier();
  out.store(b.local_index() ^ 1, 1);
  check_error([&] { run(Device::open("reference"), b.finish(), {Words(64)}); }, {"race"},
              ErrorKind::check);
}

TEST_CASE("a race on f16s is seen on a target that reads them as whole words") {
  Builder b("halves");
  const Memory tile = b.shared("tile", f16, 64);
  const Memory out = b.output("out", f32, 64);
  tile.store(b.local_index(), 1);
  out.store(b.local_index(), cast(f32, tile.load(63 - b.local_index())));
  check_error([&] { run(Device::open("reference:rdna3"), b.finish(), {Words(64)}); },
              {"'tile'[63] is in a race"}, ErrorKind::check);
}
