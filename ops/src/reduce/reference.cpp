#include "heddle/ops/references.hpp"
#include "reduce/reduce.hpp"

namespace heddle::ops::reduce {

using Row = std::vector<double>;

/// A sum so far, in the type that the call makes it in.
class HostSum {
 public:
  explicit HostSum(const OpCall& call) : type_(sum_type(call)) {}

  void add(double value) {
    if (type_ != f32) {
      wrapped_ += uint64_t(int64_t(value));
      return;
    }
    terms_.add(value);
    converted_ += rounded(value).error;
  }
  Estimate total() const {
    if (type_ == i64) return double(int64_t(wrapped_));
    if (type_ != f32) return from_bits(type_, uint32_t(wrapped_));
    return {terms_.sum(), converted_ + terms_.rounding_bound()};
  }

 private:
  Scalar type_;
  uint64_t wrapped_ = 0;
  Terms terms_;
  double converted_ = 0;
};

Estimate sum_of_row(const OpCall& call, const Row& row) {
  HostSum sum(call);
  for (const double value : row) sum.add(value);
  return sum.total();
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

using RowFunction = Estimate (*)(const OpCall&, const Row&);

std::vector<Expected> reference(RowFunction function, const OpCall& call,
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

std::vector<Expected> cumsum_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  const bool is_exclusive = call.attributes.flag("exclusive");
  std::vector<Estimate> y(x.size());
  for (std::vector<int64_t>& places : rows_along(call.input("x").shape, axis_of(call))) {
    if (call.attributes.flag("reverse")) std::ranges::reverse(places);
    HostSum sum(call);
    for (const int64_t place : places) {
      const Estimate before = sum.total();
      sum.add(x[place]);
      y[place] = is_exclusive ? before : sum.total();
    }
  }
  return {{y}};
}

void add_references(Entries& ops) {
  const Named<RowFunction> functions = {
      {"sum", sum_of_row},
      {"mean", [](const OpCall& call,
                  const Row& row) { return sum_of_row(call, row) / rounded(double(row.size())); }},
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
  ops["math.cumsum"].reference = SampledReference{cumsum_on_host, excerpt_of_rows};
}

}  // namespace heddle::ops::reduce
