#include <algorithm>
#include <charconv>
#include <numeric>

#include "views/views.hpp"

namespace heddle::ops::views {

/// One size of the attribute `shape`. With neither a size nor an axis it takes what is left.
struct Axis {
  std::optional<Dim> size;
  std::optional<size_t> kept;  ///< The axis of x that it is.
  std::string text;
};

std::optional<int64_t> number_in(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

std::vector<Axis> parse_axes(const Attributes& attributes) {
  const std::string& shape = attributes.text("shape");
  std::vector<Axis> axes;
  double count = 1;
  for (const std::string_view text : attributes.parts("shape")) {
    const std::optional<int64_t> number = number_in(text);
    if (number ? *number < -1 || *number > kMaxDim
               : !is_identifier(text) && !attributes.dims.contains(text))
      reject("shape is '{}', and must be sizes, names or -1 with x between: 4x-1x32", shape);
    Axis& axis = axes.emplace_back(Axis{.text = number == -1 ? "-1" : std::string(text)});
    if (const auto named = attributes.dims.find(text); named != attributes.dims.end())
      axis.size = named->second;
    if (number >= 0) axis.size = *number;
    count *= double(std::max<int64_t>(number.value_or(1), 1));
  }
  if (count > 0x1p48) reject("shape is '{}', which is more than 2^48 values", shape);
  if (std::ranges::count(axes, "-1", &Axis::text) > 1)
    reject("shape is '{}', and only one size may be -1", shape);
  return axes;
}

[[noreturn]] void refuse_name(const Attributes& attributes, const std::string& name) {
  reject(
      "shape is '{}', and 'x' has no dimension '{}'. Write _ for one that holds an x: it keeps an "
      "axis of 'x', counted from the first if it leads the shape, and otherwise from the last",
      attributes.text("shape"), name);
}

/// The attribute `shape`, for an x that has these sizes, or -1 where they are named.
std::vector<Axis> axes_of(const Attributes& attributes, const std::vector<int64_t>& x) {
  std::vector<Axis> axes = parse_axes(attributes);
  const auto is_open = [](const Axis& axis) { return !axis.size; };
  const auto is_zero = [](const Axis& axis) { return axis.size && axis.size->is(0); };
  // A lone name that no dimension has is whatever is left, so it may stand anywhere.
  const bool has_lone_name =
      std::ranges::count_if(axes, is_open) == 1 && std::ranges::none_of(axes, is_zero);
  std::vector<bool> is_kept(x.size());
  bool leading = true;
  for (size_t i = 0; i < axes.size(); ++i) {
    Axis& axis = axes[i];
    const bool is_name = !number_in(axis.text);
    leading = leading && is_name;
    const size_t place = leading ? i : x.size() - axes.size() + i;
    const bool is_free = place < x.size() && !is_kept[place];
    const bool by_place = is_name && !axis.size && (axis.text == "_" || !has_lone_name);
    if (by_place && !is_free) refuse_name(attributes, axis.text);
    if (!by_place && !(is_name && is_zero(axis) && is_free && x[place] == 0)) continue;
    is_kept[place] = true;
    axis = {{}, place, axis.text};
  }
  return axes;
}

/// Whether the size that is left is a plain product of some of these axes and a number.
bool cancels(const std::vector<Axis>& axes, Shape x) {
  Dim over = 1;
  for (const Axis& axis : axes) {
    const auto same = std::ranges::find(x, axis.size.value_or(1));
    if (same != x.end()) *same = 1;
    if (same == x.end()) over = over * axis.size.value_or(1);
  }
  std::erase_if(x, [](const Dim& dim) { return dim.is_named(); });
  return divides(over, product(x)).always();
}

std::vector<TensorType> infer_reshape(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  const std::string& shape = call.attributes.text("shape");
  std::vector<int64_t> sizes;
  for (const Dim& dim : x.shape) sizes.push_back(dim.is_named() ? -1 : dim.size);
  const std::vector<Axis> axes = axes_of(call.attributes, sizes);
  Shape unkept = x.shape;
  Dim given = 1;
  for (const Axis& axis : axes) {
    if (axis.kept) unkept[*axis.kept] = 1;
    given = given * axis.size.value_or(1);
  }
  const Dim left = product(unkept);
  const bool has_rest =
      std::ranges::any_of(axes, [](const Axis& axis) { return !axis.size && !axis.kept; });
  if (has_rest && given.is(0)) reject("shape is '{}', so its -1 could be any size", shape);
  TensorType y{x.element.scalar()};
  for (const Axis& axis : axes) {
    const Dim& dim = y.shape.emplace_back(axis.kept   ? x.shape[*axis.kept]
                                          : axis.size ? *axis.size
                                                      : exact_div(left, given));
    if (!axis.size && is_identifier(axis.text) && axis.text != "_" && dim.is_named())
      refuse_name(call.attributes, axis.text);
  }
  needs.require(has_rest ? divides(given, left) : equal(product(x.shape), product(y.shape)), "x",
                fmt::format("as many values as the shape {} holds", shape));
  if (has_rest && left.is_named() && !cancels(axes, unkept)) {
    needs.require(
        at_most(left, UINT32_MAX), "x",
        fmt::format("of less than 2^32 values, for a kernel to divide them as {} does", shape));
  }
  return {y};
}

/// The size of the axis that takes what `others` leave of x.
Extent rest_of(const Source& x, const std::vector<Axis>& axes, const Extents& others) {
  Builder& builder = x.builder();
  Extents all = x.shape();
  Extents factors, divisors;
  int64_t times = 1, over = 1;
  for (size_t i = 0; i < others.size(); ++i) {
    if (axes[i].kept) all[*axes[i].kept] = Extent::of(builder, 1);
  }
  for (const Extent& extent : all) {
    if (extent.constant >= 0) times *= extent.constant;
    if (extent.constant < 0) factors.push_back(extent);
  }
  for (size_t i = 0; i < others.size(); ++i) {
    if (axes[i].kept) continue;
    const auto same = std::ranges::find_if(
        factors, [&](const Extent& factor) { return is_same(factor, others[i]); });
    if (others[i].constant >= 0) {
      over *= others[i].constant;
    } else if (same != factors.end()) {
      factors.erase(same);
    } else {
      divisors.push_back(others[i]);
    }
  }
  if (times == 0 || (factors.empty() && divisors.empty())) return Extent::of(builder, times / over);
  const int64_t common = std::gcd(times, over);
  if (times != common) factors.push_back(Extent::of(builder, times / common));
  if (over != common) divisors.push_back(Extent::of(builder, over / common));
  const Extent whole = product(builder, factors);
  if (divisors.empty()) return whole;
  const Extent divisor = product(builder, divisors);
  return {
      whole.value / divisor.value,
      divisor.constant < 0 ? 1 : whole.multiple_of / std::gcd(whole.multiple_of, divisor.constant)};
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
  if (needs_wide_index(from) || needs_wide_index(to)) index = cast(i64, index);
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
  const std::vector<Axis> axes = axes_of(attributes, sizes);
  Extents shape;
  for (const Axis& axis : axes)
    shape.push_back(axis.kept ? x.shape()[*axis.kept]
                              : Extent::of(x.builder(), axis.size.value_or(1)));
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!axes[i].size && !axes[i].kept) shape[i] = rest_of(x, axes, shape);
  }
  return viewed(x, shape, reshaping(x.builder(), shape, x.shape()),
                shared_run(shape, x.shape(), x.longest_run()));
}

Sink reshape_scatter(const Sink& y, const Extents& x, const Attributes&) {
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

std::optional<DimView> reshape_view(const OpCall& call, const DimView& x) {
  DimView y(x.type, call.outputs[0].shape);
  y.offset = x.offset;
  if (x.is_contiguous()) return y;
  // Each axis of y, from the last, takes its values from a stretch of x that has one stride.
  size_t unread = x.shape.size();
  Dim left = 1;
  Dim stride = 1;
  for (size_t axis = y.shape.size(); axis-- > 0;) {
    while (!divides(y.shape[axis], left).always()) {
      if (unread == 0) return std::nullopt;
      if (x.shape[--unread].is(1)) continue;
      if (left.is(1)) stride = x.strides[unread];
      if (x.strides[unread] != stride * left) return std::nullopt;
      left = left * x.shape[unread];
    }
    y.strides[axis] = stride;
    stride = stride * y.shape[axis];
    left = exact_div(left, y.shape[axis]);
  }
  return y;
}

void add_reshape(Entries& ops) {
  ops.add({
      .id = "tensor.reshape",
      .summary = "The same values in row-major order, in another shape",
      .inputs = {{"x", "any tensor"}},
      .attributes =
          {{.name = "shape",
            .help =
                "such as bx-1x32, with numbers and the names in x's sizes. _ keeps that axis of x",
            .sizes = AttributeSpec::Sizes::list}},
      .infer = infer_reshape,
      .value = reshape,
      .view = reshape_view,
      .scatter = reshape_scatter,
  });
}

}  // namespace heddle::ops::views
