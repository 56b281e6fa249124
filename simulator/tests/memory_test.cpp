#include "simulator.hpp"

using namespace heddle::testing;

namespace {

const Words kCounting = words_from(1024, [](uint32_t i) { return i; });

/// Each thread stores its number, and after `between` loads that of thread %t ^ `other`.
std::string hand_over(const std::string& between, uint32_t other) {
  return fmt::format(R"(st.shared.u32 [%slot], %t; {}
    xor.b32 %r1, %slot, {}; ld.shared.u32 %r0, [%r1]; st.global.u32 [%mine], %r0;)",
                     between, 4 * other);
}

/// Two groups of one copy each: the thread's word, and the one 32 further on.
const std::string kTwoCopies = R"(
  cp.async.ca.shared.global [%slot], [%mine], 4; cp.async.commit_group;
  cp.async.ca.shared.global [%slot+128], [%mine+128], 4; cp.async.commit_group;)";

}  // namespace

TEST_CASE("loads and stores of every width") {
  const Words words = Simulator()
                          .run(R"(
    ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%r0, %r1, %r2, %r3}, [%buffer];
    ld.global.s8 %r4, [%buffer+1]; ld.global.cs.u16 %r5, [%buffer+2]; ld.global.s32 %w0, [%buffer];
    st.global.v4.u32 [%buffer], {%r3, %r2, %r4, %r5}; st.global.u64 [%buffer+16], %w0;
    st.global.v2.u8 [%buffer+26], {%r1, %r2};)",
                               {0x8899aabb, 0x101, 2, 3, 0, 0, 0x7777}, {1})
                          .words;
  CHECK(words == Words{3, 2, 0xffffffaa, 0x8899, 0x8899aabb, 0xffffffff, 0x02017777});
}

TEST_CASE("one generic load reaches a different space in each lane") {
  const std::string declarations = R"(.const .align 4 .u32 table[2] = {7, 30};
    .shared .align 4 .b8 fixed[4];)";
  const std::string body = R"(.local .align 4 .b8 frame[4];
    st.local.u32 [frame], 10; st.shared.u32 [fixed], 20; st.shared.u32 [%slot], 99; bar.sync 0;
    cvta.global.u64 %w0, %mine;
    setp.eq.u32 %p0, %t, 1; @%p0 cvta.local.u64 %w0, frame;
    setp.eq.u32 %p0, %t, 2; @%p0 cvta.shared.u64 %w0, fixed;
    setp.eq.u32 %p0, %t, 3; @%p0 cvta.const.u64 %w0, table+4;
    ld.u32 %r0, [%w0]; ld.const.u32 %r1, [table]; add.u32 %r0, %r0, %r1; st.u32 [%mine], %r0;)";
  const Outcome outcome =
      Simulator().attempt_module(module_text(body, "sm_80", declarations), {1, 0, 0, 0}, {4});
  require_success(outcome.result);
  CHECK(outcome.words == Words{8, 17, 27, 37});
}

TEST_CASE("atomics on global and shared memory") {
  const Words words = Simulator()
                          .run(R"(
    setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [%tile], 0; bar.sync 0;
    atom.shared.add.u32 %r0, [%tile], %t; bar.sync 0;
    @%p0 ld.shared.u32 %r0, [%tile]; @%p0 red.global.add.u32 [%buffer], %r0;
    sub.s32 %r1, %t, 5; atom.global.min.s32 %r0, [%buffer+4], %r1; red.global.max.u32 [%buffer+8], %r1;
    red.global.add.f32 [%buffer+12], 0.5;
    atom.global.cas.b32 %r0, [%buffer+16], 0, 7; setp.eq.u32 %p1, %r0, 0; @%p1 red.global.add.u32 [%buffer+20], 1;)",
                               Words(6), {64, 3})
                          .words;
  CHECK(words == Words{3 * 2016, uint32_t(-5), uint32_t(-1), bits(96), 7, 1});
}

TEST_CASE("an access out of bounds names the kernel, the line and the thread") {
  const Simulator simulator;
  check_fault(simulator.attempt("mov.u32 %r1, %ctaid.x; mad.wide.u32 %mine, %r1, 128, %mine;\n"
                                "\tld.global.u32 \t%r0, [%mine];",
                                Words(63), {32, 2}),
              CUDA_ERROR_ILLEGAL_ADDRESS,
              {"kernel k", "PTX line 12 `ld.global.u32 %r0, [%mine];`", "block (1, 0, 0)",
               "thread (31, 0, 0)", "4 bytes at offset 252 of an allocation of 252 bytes"});
  for (const auto& [body, part] : std::vector<std::pair<std::string, std::string>>{
           {"st.global.u32 [%mine+-4], 0;", "offset -4"},
           {"ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%buffer+240];", "16 bytes at offset 240"},
           {"mov.u64 %w0, 0; ld.u32 %r0, [%w0];", "in no allocation"},
           {"st.shared.u32 [%tile+4096], 0;", "4096 bytes of shared memory"},
           {".local .b32 frame[2]; ld.local.u32 %r0, [frame+8];", "8 bytes of local memory"},
           {"ld.param.u32 %r0, [argument+8];", "8 bytes of parameter memory"},
           {"cp.async.cg.shared.global [%tile], [%buffer+240], 16;", "16 bytes at offset 240"}})
    check_fault(simulator.attempt(body, Words(63), {1}), CUDA_ERROR_ILLEGAL_ADDRESS,
                {"out of bounds", part});
}

TEST_CASE("a misaligned access is an error") {
  const Simulator simulator;
  for (const std::string body :
       {"ld.global.u32 %r0, [%mine+2];", "ld.global.v2.u32 {%r0, %r1}, [%mine];",
        "st.shared.u16 [%slot+1], 0;", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%slot];",
        "cp.async.ca.shared.global [%slot], [%mine+2], 4;"})
    check_fault(simulator.attempt(body), CUDA_ERROR_MISALIGNED_ADDRESS, {body, "misaligned"});
}

TEST_CASE("a missing barrier is a race") {
  const Simulator simulator;
  const auto check_race = [&](const std::string& body, const std::string& part) {
    check_fault(simulator.attempt(body, kCounting, {64}), CUDA_ERROR_LAUNCH_FAILED, {"race", part});
  };
  CHECK(simulator.run(hand_over("bar.sync 0;", 32), Words(64), {64}).words ==
        words_from(64, [](uint32_t t) { return t ^ 32; }));
  const std::string cleared = "st.shared.u32 [%slot], 99; bar.sync 0;";
  check_race(cleared + hand_over("", 32), "no barrier separates this write from a read by warp 0");
  check_race(cleared + hand_over("bar.warp.sync -1;", 32), "no barrier");
  check_race(cleared + "st.shared.u32 [%slot], %t; ld.shared.u32 %r0, [%tile]; ",
             "this read from a write");
  check_race("st.shared.u32 [%tile], %t;", "this write from a write");
  check_race(cleared +
                 "ld.shared.u32 %r0, [%tile]; setp.eq.u32 %p0, %t, 63; bar.warp.sync -1;"
                 "@%p0 st.shared.u32 [%tile], 1;",
             "a read by warp 0");
  check_race(
      cleared +
          "atom.shared.add.u32 %r0, [%tile], 1; bar.warp.sync -1; ld.shared.u32 %r0, [%tile];",
      "this atomic from a read");
}

TEST_CASE("lanes of one warp race unless bar.warp.sync names both") {
  const Simulator simulator;
  const std::string halves = "and.b32 %r2, %t, 16; shl.b32 %r2, 0xffff, %r2; bar.warp.sync %r2;";
  simulator.run(hand_over("bar.warp.sync -1;", 16));
  simulator.run(hand_over(halves, 1));
  for (const std::string& body : {hand_over("", 1), hand_over(halves, 16),
                                  hand_over("shfl.sync.idx.b32 %r3, %t, 0, 31, -1;", 1)})
    check_fault(simulator.attempt(body), CUDA_ERROR_LAUNCH_FAILED, {"no bar.warp.sync separates"});
}

TEST_CASE("neighbouring bytes and equal values do not race") {
  CHECK(Simulator()
            .run(R"(add.u32 %r1, %tile, %t; st.shared.u8 [%r1], %t; st.shared.u32 [%tile+64], 5;
    bar.sync 0; ld.shared.u32 %r0, [%tile+60]; st.global.u32 [%buffer], %r0;)",
                 {0}, {64})
            .words == Words{0x3f3e3d3c});
}

TEST_CASE("shared memory starts unwritten in each workgroup") {
  check_fault(Simulator().attempt(R"(mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, 0;
    @%p0 st.shared.u32 [%slot], 1; bar.sync 0; ld.shared.u32 %r0, [%slot];)",
                                  {0}, {32, 2}),
              CUDA_ERROR_LAUNCH_FAILED, {"block (1, 0, 0)", "never written"});
}

TEST_CASE("a word of shared memory may be read once part of it is written") {
  const Simulator simulator;
  const std::string store = "st.shared.u8 [%slot], 7;";
  CHECK(simulator.attempt(store + "ld.shared.u32 %r0, [%slot];").result == CUDA_SUCCESS);
  check_fault(simulator.attempt(store + "ld.shared.u8 %r0, [%slot+1];"), CUDA_ERROR_LAUNCH_FAILED,
              {"never written"});
}

TEST_CASE("an element of a vector load that nothing uses need not have been written") {
  const Simulator simulator;
  const std::string load = R"(st.shared.v2.u32 [%tile], {1, 2}; st.shared.u32 [%tile+8], 3;
    ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%tile]; st.global.v2.u32 [%buffer], {%r0, %r1};)";
  CHECK(simulator.run(load + "st.global.u32 [%buffer+8], %r2;", Words(3), {1}).words ==
        Words{1, 2, 3});
  check_fault(simulator.attempt(load + "st.global.u32 [%buffer+8], %r3;", Words(3), {1}),
              CUDA_ERROR_LAUNCH_FAILED, {"byte 12", "never written"});
}

TEST_CASE("cp.async's bytes can be used only once they are waited for") {
  const Simulator simulator;
  const auto check_early = [&](const std::string& body) {
    check_fault(simulator.attempt(body), CUDA_ERROR_LAUNCH_FAILED, {"has waited for its cp.async"});
  };
  const std::string load_second = "ld.shared.u32 %r0, [%slot+128]; st.global.u32 [%mine], %r0;";
  CHECK(simulator.run(kTwoCopies + "cp.async.wait_group 0;" + load_second, kCounting).words[5] ==
        37);
  simulator.run(kTwoCopies + "cp.async.wait_group 1; ld.shared.u32 %r0, [%slot];");
  simulator.run(kTwoCopies + "cp.async.commit_group; cp.async.wait_group 1;" + load_second);
  check_early(kTwoCopies + "bar.sync 0;" + load_second);
  check_early(kTwoCopies + "cp.async.wait_group 1; bar.sync 0;" + load_second);
  check_early(kTwoCopies + "st.shared.u32 [%slot], 0;");
  const std::string uncommitted = "cp.async.ca.shared.global [%slot+128], [%mine], 4;";
  check_early(uncommitted + "cp.async.wait_group 0;" + load_second);
  simulator.run(uncommitted + "cp.async.wait_all;" + load_second);
  // A wait covers only the thread's own copies, and a barrier before it does not help.
  check_fault(
      simulator.attempt(kTwoCopies + "bar.sync 0; cp.async.wait_all; ld.shared.u32 %r0, [%tile];"),
      CUDA_ERROR_LAUNCH_FAILED, {"race"});
  check_fault(simulator.attempt(hand_over("bar.sync 0;", 1) + kTwoCopies), CUDA_ERROR_LAUNCH_FAILED,
              {"this cp.async from a read"});
}

TEST_CASE("cp.async reads only src-size bytes, and fills the rest with zeros") {
  const Simulator simulator;
  const auto copied = [&](const std::string& source) {
    return simulator
        .run("setp.eq.u32 %p0, %t, 0; cp.async.cg.shared.global [%tile], " + source +
                 R"(; cp.async.wait_all;
      ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%tile]; st.global.v4.u32 [%buffer], {%r0, %r1, %r2, %r3};)",
             {1, 2, 3, 4, 5, 0x66666666}, {1})
        .words;
  };
  CHECK(copied("[%buffer+16], 16, 6") == Words{5, 0x6666, 0, 0, 5, 0x66666666});
  CHECK(copied("[%buffer+4096], 16, 0") == Words{0, 0, 0, 0, 5, 0x66666666});
  CHECK(copied("[%buffer+4096], 16, %p0") == Words{0, 0, 0, 0, 5, 0x66666666});
  check_fault(simulator.attempt("cp.async.ca.shared.global [%slot], [%mine], 4, %t;"),
              CUDA_ERROR_ILLEGAL_INSTRUCTION, {"src-size 5"});
}

TEST_CASE("sectors are counted for each workgroup, and requests for each instruction") {
  const Simulator simulator;
  const auto loads = [&](const std::string& body, Shape shape = {}) {
    const HeddleSimCounters counted = simulator.run(body, kCounting, shape).counters;
    return std::vector<double>{double(counted.global_sectors), double(counted.global_bytes_used),
                               double(counted.global_sector_requests),
                               counted.worst_workgroup_sector_use};
  };
  using Counts = std::vector<double>;
  CHECK(loads("ld.global.u32 %r0, [%mine];") == Counts{4, 128, 4, 1});
  CHECK(loads("ld.global.u32 %r0, [%mine+4];") == Counts{5, 128, 5, 0.8});
  CHECK(loads("ld.global.u32 %r0, [%buffer];", {64, 3}) == Counts{3, 12, 6, 0.125});
  CHECK(
      loads("rem.u32 %r1, %t, 3; mad.wide.u32 %w0, %r1, 64, %buffer; ld.global.u64 %w1, [%w0];") ==
      Counts{3, 24, 3, 0.25});
  CHECK(loads("mad.wide.u32 %w0, %t, 8, %buffer; ld.global.u32 %r0, [%w0]; ld.global.u32 %r0, "
              "[%w0+4];") == Counts{8, 256, 16, 1});
  CHECK(
      loads("mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, %t, %t; mad.wide.u32 %w0, %r1, 4, %buffer;"
            "ld.global.u32 %r0, [%w0];",
            {32, 2}) == Counts{12, 256, 12, 0.5});
  CHECK(loads(kTwoCopies) == Counts{8, 256, 8, 1});
  const HeddleSimCounters stored =
      simulator.run("st.global.u16 [%mine], 0;", kCounting, {64, 2}).counters;
  CHECK(stored.stored_sectors == 16);
  CHECK(stored.stored_bytes == 256);
  CHECK(stored.global_sectors == 0);
  CHECK(stored.instructions == 4 * 7);
}

TEST_CASE("bank conflicts are counted") {
  const Simulator simulator;
  using Passes = std::pair<uint64_t, uint64_t>;
  const auto passes = [&](uint32_t stride, const std::string& body) {
    const HeddleSimCounters counted =
        simulator
            .run(fmt::format("mad.lo.u32 %r1, %t, {}, %tile; {}", stride, body), kCounting,
                 {.shared_bytes = 8192})
            .counters;
    return Passes(counted.shared_passes, counted.shared_ideal_passes);
  };
  CHECK(passes(4, "st.shared.u32 [%r1], 0;") == Passes(1, 1));
  CHECK(passes(0, "st.shared.u32 [%r1], 0; bar.sync 0; ld.shared.u32 %r0, [%r1];") == Passes(2, 2));
  CHECK(passes(1, "st.shared.u8 [%r1], 0;") == Passes(1, 1));
  CHECK(passes(8, "st.shared.u32 [%r1], 0;") == Passes(2, 1));
  CHECK(passes(128, "st.shared.u32 [%r1], 0;") == Passes(32, 1));
  CHECK(passes(132, "st.shared.u32 [%r1], 0;") == Passes(1, 1));
  CHECK(passes(8, "st.shared.u64 [%r1], 0;") == Passes(2, 2));
  CHECK(passes(16, "st.shared.u64 [%r1], 0;") == Passes(4, 2));
  const std::string copy =
      "cp.async.cg.shared.global [%r1], [%buffer], 16; cp.async.wait_all; bar.sync 0;";
  const std::string load = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];";
  CHECK(passes(16, copy) == Passes(4, 4));
  CHECK(passes(64, copy) == Passes(16, 4));
  CHECK(passes(128, copy + load) == Passes(32 + 16, 4 + 2));
  CHECK(passes(144, copy + load) == Passes(4 + 2, 4 + 2));
}
