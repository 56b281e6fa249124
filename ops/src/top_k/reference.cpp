#include <algorithm>
#include <numeric>
#include <tuple>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::top_k {

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> x = inputs.at("x").values();
  std::vector<size_t> order(call.input("x").dim(-1).size);
  std::vector<Expected> expected(2);
  for (size_t first = 0; first < x.size(); first += order.size()) {
    const std::span<const double> row = std::span(x).subspan(first);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t col) {
      const bool is_number = !std::isnan(row[col]);
      return std::tuple(is_number, is_number ? -row[col] : 0, col);
    });
    for (const size_t col : std::span(order).first(call.outputs[0].dim(-1).size)) {
      expected[0].values.emplace_back(row[col]);
      expected[1].values.emplace_back(double(col));
    }
  }
  return expected;
}

void add_references(Entries& ops) {
  ops["math.top_k"].reference = SampledReference{reference, excerpt_of_rows};
}

}  // namespace heddle::ops::top_k
