#include "heddle/ops/references.hpp"
#include "reduce/reduce.hpp"
#include "references/total.hpp"

namespace heddle::ops::reduce {

using Row = std::vector<double>;

Estimate total_of_row(std::string_view fold, const OpCall& call, const Row& row) {
  HostTotal all(fold, folded_in(fold, call));
  for (const double value : row) all.add(value);
  return all.total();
}

/// The first NaN, or else the first of the largest.
size_t place_of_largest(const Row& row) {
  const auto is_below = [](double a, double b) { return !std::isnan(a) && !(a >= b); };
  return std::ranges::max_element(row, is_below) - row.begin();
}

double largest_of(Row row, double (*function)(double), double least) {
  for (double& value : row) value = function(value);
  return row.empty() ? least : row[place_of_largest(row)];
}

/// Of the type that the values are ordered in.
double limit_of(const OpCall& call, double infinity) {
  const Scalar x = call.input("x").element.scalar();
  return rounded_to(x == boolean ? u32 : computed_in(x), infinity);
}

Estimate max_of_row(const OpCall& call, const Row& row) {
  return largest_of(row, [](double x) { return x; }, limit_of(call, -kInfinity));
}

Estimate logsumexp_of_row(const OpCall& call, const Row& row) {
  const double top = max_of_row(call, row).value;
  if (!std::isfinite(top)) return top;
  std::vector<Estimate> weights;
  // A part's weights are scaled once more when parts merge.
  for (const double value : row)
    weights.push_back(exp(Estimate(value) - top) * Estimate(1, 4 * kF32Ulp));
  return top + log(sum_on_host(weights));
}

using RowFunction = std::function<Estimate(const OpCall&, const Row&)>;

std::vector<Expected> reference(const RowFunction& function, const OpCall& call,
                                const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  Expected expected;
  for (const std::vector<int64_t>& places : rows_along(call.input("x").shape, axis_of(call))) {
    Row row;
    for (const int64_t place : places) row.push_back(x[place]);
    expected.values.push_back(function(call, row));
  }
  return {expected};
}

std::vector<Expected> scan_on_host(std::string_view fold, const OpCall& call,
                                   const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  const bool is_exclusive = call.attributes.has("exclusive") && call.attributes.flag("exclusive");
  std::vector<Estimate> y(x.size());
  for (std::vector<int64_t>& places : rows_along(call.input("x").shape, axis_of(call))) {
    if (call.attributes.flag("reverse")) std::ranges::reverse(places);
    HostTotal so_far(fold, folded_in(fold, call));
    for (const int64_t place : places) {
      const Estimate before = so_far.total();
      so_far.add(x[place]);
      y[place] = is_exclusive ? before : so_far.total();
    }
  }
  return {{y}};
}

void add_references(Entries& ops) {
  const Named<RowFunction> functions = {
      {"sum", std::bind_front(total_of_row, "add")},
      {"prod", std::bind_front(total_of_row, "mul")},
      {"mean",
       [](const OpCall& call, const Row& row) {
         return total_of_row("add", call, row) / rounded(double(row.size()));
       }},
      {"amax",
       [](const OpCall&, const Row& row) -> Estimate {
         return largest_of(row, [](double x) { return std::abs(x); }, 0);
       }},
      {"reduce_max", max_of_row},
      {"reduce_min",
       [](const OpCall& call, const Row& row) -> Estimate {
         return -largest_of(row, [](double x) { return -x; }, -limit_of(call, kInfinity));
       }},
      {"logsumexp", logsumexp_of_row},
      {"argmax",
       [](const OpCall&, const Row& row) -> Estimate { return double(place_of_largest(row)); }},
  };
  for (const auto& [name, function] : functions)
    ops["math." + name].reference =
        SampledReference{std::bind_front(reference, function), excerpt_of_rows};
  const Named<const char*> scans = {
      {"sum", "add"}, {"prod", "mul"}, {"min", "min"}, {"max", "max"}};
  for (const auto& [name, fold] : scans)
    ops["math.cum" + name].reference =
        SampledReference{std::bind_front(scan_on_host, fold), excerpt_of_rows};
}

}  // namespace heddle::ops::reduce
