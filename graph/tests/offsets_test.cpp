// Offsets from 2^31 to 2^32, which a signed index would get wrong. Only a few rows are touched.
#include <bit>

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

void check_rows(const Device& device, const Tensor& table) {
  const int64_t rows = table.type().dim(0).size;
  const std::vector<double> ids = {1, double(std::bit_floor(uint64_t(rows))), double(rows - 1)};
  std::vector<double> expected;
  for (const double id : ids) {
    const std::vector<double> row = fill_row(device, table, int64_t(id));
    expected.insert(expected.end(), row.begin(), row.end());
  }
  const Named<Tensor> inputs = {
      {"table", table},
      {"ids", Tensor::upload(device, HostTensor::from_values(parse_type("i32[3]"), ids))}};
  const OpEntry op = builtin_ops().find("nn.embedding");
  const CompiledOp gather(device, op,
                          op.resolve({{"table", table.type()}, {"ids", parse_type("i32[3]")}}, {}));
  const bool is_right = gather(inputs)[0].download(device).values() == expected;
  CHECK(is_right);
}

/// The largest of the sizes that the device has room for. lavapipe's buffers end just below 2 GiB.
Buffer large_buffer(const Device& device) {
  for (const uint64_t mebibytes : {3072, 2047}) {
    try {
      return device.allocate(mebibytes << 20);
    } catch (const Error& error) {
      REQUIRE(error.kind() == ErrorKind::out_of_memory);
    }
  }
  return {};
}

TEST_CASE("offsets past 2^31 elements or bytes are right, or refused", "[.full]") {
  for (const std::string id : {"reference", "vulkan", "vulkan:portable", "cuda-sim"}) {
    const std::optional<Device> device = testing::try_open(id);
    if (!device) continue;
    const Buffer memory = large_buffer(*device);
    for (const std::string text : {"q8s/none/native[196608,16384]", "q4s/none[262000,16384]",
                                   "f16[98304,16384]", "f16[3,16384]"}) {
      INFO(text << " on " << id);
      const TensorType type = parse_type(text);
      View view = contiguous_planes(type)[0];
      if (type.dim(0).is(3)) view.strides[0] = (1 << 29) + 17;
      const uint64_t bytes = uint64_t(view.extent()) * size_of(view.type);
      const auto check = [&] { check_rows(*device, Tensor(type, {{memory, view}})); };
      if (bytes > memory.size()) {
        testing::skip("offsets past 2^31 bytes: " + id + " has no buffer so large");
      } else if (bytes > device->target().max_buffer_bytes) {
        testing::check_error(check, {"in one buffer"}, ErrorKind::unsupported);
      } else {
        check();
      }
    }
  }
}

}  // namespace
}  // namespace heddle
