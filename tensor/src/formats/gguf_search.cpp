// Quantises to the K and IQ formats, for the least squared error. Each group first gets the line
// that suits it best. Then those lines are rounded to what the block can store.
#include <algorithm>
#include <cmath>

#include "formats/gguf_layout.hpp"

namespace heddle::detail::inline tensor::gguf {
namespace {

using Values = std::span<const float>;

/// value = scale · level − drop.
struct Line {
  float scale = 0, drop = 0;
};

/// The numbers that a list's codes stand for.
class Levels {
 public:
  explicit Levels(const Numbers& numbers, std::span<const double> table = {}) : table_(table) {
    const auto range = float(1U << numbers.bits());
    lowest = !table.empty()                        ? float(table.front())
             : numbers.sign == Numbers::Sign::none ? 0
                                                   : -range / 2;
    highest = table.empty() ? lowest + range - 1 : float(table.back());
    // A table's entries are bytes in rising order, so the nearest changes only at halves.
    auto from = by_halves_.begin();
    for (size_t code = 0; code < table.size(); ++code) {
      const double next = table[std::min(code + 1, table.size() - 1)];
      const auto to = by_halves_.begin() + int(table[code] + next - 2 * lowest);
      std::fill(from, to + 1, uint8_t(code));
      from = to;
    }
  }

  int nearest_code(float value) const {
    const auto halves = int(2 * (std::min(std::max(value, lowest), highest) - lowest));
    return table_.empty() ? ((halves + 1) >> 1) + int(lowest) : by_halves_[halves];
  }
  float nearest(float value) const {
    const int code = nearest_code(value);
    return table_.empty() ? float(code) : float(table_[code]);
  }

  float lowest, highest;

 private:
  std::span<const double> table_;
  std::array<uint8_t, 512> by_halves_{};
};

float inverse_unless_tiny(float scale) { return std::abs(scale) < 0x1p-60F ? 0 : 1 / scale; }

float squared_error(Values values, const Levels& levels, Line line) {
  const float inverse = inverse_unless_tiny(line.scale);
  float sum = 0;
  for (const float value : values) {
    const float raised = value + line.drop;
    const float miss = levels.nearest(raised * inverse) * line.scale - raised;
    sum += miss * miss;
  }
  return sum;
}

/// Keeps the best of the least-squares lines through the levels that each guess picks.
class LineSearch {
 public:
  LineSearch(Values values, const Levels& levels) : values_(values), levels_(levels) {
    for (const float value : values) sum_ += value;
  }

  void consider(Line guess) {
    const float inverse = inverse_unless_tiny(guess.scale);
    float level_sum = 0;
    float squares = 0;
    double products = 0;
    for (const float value : values_) {
      const float level = levels_.nearest((value + guess.drop) * inverse);
      level_sum += level;
      squares += level * level;
      products += double(level) * value;
    }
    const auto count = double(values_.size());
    const double spread = count * squares - double(level_sum) * level_sum;
    double scale = spread > 0 ? (count * products - level_sum * sum_) / spread : 0;
    double drop = (scale * level_sum - sum_) / count;
    // Only unsigned levels have a drop, and it cannot be negative.
    if (levels_.lowest < 0 || drop < 0) {
      scale = squares > 0 ? products / squares : 0;
      drop = 0;
    }
    const double explained = scale * products - drop * sum_;
    if (explained <= explained_) return;
    explained_ = explained;
    best = {float(scale), float(drop)};
  }

  Line best;

 private:
  Values values_;
  const Levels& levels_;
  double sum_ = 0, explained_ = 0;
};

/// The guesses put the outermost values a little inside or outside the outermost levels.
Line fit(Values values, const Levels& levels, bool is_table) {
  const auto [least, greatest] = std::ranges::minmax(values);
  LineSearch search(values, levels);
  if (levels.lowest == 0) {
    const float drop = std::max(-least, 0.0F);
    for (const float below : {-0.3F, 0.1F, 0.5F}) {
      for (const float above : {-0.5F, -0.15F, 0.2F, 0.55F}) {
        const float scale = (greatest + drop) / (levels.highest + below + above);
        search.consider({scale, drop - below * scale});
      }
    }
  } else {
    const float extreme = -least > greatest ? least : greatest;
    const float stride = is_table ? 4.0F : std::sqrt(-levels.lowest) / 12;
    for (int i = -7; i <= 4; ++i) search.consider({extreme / (levels.lowest - float(i) * stride)});
    for (int i = -2; is_table && i <= 4; ++i)
      search.consider({extreme / (levels.highest + float(i) * stride)});
  }
  search.consider(search.best);
  return search.best;
}

/// The f16 of which the largest of `wanted` is the outermost multiple.
float unit_for(Values wanted, const Levels& multiples) {
  const float extreme = std::ranges::max(wanted, {}, [](float x) { return std::abs(x); });
  return as_half(extreme / (multiples.lowest < 0 ? multiples.lowest : multiples.highest));
}

/// Of the multiples of `d` and `m` on either side of `wanted`, the pair with the least error.
std::pair<int, int> best_multiples(const Layout& layout, const Block& block, Values values,
                                   const Levels& levels, Line wanted) {
  const Levels scales(layout.scales);
  const Levels mins(layout.mins);
  std::pair<int, int> best;
  float least = HUGE_VALF;
  for (const float side : {-0.5F, 0.5F}) {
    const int scale = scales.nearest_code(wanted.scale * inverse_unless_tiny(block.d) + side);
    const float min = wanted.drop * inverse_unless_tiny(block.m);
    for (int m = mins.nearest_code(min - 1); m <= mins.nearest_code(min + 1); ++m) {
      const float error =
          squared_error(values, levels, {block.d * float(scale), block.m * float(m)});
      if (error < least) best = {scale, m};
      least = std::min(least, error);
    }
  }
  return best;
}

}  // namespace

float as_half(float value) {
  if (value == 0) return 0;
  const float size = std::clamp(std::abs(value), 0x1p-24F, 65504.0F);
  return float(from_bits(f16, to_bits(f16, std::copysign(size, value))));
}

std::array<float, 256> made_finite(Values values) {
  float amax = 0;
  for (const float value : values)
    amax = std::max(amax, std::isfinite(value) ? std::abs(value) : 0);
  amax = std::min(amax, 0x1p28F);
  std::array<float, 256> finite{};
  std::ranges::transform(values, finite.begin(), [&](float value) {
    return std::isnan(value) ? 0 : std::clamp(value, -amax, amax);
  });
  return finite;
}

Block search_block(const Layout& layout, std::span<const float> values) {
  const std::array<float, 256> finite = made_finite(values);
  const auto group = [&](size_t i) {
    return Values(finite).subspan(i * layout.group, layout.group);
  };
  const Levels levels(layout.codes, layout.table);
  const size_t groups = layout.values / layout.group;
  std::array<float, 16> scales{};
  std::array<float, 16> drops{};
  for (size_t i = 0; i < groups; ++i) {
    const Line line = fit(group(i), levels, !layout.table.empty());
    scales[i] = line.scale;
    drops[i] = line.drop;
  }

  Block block{groups == 1 ? as_half(scales[0]) : unit_for(scales, Levels(layout.scales))};
  if (layout.mins.bits() != 0) block.m = unit_for(drops, Levels(layout.mins));
  for (size_t i = 0; i < groups; ++i) {
    std::tie(block.scales[i], block.mins[i]) =
        groups == 1 ? std::pair(1, 0)
                    : best_multiples(layout, block, group(i), levels, {scales[i], drops[i]});
    const float inverse = inverse_unless_tiny(block.d * float(block.scales[i]));
    const float drop = block.m * float(block.mins[i]);
    for (size_t at = i * layout.group; at < (i + 1) * layout.group; ++at)
      block.codes[at] = levels.nearest_code((finite[at] + drop) * inverse);
  }
  return block;
}

}  // namespace heddle::detail::inline tensor::gguf
