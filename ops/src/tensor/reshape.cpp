#include <algorithm>
#include <numeric>

#include "excerpts.hpp"
#include "heddle/support/strings.hpp"
#include "tensor/derived_dims.hpp"
#include "tensor/views.hpp"

namespace heddle::detail::inline ops {
namespace of_reshape {

/// The attribute `shape`, read against x. At launch and in kernels x has no names, so what a name
/// stands for follows from its place alone, and inference checks that it is the right one.
struct Plan {
  struct Axis {
    std::string text;
    std::optional<int64_t> number;  ///< -1 takes the rest.
    std::optional<size_t> kept;     ///< The axis of x that it is.
  };

  /// `sizes` has -1 for those that are given at launch.
  Plan(const std::string& shape, const std::vector<int64_t>& sizes) {
    read(shape);
    std::vector<bool> is_kept(sizes.size());
    bool leading = true;
    for (size_t i = 0; i < axes.size(); ++i) {
      leading = leading && !axes[i].number;
      if (axes[i].number) continue;
      const size_t axis = leading ? i : sizes.size() - axes.size() + i;
      if (axis >= sizes.size() || is_kept[axis]) refuse_name(shape, axes[i].text);
      is_kept[axis] = true;
      axes[i].kept = axis;
    }
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (!is_kept[axis] && sizes[axis] < 0) named_rest.push_back(axis);
      if (!is_kept[axis] && sizes[axis] >= 0) times *= sizes[axis];
    }
  }

  [[noreturn]] static void refuse_name(const std::string& shape, const std::string& name) {
    reject(
        "shape is '{}', and 'x' has no axis '{}' in that place. Names that lead the shape count "
        "from the first axis, and others from the last. Write _ for one that holds an x",
        shape, name);
  }

  size_t unknowns() const { return std::ranges::count(axes, -1, &Axis::number); }

  std::vector<Axis> axes;
  // The rest is the product of these axes of x and `times`, divided by `over`.
  std::vector<size_t> named_rest;
  int64_t times = 1, over = 1;

 private:
  void read(const std::string& shape) {
    if (shape.empty()) return;
    for (const std::string_view text : split(shape, 'x')) {
      const std::optional<int64_t> number = parse_integer(text);
      if (number ? *number < -1 || *number > kMaxDim : !is_identifier(text))
        reject("shape is '{}', and must be sizes, names or -1 with x between: 4x-1x32", shape);
      axes.push_back({std::string(text), number});
      if (number.value_or(-1) < 0) continue;
      if (double(over) * double(*number) > 0x1p48)
        reject("shape is '{}', which is more than 2^48 values", shape);
      over *= *number;
    }
    if (unknowns() > 1) reject("shape is '{}', and only one size may be -1", shape);
    if (unknowns() == 1 && over == 0) reject("shape is '{}', so its -1 could be any size", shape);
    // A lone name is whatever is left, so it may stand anywhere.
    const auto name = std::ranges::find_if(axes, [](const Axis& axis) { return !axis.number; });
    const auto is_given = [](const Axis& axis) { return axis.number >= 0; };
    if (name != axes.end() && name->text != "_" && over != 0 &&
        size_t(std::ranges::count_if(axes, is_given)) + 1 == axes.size())
      name->number = -1;
  }
};

std::vector<TensorType> infer(const OpCall& call) {
  const TensorType& x = call.input("x");
  const std::string& shape = call.attributes.text("shape");
  std::vector<int64_t> sizes;
  for (const Dim& dim : x.shape) sizes.push_back(dim.is_named() ? -1 : dim.size);
  const Plan plan(shape, sizes);
  Shape named;
  for (const size_t axis : plan.named_rest) named.push_back(x.shape[axis]);
  require(!named.empty() ||
              (plan.unknowns() == 0 ? plan.times == plan.over : plan.times % plan.over == 0),
          call, "x", fmt::format("as many values as the shape {} holds", shape));
  TensorType y{x.element.scalar()};
  for (const Plan::Axis& axis : plan.axes) {
    const Dim& dim =
        y.shape.emplace_back(axis.kept           ? x.shape[*axis.kept]
                             : axis.number == -1 ? product_dim(named, plan.times, plan.over)
                                                 : Dim(axis.number.value_or(0)));
    if (is_identifier(axis.text) && axis.text != "_" && dim.is_named() && dim.name != axis.text)
      Plan::refuse_name(shape, axis.text);
  }
  return {y};
}

Extent rest_of(const Source& x, const Plan& plan) {
  Builder& builder = x.builder();
  if (plan.named_rest.empty() || plan.times == 0)
    return Extent::of(builder, plan.times / plan.over);
  const int64_t common = std::gcd(plan.times, plan.over);
  Extents factors;
  for (const size_t axis : plan.named_rest) factors.push_back(x.shape()[axis]);
  if (plan.times != common) factors.push_back(Extent::of(builder, plan.times / common));
  const Extent all = product(builder, factors);
  const int64_t over = plan.over / common;
  return over == 1 ? all
                   : Extent{all.value / over, all.multiple_of / std::gcd(all.multiple_of, over)};
}

/// Whether two lists of axes certainly hold equally many values.
bool hold_the_same(std::span<const Extent> a, std::span<const Extent> b) {
  const auto factors = [](std::span<const Extent> extents) {
    std::pair<double, std::vector<Id>> all(1, {});
    for (const Extent& extent : extents) {
      if (extent.constant < 0) all.second.push_back(extent.value.id());
      all.first *= double(std::abs(extent.constant));
    }
    std::ranges::sort(all.second);
    return all;
  };
  return factors(a) == factors(b);
}

/// The same place in other axes that hold as many values.
Coords regrouped(Builder& builder, std::span<const Expr> at, std::span<const Extent> from,
                 std::span<const Extent> to) {
  // Axes are taken in the smallest groups that match, so one that is left alone costs nothing.
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      if (i + j == 0 || i + j == from.size() + to.size()) continue;
      if (!hold_the_same(from.first(i), to.first(j)) &&
          !hold_the_same(from.subspan(i), to.subspan(j)))
        continue;
      Coords coords = regrouped(builder, at.first(i), from.first(i), to.first(j));
      for (const Expr& rest : regrouped(builder, at.subspan(i), from.subspan(i), to.subspan(j)))
        coords.push_back(rest);
      return coords;
    }
  }
  Expr index = at.empty() ? builder.constant(u32, 0) : at[0];
  for (size_t axis = 1; axis < at.size(); ++axis) index = index * from[axis].value + at[axis];
  return unflatten(index, to);
}

IndexMap reshaping(Builder& builder, const Extents& from, const Extents& to) {
  return [&builder, from, to](const Coords& at) { return regrouped(builder, at, from, to); };
}

/// The longest run, up to `limit`, that is a run in both shapes.
uint32_t shared_run(const Extents& a, const Extents& b, uint32_t limit) {
  if (a.empty() || b.empty()) return 1;
  return is_same(a.back(), b.back()) ? limit : a.back().common_run(b.back().common_run(limit));
}

Source reshape(const Named<Source>& inputs, const Attributes& attributes) {
  const Source& x = inputs.at("x");
  std::vector<int64_t> sizes;
  for (const Extent& extent : x.shape()) sizes.push_back(extent.constant);
  const Plan plan(attributes.text("shape"), sizes);
  Extents shape;
  for (const Plan::Axis& axis : plan.axes) {
    shape.push_back(axis.kept           ? x.shape()[*axis.kept]
                    : axis.number == -1 ? rest_of(x, plan)
                                        : Extent::of(x.builder(), axis.number.value_or(0)));
  }
  return viewed(x, shape, reshaping(x.builder(), shape, x.shape()),
                shared_run(shape, x.shape(), x.longest_run()));
}

Sink scatter(const Sink& y, const Extents& x, const Attributes&) {
  return {
      y.builder(), x,
      [y, x, map = reshaping(y.builder(), x, y.shape())](Coords at, std::span<const Expr> values) {
        const uint32_t run = shared_run(x, y.shape(), uint32_t(values.size()));
        for (size_t done = 0; done < values.size(); done += run) {
          if (done > 0) at.back() = at.back() + run;
          y.store(map(at), values.subspan(done, run));
        }
      }};
}

std::optional<View> view(const OpCall& call, const View& x) {
  View y = View::contiguous(x.type, sizes_of(call.outputs[0].shape));
  y.offset = x.offset;
  if (x.is_contiguous()) return if_usable(call, y);
  // Each axis of y, from the last, takes its values from a stretch of x that has one stride.
  size_t unread = x.shape.size();
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t axis = y.shape.size(); axis-- > 0;) {
    while (left % y.shape[axis] != 0) {
      if (x.shape[--unread] == 1) continue;
      if (left == 1) stride = x.strides[unread];
      if (x.strides[unread] != stride * left) return std::nullopt;
      left *= x.shape[unread];
    }
    y.strides[axis] = stride;
    stride *= y.shape[axis];
    left /= y.shape[axis];
  }
  return if_usable(call, y);
}

/// The axes fall into runs that hold as many values in `x` as in the result. Picks carry over a run
/// that only splits or joins, and any other is taken whole.
Excerpt excerpt(const ExcerptRequest& request) {
  const Shape& from = request.call.input("x").shape;
  const Shape& to = request.call.outputs[0].shape;
  Picks x = every_index(from);
  Picks y = every_index(to);
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    if (from[i].is(1) || to[j].is(1)) {
      ++(from[i].is(1) ? i : j);
      continue;
    }
    const size_t first = i;
    const size_t own_first = j;
    for (int64_t left = from[i++].size, right = to[j++].size; left != right;)
      left < right ? left *= from[i++].size : right *= to[j++].size;
    if (i == first + 1) {
      std::copy_n(&request.wanted[own_first], j - own_first, &y[own_first]);
      x[first] = places_of({&y[own_first], y.data() + j}, {&to[own_first], to.data() + j});
    } else if (j == own_first + 1) {
      std::vector<int64_t> rest = request.wanted[own_first];
      for (size_t axis = i; axis-- > first; rest = divided(rest, from[axis].size)) {
        x[axis] = rest;
        for (int64_t& index : x[axis]) index %= from[axis].size;
        x[axis] = sorted_set(x[axis]);
      }
      y[own_first] = places_of({&x[first], x.data() + i}, {&from[first], from.data() + i});
    }
  }
  return {{y}, {{"x", x}}};
}

std::vector<Case> cases() {
  return {
      {"golden",
       {{"x", "f32[2,3]", data::values({1, 2, 3, 4, 5, 6})}},
       {{"shape", "3x-1"}},
       {data::values({1, 2, 3, 4, 5, 6})}},
      {"blocks apart", {{"x", "q4_0[3,96]"}}, {{"shape", "1x3x-1x24"}}},
      {"strided", {{"x", "f16[2,3,1,4,6]"}}, {{"shape", "3x2x24x1"}}, {}, {}, true},
      {"names kept",
       {{"x", "i8[b<=4,s,12]"}},
       {{"shape", "bxsx3x4"}},
       {},
       {{"b", 2}, {"s", 5}},
       true},
      {"names joined", {{"x", "f32[b,s,6]"}}, {{"shape", "-1x4"}}, {}, {{"b", 2}, {"s", 3}}, true},
      {"a scalar", {{"x", "bool[]"}}, {{"shape", "1x1"}}},
      {"empty", {{"x", "f32[0,6]"}}, {{"shape", "2x-1"}}},
  };
}

}  // namespace of_reshape

OpEntry reshape_op() {
  using namespace of_reshape;
  return {
      .id = "tensor.reshape",
      .category = "tensor",
      .summary = "The same values in row-major order, in another shape",
      .inputs = {{"x", "any tensor"}},
      .attributes = {{"shape", "such as 4x-1x32. A name, or _, keeps that axis of x"}},
      .infer = infer,
      .value = reshape,
      .reference = SampledReference{[](const OpCall&, const Named<HostTensor>& inputs) {
                                      const std::vector<double> values = inputs.at("x").values();
                                      return std::vector{Expected{{values.begin(), values.end()}}};
                                    },
                                    excerpt},
      .cases = cases,
      .view = view,
      .scatter = scatter,
  };
}

}  // namespace heddle::detail::inline ops
