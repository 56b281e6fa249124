#include "valid_indices.hpp"

#include <numeric>
#include <random>

#include "builtin.hpp"

namespace heddle::detail::inline ops {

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

std::vector<double> full_lengths(const OpCall& call, uint64_t) {
  const TensorType& k = call.input("k");
  const int64_t keys = call.has("page_table") ? call.input("page_table").dim(1).size * k.dim(1).size
                                              : k.dim(-2).size;
  std::vector<double> lengths(call.input("kv_len").count(), double(keys));
  return lengths;
}

std::vector<double> even_starts(const OpCall& call, uint64_t) {
  const int64_t sequences = call.input("q_start").count() - 1;
  std::vector<double> starts = {0};
  for (int64_t i = 1; i <= sequences; ++i) {
    const int64_t start = i * call.input("q").dim(0).size / sequences;
    starts.push_back(double(start));
  }
  return starts;
}

}  // namespace heddle::detail::inline ops
