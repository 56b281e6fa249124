#include "nn/cache_write.hpp"

#include <algorithm>

#include "builtin.hpp"
#include "excerpts.hpp"
#include "valid_indices.hpp"

namespace heddle::detail::inline ops {
namespace of_cache_write {

bool spans_tokens(const Plane& plane) {
  return plane.single || std::any_of(plane.block.begin() + std::min<size_t>(plane.block.size(), 2),
                                     plane.block.end(), [](uint32_t size) { return size != 1; });
}

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& cache = call.input("cache");
  const TensorType& x = call.input("x");

  for (const char* operand : {"cache", "x"}) require_floats(call, operand);
  require(cache.rank() == 4, call, "cache", "[pages,page,G,D]");
  const std::vector<Plane> planes = planes_of(cache.element);
  if (std::ranges::any_of(planes, spans_tokens)) {
    reject(
        "'cache' is {}, whose blocks or scales would span tokens, and each token is written by "
        "itself. Use a format such as q8_0, q8s/row or e4m3/none/native",
        to_string(cache));
  }
  const Format* format = cache.element.format();
  require(planes.size() == 1 || format->scheme() == nullptr ||
              !(cache.dim(2).is_named() || cache.dim(3).is_named()),
          call, "cache", "[pages,page,G,D] with a constant G and D, in a scheme with scales");
  needs.require_shape(
      "x", {{}, cache.dim(2), cache.dim(3)},
      fmt::format("[n,{},{}] to fit 'cache'", to_string(cache.dim(2)), to_string(cache.dim(3))));
  require_vector(needs, "slots", i32, x.dim(0), "a slot for each row of 'x'");
  return {cache};
}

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

std::vector<Case> cases() {
  const CaseData nines = data::by_index([](int64_t) { return 9; });
  const std::string untouched(68, 'a');
  std::vector<Case> all = {
      {"golden",
       {{"cache", "f16[2,2,1,2]", nines},
        {"x", "f32[5,1,2]", data::values({1, 2049, 3, 4, 5, 6, 7, 8, -1, -2})},
        {"slots", "i32[5]", data::values({3, -1, 0, 4, -2147483648.0})}},
       {},
       {data::values({5, 6, 9, 9, 9, 9, 1, 2048})}},
      // With an amax of 127 the scale is 1, and halves round away from zero.
      {"golden q8_0",
       {{"cache", "q8_0[2,1,1,32]", data::hex({untouched + untouched})},
        {"x", "f32[1,1,32]", data::by_index([](int64_t i) {
           return i == 0 ? -127 : i == 31 ? 2.5 : 0;
         })},
        {"slots", "i32[1]", data::values({1})}},
       {},
       {data::hex({untouched + "003c81" + std::string(60, '0') + "03"})}},
      {"the last row to name a slot wins",
       {{"cache", "f32[1,3,1,1]", nines},
        {"x", "f32[300,1,1]", data::by_index([](int64_t i) { return i; })},
        {"slots", "i32[300]", data::by_index([](int64_t i) { return i % 290 == 1 ? 0 : 2; })}},
       {},
       {data::values({291, 9, 299})}},
      {"a page whose offset would wrap",
       {{"cache", "bf16[1,16,8,128]"},
        {"x", "f16[2,8,128]"},
        {"slots", "i32[2]", data::values({262144 * 16, 15})}}},
      {"named sizes",
       {{"cache", "q8_0[pages,page,g,d]"},
        {"x", "f32[n,g,d]"},
        {"slots", "i32[n]", data::uniform(-1, 9)}},
       {},
       {},
       {{"pages", 3}, {"page", 3}, {"g", 3}, {"d", 96}, {"n", 7}}},
      {"no rows", {{"cache", "f32[1,2,1,2]"}, {"x", "f32[0,1,2]"}, {"slots", "i32[0]"}}},
  };
  const CaseData some_not_finite = data::by_index([](int64_t i) {
    return i % 101 == 7 ? NAN : i % 103 == 9 ? kInfinity : std::sin(double(i)) * double(i % 5);
  });
  bool strided = false;
  for (const auto& [format, width] : {std::pair{"q4_0", 32},
                                      {"e4m3/none/native", 13},
                                      {"e5m2/row/ue8m0/native", 16},
                                      {"q4a/b12/f16", 30},
                                      {"q8s/col/bf16/u32:1", 6}}) {
    all.push_back({.name = format,
                   .inputs = {{"cache", fmt::format("{}[3,2,3,{}]", format, width)},
                              {"x", fmt::format("f32[5,3,{}]", width), some_not_finite},
                              {"slots", "i32[5]", data::values({4, 1, 6, 2, 3})}},
                   .strided = strided});
    strided = !strided;
  }
  return all;
}

}  // namespace of_cache_write

OpEntry cache_write_op() {
  using namespace of_cache_write;
  return {
      .id = "nn.cache_write",
      .category = "nn",
      .summary = "Writes tokens to their slots in a paged cache, in place, quantising",
      .inputs = {{"cache", "[pages,page,G,D], in any format that keeps tokens apart"},
                 {"x", "[n,G,D]", false, Reads::few_times},
                 {.name = "slots",
                  .help = "i32[n], page * page size + place; one outside the cache is skipped",
                  .valid_indices = indices_into("slots", "cache", 2)}},
      .outputs = {"cache"},
      .infer = infer,
      .build = build_cache_write,
      .reference = SampledReference{reference, excerpt},
      .cases = cases,
  };
}

}  // namespace heddle::detail::inline ops
