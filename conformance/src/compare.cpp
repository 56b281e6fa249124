#include <algorithm>
#include <cmath>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"

namespace heddle {
namespace {

std::string place_of(const Shape& shape, int64_t index) {
  Shape coords(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis].size)
    coords[axis] = index % shape[axis].size;
  return to_string(coords);
}

Comparison compare_bytes(const HostTensor& actual, const HostTensor& expected) {
  if (actual.type() != expected.type())
    detail::reject("cannot compare {} with {}", to_string(actual.type()),
                   to_string(expected.type()));
  Comparison result;
  const std::vector<Plane> planes = planes_of(actual.type().element);
  for (size_t plane = 0; plane < planes.size(); ++plane) {
    const std::span<const std::byte> got = actual.planes()[plane].span();
    const std::span<const std::byte> wanted = expected.planes()[plane].span();
    for (size_t i = 0; i < got.size(); ++i) {
      if (got[i] == wanted[i] || ++result.mismatches > 1) continue;
      result.first_mismatch =
          fmt::format("byte {} of its {}: expected 0x{:02x}, actual 0x{:02x}", i,
                      plane == 0 ? "values" : planes[plane].suffix.substr(1),
                      std::to_integer<int>(wanted[i]), std::to_integer<int>(got[i]));
    }
  }
  return result;
}

std::vector<Expected> from_reference_device(const OpEntry& op, const OpCall& call,
                                            const Named<HostTensor>& inputs) {
  const Device device = Device::open("reference");
  Named<Tensor> tensors;
  for (const auto& [name, host] : inputs) tensors.emplace(name, Tensor::upload(device, host));
  std::vector<Expected> all;
  for (const Tensor& output : CompiledOp(device, op, call)(tensors)) {
    const HostTensor host = output.download(device);
    const Scalar type = host.type().element.scalar();
    if (host.type().element.format() != nullptr) {
      all.push_back({{}, host});
      continue;
    }
    const std::vector<double> values = host.values();
    std::vector<double> sizes;
    for (const double value : values)
      sizes.push_back(std::isfinite(value) && is_float(type) ? std::abs(value) : 0);
    std::vector<double> sorted = sizes;
    std::ranges::sort(sorted);
    std::vector<Estimate>& estimates = all.emplace_back().values;
    for (size_t i = 0; i < values.size(); ++i) {
      estimates.emplace_back(values[i], 0x1p-11 * (sizes[i] + sorted[sorted.size() / 2]) +
                                            rounding_error(type) * sizes[i]);
    }
  }
  return all;
}

}  // namespace

Comparison compare(const HostTensor& actual, const Expected& expected) {
  if (expected.bytes) return compare_bytes(actual, *expected.bytes);
  const std::vector<double> values = actual.values();
  if (values.size() != expected.values.size())
    detail::reject("the reference gave {} values for {}", expected.values.size(),
                   to_string(actual.type()));
  const Scalar type = actual.type().element.scalar();
  const auto stored = [type](double value) { return from_bits(type, to_bits(type, value)); };
  const auto show = [type](double value) {
    return fmt::format("{:.{}g}", value, is_float(type) ? 9 : 10);
  };
  Comparison result;
  for (size_t i = 0; i < values.size(); ++i) {
    const double wanted = expected.values[i].value;
    const double bound = std::isfinite(wanted) ? expected.values[i].error : 0;
    // Conversion never reorders numbers, so these two enclose every right answer.
    const double low = stored(wanted - bound);
    const double high = stored(wanted + bound);
    const bool right = std::isnan(stored(wanted))
                           ? std::isnan(values[i])
                           : std::isfinite(bound) && low <= values[i] && values[i] <= high;
    if (wanted != 0 && bound >= std::abs(wanted)) ++result.indistinct;
    if (const double error = std::abs(values[i] - (is_float(type) ? wanted : stored(wanted)));
        std::isfinite(error) && error > 0) {
      result.max_error = std::max(result.max_error, error);
      result.bound_used =
          std::max(result.bound_used, error / std::max({high - wanted, wanted - low, 0x1p-149}));
    }
    if (right || ++result.mismatches > 1) continue;
    result.first_mismatch = fmt::format(
        "index {}: expected {}{}, actual {}", place_of(actual.type().shape, int64_t(i)),
        show(wanted), bound == 0 ? "" : fmt::format(" ± {:.2g}", bound), show(values[i]));
  }
  return result;
}

std::vector<Expected> expected_outputs(const OpEntry& op, const OpCall& call,
                                       const Named<HostTensor>& inputs) {
  Named<TensorType> types;
  for (const auto& [name, host] : inputs) types.emplace(name, host.type());
  const OpCall concrete = op.resolve(types, call.attributes, call.formats);
  if (!op.reference) return from_reference_device(op, concrete, inputs);
  std::vector<Expected> expected = op.reference(concrete, inputs);
  if (expected.size() != op.outputs.size())
    detail::reject("{}: the reference gave {} outputs, not {}", op.id, expected.size(),
                   op.outputs.size());
  return expected;
}

HostTensor make_input(const std::string& operand, TensorType type, const CaseData& data,
                      const Named<int64_t>& sizes, uint64_t seed) {
  for (Dim& dim : type.shape) {
    if (!dim.is_named()) continue;
    if (!sizes.contains(dim.name))
      detail::reject("'{}' has the dimension '{}', which needs a value", operand, dim.name);
    if (sizes.at(dim.name) > dim.bound)
      detail::reject("'{}' has the dimension {}, which cannot be {}", operand, to_string(dim),
                     sizes.at(dim.name));
    dim = sizes.at(dim.name);
  }
  seed ^= std::stoull(detail::digest(operand).substr(0, 16), nullptr, 16);
  return data ? data(type, seed) : HostTensor::random(type, seed);
}

}  // namespace heddle
