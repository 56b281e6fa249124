#include "heddle/ops/references.hpp"
#include "reduce/reduce.hpp"

namespace heddle::ops::reduce {

Estimate reduce_on_host(std::string_view name, Scalar type, const std::vector<Estimate>& row) {
  if (type != f32) {
    uint32_t sum = 0;
    for (const Estimate& term : row) sum += uint32_t(int64_t(term.value));
    return from_bits(type, sum);
  }
  if (name == "sum") return sum_on_host(row);
  if (name == "mean") return sum_on_host(row) / rounded(double(row.size()));
  double largest = 0;
  for (const Estimate& term : row) {
    if (std::isnan(term.value) || std::abs(term.value) > largest) largest = std::abs(term.value);
  }
  return largest;
}

Expected reference(std::string_view name, const OpCall& call, const std::vector<double>& x) {
  const TensorType& type = call.input("x");
  const size_t axis = axis_of(call);
  const int64_t length = type.shape[axis].size;
  const int64_t stride = planned_count(std::span(type.shape).subspan(axis + 1));
  const bool converts = is_integer(type.element.scalar()) && sum_type(call) == f32;
  const auto term = [&](double value) { return converts ? rounded(value) : Estimate(value); };
  Expected expected;
  for (int64_t place = 0; place < call.outputs[0].count(); ++place) {
    std::vector<Estimate> row;
    for (int64_t i = 0; i < length; ++i)
      row.push_back(term(x[(place / stride * length + i) * stride + place % stride]));
    expected.values.push_back(reduce_on_host(name, sum_type(call), row));
  }
  return expected;
}

void add_references(Entries& ops) {
  for (const std::string name : {"sum", "mean", "amax"}) {
    const auto whole = [name](const OpCall& call, const Named<HostTensor>& inputs) {
      return std::vector{reference(name, call, inputs.at("x").values())};
    };
    ops["math." + name].reference = SampledReference{whole, excerpt_of_rows};
  }
}

}  // namespace heddle::ops::reduce
