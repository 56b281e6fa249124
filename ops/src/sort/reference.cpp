#include <algorithm>
#include <numeric>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::sort {

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  const bool is_descending = call.attributes.flag("descending");
  std::vector expected(2, Expected{std::vector<Estimate>(x.size())});
  for (const std::vector<int64_t>& places : rows_along(call.input("x").shape, axis_of(call))) {
    std::vector<size_t> order(places.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](size_t a, size_t b) {
      if (is_descending) std::swap(a, b);
      return !std::isnan(x[places[a]]) && !(x[places[a]] >= x[places[b]]);
    });
    for (size_t i = 0; i < order.size(); ++i) {
      expected[0].values[places[i]] = x[places[order[i]]];
      expected[1].values[places[i]] = double(order[i]);
    }
  }
  return expected;
}

void add_references(Entries& ops) {
  ops["math.sort"].reference = SampledReference{reference, excerpt_of_rows};
}

}  // namespace heddle::ops::sort
