#include "heddle/tensor/split.hpp"

#include <bit>

#include "heddle/tensor/format.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::check_error;

namespace {

using Cuts = std::vector<int64_t>;

/// A user's format whose second plane is all that no built-in one is: transposed, in blocks on both
/// axes, and with two elements a block.
class Tiles final : public Format {
 public:
  std::string name() const override { return "tiles"; }
  std::vector<Plane> planes() const override {
    return {{"", u8},
            {.suffix = ".affine",
             .type = u8,
             .block = {6, 4},
             .elements_per_block = 2,
             .transposed = true}};
  }
  uint32_t block_length() const override { return 4; }
  uint32_t longest_run() const override { return 1; }
  Codes load(std::span<const PlaneMemory>, const Coords&, uint32_t) const override {
    throw Error(ErrorKind::unsupported, "tiles are decoded on the host only");
  }

  std::vector<float> decode(const HostTensor& tensor) const override {
    const auto rows = size_t(tensor.type().dim(-2).size);
    const auto cols = size_t(tensor.type().dim(-1).size);
    const std::vector<Bytes>& bytes = tensor.planes();
    std::vector<float> values(bytes[0].size());
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t line = i / cols / rows * ((cols + 5) / 6) + i % cols / 6;
      const size_t tile = line * ((rows + 3) / 4) + i / cols % rows / 4;
      values[i] =
          float(bytes[0].at(u8, i) * bytes[1].at(u8, 2 * tile) + bytes[1].at(u8, 2 * tile + 1));
    }
    return values;
  }
};

/// Random bytes, so that no two scales are alike. Some are NaN, which is compared by its bits.
HostTensor arbitrary(const TensorType& type) {
  std::vector<Bytes> planes;
  for (const View& view : contiguous_planes(type)) {
    const int64_t bytes = view.count() * size_of(view.type);
    planes.push_back(HostTensor::random({u8, {bytes}}, planes.size(), 0, 255).planes()[0]);
  }
  return {type, planes};
}

std::vector<uint64_t> bits_of(const HostTensor& tensor) {
  std::vector<uint64_t> bits;
  for (const double value : tensor.values()) bits.push_back(std::bit_cast<uint64_t>(value));
  return bits;
}

/// Cuts the axis into up to three parts, and gives how many there were.
int64_t check_parts(const HostTensor& whole, const std::vector<uint64_t>& all, int axis) {
  const TensorType& type = whole.type();
  const int64_t length = type.dim(axis).size;
  const int64_t step = cut_step(type, axis);
  const int64_t parts = std::min<int64_t>((length + step - 1) / step, 3);
  const Cuts cuts = balanced_cuts(length, step, parts);
  int64_t inner = 1;
  for (size_t later = axis + 1; later < type.rank(); ++later) inner *= type.shape[later].size;
  for (int64_t part = 0; part < parts; ++part) {
    INFO(to_string(type) << ", axis " << axis << ", " << cuts[part] << ":" << cuts[part + 1]);
    std::vector<uint64_t> expected;
    for (size_t i = 0; i < all.size(); ++i) {
      const int64_t at = int64_t(i) / inner % length;
      if (cuts[part] <= at && at < cuts[part + 1]) expected.push_back(all[i]);
    }
    const HostTensor piece = shard(whole, axis, cuts[part], cuts[part + 1]);
    const bool is_the_same = piece.type().element == type.element && bits_of(piece) == expected;
    CHECK(is_the_same);
  }
  return parts;
}

/// As a batch of matrices whose last blocks are short where the format allows.
void check_every_axis(const Element& element, int axes = 3) {
  const int64_t block = element.format() == nullptr ? 1 : element.format()->block_length();
  const HostTensor whole = arbitrary({element, {2, 51, std::max<int64_t>(101 / block, 4) * block}});
  const std::vector<uint64_t> all = bits_of(whole);
  for (int axis = 0; axis < axes; ++axis) CHECK(check_parts(whole, all, axis) >= 2);
}

}  // namespace

TEST_CASE("the parts of plain and named formats decode to the whole's values") {
  for (const Scalar plain : {f32, f16, bf16, i32, u8}) check_every_axis(plain);
  const Formats formats;
  for (const auto& format : formats.named()) check_every_axis(format);
  for (const char* name : {"awq/b16", "gptq4/b16", "gptq4/b12/v2", "gptq8/b32"})
    check_every_axis(parse_element(name));
  for (const char* name : {"gptq4/b16/g_idx", "gptq8/b8/v2/g_idx"})
    check_every_axis(parse_element(name), 2);
  check_every_axis(Element(std::make_shared<Tiles>()));
}

TEST_CASE("the parts of a scheme decode to the whole's values, at each level and store") {
  for (const std::string level : {"tensor", "row", "col", "b32", "b3", "b3x8", "b16x1", "none"}) {
    for (const char* scheme :
         {"q8f/@/native", "q8a/@/u32:1", "q4s/@", "q4a/@/f16/u32:1", "q2f/@/bf16", "q2a/@",
          "e4m3/@/native", "e5m2/@", "e2m1/@/ue8m0/packed:0", "e2m1/@/ue4m3/packed:1"}) {
      std::string name = scheme;
      const bool needs_scales =
          name[2] == 'a' || name.find("16") != name.npos || name.find("/ue") != name.npos;
      if (level == "none" && needs_scales) continue;
      check_every_axis(parse_element(name.replace(name.find('@'), 1, level)));
    }
  }
  const HostTensor packed_batches = arbitrary(parse_type("q4s/row/u32:2[19,3,5]"));
  CHECK(check_parts(packed_batches, bits_of(packed_batches), 0) == 3);
  const HostTensor vector = arbitrary(parse_type("q4a/col[20]"));
  CHECK(check_parts(vector, bits_of(vector), 0) == 3);
}

TEST_CASE("a step is the least that leaves every block and word whole") {
  const auto steps = [](const char* type) {
    return Cuts{cut_step(parse_type(type), 0), cut_step(parse_type(type), -1)};
  };
  CHECK(steps("f16[n,k]") == Cuts{1, 1});
  CHECK(steps("q4_k[n,k]") == Cuts{1, 256});
  CHECK(steps("mlc_q3[n,k]") == Cuts{1, 40});
  CHECK(steps("q8s/row[n,k]") == Cuts{1, 4});
  CHECK(steps("q4s/b12[n,k]") == Cuts{1, 24});
  CHECK(steps("q4s/col/u32:1[n,k]") == Cuts{8, 1});
  CHECK(steps("e4m3/b128x64/native[n,k]") == Cuts{128, 64});
  CHECK(steps("awq/b128[n,k]") == Cuts{8, 128});
  CHECK(steps("gptq8/b128[n,k]") == Cuts{4, 128});
  CHECK(steps("q2s/b2147483647[n,k]") == Cuts{1, kMaxDim});
}

TEST_CASE("cuts are balanced") {
  CHECK(balanced_cuts(11008, 256, 4) == Cuts{0, 2560, 5376, 8192, 11008});
  CHECK(balanced_cuts(70, 32, 2) == Cuts{0, 32, 70});
  CHECK(balanced_cuts(5, INT64_MAX, 1) == Cuts{0, 5});
  check_error([] { balanced_cuts(64, 32, 3); }, {"at most 2 parts, not 3"});
  check_error([] { balanced_cuts(64, 0, 2); }, {"steps of 0"});
  check_error([] { balanced_cuts(64, 32, 0); }, {"into 0 parts"});
}

TEST_CASE("rows share the whole's bytes, and a part may be empty") {
  const HostTensor whole = arbitrary(parse_type("q4_0[4,64]"));
  CHECK(shard(whole, 0, 1, 3).planes()[0].span().data() == &whole.planes()[0].span()[2 * 18]);
  CHECK(shard(whole, -1, 32, 32).type() == parse_type("q4_0[4,0]"));
  CHECK(shard(arbitrary(parse_type("q4s/b32[4,70]")), 1, 70, 70).values().empty());
  CHECK(shard(arbitrary(parse_type("q8a/col[0,8]")), 1, 4, 8).planes()[1].size() == 16);
}

TEST_CASE("a cut that would need requantising is refused") {
  const HostTensor whole = arbitrary(parse_type("q4s/b32[4,70]"));
  check_error([&] { shard(whole, 1, 0, 35); }, {"q4s/b32[4,70]", "at 35", "are 32 and 64"});
  check_error([&] { shard(whole, 1, 65, 70); }, {"at 65", "are 64 and 70"});
  check_error([&] { shard(whole, 1, 64, 96); }, {"64:96 is not a part"});
  check_error([&] { shard(whole, 0, 3, 2); }, {"3:2 is not a part"});
  check_error([&] { shard(whole, -3, 0, 1); }, {"no axis -3"});
  check_error([] { shard(arbitrary(parse_type("gptq4/b16/g_idx[8,64]")), 1, 0, 32); },
              {"g_idx", "by rows"});
}
