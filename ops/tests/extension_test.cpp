// Code outside the library has every power that the built-in ops have.
#include <array>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

using namespace heddle;

namespace {

/// Blocks of four bytes, with an f32 scale and an f32 offset for each in a plane of their own.
class AffineBytes final : public Format {
 public:
  std::string name() const override { return "affine_bytes"; }
  std::vector<Plane> planes() const override { return {{"", u8}, {".scales", f32, {4}, 2}}; }
  uint32_t block_length() const override { return 4; }
  uint32_t longest_run() const override { return 4; }

  Codes load(std::span<const PlaneMemory> planes, const Coords& at, uint32_t count) const override {
    const Expr affine = planes[1].memory.load(planes[1].index(at, at.back() / 4 * 2), 2);
    return {unpack(planes[0].memory.load(planes[0].index(at, at.back()), count)), affine[0],
            affine[1]};
  }

  std::vector<float> decode(const HostTensor& tensor) const override {
    const std::vector<Bytes>& bytes = tensor.planes();
    std::vector<float> values(bytes[0].size());
    for (size_t i = 0; i < values.size(); ++i)
      values[i] =
          float(bytes[0].at(u8, i) * bytes[1].at(f32, i / 4 * 2) + bytes[1].at(f32, i / 4 * 2 + 1));
    return values;
  }
};

/// Scales and offsets are positive powers of two, so decoding is exact and nothing cancels.
HostTensor random_affine(const TensorType& type, uint64_t seed) {
  const HostTensor codes = HostTensor::random({u8, type.shape}, seed);
  const HostTensor affine =
      data::by_index([](int64_t i) { return 1 << i % 3; })({f32, {type.count() / 2}}, seed);
  return {type, {codes.planes()[0], affine.planes()[0]}};
}

void check_conforms(const Registry& registry) {
  testing::on_each_device([&](const Device& device) {
    for (const CaseResult& result :
         run_conformance(registry, {device}, {.ops = "test.*"}).results) {
      INFO(result.schedule << ": " << result.message);
      CHECK(result.status == CaseResult::Status::passed);
    }
  });
}

}  // namespace

TEST_CASE("a new format works in both matmul loops, with no kernel edited") {
  Registry registry = builtin_ops();
  registry.formats.add(std::make_shared<AffineBytes>());
  OpEntry op = registry.find("nn.linear");
  op.id = "test.linear";
  op.cases = [] {
    return std::vector<Case>{
        {"affine", {{"x", "f32[3,44]"}, {"w", "affine_bytes[9,44]", random_affine}}}};
  };
  registry.add(op);
  check_conforms(registry);
}

TEST_CASE("an engine gets every op without its reference and cases") {
  const Registry whole = builtin_ops();
  const Registry kernels = builtin_kernels();
  CHECK(kernels.ops().size() == whole.ops().size());
  for (const auto& [id, op] : whole.ops()) {
    INFO(id);
    CHECK((op.reference && !op.cases().empty()));
    CHECK_FALSE((kernels.find(id).reference || kernels.find(id).cases));
  }
}

TEST_CASE("an op may update an operand in place, and have several outputs") {
  Registry registry;
  registry.add({
      .id = "test.accumulate",
      .inputs = {{"total"}, {"x"}},
      .outputs = {"total", "before"},
      .infer = [](const OpCall& call) { return std::vector(2, call.input("total")); },
      .build =
          [](const BuildContext& context) {
            Builder b("accumulate");
            const Source total = context.source(b, "total");
            const Source x = context.source(b, "x");
            const Sink before = context.sink(b, "before");
            copy(total, context.sink(b, "total").map([&](Expr old, const Coords& at) {
              before.store(at, std::array{old});
              return old + x.at(at);
            }));
            return std::vector{b.finish()};
          },
      .cases =
          [] {
            const CaseData start = data::values({1, 2, 3, 4});
            return std::vector<Case>{
                {"golden",
                 {{"total", "i32[2,2]", start}, {"x", "i32[2,2]", data::values({10, 20, 30, 40})}},
                 {},
                 {data::values({11, 22, 33, 44}), start},
                 {},
                 true}};
          },
  });
  check_conforms(registry);
}
