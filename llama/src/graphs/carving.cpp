#include "graphs/carving.hpp"

#include <algorithm>
#include <numeric>

namespace heddle::llama {
namespace {

/// Axes that follow one another with no gap.
struct Stretch {
  int64_t count, stride;
};

/// Fills in `stored` and `order`, and gives the stretches from the outermost.
std::vector<Stretch> sort_axes(const Window& window, int64_t element, Carving& carving) {
  Sizes places;
  for (int64_t axis = 0; axis < std::ssize(window.shape); ++axis) {
    if (window.shape[axis] > 1) places.push_back(axis);
  }
  Sizes axes = places;
  std::ranges::stable_sort(axes, std::greater(),
                           [&](int64_t axis) { return window.strides[axis]; });
  carving.stored = carving.order = window.shape;
  std::iota(carving.order.begin(), carving.order.end(), 0);
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    Stretch next{window.shape[axes[i]], window.strides[axes[i]] / element};
    carving.stored[places[i]] = next.count;
    carving.order[axes[i]] = places[i];
    if (!stretches.empty() && stretches.back().stride == next.count * next.stride) {
      next.count *= stretches.back().count;
      stretches.pop_back();
    }
    stretches.push_back(next);
  }
  if (stretches.empty() || stretches.back().stride != 1) stretches.push_back({1, 1});
  return stretches;
}

}  // namespace

std::optional<Carving> carve(const Node& maker, const Node& view, const Window& window) {
  if (ggml_is_quantized(view.type) || view.type != maker.type) return std::nullopt;
  const auto element = int64_t(ggml_type_size(view.type));
  const Sizes parts = parts_of(maker);
  int64_t start = (int64_t(view.view_offs) + window.offset) / element;
  Carving carving{.part = start < parts[0] ? 0 : parts.size() - 1};
  if (carving.part > 0) start -= parts[0];
  int64_t left = parts[carving.part];
  for (const auto& [count, stride] : sort_axes(window, element, carving)) {
    if (stride == 0 || left % stride != 0 || start / stride + count > left / stride)
      return std::nullopt;
    carving.whole.push_back(left / stride);
    carving.starts.push_back(start / stride);
    carving.counts.push_back(count);
    start %= stride;
    left = stride;
  }
  return carving;
}

}  // namespace heddle::llama
