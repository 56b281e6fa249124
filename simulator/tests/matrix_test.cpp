// The layouts here are the PTX manual's formulas, shape by shape.
#include <random>

#include "simulator.hpp"

using namespace heddle::testing;

namespace {

struct Place {
  uint32_t row;
  uint32_t column;
};

/// Of element `i` in thread `t` of the group of four `g`.
using Layout = Place (*)(uint32_t g, uint32_t t, uint32_t i);

struct Form {
  std::string target;
  uint32_t m;
  uint32_t k;
  std::string a_type;
  std::string b_type;
  Layout a;
  Layout b;
};

// clang-format off
const Layout kPairsOfA = [](uint32_t g, uint32_t t, uint32_t i) {
  return Place{i < 2 || (i >= 4 && i < 6) ? g : g + 8, t * 2 + (i & 1) + (i >= 4 ? 8 : 0)}; };
const Layout kPairsOfB = [](uint32_t g, uint32_t t, uint32_t i) {
  return Place{t * 2 + (i & 1) + (i >= 2 ? 8 : 0), g}; };
const Layout kWordsOfA = [](uint32_t g, uint32_t t, uint32_t i) {
  return Place{i == 0 || i == 2 ? g : g + 8, i < 2 ? t : t + 4}; };
const Layout kWordsOfB = [](uint32_t g, uint32_t t, uint32_t i) {
  return Place{i == 0 ? t : t + 4, g}; };
const Layout kBytesOfA = [](uint32_t g, uint32_t t, uint32_t i) {
  return Place{i < 4 || (i >= 8 && i < 12) ? g : g + 8, t * 4 + (i & 3) + (i >= 8 ? 16 : 0)}; };
const Layout kBytesOfB = [](uint32_t g, uint32_t t, uint32_t i) {
  return Place{t * 4 + (i & 3) + (i >= 4 ? 16 : 0), g}; };
const Layout kSums = [](uint32_t g, uint32_t t, uint32_t i) {
  return Place{i < 2 ? g : g + 8, t * 2 + (i & 1)}; };
// clang-format on

uint32_t bits_of(const std::string& type) {
  return type.ends_with('8') ? 8 : type.ends_with("16") ? 16 : 32;
}

/// Of a whole number that the type holds.
uint32_t encode(const std::string& type, int value) {
  const uint32_t single = bits(float(value));
  if (type == "f32") return single;
  if (type == "tf32") return value == 0 ? 0 : single | 0x1fff;  // The low bits must be ignored.
  if (type == "bf16") return single >> 16;
  if (type == "f16")
    return value == 0 ? 0 : (single >> 16 & 0x8000) | (((single & 0x7fffffff) >> 13) - (112 << 10));
  return type == "s32" ? value : value & 0xff;
}

using Matrix = std::array<std::array<int, 32>, 32>;

Matrix random_matrix(const std::string& type, std::mt19937& random) {
  Matrix matrix{};
  for (auto& row : matrix)
    for (int& value : row) value = int(random() % 256) - (type == "u8" ? 0 : 128);
  return matrix;
}

/// Appends the fragment's registers, each as a word for every lane, and gives their names.
std::string add_fragment(Words& words, const Matrix& matrix, const std::string& type,
                         uint32_t elements, Layout layout) {
  const uint32_t width = bits_of(type);
  const size_t first = words.size() / 32;
  words.resize(words.size() + elements * width / 32);
  for (uint32_t lane = 0; lane < 32; ++lane) {
    for (uint32_t i = 0; i < elements / 32; ++i) {
      const Place place = layout(lane >> 2, lane % 4, i);
      words[(first + i * width / 32) * 32 + lane] |= encode(type, matrix[place.row][place.column])
                                                     << i * width % 32;
    }
  }
  std::string names;
  for (size_t i = first; i < words.size() / 32; ++i)
    names += fmt::format("{}%r{}", i == first ? "" : ", ", i);
  return "{" + names + "}";
}

void check_product(const Form& form) {
  const std::string sum_type = bits_of(form.a_type) == 8 ? "s32" : "f32";
  std::mt19937 random(form.k);
  const Matrix a = random_matrix(form.a_type, random);
  const Matrix b = random_matrix(form.b_type, random);
  const Matrix c = random_matrix(sum_type, random);
  Matrix d = c;
  for (uint32_t row = 0; row < form.m; ++row)
    for (uint32_t column = 0; column < 8; ++column)
      for (uint32_t k = 0; k < form.k; ++k) d[row][column] += a[row][k] * b[k][column];
  Words words;
  const std::string sums = add_fragment(words, c, sum_type, form.m * 8, kSums);
  const std::string left = add_fragment(words, a, form.a_type, form.m * form.k, form.a);
  const std::string right = add_fragment(words, b, form.b_type, form.k * 8, form.b);
  std::string body =
      fmt::format("mma.sync.aligned.m{0}n8k{1}.row.col.{2}.{3}.{4}.{2} {5}, {6}, {7}, {5};", form.m,
                  form.k, sum_type, form.a_type, form.b_type, sums, left, right);
  INFO(body);
  for (size_t i = 0; i < words.size() / 32; ++i)
    body = fmt::format("ld.global.b32 %r{0}, [%mine+{1}]; {2} st.global.b32 [%mine+{1}], %r{0};", i,
                       128 * i, body);
  Words expected;
  add_fragment(expected, d, sum_type, form.m * 8, kSums);
  Outcome outcome = Simulator(form.target).run(body, words);
  outcome.words.resize(expected.size());
  CHECK(outcome.words == expected);
  CHECK(outcome.counters.matrix_instructions == 1);
}

}  // namespace

TEST_CASE("mma.sync multiplies in every shape") {
  for (const Form& form : std::vector<Form>{{"sm_75", 16, 8, "f16", "f16", kPairsOfA, kPairsOfB},
                                            {"sm_80", 16, 16, "f16", "f16", kPairsOfA, kPairsOfB},
                                            {"sm_80", 16, 8, "bf16", "bf16", kPairsOfA, kPairsOfB},
                                            {"sm_80", 16, 16, "bf16", "bf16", kPairsOfA, kPairsOfB},
                                            {"sm_80", 16, 4, "tf32", "tf32", kWordsOfA, kWordsOfB},
                                            {"sm_80", 16, 8, "tf32", "tf32", kWordsOfA, kWordsOfB},
                                            {"sm_75", 8, 16, "s8", "s8", kBytesOfA, kBytesOfB},
                                            {"sm_80", 16, 16, "s8", "u8", kBytesOfA, kBytesOfB},
                                            {"sm_80", 16, 32, "u8", "s8", kBytesOfA, kBytesOfB},
                                            {"sm_80", 16, 32, "u8", "u8", kBytesOfA, kBytesOfB}})
    check_product(form);
}

TEST_CASE("integer sums wrap, unless mma is .satfinite") {
  const auto sum = [](const std::string& modifier) {
    return Simulator()
        .run("mov.b32 %r2, 0x01010101; mov.b32 %r3, 0x7fffffff; mma.sync.aligned.m8n8k16.row.col" +
             modifier +
             ".s32.s8.s8.s32 {%r0, %r1}, {%r2}, {%r2}, {%r3, %r3}; st.global.u32 [%mine], %r0;")
        .words[0];
  };
  CHECK(sum("") == 0x8000000f);
  CHECK(sum(".satfinite") == 0x7fffffff);
}

TEST_CASE("ldmatrix gives each lane two elements of the row that a lane names") {
  // Element e of shared memory holds e, and lane l names row 31 - l.
  const std::string fill =
      R"(mad.lo.u32 %r4, %t, 0x20002, 0x10000; st.shared.u32 [%slot], %r4; bar.sync 0;
    setp.ge.u32 %p0, %t, 32; @%p0 ret; sub.u32 %r4, 31, %t; mad.lo.u32 %r4, %r4, 16, %tile;)";
  for (const bool transposes : {false, true}) {
    for (const auto& [count, registers] :
         {std::pair{1U, "%r0"}, {2U, "%r0, %r1"}, {4U, "%r0, %r1, %r2, %r3"}}) {
      std::string body =
          fmt::format("{} ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {{{}}}, [%r4];", fill, count,
                      transposes ? ".trans" : "", registers);
      INFO(body);
      for (uint32_t i = 0; i < count; ++i)
        body += fmt::format("st.global.u32 [%mine+{}], %r{};", 128 * i, i);
      const Words expected = words_from(32 * count, [&](uint32_t at) {
        const auto element = [&](uint32_t i) {
          const uint32_t group = at % 32 / 4;
          const uint32_t along = at % 4 * 2 + i;
          return (31 - at / 32 * 8 - (transposes ? along : group)) * 8 +
                 (transposes ? group : along);
        };
        return element(0) | element(1) << 16;
      });
      CHECK(Simulator().run(body, Words(32 * count), {128}).words == expected);
    }
  }
}

TEST_CASE("only sm_75 looks at the addresses that ldmatrix does not use") {
  const std::string body = R"(st.shared.u32 [%slot], 0; bar.sync 0; mad.lo.u32 %r1, %t, 16, %tile;
    ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r1];)";
  Simulator("sm_80").run(body, {0}, {.shared_bytes = 128});
  CHECK(Simulator("sm_75").run(body, {0}, {.shared_bytes = 512}).counters.shared_passes == 2);
  check_fault(Simulator("sm_75").attempt(body, {0}, {.shared_bytes = 128}),
              CUDA_ERROR_ILLEGAL_ADDRESS, {"thread (8, 0, 0)"});
}

TEST_CASE("stmatrix stores the rows that ldmatrix would load") {
  const auto stored = [](const std::string& modifier) {
    return Simulator("sm_90a")
        .run(R"(mad.lo.u32 %r0, %t, 0x20002, 0x10000; mad.lo.u32 %r1, %t, 16, %tile;
      stmatrix.sync.aligned.m8n8.x1)" +
                 modifier + R"(.shared.b16 [%r1], {%r0}; bar.warp.sync -1;
      ld.shared.u32 %r0, [%slot]; st.global.u32 [%mine], %r0;)",
             Words(32))
        .words;
  };
  CHECK(stored("") == words_from(32, [](uint32_t i) { return 2 * i | (2 * i + 1) << 16; }));
  CHECK(stored(".trans") ==
        words_from(32, [](uint32_t i) { return (i % 4 * 16 + i / 4) * 0x10001 + 0x80000; }));
}
