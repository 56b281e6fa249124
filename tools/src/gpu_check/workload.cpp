#include "workload.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ops/ops.hpp"

namespace heddle::tools {
namespace {

using detail::fail;

/// Filled with this, an f16 is NaN, and an i32 or an f32 is far beyond any row's results.
constexpr std::byte kPoison{0x7f};

int64_t count_lines(const TensorType& type) { return type.count() / type.dim(-1).size; }

/// A tensor made of some of another's lines. Each plane must have its own part for each line.
HostTensor gather(const HostTensor& from, const Sample::Part& part) {
  std::vector<Bytes> planes;
  for (const Bytes& plane : from.planes()) {
    const size_t size = plane.size() / count_lines(from.type());
    std::vector<std::byte> bytes(size * part.lines.size());
    for (size_t i = 0; i < part.lines.size(); ++i)
      std::memcpy(&bytes[i * size], &plane.span()[part.lines[i] * size], size);
    planes.emplace_back(std::move(bytes));
  }
  return {{from.type().element, part.shape}, planes};
}

/// Drawing and encoding every value of a large tensor would take seconds. So lines are drawn from a
/// stock of two million random values.
HostTensor random_lines(const RowOperand& operand, uint64_t seed) {
  const TensorType& type = operand.type;
  if (operand.data) return operand.data(type, seed);
  const int64_t stocked = std::max<int64_t>((2 << 20) / type.dim(-1).size, 1);
  if (count_lines(type) <= stocked)
    return HostTensor::random(type, seed, -operand.largest, operand.largest);
  Sample::Part drawn{type.shape, std::vector<int64_t>(count_lines(type))};
  std::mt19937_64 engine(seed);
  for (int64_t& line : drawn.lines) line = int64_t(engine() % stocked);
  return gather(HostTensor::random({type.element, {stocked, type.dim(-1)}}, seed, -operand.largest,
                                   operand.largest),
                drawn);
}

uint64_t bytes_of(const HostTensor& tensor) {
  uint64_t total = 0;
  for (const Bytes& plane : tensor.planes()) total += plane.size();
  return total;
}

TensorType output_type(const OpEntry& op, const Row& row) {
  Named<TensorType> types;
  for (const RowOperand& operand : row.operands) types.emplace(operand.name, operand.type);
  return op.resolve(types, row.attributes).outputs[0];
}

}  // namespace

Workload::Workload(Device device, Row row, uint64_t rotated_bytes)
    : device_(std::move(device)),
      row_(std::move(row)),
      op_(builtin_ops().find(row_.op)),
      turns_(1),
      output_(Tensor::allocate(device_, output_type(op_, row_))) {
  uint64_t weight_bytes = 0;
  for (const RowOperand& operand : row_.operands) {
    const HostTensor host = random_lines(operand, inputs_.size());
    inputs_.emplace(operand.name, host);
    turns_[0].emplace(operand.name, Tensor::upload(device_, host));
    if (operand.is_weight) weight_bytes += bytes_of(host);
  }
  while (weight_bytes > 0 && turns_.size() * weight_bytes < rotated_bytes) {
    Named<Tensor> turn = turns_[0];
    for (const RowOperand& operand : row_.operands) {
      if (operand.is_weight)
        turn.at(operand.name) = Tensor::upload(device_, inputs_.at(operand.name));
    }
    turns_.push_back(std::move(turn));
  }
}

uint64_t Workload::bytes() const {
  uint64_t total = output_.planes()[0].buffer.size();
  for (const auto& input : inputs_) total += bytes_of(input.second);
  return total;
}

void Workload::check(const std::function<void()>& compute) const {
  const Buffer& buffer = output_.planes()[0].buffer;
  const std::vector<std::byte> poison(buffer.size(), kPoison);
  device_.write(buffer, poison);
  compute();
  const Bytes computed = output_.download(device_).planes()[0];
  const size_t size = size_of(output_.type().element.scalar());
  for (size_t at = 0; at < computed.size(); at += size) {
    if (computed.span()[at] == kPoison && std::memcmp(&computed.span()[at], &poison[at], size) == 0)
      fail(ErrorKind::check, "value {} of the output was not written", at / size);
  }
  for (const Sample& sample : row_.samples) check_sample(sample, computed);
}

void Workload::check_sample(const Sample& sample, const Bytes& computed) const {
  Named<HostTensor> parts = sample.indices;
  for (const auto& [name, part] : sample.inputs)
    parts.emplace(name, gather(inputs_.at(name), part));
  const Expected expected = expected_outputs(op_, {.attributes = sample.attributes}, parts)[0];

  const Scalar type = output_.type().element.scalar();
  std::vector<double> values;
  for (const int64_t place : sample.outputs) values.push_back(computed.at(type, place));
  const auto count = int64_t(values.size());
  const Comparison result = compare(HostTensor::from_values({type, {count}}, values), expected);
  if (!result.passed()) {
    fail(ErrorKind::check,
         "{} of {} sampled values differ from the host reference. The first is {}",
         result.mismatches, count, result.first_mismatch);
  }
  if (2 * result.indistinct > count)
    fail(ErrorKind::check,
         "the error bound is wider than most sampled values, so it shows nothing");
}

}  // namespace heddle::tools
