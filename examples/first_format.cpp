// Defines a weight format, and proves it in the built-in dequantise and matmul kernels.
#include <cmath>
#include <iostream>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"

using namespace heddle;

namespace {

template <class Number>
Bytes bytes_of(const std::vector<Number>& numbers) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(numbers));
  return std::vector(bytes.begin(), bytes.end());
}

/// Each value is (code − 1) · scale. A word holds 16 codes, the first lowest, and has one scale.
class Ternary final : public Format {
 public:
  std::string name() const override { return "ternary"; }
  std::vector<Plane> planes() const override { return {{"", u32, {16}}, {".scales", f32, {16}}}; }
  uint32_t block_length() const override { return 16; }
  uint32_t longest_run() const override { return 16; }

  Codes load(std::span<const PlaneMemory> planes, const Coords& at, uint32_t count) const override {
    const Expr block = at.back() / 16;
    const Expr word = planes[0].memory.load(planes[0].index(at, block)) >> (at.back() % 16 * 2);
    Codes run{.scale = planes[1].memory.load(planes[1].index(at, block))};
    for (uint32_t i = 0; i < count; ++i) run.codes.push_back(cast(f32, word >> (2 * i) & 3) - 1);
    return run;
  }

  std::vector<float> decode(const HostTensor& tensor) const override {
    std::vector<float> values(tensor.type().count());
    for (size_t i = 0; i < values.size(); ++i) {
      const int code = int(tensor.planes()[0].at(u8, i / 4)) >> (i % 4 * 2) & 3;
      values[i] = float((code - 1) * tensor.planes()[1].at(f32, i / 16));
    }
    return values;
  }

  std::vector<Bytes> encode(const TensorType&, std::span<const float> values,
                            const GivenParts&) const override {
    std::vector<uint32_t> words(values.size() / 16);
    std::vector<float> scales(words.size());
    for (size_t i = 0; i < values.size(); ++i) scales[i / 16] += std::abs(values[i]) / 16;
    for (size_t i = 0; i < values.size(); ++i) {
      const float half = scales[i / 16] / 2;
      words[i / 16] |= (values[i] > half ? 2U : values[i] < -half ? 0U : 1U) << (i % 16 * 2);
    }
    return {bytes_of(words), bytes_of(scales)};
  }
};

/// Registers a built-in op again, with one case of our own in place of its cases.
void add_with_case(Registry& registry, const std::string& id, const Case& definition) {
  OpEntry op = registry.find(id);
  op.id = "ternary." + id;
  op.cases = [definition] { return std::vector{definition}; };
  registry.add(op);
}

}  // namespace

int main() try {
  Registry registry = builtin_ops();
  registry.formats.add(std::make_shared<Ternary>());

  // The byte 0x24 holds the codes 0, 1, 2 and 0, 0x55 holds four 1s, and the scale is 0.5.
  add_with_case(
      registry, "quant.dequantize",
      {.name = "golden",
       .inputs = {{"x", "ternary[16]", data::hex({"24555555", "0000003f"})}},
       .golden = {data::values({-0.5, 0, 0.5, -0.5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0})}});
  add_with_case(registry, "nn.linear",
                {.name = "random", .inputs = {{"x", "f16[3,64]"}, {"w", "ternary[9,64]"}}});

  const ConformanceReport report =
      run_conformance(registry, {Device::open(), Device::open("reference")}, {.ops = "ternary.*"});
  for (const CaseResult& result : report.results) {
    std::cout << result.op << " on " << result.device << ", " << result.schedule << ": "
              << (result.status == CaseResult::Status::passed ? "passed" : result.message) << '\n';
  }
  return report.count(CaseResult::Status::passed) == report.results.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
