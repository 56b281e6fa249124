// Quantises to the formats on grids, for the least squared error. Rounding each coordinate alone
// gives a cell, and the best point is sought among those that lie nearest to that cell.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <vector>

#include "formats/gguf_layout.hpp"
#include "formats/grid_layout.hpp"

namespace heddle::detail::inline tensor::grid {
namespace {

using Values = std::span<const float>;
using Point = std::array<float, 8>;
constexpr uint32_t kNeighbours = 16;

float squared_distance(const Point& a, const Point& b) {
  float sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

/// A grid's points as their levels, with no sign set.
class Cells {
 public:
  static const Cells& of(const Grid& grid) {
    static std::mutex mutex;
    static std::map<const Grid*, Cells> all;
    const std::scoped_lock lock(mutex);
    return all.try_emplace(&grid, grid).first->second;
  }

  explicit Cells(const Grid& grid) : length_(grid.length) {
    const size_t digits = grid.levels.size() / 2;
    for (size_t i = 0; i < digits && grid.levels[i] != 0; ++i) levels.push_back(grid.levels[i]);
    for (const uint16_t packed : grid.points) {
      Point& point = points.emplace_back();
      for (uint32_t i = 0; i < length_; ++i)
        point[i] = levels[(packed >> i * grid.digit_bits) % digits];
    }
    std::vector<std::pair<float, uint16_t>> ranked(points.size());
    neighbours_.resize(size_t(std::pow(levels.size(), length_)));
    for (size_t cell = 0; cell < neighbours_.size(); ++cell) {
      Point centre{};
      for (size_t i = length_, rest = cell; i-- > 0; rest /= levels.size())
        centre[i] = levels[rest % levels.size()];
      for (size_t i = 0; i < points.size(); ++i)
        ranked[i] = {squared_distance(centre, points[i]), i};
      std::ranges::partial_sort(ranked, ranked.begin() + kNeighbours);
      for (uint32_t i = 0; i < kNeighbours; ++i) neighbours_[cell][i] = ranked[i].second;
    }
  }

  uint32_t nearest(const Point& wanted) const {
    size_t cell = 0;
    for (uint32_t i = 0; i < length_; ++i) {
      cell *= levels.size();
      for (size_t digit = 1; digit < levels.size(); ++digit)
        cell += 2 * wanted[i] > levels[digit - 1] + levels[digit] ? 1 : 0;
    }
    std::pair<float, uint32_t> best = {HUGE_VALF, 0};
    for (const uint32_t index : neighbours_[cell])
      best = std::min(best, {squared_distance(wanted, points[index]), index});
    return best.second;
  }

  std::vector<float> levels;
  std::vector<Point> points;

 private:
  uint32_t length_;
  std::vector<std::array<uint16_t, kNeighbours>> neighbours_;
};

/// The codes of a group, and the sums that give the error of their levels at any scale.
struct Fit {
  std::array<uint32_t, 8> points{};
  std::array<uint32_t, 4> signs{};
  double products = 0, squares = 0;

  /// Less the sum of the values' squares.
  double error(double scale) const { return scale * (scale * squares - 2 * products); }
  double best_scale() const { return std::max(products / squares, 0.0); }
};

struct GroupSearch {
  const Layout& layout;
  const Cells& cells;
  Values values;

  /// Adds the `eight`-th eight values to a fit.
  void add(Fit& fit, uint32_t eight, uint32_t signs, float inverse) const {
    const uint32_t length = layout.grid.length;
    // A sign negates a level, or with one for all eight, lowers it.
    const bool negates = layout.signs.bits != 1;
    const auto lowered =
        float(negates || signs == 0
                  ? 0
                  : layout.grid.levels[0] - layout.grid.levels[layout.grid.levels.size() / 2]);
    const auto facing = [&](uint32_t at) {
      return negates && (signs >> at % 8 & 1) != 0 ? -values[at] : values[at];
    };
    fit.signs[eight] = signs;
    for (uint32_t at = 8 * eight; at < 8 * eight + 8; at += length) {
      Point wanted{};
      for (uint32_t i = 0; i < length; ++i) wanted[i] = facing(at + i) * inverse + lowered;
      const uint32_t index = fit.points[at / length] = cells.nearest(wanted);
      for (uint32_t i = 0; i < length; ++i) {
        const double level = cells.points[index][i] - lowered;
        fit.products += level * facing(at + i);
        fit.squares += level * level;
      }
    }
  }

  uint32_t signs_of(uint32_t eight) const {
    const Values own = values.subspan(size_t{8} * eight, 8);
    uint32_t signs = 0;
    for (uint32_t i = 0; i < 8; ++i) signs |= own[i] < 0 ? 1U << i : 0;
    if (layout.signs.bits == 8 || std::popcount(signs) % 2 == 0) return signs;
    return signs ^ 1U << (std::ranges::min_element(own, {}, [](float x) { return std::abs(x); }) -
                          own.begin());
  }

  Fit at(double scale) const {
    const float inverse = scale < 0x1p-60 ? 0 : float(1 / scale);
    const uint32_t sharers = layout.signs.step == 0 ? layout.signs.count : 1;
    Fit fit;
    for (uint32_t first = 0; first < values.size() / 8; first += sharers) {
      if (layout.signs.bits != 1) {
        add(fit, first, signs_of(first), inverse);
        continue;
      }
      Fit lowered = fit;
      for (uint32_t eight = first; eight < first + sharers; ++eight) {
        add(fit, eight, 0, inverse);
        add(lowered, eight, 0xff, inverse);
      }
      if (lowered.error(scale) < fit.error(scale)) fit = lowered;
    }
    return fit;
  }

  /// The guesses put the largest value a little inside or outside the highest level.
  double best_scale() const {
    const float amax = std::abs(std::ranges::max(values, {}, [](float x) { return std::abs(x); }));
    std::pair<double, double> best = {0, 0};
    for (const double share : {0.55, 0.7, 0.85, 1.0, 1.2}) {
      const Fit fit = at(share * amax / cells.levels.back());
      best = std::min(best, {fit.error(fit.best_scale()), fit.best_scale()});
    }
    return best.second;
  }
};

}  // namespace

Block search_block(const Layout& layout, std::span<const float> values) {
  const std::array<float, kValues> finite = gguf::made_finite(values);
  const Cells& cells = Cells::of(layout.grid);
  const auto group = [&](size_t i) {
    return GroupSearch{layout, cells, Values(finite).subspan(i * layout.group, layout.group)};
  };
  std::vector<double> wanted(kValues / layout.group);
  for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = group(i).best_scale();

  const uint32_t highest = (1U << layout.scales.bits) - 1;
  Block block{gguf::as_half(float(8 * std::ranges::max(wanted) / (2 * highest + 1)))};
  const double unit = block.d / 8.0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto below =
        uint32_t(unit == 0 ? 0 : std::clamp((wanted[i] / unit - 1) / 2, 0.0, highest - 1.0));
    const double lesser = unit * (2 * below + 1);
    const Fit low = group(i).at(lesser);
    const Fit high = group(i).at(lesser + 2 * unit);
    const bool goes_up = high.error(lesser + 2 * unit) < low.error(lesser);
    const Fit& fit = goes_up ? high : low;
    const size_t points = layout.group / layout.grid.length;
    block.scales[i] = below + (goes_up ? 1 : 0);
    std::copy_n(fit.points.begin(), points, &block.points[i * points]);
    std::copy_n(fit.signs.begin(), layout.group / 8, &block.signs[i * layout.group / 8]);
  }
  return block;
}

}  // namespace heddle::detail::inline tensor::grid
