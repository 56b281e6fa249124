#include <algorithm>
#include <numeric>

#include "builtin.hpp"
#include "heddle/registry/excerpt.hpp"
#include "math/arithmetic.hpp"

namespace heddle::detail::inline ops {
namespace {

struct Binary {
  std::string name;
  std::string summary;
  Expr (*compute)(Expr a, Expr b);
  Estimate (*on_floats)(Estimate a, Estimate b);
  int64_t (*on_integers)(int64_t a, int64_t b);
  std::vector<double> golden;  ///< Of [6, -3, inf, NaN, 1] and [4, 0.5, -inf, 1, NaN].
  Case generated;
};

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const Scalar a = call.input("a").element.scalar();
  const Scalar b = call.input("b").element.scalar();
  require(computed_in(a, b) != u32 || !(is_signed(a) || is_signed(b)), call, "b",
          fmt::format("{}, as 'a' is. Convert one with math.cast",
                      is_signed(a) ? "signed" : "unsigned"));
  if (!call.attributes.has("dtype") && !is_float(a) && is_float(b))
    reject("'a' is {} and 'b' holds floats, so dtype must give the output's type", a);
  Shape shape;
  for (const auto& [name, type] : call.inputs) {
    const Shape wider = broadcast_shapes(shape, type.shape);
    needs.require(broadcasts_to(shape, wider) && broadcasts_to(type.shape, wider), name,
                  "able to broadcast with " + to_string(shape));
    shape = wider;
  }
  return {{a, shape}};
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
      const Extent& own = source.shape()[axis];
      if (own.constant == 1 || own.value.id() == wide.value.id()) continue;
      if (wide.constant == 1 || own.constant >= 0) {
        wide = own;
      } else if (wide.constant < 0) {
        wide = {select(wide.value == 1, own.value, wide.value),
                std::gcd(wide.multiple_of, own.multiple_of)};
      }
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
std::pair<Source, Source> operands(const Named<Source>& inputs) {
  const Scalar type = computed_in(inputs.at("a").type(), inputs.at("b").type());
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

Source combine(const Binary& op, const Named<Source>& inputs) {
  const auto [a, b] = operands(inputs);
  const bool b_is_factor = is_constant_along_runs(inputs.at("b"));
  if (op.name == "mul" && a.type() == f32 && b_is_factor != is_constant_along_runs(inputs.at("a")))
    return b_is_factor ? scaled(a, b) : scaled(b, a);
  return {a.builder(), a.type(), a.shape(), longest_run(inputs),
          [a = a, b = b, compute = op.compute](const Coords& at, uint32_t count) {
            std::vector<Expr> values = a.load(at, count);
            const std::vector<Expr> others = b.load(at, count);
            for (uint32_t i = 0; i < count; ++i) values[i] = compute(values[i], others[i]);
            return Codes{values};
          }};
}

Source choose(const Named<Source>& inputs, const Attributes&) {
  const auto [a, b] = operands(inputs);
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

/// An operand's value at each place of the output. An integer among floats is first made one.
std::vector<double> spread_on_host(const OpCall& call, const HostTensor& operand) {
  const Scalar type =
      computed_in(call.input("a").element.scalar(), call.input("b").element.scalar());
  const std::vector<double> values = operand.values();
  std::vector<double> all(call.outputs[0].count());
  for (size_t i = 0; i < all.size(); ++i) {
    all[i] = values[broadcast_index(operand.type().shape, call.outputs[0].shape, int64_t(i))];
    if (type == f32) all[i] = float(all[i]);
  }
  return all;
}

std::vector<Expected> reference(const Binary& op, const OpCall& call,
                                const Named<HostTensor>& inputs) {
  const Scalar type =
      computed_in(call.input("a").element.scalar(), call.input("b").element.scalar());
  const std::vector<double> a = spread_on_host(call, inputs.at("a"));
  const std::vector<double> b = spread_on_host(call, inputs.at("b"));
  const bool is_sum = op.name == "add" || op.name == "sub";
  const double a_error = is_sum ? term_error(call.input("a").element, a) : 0;
  const double b_error = is_sum ? term_error(call.input("b").element, b) : 0;
  Expected expected;
  for (size_t i = 0; i < a.size(); ++i) {
    expected.values.push_back(
        type == f32 ? op.on_floats({a[i], a_error}, {b[i], b_error})
                    : from_bits(type, uint32_t(op.on_integers(int64_t(a[i]), int64_t(b[i])))));
  }
  return {expected};
}

std::vector<Case> cases(const Binary& op) {
  const bool is_unsigned = op.name == "sub" || op.name == "max";
  const std::string type = is_unsigned ? "u32" : "i32";
  return {
      {"golden",
       {{"a", "f32[5]", data::values({6, -3, kInfinity, NAN, 1})},
        {"b", "f32[5]", data::values({4, 0.5, -kInfinity, 1, NAN})}},
       {},
       {data::values(op.golden)}},
      {"integers at their limits",
       {{"a", type + "[4,1]", data::values({-0x1p31, -7, 100, 0x1p32})},
        {"b", type + "[4]", data::values({-1, 0, 3, 0x1p31})}}},
      op.generated,
  };
}

OpEntry binary_op(const Binary& op) {
  return {
      .id = "math." + op.name,
      .category = "math",
      .summary = op.summary,
      .inputs = {{"a", "floats or integers"}, {"b", "the same; the two broadcast"}},
      .infer =
          [](const OpCall& call, Constraints& needs) {
            require(call.attributes.has("dtype") || call.input("a").element != boolean, call, "a",
                    "floats or integers, unless dtype gives the output's type");
            return infer(call, needs);
          },
      .value = [op](const Named<Source>& inputs, const Attributes&) { return combine(op, inputs); },
      .reference = SampledReference{[op](const OpCall& call, const Named<HostTensor>& inputs) {
                                      return reference(op, call, inputs);
                                    },
                                    elementwise_excerpt},
      .cases = [op] { return cases(op); },
      .traits = {op.name == "add"   ? OpTraits::Kind::add
                 : op.name == "mul" ? OpTraits::Kind::mul
                 : op.name == "div" ? OpTraits::Kind::div
                                    : OpTraits::Kind::other},
  };
}

std::vector<Case> where_cases() {
  return {
      {"golden",
       {{"cond", "bool[3]", data::values({1, 0, 1})},
        {"a", "f32[3]", data::values({1, NAN, 3})},
        {"b", "f32[]", data::values({-kInfinity})}},
       {},
       {data::values({1, -kInfinity, 3})}},
      {"each adds an axis",
       {{"cond", "bool[m,1,1]"}, {"a", "f16[3,1]"}, {"b", "q8_0[32]"}},
       {},
       {},
       {{"m", 5}}},
      {"bools", {{"cond", "bool[3,8]"}, {"a", "bool[3,8]"}, {"b", "bool[8]"}}, {}, {}, {}, true},
  };
}

OpEntry where_op() {
  return {
      .id = "math.where",
      .category = "math",
      .summary = "a where cond is true, and b elsewhere",
      .inputs = {{"cond", "bool"}, {"a", "any tensor"}, {"b", "the same; the three broadcast"}},
      .infer =
          [](const OpCall& call, Constraints& needs) {
            require(call.input("cond").element == boolean, call, "cond",
                    "bool. Convert it with math.cast");
            return infer(call, needs);
          },
      .value = choose,
      .reference =
          SampledReference{[](const OpCall& call, const Named<HostTensor>& inputs) {
                             const std::vector<double> cond =
                                 spread_on_host(call, inputs.at("cond"));
                             const std::vector<double> a = spread_on_host(call, inputs.at("a"));
                             const std::vector<double> b = spread_on_host(call, inputs.at("b"));
                             Expected expected;
                             for (size_t i = 0; i < cond.size(); ++i)
                               expected.values.emplace_back(cond[i] != 0 ? a[i] : b[i]);
                             return std::vector{expected};
                           },
                           elementwise_excerpt},
      .cases = where_cases,
      .traits = {OpTraits::Kind::where},
  };
}

/// `a` if it wins or is NaN, so that NaN on either side comes through.
Expr winner(Expr a_wins, Expr a, Expr b) {
  return select(a.type() == f32 ? a_wins || is_nan(a) : a_wins, a, b);
}

}  // namespace

std::vector<OpEntry> binary_ops() {
  const auto add = [](auto a, auto b) { return a + b; };
  const auto subtract = [](auto a, auto b) { return a - b; };
  const auto multiply = [](auto a, auto b) { return a * b; };
  const auto divide = [](auto a, auto b) { return a / b; };
  const std::vector<Binary> table = {
      {"add",
       "a + b",
       add,
       add,
       add,
       {10, -2.5, NAN, NAN, NAN},
       {"names that turn out to be 1",
        {{"a", "f32[m,n]"}, {"b", "f16[k,j]"}},
        {},
        {},
        {{"m", 3}, {"n", 1}, {"k", 1}, {"j", 5}}}},
      {"sub",
       "a - b",
       subtract,
       subtract,
       subtract,
       {2, -3.5, kInfinity, NAN, NAN},
       {"bytes saturate", {{"a", "u8[3,16]"}, {"b", "i8[16]"}}, {}, {}, {}, true}},
      {"mul",
       "a * b",
       multiply,
       multiply,
       [](int64_t a, int64_t b) { return int64_t(uint64_t(a) * uint64_t(b)); },
       {24, -1.5, -kInfinity, NAN, NAN},
       {"a scale a row",
        {{"a", "f16[m,1]"}, {"b", "q4_1[m,64]"}},
        {{"dtype", "f32"}},
        {},
        {{"m", 3}}}},
      {"div",
       "a / b. Integers truncate",
       divide,
       divide,
       [](int64_t a, int64_t b) { return b == 0 ? -1 : a / b; },
       {1.5, -6, NAN, NAN, NAN},
       {"integers by a float", {{"a", "i8[2,3,4]"}, {"b", "bf16[]"}}, {{"dtype", "f16"}}}},
      {"min",
       "The lesser of a and b, or NaN if either is",
       [](Expr a, Expr b) { return winner(a < b, a, b); },
       [](Estimate a, Estimate b) { return std::isnan(b.value) || b.value < a.value ? b : a; },
       [](int64_t a, int64_t b) { return std::min(a, b); },
       {4, -3, -kInfinity, NAN, NAN},
       {"scalars", {{"a", "f16[]"}, {"b", "f32[]"}}}},
      {"max",
       "The greater of a and b, or NaN if either is",
       [](Expr a, Expr b) { return winner(a > b, a, b); },
       [](Estimate a, Estimate b) { return std::isnan(b.value) || b.value > a.value ? b : a; },
       [](int64_t a, int64_t b) { return std::max(a, b); },
       {6, 0.5, kInfinity, NAN, NAN},
       {"a format and bools", {{"a", "q4s/b16[2,1,20]"}, {"b", "bool[3,20]"}}}},
  };
  std::vector<OpEntry> all = {where_op()};
  for (const Binary& op : table) all.push_back(binary_op(op));
  return all;
}

}  // namespace heddle::detail::inline ops
