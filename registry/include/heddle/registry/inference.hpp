// How an op checks its operands, and gives its outputs' types.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "heddle/tensor/tensor_type.hpp"

namespace heddle {

struct OpCall;

/// What the sizes of each launch must meet.
struct Constraint {
  Condition condition;
  std::string otherwise;
};

/// Takes an op's requirements. One that can never hold fails at once, and one that depends on named
/// sizes is kept, for `bind` and exports to check.
struct Constraints {
  void require(const Condition& condition, std::string otherwise);
  /// The error gives the operand's name and type, and what would fit.
  void require(const Condition& condition, std::string_view operand, std::string_view would_fit);
  /// The same for its shape. `{}` stands for an axis of any size.
  void require_shape(std::string_view operand, const std::vector<std::optional<Dim>>& shape,
                     std::string_view would_fit);

  const OpCall& call;
  std::vector<Constraint> kept = {};
};

/// An op's `infer`. A function that takes `Constraints` states there all that it needs of named
/// sizes. One that takes only the call is run again for each launch, when they have values.
class Inference {
 public:
  Inference(std::nullptr_t = nullptr) {}
  template <std::invocable<const OpCall&, Constraints&> Function>
    requires(!std::invocable<Function, const OpCall&>)
  Inference(Function infer) : infer_(std::move(infer)), states_constraints_(true) {}
  template <std::invocable<const OpCall&> Function>
    requires(!std::same_as<Function, Inference>)
  Inference(Function infer)
      : infer_([plain = std::move(infer)](const OpCall& call, Constraints&) mutable {
          return plain(call);
        }) {}

  std::vector<TensorType> operator()(const OpCall& call, Constraints& constraints) const {
    return infer_(call, constraints);
  }
  std::vector<TensorType> operator()(const OpCall& call) const;

  explicit operator bool() const { return bool(infer_); }
  bool operator==(std::nullptr_t) const { return !infer_; }
  bool states_constraints() const { return states_constraints_; }

 private:
  std::function<std::vector<TensorType>(const OpCall&, Constraints&)> infer_;
  bool states_constraints_ = false;
};

/// Whether `from` broadcasts to `to`, as in NumPy, without changing it.
Condition broadcasts_to(const Shape& from, const Shape& to);
/// The shape that two broadcast to, if both meet `broadcasts_to` for it.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace heddle
