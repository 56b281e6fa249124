#include <algorithm>

#include "builtin.hpp"
#include "loops/functions.hpp"

namespace heddle::ops::binary {

/// The type that an op computes in, given its operands'. It may refuse them.
using TypeRule = Scalar (*)(Scalar a, Scalar b);

struct Binary {
  std::string name, summary;
  Expr (*compute)(Expr a, Expr b);
  OpTraits::Kind kind = OpTraits::Kind::other;
  TypeRule type = computed_in_or_i64;
  /// Whether it takes hundreds of instructions in that type, too many to repeat along a run.
  bool (*is_long)(Scalar type) = [](Scalar) { return false; };
};

Shape broadcast_shape(const OpCall& call, Constraints& needs) {
  Shape shape;
  for (const auto& [name, type] : call.inputs) {
    const Shape wider = broadcast_shapes(shape, type.shape);
    needs.require(broadcasts_to(shape, wider) && broadcasts_to(type.shape, wider), name,
                  "able to broadcast with " + to_string(shape));
    shape = wider;
  }
  return shape;
}

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const Scalar a = call.input("a").element.scalar();
  const Scalar b = call.input("b").element.scalar();
  require(computed_in_or_i64(a, b) != u32 || !(is_signed(a) || is_signed(b)), call, "b",
          fmt::format("{}, as 'a' is. Convert one with math.cast",
                      is_signed(a) ? "signed" : "unsigned"));
  if (!call.attributes.has("dtype") && !is_float(a) && is_float(b))
    reject("'a' is {} and 'b' holds floats, so dtype must give the output's type", to_string(a));
  return {{a, broadcast_shape(call, needs)}};
}

/// The kernels' side of `broadcast_shapes`.
Extents broadcast_extents(const Named<Source>& inputs) {
  Extents shape;
  for (const auto& [name, source] : inputs) {
    const size_t rank = source.shape().size();
    if (rank > shape.size())
      shape.insert(shape.begin(), rank - shape.size(), Extent::of(source.builder(), 1));
    for (size_t axis = 0; axis < rank; ++axis) {
      Extent& wide = shape[shape.size() - rank + axis];
      wide = broadcast(wide, source.shape()[axis]);
    }
  }
  return shape;
}

bool is_constant_along_runs(const Source& source) {
  return source.shape().empty() || source.extent(-1).constant == 1;
}

/// Operands that are constant along a run have no say in its length.
uint32_t longest_run(const Named<Source>& inputs) {
  uint32_t run = 1;
  for (const auto& [name, source] : inputs) {
    if (!is_constant_along_runs(source)) run = std::max(run, source.longest_run());
  }
  return run;
}

/// 'a' and 'b' in the type that they are computed in, and the output's shape.
std::pair<Source, Source> operands(const Named<Source>& inputs, TypeRule type_for) {
  const Scalar type = type_for(inputs.at("a").type(), inputs.at("b").type());
  const Extents shape = broadcast_extents(inputs);
  return {inputs.at("a").as(type).broadcast(shape), inputs.at("b").as(type).broadcast(shape)};
}

/// The factor becomes the run's scale, which a matmul takes out of its sums. An addend does not
/// become an offset in that way, as the two sums could cancel and lose every digit.
Source scaled(const Source& codes, const Source& factor) {
  return {codes.builder(), f32, codes.shape(), codes.longest_run(),
          [codes, factor](const Coords& at, uint32_t count) {
            Codes run = codes.load_codes(at, count)[0];
            for (Expr& code : run.codes) {
              if (!run.scale.empty()) code = cast(f32, code) * run.scale;
              if (!run.offset.empty()) code = cast(f32, code) + run.offset;
            }
            return Codes{run.codes, factor.at(at)};
          }};
}

Source pairwise(const Binary& op, Scalar type, const Source& a, const Source& b, uint32_t run) {
  return {a.builder(), type, a.shape(), run,
          [a, b, compute = op.compute](const Coords& at, uint32_t count) {
            std::vector<Expr> values = a.load(at, count);
            const std::vector<Expr> others = b.load(at, count);
            for (uint32_t i = 0; i < count; ++i) values[i] = compute(values[i], others[i]);
            return Codes{values};
          }};
}

Source combine(const Binary& op, const Named<Source>& inputs) {
  const auto [a, b] = operands(inputs, op.type);
  const bool b_is_factor = is_constant_along_runs(inputs.at("b"));
  if (op.kind == OpTraits::Kind::mul && a.type() == f32 &&
      b_is_factor != is_constant_along_runs(inputs.at("a")))
    return b_is_factor ? scaled(a, b) : scaled(b, a);
  return pairwise(op, a.type(), a, b, op.is_long(a.type()) ? 1 : longest_run(inputs));
}

/// Any two integers are compared by their values.
Scalar compared_in(Scalar a, Scalar b) {
  if (is_float(a) || is_float(b)) return f32;
  const bool is_mixed = (a == u32 || b == u32) && (is_signed(a) || is_signed(b));
  return a == i64 || b == i64 || is_mixed ? i64 : computed_in(a, b);
}

Scalar in_bools(Scalar, Scalar) { return boolean; }

Source decide(const Binary& op, TypeRule type, const Named<Source>& inputs) {
  const auto [a, b] = operands(inputs, type);
  return pairwise(op, boolean, a, b, longest_run(inputs));
}

Source choose(const Named<Source>& inputs, const Attributes&) {
  const auto [a, b] = operands(inputs, computed_in_or_i64);
  return {a.builder(), a.type(), a.shape(), longest_run(inputs),
          [cond = inputs.at("cond").broadcast(a.shape()), a = a, b = b](const Coords& at,
                                                                        uint32_t count) {
            const std::vector<Expr> conditions = cond.load(at, count);
            std::vector<Expr> values = a.load(at, count);
            const std::vector<Expr> others = b.load(at, count);
            for (uint32_t i = 0; i < count; ++i)
              values[i] = select(cast(boolean, conditions[i]), values[i], others[i]);
            return Codes{values};
          }};
}

OpEntry binary_op(const Binary& op, const char* takes) {
  return {
      .id = "math." + op.name,
      .summary = op.summary,
      .inputs = {{"a", takes}, {"b", "the same; the two broadcast"}},
      .infer =
          [type = op.type](const OpCall& call, Constraints& needs) {
            type(call.input("a").element.scalar(), call.input("b").element.scalar());
            require(call.attributes.has("dtype") || call.input("a").element != boolean, call, "a",
                    "floats or integers, unless dtype gives the output's type");
            return infer(call, needs);
          },
      .value = [op](const Named<Source>& inputs, const Attributes&) { return combine(op, inputs); },
      .traits = {op.kind},
  };
}

OpEntry predicate_op(const Binary& op, TypeRule type) {
  return {
      .id = "math." + op.name,
      .summary = op.summary,
      .inputs = {{"a", "any tensor"}, {"b", "the same; the two broadcast"}},
      .infer =
          [](const OpCall& call, Constraints& needs) {
            return std::vector<TensorType>{{boolean, broadcast_shape(call, needs)}};
          },
      .value = [op, type](const Named<Source>& inputs,
                          const Attributes&) { return decide(op, type, inputs); },
  };
}

OpEntry where_op() {
  return {
      .id = "math.where",
      .summary = "a where cond is true, and b elsewhere",
      .inputs = {{"cond", "bool"}, {"a", "any tensor"}, {"b", "the same; the three broadcast"}},
      .infer =
          [](const OpCall& call, Constraints& needs) {
            require(call.input("cond").element == boolean, call, "cond",
                    "bool. Convert it with math.cast");
            return infer(call, needs);
          },
      .value = choose,
      .traits = {OpTraits::Kind::where},
  };
}

Scalar in_floats(Scalar a, Scalar b) {
  if (!is_float(a) && !is_float(b)) reject("it takes floats. Convert an operand with math.cast");
  return f32;
}

Scalar in_integers(Scalar a, Scalar b) {
  if (is_float(a) || is_float(b)) reject("it takes integers, and no floats");
  return computed_in_or_i64(a, b);
}

/// Bits that the output has no room for are dropped, where a number would saturate.
OpEntry bitwise_op(const Binary& op) {
  OpEntry entry = binary_op(op, "integers");
  entry.value = [op](const Named<Source>& inputs, const Attributes& attributes) {
    const Scalar to = dtype_or(inputs.at("a").type(), attributes);
    Source y = combine(op, inputs);
    if (!is_integer(to)) return y;
    return y.map(to, [to](Expr value, const Coords&) { return cast(to, value); });
  };
  return entry;
}

/// Whether a shift by that leaves any bit, where the IR would take the count mod the width.
Expr is_within_width(Expr count) {
  return count.type() == i64 ? count >= 0 && count < 64 : bitcast(u32, count) < 32;
}

Expr shift_left(Expr a, Expr count) { return select(is_within_width(count), a << count, 0); }

Expr shift_right(Expr a, Expr count) {
  return select(is_within_width(count), a >> count, a >> 31 >> 31 >> 1);
}

void add_entries(Entries& ops) {
  using Kind = OpTraits::Kind;
  const std::vector<Binary> table = {
      {"add", "a + b", [](Expr a, Expr b) { return a + b; }, Kind::add},
      {"sub", "a - b", [](Expr a, Expr b) { return a - b; }},
      {"mul", "a * b", [](Expr a, Expr b) { return a * b; }, Kind::mul},
      {"div", "a / b. Integers truncate", [](Expr a, Expr b) { return a / b; }, Kind::div,
       computed_in_or_i64, [](Scalar type) { return type == i64; }},
      {"fmod", "What is left of a / b, exactly, with the sign of a", exact_remainder, Kind::other,
       computed_in_or_i64, [](Scalar) { return true; }},
      {"min", "The lesser of a and b, or NaN if either is", lesser},
      {"max", "The greater of a and b, or NaN if either is", greater},
      {"pow", "a to the power of b", power, Kind::other, computed_in},
  };
  const std::vector<Binary> on_bits = {
      {"bitwise_and", "a & b", [](Expr a, Expr b) { return a & b; }, Kind::other, in_integers},
      {"bitwise_or", "a | b", [](Expr a, Expr b) { return a | b; }, Kind::other, in_integers},
      {"bitwise_xor", "a ^ b", [](Expr a, Expr b) { return a ^ b; }, Kind::other, in_integers},
      {"shift_left", "a << b, or 0 for a count out of range", shift_left, Kind::other, in_integers},
      {"shift_right", "a >> b, which keeps the sign. A count out of range leaves only that",
       shift_right, Kind::other, in_integers},
  };
  const std::vector<Binary> comparisons = {
      {"equal", "a == b", [](Expr a, Expr b) { return a == b; }},
      {"not_equal", "a != b, which is true for NaN", [](Expr a, Expr b) { return !(a == b); }},
      {"less", "a < b", [](Expr a, Expr b) { return a < b; }},
      {"less_equal", "a <= b", [](Expr a, Expr b) { return a <= b; }},
      {"greater", "a > b", [](Expr a, Expr b) { return a > b; }},
      {"greater_equal", "a >= b", [](Expr a, Expr b) { return a >= b; }},
  };
  const std::vector<Binary> connectives = {
      {"logical_and", "Whether neither is false or zero", [](Expr a, Expr b) { return a && b; }},
      {"logical_or", "Whether not both are false or zero", [](Expr a, Expr b) { return a || b; }},
  };
  for (const Binary& op : table) ops.add(binary_op(op, "floats or integers"));
  for (const Binary& op : on_bits) ops.add(bitwise_op(op));
  ops.add(binary_op(
      {"atan2", "The angle of the point (b, a), from -pi to pi", angle_of, Kind::other, in_floats},
      "floats"));
  for (const Binary& op : comparisons) ops.add(predicate_op(op, compared_in));
  for (const Binary& op : connectives) ops.add(predicate_op(op, in_bools));
  ops.add(where_op());
}

}  // namespace heddle::ops::binary
