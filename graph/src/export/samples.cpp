#include "export/samples.hpp"

#include <algorithm>
#include <set>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline graph {
namespace {

/// A value for each of the plan's sizes.
using Point = std::vector<int64_t>;

class Sampler {
 public:
  Sampler(ExportPlan& plan, const Dimensions& dimensions, const Graph& graph,
          const Registry& registry, const Types& types)
      : sizes_(plan.sizes),
        formulas_(*plan.formulas),
        dimensions_(dimensions),
        graph_(graph),
        registry_(registry),
        types_(types) {}

  std::deque<Sized> run() {
    Point bounds;
    for (const ExportPlan::Size& size : sizes_) bounds.push_back(size.most);
    const std::optional<Point> top = fitted(bounds);
    if (!top) reject("no sizes within the bounds suit all of its ops");
    add(*top);
    for (size_t i = 0; i < sizes_.size(); ++i) find_least(i, *top);
    for (size_t i = 0; i < sizes_.size(); ++i) vary(i, *top);
    return std::move(samples_);
  }

 private:
  bool accepts(const Point& point) const {
    for (size_t i = 0; i < point.size(); ++i) {
      if (point[i] < sizes_[i].least || point[i] % sizes_[i].multiple_of != 0) return false;
    }
    return formulas_.broken_by(point) == nullptr;
  }

  /// Sizes that the formulas accept, a little below these.
  std::optional<Point> near(Point point) const {
    for (size_t i = 0; i < point.size(); ++i) point[i] -= point[i] % sizes_[i].multiple_of;
    if (accepts(point)) return point;
    for (int64_t steps = 1; steps < 64; ++steps) {
      for (size_t i = 0; i < point.size(); ++i) {
        Point lower = point;
        lower[i] -= steps * sizes_[i].multiple_of;
        if (accepts(lower)) return lower;
      }
    }
    const int64_t granule = dimensions_.granule();
    for (int64_t& size : point) size -= size >= granule ? size % granule : 0;
    return accepts(point) ? std::optional(point) : std::nullopt;
  }

  /// The same, however far below the largest of them have to go.
  std::optional<Point> fitted(Point point) const {
    for (int64_t cap = kMaxDim; cap > 0; cap /= 2) {
      for (int64_t& size : point) size = std::min(size, cap);
      if (std::optional<Point> found = near(point)) return found;
    }
    return std::nullopt;
  }

  Sized sized_at(const Point& point) const {
    Named<int64_t> named;
    for (size_t i = 0; i < point.size(); ++i) named[sizes_[i].name] = point[i];
    return {graph_, registry_, types_, named};
  }

  std::optional<std::string> refusal_of(const Point& point) const try {
    sized_at(point);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }

  [[noreturn]] void refuse(const Point& point, const std::string& why) const {
    std::vector<std::string> parts;
    for (size_t i = 0; i < point.size(); ++i)
      parts.push_back(fmt::format("{}={}", sizes_[i].name, point[i]));
    fail(ErrorKind::unsupported,
         "with {}, {}. An export cannot check that, so give equal dimensions one name, and a "
         "dimension that follows from others a value",
         join(parts), why);
  }

  /// As with `k` of `top_k`, or a convolution's kernel.
  void find_least(size_t index, const Point& top) {
    int64_t low = 0;
    int64_t high = top[index];
    std::optional<std::pair<Point, std::string>> refused;
    for (int64_t middle = 0; low < high; middle = low + (high - low) / 2) {
      Point wanted = top;
      wanted[index] = middle;
      const std::optional<Point> point = near(wanted);
      const std::optional<std::string> why = point ? refusal_of(*point) : std::nullopt;
      if (why) refused = {*point, *why};
      if (point && !why) {
        high = (*point)[index];
      } else {
        low = middle + 1;
      }
    }
    if (refused && high == top[index] && high > sizes_[index].multiple_of)
      refuse(refused->first, refused->second);
    sizes_[index].least = uint32_t(high);
  }

  /// One size goes through its range, while the others are large, small or between.
  void vary(size_t index, const Point& top) {
    constexpr std::array<int64_t, 11> kSteps = {0, 1, 2, 3, 5, 7, 17, 61, 257, 4099, 65537};
    const auto above_least = [&](size_t i, int64_t steps) {
      return std::min(sizes_[i].least + steps * sizes_[i].multiple_of, top[i]);
    };
    for (size_t step = 0; step < kSteps.size(); ++step) {
      std::array<Point, 3> points = {top, top, top};
      for (size_t i = 0; i < top.size(); ++i) {
        points[1][i] = sizes_[i].least;
        points[2][i] = above_least(i, kSteps[(step + 2 * i + 1) % kSteps.size()]);
      }
      for (Point& point : points) {
        point[index] = above_least(index, kSteps[step]);
        if (const std::optional<Point> found = near(point)) add(*found);
      }
    }
    Point alone;
    for (size_t i = 0; i < top.size(); ++i)
      alone.push_back(i == index ? sizes_[i].most : above_least(i, 1));
    if (const std::optional<Point> found = fitted(alone)) add(*found);
  }

  void add(const Point& point) {
    if (!seen_.insert(point).second) return;
    if (const std::optional<std::string> why = refusal_of(point)) refuse(point, *why);
    const Sized& sized = samples_.emplace_back(sized_at(point));
    const std::vector<uint64_t> values = formulas_.evaluate(point);
    for (const auto& [name, formula] : dimensions_.named()) {
      if (sized.sizes.contains(name) && values[formula.id] != uint64_t(sized.sizes.at(name)))
        refuse(point, fmt::format("'{}' is {}, which is not what its name says", name,
                                  sized.sizes.at(name)));
    }
  }

  std::vector<ExportPlan::Size>& sizes_;
  const Formulas& formulas_;
  const Dimensions& dimensions_;
  const Graph& graph_;
  const Registry& registry_;
  const Types& types_;
  std::set<Point> seen_;
  std::deque<Sized> samples_;
};

}  // namespace

std::deque<Sized> sample_sizes(ExportPlan& plan, const Dimensions& dimensions, const Graph& graph,
                               const Registry& registry, const Types& types) {
  return Sampler(plan, dimensions, graph, registry, types).run();
}

}  // namespace heddle::detail::inline graph
