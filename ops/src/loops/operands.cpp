#include "heddle/ops/operands.hpp"

#include <algorithm>
#include <charconv>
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

Dim size_in(const Attributes& attributes, std::string_view attribute, std::string_view text) {
  if (const auto named = attributes.dims.find(text); named != attributes.dims.end())
    return named->second;
  int64_t size = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (end != text.data() + text.size() || size < 0 || size > kMaxDim)
    reject("{} has '{}', which is no number from 0 to {} and no dimension's name", attribute, text,
           kMaxDim);
  return size;
}

int64_t integer_in(const Attributes& attributes, std::string_view attribute, int64_t lowest,
                   int64_t highest) {
  const int64_t value = attributes.integer(attribute);
  if (value < lowest || value > highest)
    reject("{} is {}, and must be from {} to {}", attribute, value, lowest, highest);
  return value;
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

OperandSpec starts_operand() {
  const auto evenly = [](const OpCall& call, uint64_t) {
    const int64_t sequences = call.input("q_start").count() - 1;
    std::vector<double> starts = {0};
    for (int64_t i = 1; i <= sequences; ++i) {
      const int64_t start = i * call.outputs[0].dim(0).size / sequences;
      starts.push_back(double(start));
    }
    return starts;
  };
  return {.name = "q_start",
          .help = "i32 or i64 [B+1]: sequence b has the rows from q_start[b] to q_start[b+1]",
          .valid_indices = evenly};
}

void require_starts(Constraints& needs, const Dim& sequences) {
  const TensorType& starts = needs.call.input("q_start");
  needs.require(is_index(starts.element.scalar()) && starts.rank() == 1
                    ? equal(starts.dim(0), sequences + 1)
                    : false,
                "q_start",
                fmt::format("i32[{}+1], where each sequence's rows start and the last one's end{}",
                            to_string(sequences),
                            sequences.is_named() ? ". That length needs a name of its own" : ""));
}

}  // namespace heddle
