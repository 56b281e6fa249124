// The tiled form of each format against the format itself, whose decoding has golden vectors.
#include "heddle/tensor/detail/tiled.hpp"

#include <array>
#include <random>

#include "graphs.hpp"
#include "heddle/codegen/codegen.hpp"
#include "heddle/graph/compiled_op.hpp"
#include "heddle/ir/detail/draft.hpp"
#include "heddle/registry/picks.hpp"
#include "heddle/tensor/files.hpp"
#include "heddle/tensor/split.hpp"

using namespace heddle;
using testing::check_error;

namespace {

/// Codes in a table of four, which only an op library has.
class Quaternary final : public Format {
 public:
  std::string name() const override { return "Quaternary"; }
  std::vector<Plane> planes() const override { return {{"", u8}}; }
  uint32_t longest_run() const override { return 1; }
  Codes load(std::span<const PlaneMemory>, const Coords&, uint32_t) const override {
    throw Error(ErrorKind::internal, "only its tiled form is read");
  }
  std::vector<float> decode(const HostTensor& tensor) const override {
    std::vector<float> values;
    for (const std::byte code : tensor.planes()[0].span())
      values.push_back(encoding()->levels[std::to_integer<size_t>(code) % 4]);
    return values;
  }
  std::optional<Encoding> encoding() const override {
    return Encoding{.code = Encoding::Code::table, .bits = 2, .levels = {-128, 3, 0, 127}};
  }
  EncodedRun load_encoded(std::span<const PlaneMemory> planes, const Coords& coords,
                          uint32_t) const override {
    return {{cast(u32, planes[0].memory.load(planes[0].index(coords, coords.back()))) % 4}};
  }
};

/// Every kind of code, scale and group, with sizes that end inside a unit wherever they can.
std::vector<TensorType> tileable_types() {
  Formats formats;
  formats.add(std::make_shared<Quaternary>());
  std::vector<TensorType> types;
  for (const char* name : {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4", "awq/b32"})
    types.push_back({parse_element(name), {19, 160}});
  for (const char* name :
       {"q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs", "awq/b128", "iq1_s", "iq1_m", "iq2_xxs",
        "iq2_s", "iq3_xxs", "tq1_0", "tq2_0", "q1_0", "q2_0", "nvfp4"})
    types.push_back({parse_element(name), {17, 256}});
  for (const char* text : {"gptq4/b64[19,136]",
                           "gptq8/b256/v2[9,300]",
                           "mlc_q4[19,133]",
                           "q4a/b16[19,133]",
                           "q8a/row/bf16[2,17,70]",
                           "q2a/b64/f16[9,130]",
                           "q2s/b32/ue8m0[19,133]",
                           "q8s[19,133]",
                           "q4f/b32/bf16/u32:1[19,70]",
                           "q8f/none/native[19,70]",
                           "e4m3/b5x128/native[19,133]",
                           "e4m3/b32/f16[19,133]",
                           "e5m2/b32/f16[19,133]",
                           "e5m2/none[19,70]",
                           "e2m1/b16/ue4m3/packed:0[19,133]",
                           "e2m1/b32/ue8m0/packed:0[19,133]",
                           "Quaternary[19,70]",
                           "mlx3/b32/f16[19,160]",
                           "mlx4/b64/bf16[19,192]",
                           "mlx6/b128/f32[9,128]",
                           "nvfp4_scaled[19,144]"})
    types.push_back(parse_type(text, formats));
  return types;
}

/// Bytes at random, with many of those that make scales zero, subnormal, infinite and NaN.
HostTensor any_bytes(const TensorType& type) {
  constexpr std::array<std::array<uint8_t, 2>, 6> kSpecial = {
      {{0, 0}, {0, 0x7c}, {0, 0xfc}, {0x80, 0x7f}, {1, 0x80}, {0xff, 0xff}}};
  std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::vector<Bytes> planes;
  for (const View& view : contiguous_planes(type)) {
    std::vector<std::byte> bytes(view.count() * size_of(view.type));
    for (size_t i = 0, kind = 0; i < bytes.size(); ++i) {
      if (i % 2 == 0) kind = engine() % 24;
      bytes[i] = std::byte(kind < kSpecial.size() ? kSpecial[kind][i % 2] : engine());
    }
    planes.emplace_back(std::move(bytes));
  }
  return {type, planes};
}

HostTensor tiled_on_host(const HostTensor& tensor) {
  return tensor.convert(detail::tiled_format(tensor.type().element));
}

bool are_same_number(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

bool have_same_bits(const std::vector<double>& all, const std::vector<double>& others) {
  return std::ranges::equal(all, others, [](double a, double b) {
    return are_same_number(a, b) && (std::isnan(a) || std::signbit(a) == std::signbit(b));
  });
}

std::vector<double> dequantized(const Device& device, const Tensor& tensor) {
  const OpEntry& op = testing::ops().find("quant.dequantize");
  const CompiledOp compiled(device, op, op.resolve({{"x", tensor.type()}}, {}));
  return compiled({{"x", tensor}})[0].download(device).values();
}

using PairMaker = std::function<Expr(const detail::UnitLane& lane, uint32_t step, uint32_t pair)>;

/// A matrix as lanes decode it, padding included.
struct LaneValues {
  LaneValues(const Device& device, const HostTensor& tiled, Scalar type, const PairMaker& make)
      : cols(uint32_t(tiled.type().dim(-1).size + 127) / 128 * 128) {
    const Format& format = *tiled.type().element.format();
    const uint32_t unit_words = format.planes()[0].elements_per_block;
    testing::Words words(tiled.planes()[0].size() / 4);
    std::ranges::copy(tiled.planes()[0].span(), std::as_writable_bytes(std::span(words)).begin());
    const auto units = uint32_t(words.size() / unit_words);
    Builder builder("lanes", {32});
    const Memory in = builder.input("in", u32, words.size());
    const Memory out = builder.output("out", u32, units * 1024);
    builder.grid(units);
    const Expr unit = builder.group_id(0);
    const Expr lane = builder.local_index();
    const detail::UnitLane share(*format.encoding(), in, unit * unit_words, lane);
    for (uint32_t i = 0; i < 32; ++i) {
      const Expr row = unit / (cols / 128) * 16 + lane / 4 + 8 * (i % 2);
      const Expr col = unit % (cols / 128) * 128 + 16 * (i / 4) + 8 * (i % 4 / 2) + 2 * (lane % 4);
      out.store((row * cols + col) / 2, make(share, i / 4, i % 4));
    }
    const std::vector<testing::Words> buffers =
        testing::run(device, builder.finish(), {words, testing::Words(size_t{units} * 1024)});
    for (const uint32_t pair : buffers[1])
      values.insert(values.end(), {from_bits(type, pair), from_bits(type, pair >> 16)});
  }

  uint32_t cols;
  std::vector<double> values;
};

/// Padding is 0, unless it shares a group's scale or zero that cannot give that.
void check_lanes(const Device& device, const HostTensor& original, Scalar type) {
  INFO(to_string(original.type()) << " as " << to_string(type));
  const LaneValues decoded(device, tiled_on_host(original), type,
                           [&](const detail::UnitLane& lane, uint32_t step, uint32_t pair) {
                             return lane.values(type, step, pair, lane.scale(step, pair % 2),
                                                lane.offset(step, pair % 2));
                           });
  const std::vector<double> expected = original.values();
  const auto rows = size_t(original.type().dim(-2).size);
  const auto cols = size_t(original.type().dim(-1).size);
  const size_t padded_rows = (rows + 15) / 16 * 16;
  const Encoding encoding = original.type().element.format()->encoding().value();
  const size_t group = std::max(encoding.group, encoding.block);
  size_t wrong = 0;
  for (size_t i = 0; i < decoded.values.size(); ++i) {
    const size_t matrix = i / decoded.cols / padded_rows;
    const size_t row = i / decoded.cols % padded_rows;
    const size_t col = i % decoded.cols;
    if (row < rows && col < cols) {
      const double value = rounded_to(type, expected[(matrix * rows + row) * cols + col]);
      wrong += are_same_number(decoded.values[i], value) ? 0 : 1;
    } else if (row >= rows || (group != 0 && col / group * group >= cols)) {
      wrong += decoded.values[i] == 0 ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

void check_all_lanes(const std::string& id) {
  const std::optional<Device> device = testing::try_open(id);
  if (!device) return;
  for (const TensorType& type : tileable_types()) {
    for (const Scalar half : {f16, bf16}) check_lanes(*device, any_bytes(type), half);
  }
}

}  // namespace

TEST_CASE("a tiled format holds its original's values bit for bit", "[tiled]") {
  const Device device = *testing::try_open("reference:sm_80");
  for (const TensorType& type : tileable_types()) {
    INFO(to_string(type));
    const HostTensor original = any_bytes(type);
    const HostTensor tiled = tiled_on_host(original);
    CHECK(have_same_bits(tiled.values(), original.values()));
    const Tensor repacked = repack(device, Tensor::upload(device, original));
    REQUIRE(repacked.type() == tiled.type());
    CHECK(
        std::ranges::equal(repacked.download(device).planes()[0].span(), tiled.planes()[0].span()));
    CHECK(have_same_bits(dequantized(device, repacked), original.values()));
  }
}

TEST_CASE("a lane's values are the f32 values rounded once", "[tiled]") {
  check_all_lanes("reference:sm_80");
}

TEST_CASE("a lane's values are the same once compiled for CUDA", "[.][full][tiled]") {
  check_all_lanes("cuda-sim");
}

TEST_CASE("a lane's levels are exact, and 0 past the end of a row", "[tiled]") {
  const Device device = *testing::try_open("reference:sm_80");
  for (const char* name : {"q2a/row", "q4a/row", "q8a/row", "q8f/row", "e4m3/row", "e2m1/row"}) {
    INFO(name);
    const TensorType type{parse_element(name), {16, 70}};
    std::vector<Bytes> planes = HostTensor::random(type, 1).planes();
    planes[1] = HostTensor::from_values({f32, {16}}, std::vector(16, 1.0)).planes()[0];
    const std::vector<double> levels = HostTensor(type, planes).values();
    std::vector<double> expected(size_t{16} * 128);
    for (size_t i = 0; i < levels.size(); ++i) expected[i / 70 * 128 + i % 70] = levels[i];
    for (const Scalar half : {f16, bf16}) {
      const auto make = [&](const detail::UnitLane& lane, uint32_t step, uint32_t pair) {
        return lane.levels(half, step, pair);
      };
      CHECK(have_same_bits(LaneValues(device, tiled_on_host({type, planes}), half, make).values,
                           expected));
    }
  }
}

TEST_CASE("a scale that a kernel has changed is still applied exactly", "[tiled]") {
  const Device device = *testing::try_open("reference:sm_80");
  const HostTensor original = any_bytes(parse_type("q4_0[16,128]"));
  for (const Scalar type : {f16, bf16}) {
    for (const float factor : {0x1p6F, 0x1p-6F, 3.0F, 0x1p90F, 0x1p-110F}) {
      INFO(to_string(type) << " by " << factor);
      const auto make = [&](const detail::UnitLane& lane, uint32_t step, uint32_t pair) {
        return lane.values(type, step, pair, lane.scale(step, pair % 2) * factor, {});
      };
      std::vector<double> expected = original.values();
      for (double& value : expected) value = rounded_to(type, value * factor);
      CHECK(std::ranges::equal(LaneValues(device, tiled_on_host(original), type, make).values,
                               expected, are_same_number));
    }
  }
}

TEST_CASE("a unit is hardly larger than its original's bits", "[tiled]") {
  for (const auto& [name, bits] : Named<double>{{"q4_0", 4.5},
                                                {"q5_1", 6},
                                                {"mxfp4", 4.25},
                                                {"q2_k", 2.75},
                                                {"q4_k", 4.75},
                                                {"q6_k", 6.625},
                                                {"awq/b128", 4.1875},
                                                {"q8s/row", 8.25}}) {
    INFO(name);
    CHECK(planes_of(parse_element(name + "/tiled"))[0].elements_per_block * 32 == bits * 16 * 128);
  }
}

TEST_CASE("tiled tensors are made, cut, sampled and saved as others are", "[tiled]") {
  const TensorType type = parse_type(" Q4_K / Tiled [2,40,512]");
  CHECK(to_string(type) == "q4_k/tiled[2,40,512]");
  const HostTensor original = HostTensor::random(parse_type("q4_k[2,40,512]"), 3);
  const HostTensor tiled = HostTensor::random(type, 3);
  CHECK(tiled.values() == original.values());
  CHECK(HostTensor::from_values(type, tiled.values()).values() ==
        HostTensor::from_values(original.type(), tiled.values()).values());
  CHECK(shard(tiled, 1, 16, 40).values() == shard(original, 1, 16, 40).values());
  CHECK(shard(tiled, 2, 256, 512).values() == shard(original, 2, 256, 512).values());
  const Picks picks = {{1}, {3, 17, 39}, {0, 300}};
  CHECK(take(tiled, picks).values() == take(original, picks).values());
  const testing::TemporaryFolder folder;
  write_tensors(folder.path() / "w.safetensors", {{"w", tiled}});
  const HostTensor read = TensorFile(folder.path() / "w.safetensors").read("w");
  CHECK(read.type() == type);
  CHECK(read.values() == original.values());

  check_error([&] { shard(tiled, 1, 8, 40); }, {"inside a block"});
  check_error([] { parse_type("q4_0/tiled[64]"); }, {"at least two axes"});
  for (const std::string name :
       {"f16", "mlc_q3", "q8s/col", "q4s/b48", "gptq4/b32/g_idx", "q4_0/tiled"})
    check_error([&] { parse_element(name + "/tiled"); }, {name, "has no tiled form"});
}

TEST_CASE("a paired bf16 multiply-add rounds once", "[tiled]") {
  for (const char* id : {"reference", "cuda-sim"}) {
    const std::optional<Device> device = testing::try_open(id);
    if (!device) continue;
    // 1.5 times 1 + 2⁻⁷ lies halfway between two bf16s, and the least subnormals decide.
    const std::vector<testing::Words> sums = testing::map_words(
        *device, {{0x3fc03fc0}, {0x3f813f81}, {0x80010001}}, [](const std::vector<Expr>& in) {
          return std::vector{detail::apply(detail::Opcode::fma_bf16x2, {in[0], in[1], in[2]})};
        });
    CHECK(sums[0] == testing::Words{0x3fc13fc2});
  }
}

TEST_CASE("only CUDA targets take the paired instructions", "[tiled]") {
  Builder builder("pairs", {32});
  const detail::UnitLane lane(*parse_element("q4_0").format()->encoding(),
                              builder.input("in", u32, 288), builder.constant(u32, 0),
                              builder.local_index());
  builder.output("out", u32, 32).store(builder.local_index(), lane.levels(bf16, 0, 0));
  const Program program = builder.finish();
  check_error([&] { legalise(program, find_target("rdna3")); }, {"CUDA's", "rdna3 lacks it"});
  check_error([&] { legalise(program, find_target("sm_75")); }, {"fma_bf16x2", "from sm_80 on"});
}
