#include "heddle/graph/detail/size_checks.hpp"

#include <algorithm>

#include "heddle/graph/detail/operands.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline graph {
namespace {

void check_call(const SizeChecks::Call& known, Named<int64_t>& sizes) try {
  const OpEntry& op = *known.op;
  const auto is_broken = [&](const Constraint& constraint) {
    return constraint.condition.holds.at(sizes) == 0;
  };
  if (op.infer && !op.infer.states_constraints()) infer_again(op, known.call, sizes);
  if (const auto broken = std::ranges::find_if(known.call.constraints, is_broken);
      broken != known.call.constraints.end()) {
    // Given numbers, the op says better what is wrong.
    infer_again(op, known.call, sizes);
    reject("{}: {}", op.id, broken->otherwise);
  }
  if (const auto broken = std::ranges::find_if(known.limits, is_broken);
      broken != known.limits.end())
    fail(ErrorKind::unsupported, "{}: {}", op.id, broken->otherwise);
} catch (const Error& error) {
  fail(error.kind(), "{}{}", known.place, error.what());
}

}  // namespace

void match(const std::string& name, const TensorType& declared, const TensorType& given,
           Named<int64_t>& sizes) {
  bool fits = given.element == declared.element && given.rank() == declared.rank();
  for (size_t axis = 0; fits && axis < given.rank(); ++axis) {
    const Dim& dim = declared.shape[axis];
    const int64_t size = given.shape[axis].size;
    fits = dim.is_named() ? size <= dim.bound : size == dim.size;
    if (!fits || !dim.is_named()) continue;
    const int64_t known = dim.expression && is_known(dim, sizes)
                              ? dim.at(sizes)
                              : sizes.try_emplace(dim.name, size).first->second;
    if (known != size) {
      reject("'{}' is {}, but '{}' in its {} is {} elsewhere", name, to_string(given), dim.name,
             to_string(declared), known);
    }
  }
  if (!fits)
    reject("'{}' is {}, and was compiled as {}", name, to_string(given), to_string(declared));
}

OpCall infer_again(const OpEntry& op, const OpCall& call, Named<int64_t>& sizes) {
  Named<TensorType> types;
  for (const auto& [name, type] : call.inputs) types.emplace(name, with_sizes(type, sizes));
  OpCall sized = op.resolve(types, op.with_sizes(call.attributes, sizes), call.formats);
  const std::vector<std::string> outputs = op.outputs_for(call.attributes);
  for (size_t i = 0; i < outputs.size(); ++i)
    match(outputs[i], call.outputs[i], sized.outputs[i], sizes);
  return sized;
}

bool is_known(const Dim& dim, const Named<int64_t>& sizes) {
  if (dim.op() == Dim::Op::name) return sizes.contains(dim.name);
  return std::ranges::all_of(dim.operands(),
                             [&](const Dim& part) { return is_known(part, sizes); });
}

TensorType with_sizes(TensorType type, const Named<int64_t>& sizes) {
  for (Dim& dim : type.shape) {
    if (!dim.is_named() || !is_known(dim, sizes)) continue;
    const int64_t size = dim.at(sizes);
    if (size > dim.bound) reject("the dimension {} cannot be {}", to_string(dim), size);
    dim = size;
  }
  return type;
}

void name_unknown_sizes(const std::vector<TensorType*>& inputs) {
  Named<int64_t> given;
  for (const TensorType* type : inputs) {
    for (const Dim& dim : type->shape) {
      if (dim.op() == Dim::Op::name) given.try_emplace(dim.name);
    }
  }
  for (TensorType* type : inputs) {
    for (Dim& dim : type->shape) {
      if (!is_known(dim, given)) dim.expression.reset();
    }
  }
}

void SizeChecks::add(std::shared_ptr<const OpEntry> op, const OpCall& call, std::string place) {
  if (named_dims(call).empty()) return;
  infers_again_ |= !op->infer.states_constraints();
  std::vector<Constraint> limits = addressing_limits(*op, call);
  calls_.push_back({std::move(op), call, std::move(place), std::move(limits)});
}

void SizeChecks::add_limits(std::shared_ptr<const OpEntry> op, std::vector<Constraint> limits) {
  calls_.push_back({.op = std::move(op), .limits = std::move(limits)});
}

void SizeChecks::check(Named<int64_t>& sizes) {
  if (const auto known = inferred_.find(sizes); known != inferred_.end()) {
    sizes = known->second;
    return;
  }
  const Named<int64_t> given = sizes;
  for (const Call& call : calls_) check_call(call, sizes);
  constexpr size_t kMostKept = 256;
  if (inferred_.size() == kMostKept) inferred_.clear();
  if (infers_again_) inferred_.emplace(given, sizes);
}

}  // namespace heddle::detail::inline graph
