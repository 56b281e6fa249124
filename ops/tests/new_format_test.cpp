// A format defined outside the library works in every kernel, and none is edited.
#include <array>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

using namespace heddle;

namespace {

/// QLoRA's NormalFloat: a nibble picks one of 16 levels, and 64 values share a scale.
class Nf4 final : public Format {
 public:
  std::string name() const override { return "nf4"; }
  std::vector<Plane> planes() const override { return {{"", u32, {8}}, {".scales", f32, {64}}}; }
  uint32_t block_length() const override { return 64; }
  uint32_t longest_run() const override { return 8; }

  Codes load(std::span<const PlaneMemory> planes, const Coords& at, uint32_t count) const override {
    const Memory levels = planes[0].memory.builder().table("nf4", f32, kLevels);
    const Expr word =
        planes[0].memory.load(planes[0].index(at, at.back() / 8)) >> (at.back() % 8 * 4);
    Codes run{.scale = planes[1].memory.load(planes[1].index(at, at.back() / 64))};
    for (uint32_t i = 0; i < count; ++i) run.codes.push_back(levels.load(word >> (4 * i) & 15));
    return run;
  }

  std::vector<float> decode(const HostTensor& tensor) const override {
    std::vector<float> values(tensor.type().count());
    for (size_t i = 0; i < values.size(); ++i) {
      const auto byte = size_t(tensor.planes()[0].at(u8, i / 2));
      values[i] = float(kLevels[i % 2 == 0 ? byte % 16 : byte / 16]) *
                  float(tensor.planes()[1].at(f32, i / 64));
    }
    return values;
  }

 private:
  static constexpr std::array<double, 16> kLevels = {
      -1,        -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.0910500, 0,
      0.0795803, 0.1609302,  0.2461123,  0.3379152,  0.4407098,  0.5626170,  0.7229568,  1};
};

HostTensor random_nf4(const TensorType& type, uint64_t seed) {
  const HostTensor codes = HostTensor::random({u8, {type.count() / 2}}, seed, 0, 255);
  const HostTensor scales = HostTensor::random({f32, {type.count() / 64}}, seed, 0.5, 2);
  return {type, {codes.planes()[0], scales.planes()[0]}};
}

}  // namespace

TEST_CASE("NF4 passes in dequantise, every matmul loop, embedding, and as keys and values") {
  const std::vector<std::pair<std::string, Case>> uses = {
      {"quant.dequantize", {"nf4", {{"x", "nf4[3,128]", random_nf4}}}},
      {"nn.linear", {"nf4", {{"x", "f16[2,64]"}, {"w", "nf4[9,64]", random_nf4}}}},
      {"nn.embedding",
       {"nf4", {{"table", "nf4[5,64]", random_nf4}, {"ids", "i32[7]", data::uniform(-1, 5)}}}},
      {"nn.flash_attention",
       {"nf4",
        {{"q", "f32[1,2,1,64]"},
         {"k", "nf4[1,1,9,64]", random_nf4},
         {"v", "nf4[1,1,9,64]", random_nf4}}}}};
  Registry registry = builtin_ops();
  registry.formats.add(std::make_shared<Nf4>());
  for (const auto& use : uses) {
    OpEntry op = registry.find(use.first);
    op.id = "test." + use.first;
    op.cases = [&] { return std::vector{use.second}; };
    // Every candidate of a matmul runs, which covers its loops. Attention has only one loop.
    if (use.first == "nn.flash_attention")
      op.schedules = [all = op.schedules](const OpCall& call, const Target& target) {
        return std::vector{all(call, target)[0]};
      };
    registry.add(op);
  }
  for (const char* id : {"reference", "vulkan", "cuda-sim"}) {
    const std::optional<Device> device = testing::try_open(id);
    if (!device) continue;
    for (const CaseResult& result :
         run_conformance(registry, {*device}, {.ops = "test.*"}).results) {
      INFO(result.op << " on " << id << ", " << result.schedule << ": " << result.message);
      CHECK(result.status == CaseResult::Status::passed);
    }
  }
}
