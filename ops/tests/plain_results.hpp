// Runs an op with each of its schedules, against values that the test has worked out for itself.
#pragma once

#include <cmath>
#include <set>

#include "heddle/graph/compiled_op.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

namespace heddle::testing {

inline HostTensor by_index(const std::string& type, const std::function<double(int64_t)>& value) {
  const TensorType parsed = parse_type(type);
  std::vector<double> values;
  for (int64_t i = 0; i < parsed.count(); ++i) values.push_back(value(i));
  return HostTensor::from_values(parsed, values);
}

/// From 0.5 to 1.5, in no simple order.
inline double near_one(int64_t index) { return 0.5 + double(index * 37 % 101) / 101; }

struct PlainResult {
  std::string op;
  Named<HostTensor> inputs;
  Attributes attributes;
  /// The first output, whose terms have one sign, so that errors are relative to it.
  std::vector<double> expected;
  double tolerance;

  void check(const Device& device, const Schedule& schedule) const {
    INFO(op << " on " << device.info().id << " with " << to_string(schedule));
    Named<Tensor> tensors;
    for (const auto& [name, tensor] : inputs) tensors.emplace(name, Tensor::upload(device, tensor));
    const std::vector<double> y =
        CompiledOp(device, entry(), call(), {schedule})(tensors)[0].download(device).values();
    REQUIRE(y.size() == expected.size());
    for (size_t i = 0; i < y.size(); ++i) {
      const bool agrees = std::isfinite(expected[i])
                              ? std::abs(y[i] - expected[i]) <= tolerance * std::abs(expected[i])
                          : std::isnan(expected[i]) ? std::isnan(y[i])
                                                    : y[i] == expected[i];
      if (agrees) continue;
      FAIL_CHECK("y[" << i << "] is " << y[i] << ", not " << expected[i]);
      return;
    }
    SUCCEED();
  }

  /// The first schedule of each kind, or only of those that are named. One at least must be
  /// offered.
  void check_on(const std::string& id, const std::set<std::string>& kinds = {}) const {
    const std::optional<Device> device = try_open(id);
    if (!device) return;
    std::set<std::string> done;
    for (const Schedule& schedule : candidate_schedules(entry(), call(), device->target())) {
      if ((kinds.empty() || kinds.contains(schedule.kind)) && done.insert(schedule.kind).second)
        check(*device, schedule);
    }
    INFO(op << " on " << id);
    CHECK(done.size() >= std::max<size_t>(kinds.size(), 1));
  }

  void check_with_every_schedule(const Device& device) const {
    for (const Schedule& schedule : candidate_schedules(entry(), call(), device.target()))
      check(device, schedule);
  }

  const OpEntry& entry() const {
    static const Registry registry = builtin_ops();
    return registry.find(op);
  }

  OpCall call() const {
    Named<TensorType> types;
    for (const auto& [name, tensor] : inputs) types.emplace(name, tensor.type());
    return entry().resolve(types, attributes);
  }
};

}  // namespace heddle::testing
