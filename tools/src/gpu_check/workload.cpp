#include "workload.hpp"

#include <cstring>

#include "heddle/conformance/detail/problems.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ops/ops.hpp"

namespace heddle::tools {
namespace {

using detail::fail;

/// Filled with this, an f16 is NaN, and an i32 or an f32 is far beyond any row's results.
constexpr std::byte kPoison{0x7f};

/// A card waits for the host's reference, on each of hundreds of rows.
constexpr double kEffort = 1.0 / 16;

HostTensor data_of(const RowOperand& operand, uint64_t seed) {
  return operand.data ? operand.data(operand.type, seed)
                      : HostTensor::random(operand.type, seed, -operand.largest, operand.largest);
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
    const HostTensor host = data_of(operand, inputs_.size());
    inputs_.emplace(operand.name, host);
    turns_[0].emplace(operand.name, Tensor::upload(device_, host));
    if (operand.is_weight) weight_bytes += bytes_of(host);
  }
  expected_ = detail::expectations(op_, {.attributes = row_.attributes}, inputs_, kEffort)[0];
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
  const HostTensor actual = output_.download(device_);
  const Bytes& computed = actual.planes()[0];
  const size_t size = size_of(output_.type().element.scalar());
  for (size_t at = 0; at < computed.size(); at += size) {
    if (computed.span()[at] == kPoison && std::memcmp(&computed.span()[at], &poison[at], size) == 0)
      fail(ErrorKind::check, "value {} of the output was not written", at / size);
  }
  const Comparison result = expected_.compare(actual);
  if (!result.passed())
    fail(ErrorKind::check, "the output {}", detail::describe_mismatch(result, "host reference"));
  if (const std::string why = expected_.why_inconclusive(); !why.empty())
    fail(ErrorKind::check, "the error bound is so wide that {}", why);
}

}  // namespace heddle::tools
