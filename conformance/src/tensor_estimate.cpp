#include "tensor_estimate.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>
#include <utility>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "reference.hpp"

namespace heddle::detail::inline conformance {
namespace {

/// Probe 0 moves every value up, and probe 1 down. Later pairs have opposite, seeded signs.
constexpr int kMostProbes = 32;
/// Among the many values of a row, a few probes show the largest effect.
constexpr int kFewestProbes = 3;
constexpr int64_t kManyValues = 32;

bool is_plain_float(const TensorType& type) {
  return type.element.format() == nullptr && is_float(type.element.scalar());
}

/// The most that rounding moves a number of this size.
double largest_rounding(Scalar type, double size) {
  return (rounding_error(type) + kF32Ulp) * size + (type == f16 ? 0x1p-25 : FLT_MIN);
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : HUGE_VAL;
}

/// The error of a float that is held as an f32, and that a device may have rounded to `type`.
double float_error(Scalar type, Estimate number) {
  if (std::isinf(number.error)) return HUGE_VAL;
  if (!std::isfinite(rounded_to(f32, number.value))) return 0;
  if (number.error == 0 && rounded_to(type, number.value) == number.value) return 0;
  return number.error + largest_rounding(type, std::abs(number.value) + number.error);
}

double integer_error(Scalar type, Estimate number) {
  if (type == boolean) return number.error > 0 && number.error >= std::abs(number.value) ? 1 : 0;
  const double middle = rounded_to(type, number.value);
  return std::max(rounded_to(type, number.value + number.error) - middle,
                  middle - rounded_to(type, number.value - number.error));
}

double moved_by(double value, double step) {
  // NaN and a number: one of the two differs from the value, whatever it is.
  if (std::isinf(step)) return step > 0 ? NAN : 0;
  if (step == 0 || !std::isfinite(value)) return value;
  return std::clamp<double>(value + step, -FLT_MAX, FLT_MAX);
}

HostTensor moved(const TensorEstimate& operand, int probe, double reach, uint64_t seed) {
  std::mt19937_64 engine(seed * kMostProbes + probe / 2);
  std::vector<double> values = operand.tensor.values();
  for (size_t i = 0; i < values.size(); ++i) {
    const bool up = (probe < 2 || engine() % 2 == 0) == (probe % 2 == 0);
    values[i] = moved_by(values[i], (up ? reach : -reach) * operand.errors[i]);
  }
  return HostTensor::from_values(operand.tensor.type(), values);
}

/// Gives its subnormals errors, and returns it with them flushed. A format may lose larger values
/// too, as it is their scale that is subnormal, and no code is over 2¹⁶.
std::optional<HostTensor> allow_flushing(TensorEstimate& operand) {
  const Element& element = operand.type.element;
  if (element != f32 && element != bf16 && element.format() == nullptr) return {};
  const double least = element.format() != nullptr ? 0x1p16 * FLT_MIN : FLT_MIN;
  const auto may_flush = [least](double value) { return value != 0 && std::abs(value) < least; };
  std::vector<double> values = operand.tensor.values();
  if (std::ranges::none_of(values, may_flush)) return {};
  operand.tensor = HostTensor::from_values({f32, operand.type.shape}, values);
  operand.errors.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (may_flush(values[i])) operand.errors[i] += std::abs(std::exchange(values[i], 0));
  }
  return HostTensor::from_values(operand.tensor.type(), values);
}

/// For each output, a number for each of its values.
using Numbers = std::vector<std::vector<double>>;

/// Says whether any number grew.
bool keep_largest(Numbers& largest, const Numbers& more) {
  bool grew = false;
  for (size_t output = 0; output < largest.size(); ++output) {
    for (size_t i = 0; i < largest[output].size(); ++i) {
      grew = grew || more[output][i] > largest[output][i];
      largest[output][i] = std::max(largest[output][i], more[output][i]);
    }
  }
  return grew;
}

void share_largest(std::span<double> effects) {
  double most = 0;
  for (const double effect : effects) most = std::isinf(effect) ? most : std::max(most, effect);
  for (double& effect : effects) effect = std::max(effect, 2 * most);
}

class Evaluation {
 public:
  Evaluation(const OpEntry& op, const OpCall& call, Named<TensorEstimate> operands)
      : op_(op), call_(call), operands_(std::move(operands)) {
    const auto has_bytes = [](const TensorType& type) { return type.element.format() != nullptr; };
    for (auto& [name, operand] : operands_) {
      // Bytes are made by strict arithmetic, and the reference device needs a format's own.
      if (std::ranges::none_of(call.outputs, has_bytes) &&
          (op.reference || !has_bytes(operand.type))) {
        if (const auto flushed = allow_flushing(operand)) flushed_.emplace(name, *flushed);
      }
      tensors_.emplace(name, operand.tensor);
      if (!operand.errors.empty()) inexact_.push_back(name);
    }
    expected_ = reference(tensors_, true);
  }

  std::vector<Expected> run() && {
    if (inexact_.empty()) return std::move(expected_);
    for (Expected& output : expected_) decode(output);
    const Numbers effects = op_.value ? effect_on_each() : effect_on_all();
    for (size_t output = 0; output < effects.size(); ++output) {
      for (size_t i = 0; i < effects[output].size(); ++i)
        expected_[output].values[i].error += effects[output][i];
    }
    return std::move(expected_);
  }

 private:
  static void decode(Expected& output) {
    if (!output.bytes) return;
    const std::vector<double> values = output.bytes->values();
    output.values.assign(values.begin(), values.end());
  }

  std::vector<Expected> reference(Named<HostTensor> inputs, bool needs_bounds) const {
    std::vector<Expected> outputs;
    if (op_.reference && !op_.joins_inputs) {
      outputs = needs_bounds ? host_reference(op_, call_, inputs) : op_.reference(call_, inputs);
    } else {
      // These read the operands' bytes.
      for (auto& [name, tensor] : inputs) tensor = tensor.convert(call_.input(name).element);
      outputs = expected_outputs(op_, call_, inputs);
    }
    const auto fits = [](const Expected& output, const TensorType& type) {
      return output.bytes ? output.bytes->type() == type
                          : int64_t(output.values.size()) == type.count();
    };
    if (!std::ranges::equal(outputs, call_.outputs, fits))
      reject("{}: what the reference gave does not fit the op's outputs", op_.id);
    return outputs;
  }

  /// How far each value moves when these operands take the place of the others.
  Numbers deviations(Named<HostTensor> changed) const {
    changed.insert(tensors_.begin(), tensors_.end());
    std::vector<Expected> outputs = reference(std::move(changed), false);
    Numbers all(outputs.size());
    for (size_t output = 0; output < outputs.size(); ++output) {
      decode(outputs[output]);
      for (size_t i = 0; i < outputs[output].values.size(); ++i) {
        all[output].push_back(
            distance(outputs[output].values[i].value, expected_[output].values[i].value));
      }
    }
    return all;
  }

  /// Of rounding these operands to their types, which may also overflow.
  Numbers effect_of_rounding(const std::vector<std::string>& names) const {
    Named<HostTensor> changed;
    for (const std::string& name : names) {
      const TensorEstimate& operand = operands_.at(name);
      if (is_plain_float(operand.type) && operand.tensor.type() != operand.type)
        changed.emplace(name, operand.tensor.convert(operand.type.element));
    }
    if (!changed.empty()) return deviations(std::move(changed));
    Numbers none;
    for (const Expected& output : expected_) none.emplace_back(output.values.size());
    return none;
  }

  /// An op with `value` reads a few places for each result, so probes soon find each one's worst.
  Numbers effect_of(const std::string& operand) const {
    Numbers largest = effect_of_rounding({operand});
    for (int probe = 0, idle = 0; probe < kMostProbes && (probe < 4 || idle < 3); ++probe) {
      const HostTensor tensor = moved(operands_.at(operand), probe, 1, 0);
      idle = keep_largest(largest, deviations({{operand, tensor}})) && probe >= 2 ? 0 : idle + 1;
    }
    return largest;
  }

  Numbers effect_on_each() const {
    Numbers total = effect_of(inexact_[0]);
    if (inexact_.size() == 1) return total;
    for (const std::string& operand : std::span(inexact_).subspan(1)) {
      const std::vector<double> more = effect_of(operand)[0];
      std::ranges::transform(total[0], more, total[0].begin(), std::plus());
    }
    // Operands may also do together what none does alone, as in a product of two zeros.
    for (uint32_t signs = 0; signs < 1U << std::min<size_t>(inexact_.size(), 4); ++signs) {
      Named<HostTensor> changed;
      for (const std::string& name : inexact_) {
        const int probe = int(signs >> changed.size() % 4 & 1);
        changed.emplace(name, moved(operands_.at(name), probe, 1, 0));
      }
      keep_largest(total, deviations(std::move(changed)));
    }
    return total;
  }

  /// In any other op the errors of a sum cancel by chance, so each result takes the largest effect
  /// in its row. Rows are kept apart, or one that padding leaves ill-conditioned would loosen all.
  Numbers effect_on_all() const {
    // A code or an index moves only near a tie, which takes more and longer probes to find.
    const bool has_steps = !std::ranges::all_of(call_.outputs, is_plain_float);
    const TensorType& first = call_.outputs[0];
    const bool is_large = first.rank() > 0 && first.dim(-1).size >= kManyValues;
    Numbers largest = effect_of_rounding(inexact_);
    if (!flushed_.empty()) keep_largest(largest, deviations(flushed_));
    for (int turn = 0; turn < (is_large && !has_steps ? kFewestProbes : kMostProbes); ++turn) {
      // Opposite probes tell a smooth op the same, so it takes every other.
      const int probe = has_steps ? turn : 2 * turn;
      Named<HostTensor> changed;
      for (const std::string& name : inexact_) {
        changed.emplace(name,
                        moved(operands_.at(name), probe, has_steps ? 2 : 1, 2 * changed.size()));
      }
      keep_largest(largest, deviations(std::move(changed)));
    }
    for (size_t i = 0; i < largest.size(); ++i) {
      const std::span<double> effects = largest[i];
      const TensorType& type = call_.outputs[i];
      // Each code has its own ties, and the probes find them.
      const size_t length =
          type.rank() == 0 || type.element.format() != nullptr ? 1 : type.dim(-1).size;
      for (size_t start = 0; start < effects.size(); start += length)
        share_largest(effects.subspan(start, length));
    }
    return largest;
  }

  const OpEntry& op_;
  const OpCall& call_;
  Named<TensorEstimate> operands_;
  Named<HostTensor> tensors_, flushed_;
  std::vector<std::string> inexact_;
  std::vector<Expected> expected_;
};

}  // namespace

TensorEstimate TensorEstimate::unrounded(const TensorType& type, const Expected& expected) {
  const Scalar scalar = type.element.scalar();
  std::vector<double> values;
  std::vector<double> errors;
  for (const Estimate& number : expected.values) {
    values.push_back(number.value);
    errors.push_back(is_float(scalar) ? float_error(scalar, number)
                                      : integer_error(scalar, number));
  }
  if (std::ranges::all_of(errors, [](double error) { return error == 0; })) errors = {};
  if (expected.bytes) return {type, *expected.bytes, std::move(errors)};
  const bool is_wide = type.element.format() != nullptr || (is_float(scalar) && !errors.empty());
  const Element held = is_wide ? f32 : type.element;
  return {type, HostTensor::from_values({held, type.shape}, values), std::move(errors)};
}

TensorEstimate TensorEstimate::before_rounding(const TensorEstimate& stored) {
  if (!is_plain_float(stored.type)) return stored;
  std::vector<double> errors = stored.tensor.values();
  const Scalar type = stored.type.element.scalar();
  for (double& entry : errors)
    entry = std::isfinite(entry) ? largest_rounding(type, std::abs(entry)) : 0;
  return {stored.type, stored.tensor.convert(f32), std::move(errors)};
}

std::vector<Expected> evaluate(const OpEntry& op, const OpCall& call,
                               Named<TensorEstimate> operands) {
  return Evaluation(op, call, std::move(operands)).run();
}

}  // namespace heddle::detail::inline conformance
