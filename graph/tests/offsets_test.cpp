// Offsets from 2^31 to 2^32, which a signed index would get wrong. Only a few rows are touched.
#include "heddle/graph/compiled_op.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

namespace heddle {
namespace {

constexpr int64_t kColumns = 16384;

/// Writes small whole numbers, which every type here holds exactly, and gives them.
std::vector<double> fill_row(const Device& device, const Tensor& matrix, int64_t row) {
  std::vector<double> values;
  for (int64_t i = 0; i < kColumns; ++i) values.push_back(double((i + row) % 7));
  const HostTensor host = HostTensor::from_values({matrix.type().element, {1, kColumns}}, values);
  const auto& [buffer, view] = matrix.planes()[0];
  const uint64_t start = uint64_t(view.offset + row * view.strides[0]) * size_of(view.type);
  device.write(buffer.view(start, host.planes()[0].size()), host.planes()[0].span());
  return values;
}

CompiledOp compile(const Device& device, const char* id, const Named<Tensor>& inputs) {
  const OpEntry op = builtin_ops().find(id);
  Named<TensorType> types;
  for (const auto& [name, tensor] : inputs) types.emplace(name, tensor.type());
  return {device, op, op.resolve(types, {})};
}

void check_gathers(const Device& device, const Buffer& memory) {
  for (const std::string text :
       {"q8s/none/native[196608,16384]", "q4s/none[262143,16384]", "f16[98304,16384]"}) {
    INFO(text);
    const TensorType type = parse_type(text);
    const Tensor table(type, {{memory, contiguous_planes(type)[0]}});
    const auto rows = double(type.dim(0).size);
    const std::vector<double> ids = {1, rows > 131072 ? 131072.0 : 65536.0, rows - 1};
    std::vector<double> expected;
    for (const double id : ids) {
      const std::vector<double> row = fill_row(device, table, int64_t(id));
      expected.insert(expected.end(), row.begin(), row.end());
    }
    const Named<Tensor> inputs = {
        {"table", table},
        {"ids", Tensor::upload(device, HostTensor::from_values(parse_type("i32[3]"), ids))}};
    CHECK(
        (compile(device, "nn.embedding", inputs)(inputs)[0].download(device).values() == expected));
  }
}

void check_strides(const Device& device, const Buffer& memory) {
  const Tensor x({u8, {3, kColumns}}, {{memory, {u8, {3, kColumns}, {(1 << 30) + 17, 1}}}});
  std::vector<double> expected;
  for (int64_t row = 0; row < 3; ++row) {
    for (const double value : fill_row(device, x, row)) expected.push_back(2 * value);
  }
  const Named<Tensor> inputs = {{"a", x}, {"b", x}};
  CHECK((compile(device, "math.add", inputs)(inputs)[0].download(device).values() == expected));
}

TEST_CASE("offsets past 2^31 elements or bytes are right, or refused", "[.full]") {
  testing::on_each_device([](const Device& device) {
    constexpr uint64_t kBytes = uint64_t{3} << 30;
    std::optional<Buffer> memory;
    try {
      memory = device.allocate(kBytes);
    } catch (const Error& error) {
      REQUIRE(error.kind() == ErrorKind::out_of_memory);
      return testing::skip(std::string("offsets past 2^31: ") + error.what());
    }
    for (const auto check : {check_gathers, check_strides}) {
      if (device.target().max_buffer_bytes >= kBytes) {
        check(device, *memory);
      } else {
        testing::check_error([&] { check(device, *memory); }, {"in one buffer"},
                             ErrorKind::unsupported);
      }
    }
  });
}

}  // namespace
}  // namespace heddle
