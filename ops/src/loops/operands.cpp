#include "heddle/ops/operands.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "reject.hpp"

namespace heddle {

using ops::reject;

void require(bool holds, const OpCall& call, std::string_view operand, std::string_view would_fit) {
  Constraints{call}.require(holds, operand, would_fit);
}

void require_floats(const OpCall& call, std::string_view operand) {
  require(is_float(call.input(operand).element.scalar()), call, operand,
          "f32, f16, bf16 or a quantised format");
}

void require_vector(Constraints& needs, std::string_view operand, Scalar type, const Dim& size,
                    std::string_view meaning) {
  if (!needs.call.has(operand)) return;
  const std::string would_fit =
      fmt::format("{}[{}], {}", to_string(type), to_string(size), meaning);
  const Element& given = needs.call.input(operand).element;
  needs.require(type == i32 ? is_index(given.scalar()) : given == type, operand, would_fit);
  needs.require_shape(operand, {size}, would_fit);
}

size_t axis_of(const Attributes& attributes, size_t rank) {
  const int64_t axis = attributes.integer("axis");
  const auto axes = int64_t(rank);
  if (rank == 0) reject("it needs a tensor with at least one axis");
  if (axis < -axes || axis >= axes)
    reject("axis is {}, and for {} axes must be from {} to {}", axis, axes, -axes, axes - 1);
  return size_t(axis < 0 ? axis + axes : axis);
}

int64_t planned_count(std::span<const Dim> dims) {
  double count = 1;
  for (const Dim& dim : dims) count *= double(dim.size);
  return int64_t(std::min(count, double(kMaxDim)));
}

std::optional<Source> optional_source(const BuildContext& context, Builder& builder,
                                      std::string_view input) {
  if (!context.call.has(input)) return std::nullopt;
  return context.source(builder, input);
}

IndexRule indices_into(std::string operand, std::string table, size_t axes) {
  return [operand = std::move(operand), table = std::move(table), axes](const OpCall& call,
                                                                        uint64_t seed) {
    const int64_t count = planned_count(std::span(call.input(table).shape).first(axes));
    std::vector<int32_t> order(std::max<int64_t>(count, 1));
    std::iota(order.begin(), order.end(), 0);
    // The standard fixes this engine's output, but not what its shuffle does with that.
    std::mt19937_64 engine(seed);
    std::vector<double> indices(call.input(operand).count());
    for (size_t i = 0; i < indices.size(); ++i) {
      const size_t used = i % order.size();
      std::swap(order[used], order[used + engine() % (order.size() - used)]);
      indices[i] = order[used];
    }
    return indices;
  };
}

}  // namespace heddle
