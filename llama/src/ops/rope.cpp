// ggml's rope, with YaRN, and with positions on up to four axes.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

/// The node's parameters, and then whether it turns backwards.
struct RopeOptions {
  explicit RopeOptions(const Site& site)
      : dims(site.params[1]),
        mode(site.params[2]),
        pairs(mode == GGML_ROPE_TYPE_VISION ? dims : dims / 2),
        first(site.params[15]),
        sections(site.params.begin() + 11, site.params.begin() + 15),
        base(site.real(5)),
        shrinking(site.real(6)),
        yarn(site.real(7)),
        scale(site.real(8) * (yarn != 0 ? 1 - 0.1 * std::log(shrinking) : 1)),
        direction(site.params[16] != 0 ? -1 : 1) {
    // The pairs that make so many turns in the context of training.
    const auto pair_of = [&](double turns) {
      return double(dims) * std::log(double(site.params[4]) / (2 * std::numbers::pi * turns)) /
             (2 * std::log(base));
    };
    const bool is_whole = site.params[3] == 0;
    const double fast = pair_of(site.real(9));
    const double slow = pair_of(site.real(10));
    ramp_start = std::max(is_whole ? std::floor(fast) : fast, 0.0);
    ramp_end = std::min(is_whole ? std::ceil(slow) : slow, double(dims - 1));
  }

  /// The axis of positions that turns a pair, and the pair's place among that axis's frequencies.
  std::pair<int64_t, int64_t> axis_of(int64_t pair) const {
    if ((mode & GGML_ROPE_TYPE_MROPE) == 0) return {0, pair};
    int64_t place = pair % (sections[0] + sections[1] + sections[2] + sections[3]);
    if (mode == GGML_ROPE_TYPE_IMROPE)
      return {place / 3 < sections[place % 3] ? place % 3 : 3, pair};
    int64_t axis = 0;
    while (axis < 3 && place >= sections[axis]) place -= sections[axis++];
    return {axis, mode == GGML_ROPE_TYPE_VISION ? place : pair};
  }

  double frequency(int64_t pair) const {
    const double plain =
        direction * std::pow(base, -2 * double(axis_of(pair).second) / double(dims));
    if (yarn == 0) return plain * shrinking;
    const double along = (double(pair) - ramp_start) / std::max(ramp_end - ramp_start, 0.001);
    return plain * std::lerp(shrinking, 1, yarn * (1 - std::clamp(along, 0.0, 1.0)));
  }

  int64_t dims, mode, pairs, first;
  Sizes sections;
  double base, shrinking, yarn, scale, direction;
  double ramp_start, ramp_end;
};

/// For each token and pair, from the positions and any factors for the frequencies.
Source angles_of(const Site& site, const RopeOptions& options) {
  std::vector<double> frequencies, axes;
  for (int64_t pair = 0; pair < options.pairs; ++pair) {
    frequencies.push_back(options.frequency(pair));
    axes.push_back(double(options.axis_of(pair).first));
  }
  const Memory frequency = site.builder.table("frequencies", f32, frequencies);
  std::optional<Memory> axis;
  if (std::ranges::max(axes) > 0) axis = site.builder.table("axes", u32, axes);
  const Extent tokens = site.shape[1];
  return Source::computed(
      site.builder, f32, {tokens, Extent::of(site.builder, options.pairs)}, [=](const Coords& at) {
        const Expr position = site[1].at({axis ? axis->load(at[1]) * tokens.value + at[0] : at[0]});
        const Expr angle = cast(f32, position) * frequency.load(at[1]);
        return site.operands.size() > 2 ? angle / site[2].at({at[1]}) : angle;
      });
}

Source turned(const Site& site) {
  const RopeOptions options(site);
  const Named<Source> angles = {{"x", angles_of(site, options)}};
  const Source cosines = rules().registry.find("math.cos").apply(angles);
  const Source sines = rules().registry.find("math.sin").apply(angles);
  const bool are_neighbours = options.mode == GGML_ROPE_TYPE_NORMAL;
  return Source::computed(site.builder, f32, site.shape, [=](const Coords& at) {
    const Expr is_turned = at[3] - options.first < 2 * options.pairs;
    const Expr place = select(is_turned, at[3] - options.first, 0);
    const Expr pair = are_neighbours ? place / 2 : place % options.pairs;
    const Expr is_first = are_neighbours ? place % 2 == 0 : place < options.pairs;
    const Expr other = are_neighbours ? place ^ 1 : (place + options.pairs) % (2 * options.pairs);
    const Expr partner = site[0].at({at[0], at[1], at[2], other + options.first});
    const Expr sine = sines.at({at[1], pair});
    const Expr sum =
        site[0].at(at) * cosines.at({at[1], pair}) + partner * select(is_first, -sine, sine);
    return select(is_turned, sum * options.scale, site[0].at(at));
  });
}

Result rope(Translator& t) {
  const int32_t mode = t.integer(2);
  const std::array modes = {GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX, GGML_ROPE_TYPE_MROPE,
                            GGML_ROPE_TYPE_VISION, GGML_ROPE_TYPE_IMROPE};
  need(std::ranges::count(modes, mode) != 0, "such kind of rope");
  std::vector<Value> operands = {t.read(0)};
  if (t.integer(1) == 0) return operands[0];
  for (const int index : {1, 2}) {
    if (t.has(index)) operands.push_back(t.read(index, Window(t.source(index)).last(1)));
  }
  Sizes params = t.params(16);
  params.push_back(t.node().op == GGML_OP_ROPE_BACK ? 1 : 0);
  return t.formula("rope", operands, sizes_of(t.node()), params);
}

}  // namespace

void add_rope(Rules& rules) {
  rules.formula("rope", turned);
  rules.by_name.insert({{"ROPE", {3, 16, rope}}, {"ROPE_BACK", {3, 16, rope}}});
}

}  // namespace heddle::llama
