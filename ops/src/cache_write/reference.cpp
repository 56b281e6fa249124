#include <algorithm>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::cache_write {

/// `cache` with each of `rows` in its slot. Both are whole tokens of the same size.
template <class Value>
std::vector<Value> with_rows(std::span<const Value> cache, std::span<const Value> rows,
                             const std::vector<double>& slots) {
  std::vector<Value> written(cache.begin(), cache.end());
  for (size_t row = 0; row < slots.size(); ++row) {
    const size_t size = rows.size() / slots.size();
    if (slots[row] >= 0 && size_t(slots[row]) * size < cache.size())
      std::ranges::copy(rows.subspan(row * size, size), &written[size_t(slots[row]) * size]);
  }
  return written;
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const HostTensor& cache = inputs.at("cache");
  const std::vector<double> x = inputs.at("x").values();
  const std::vector<double> slots = inputs.at("slots").values();
  const TensorType written{call.input("cache").element, call.input("x").shape};
  // That of an excerpt comes decoded.
  if (cache.type().element.format() == nullptr) {
    const std::vector<double> rows =
        written.element.format() != nullptr ? HostTensor::from_values(written, x).values() : x;
    const std::vector<double> values = with_rows<double>(cache.values(), rows, slots);
    return {{{values.begin(), values.end()}}};
  }
  const HostTensor rows = HostTensor::from_values(written, x);
  std::vector<Bytes> planes;
  for (size_t i = 0; i < rows.planes().size(); ++i)
    planes.emplace_back(with_rows(cache.planes()[i].span(), rows.planes()[i].span(), slots));
  return {{{}, HostTensor(cache.type(), planes)}};
}

/// A sample of a large cache would miss the few pages that change, so they are always added.
Excerpt excerpt(const ExcerptRequest& request) {
  const TensorType& cache = request.call.input("cache");
  const int64_t page_size = cache.dim(1).size;
  const std::vector<double> slots = request.read("slots");
  const auto page_of = [&](double slot) {
    return slot < 0 || slot >= double(cache.dim(0).size * page_size) ? -1
                                                                     : int64_t(slot) / page_size;
  };
  Picks picks = every_index(cache.shape);
  std::vector<int64_t>& pages = picks[0] = request.wanted[0];
  for (const double slot : slots) {
    if (page_of(slot) >= 0) pages.push_back(page_of(slot));
  }
  pages = sorted_set(pages);
  std::vector<int64_t> own;
  for (const double slot : slots)
    own.push_back(page_of(slot) < 0
                      ? -1
                      : place_in(pages, page_of(slot)) * page_size + int64_t(slot) % page_size);
  return {.outputs = {picks},
          .operands = {{"cache", picks}},
          .indices = {{"slots", index_tensor({std::ssize(own)}, own)}},
          .covers_update = true};
}

void add_references(Entries& ops) {
  ops["nn.cache_write"].reference = SampledReference{reference, excerpt};
}

}  // namespace heddle::ops::cache_write
