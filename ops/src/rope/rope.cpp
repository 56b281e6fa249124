// Angles are fractions of a turn in fixed point. They wrap by themselves, so the last position of a
// long context is as accurate as the first.
#include <algorithm>
#include <array>
#include <numbers>
#include <numeric>

#include "builtin.hpp"
#include "loops/functions.hpp"

namespace heddle::ops::rope {

/// A fraction of a turn, in units of 2⁻⁶⁴.
struct Turns {
  Expr high, low;
};

/// To the right, or for a negative count to the left.
Expr shifted(Expr word, Expr count) {
  const Expr size = bitcast(u32, abs(count));
  return select(size < 32, select(count < 0, word << size, word >> size), 0);
}

/// Of the size of an f32 in radians.
Turns turns_of(Expr radians) {
  constexpr std::array<uint32_t, 2> kInverseTwoPi = {0x28be60db, 0x9391054a};
  const Expr bits = bitcast(u32, radians);
  const Expr significand = bits << 8 | 0x80000000U;
  const Expr carried = mul_high(significand, kInverseTwoPi[1]);
  const Expr low = significand * kInverseTwoPi[0] + carried;
  const Expr high = mul_high(significand, kInverseTwoPi[0]) + cast(u32, low < carried);
  const Expr down = 126 - bitcast(i32, bits >> 23 & 0xff);
  return {shifted(high, down) | shifted(low, down + 32),
          shifted(high, down - 32) | shifted(low, down)};
}

class Rope {
 public:
  Rope(const Named<Source>& inputs, const Attributes& attributes)
      : x_(inputs.at("x").as(f32)),
        scale_(attributes.real("scale")),
        interleaved_(attributes.flag("interleaved")),
        takes_turns_(attributes.has("section_order") &&
                     attributes.text("section_order") == "interleaved") {
    const Source& positions = inputs.at("positions");
    const Extents tokens(x_.shape().begin(), x_.shape().end() - 2);
    if (attributes.has("sections")) sections_ = attributes.integers("sections");
    if (sections_.empty()) positions_.push_back(positions.broadcast(tokens));
    for (uint32_t axis = 0; axis < sections_.size(); ++axis) {
      const auto on_axis = [axis](Coords at) {
        at.insert(at.begin(), axis);
        return at;
      };
      positions_.push_back(
          positions.view({positions.shape().begin() + 1, positions.shape().end()}, on_axis, false)
              .broadcast(tokens));
    }
    if (inputs.contains("freqs")) {
      freqs_ = inputs.at("freqs").as(f32);
      pairs_ = freqs_->extent(0);
      return;
    }
    pairs_ = Extent::of(
        x_.builder(),
        std::max<int64_t>(
            (attributes.has("dims") ? attributes.integer("dims") : x_.extent(-1).constant) / 2, 1));
    std::vector<double> words;
    for (int64_t i = 0; i < pairs_.constant; ++i) {
      const double turns =
          std::pow(attributes.real("theta"), -double(i) / double(pairs_.constant)) /
          (2 * std::numbers::pi);
      const double high = std::fmod(turns, 1) * 0x1p32;
      words.insert(words.end(), {std::floor(high), std::floor(std::fmod(high, 1) * 0x1p32)});
    }
    table_ = x_.builder().table("rope_turns", u32, words);
  }

  /// A run this long lies among the first values of pairs, the second ones, or those after.
  uint32_t longest_run() const {
    return interleaved_ ? 2 * pairs_.common_run(4) : pairs_.common_run(8);
  }

  Codes operator()(const Coords& at, uint32_t count) const {
    const Expr column = at.back();
    const Expr pairs = pairs_.value;
    const bool turns_all = pairs_.constant > 0 && 2 * pairs_.constant == x_.extent(-1).constant;
    const Expr is_turned = turns_all ? x_.builder().constant(boolean, true) : column < 2 * pairs;
    const std::vector<Expr> own = x_.load(at, count);
    std::vector<Expr> partners;
    if (interleaved_ && count > 1) {
      for (uint32_t i = 0; i < count; ++i) partners.push_back(own[i ^ 1]);
    } else {
      const Expr other =
          interleaved_ ? column ^ 1 : select(column < pairs, column + pairs, column - pairs);
      Coords there = at;
      there.back() = select(is_turned, other, column);
      partners = x_.load(there, count);
    }

    const Expr first_pair = (interleaved_ ? column / 2 : column) % pairs;
    Codes run;
    for (uint32_t i = 0; i < count; ++i) {
      const Expr pair = first_pair + (interleaved_ ? i / 2 : i);
      const auto [cosine, sine] = rotation(position_of({at.begin(), at.end() - 2}, pair), pair);
      const Expr is_first = interleaved_ ? ((column + i) & 1) == 0 : column < pairs;
      const Expr turned = fma(own[i], cosine, partners[i] * select(is_first, -sine, sine));
      run.codes.push_back(select(is_turned, turned, own[i]));
    }
    return run;
  }

 private:
  Expr position_of(const Coords& token, Expr pair) const {
    Expr position = positions_[0].at(token);
    const size_t axes = positions_.size();
    for (size_t axis = 1, first = 0; axis < axes; ++axis) {
      first += sections_[axis - 1];
      const Expr is_own =
          takes_turns_ ? pair % axes == axis && pair / axes < sections_[axis] : pair >= first;
      position = select(is_own, positions_[axis].at(token), position);
    }
    return position;
  }

  std::pair<Expr, Expr> rotation(Expr given, Expr pair) const {
    const Expr position = cast(i32, given);
    Expr backwards = position < 0;
    Expr scale = given.type() == i64 ? select(position == given, scale_, NAN) : scale_;
    Turns step;
    if (freqs_) {
      const Expr frequency = freqs_->at({pair});
      step = turns_of(frequency);
      backwards = backwards != (frequency < 0);
      scale = select((bitcast(u32, frequency) << 1) < 0xff000000U, scale, NAN);
    } else {
      step = {table_->load(2 * pair), table_->load(2 * pair + 1)};
    }
    const Expr steps = bitcast(u32, abs(position));
    const Expr phase = steps * step.high + mul_high(steps, step.low);
    const auto [cosine, sine] = cos_and_sin_of_phase(select(backwards, 0 - phase, phase));
    return {cosine * scale, sine * scale};
  }

  Source x_;
  double scale_;
  bool interleaved_, takes_turns_;
  std::vector<int64_t> sections_;
  std::vector<Source> positions_;  ///< On each axis.
  Extent pairs_;
  std::optional<Source> freqs_;
  std::optional<Memory> table_;  ///< Without `freqs`, the `Turns` of one step for each pair.
};

/// Checks the attribute `sections`, and gives the shape of the positions on one axis.
Shape positions_on_an_axis(const OpCall& call, Constraints& needs, const Dim& pairs) {
  const Shape& shape = call.input("positions").shape;
  if (!call.attributes.has("sections")) return shape;
  const std::vector<int64_t> sections = call.attributes.integers("sections");
  const auto is_bad = [](int64_t count) { return count < 0 || count > kMaxDim; };
  const bool are_counts = sections.size() <= kMaxRank && std::ranges::none_of(sections, is_bad);
  needs.require(
      are_counts ? equal(std::reduce(sections.begin(), sections.end()), pairs) : false,
      fmt::format("sections is '{}', and must share out the {} pairs among at most {} axes",
                  call.attributes.text("sections"), to_string(pairs), kMaxRank));
  needs.require(
      shape.empty() ? false : equal(shape[0], std::ssize(sections)), "positions",
      fmt::format("i32[{},...], with the positions on each axis of sections", sections.size()));
  return {shape.begin() + 1, shape.end()};
}

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  require_floats(call, "x");
  require(x.rank() >= 2, call, "x", "[...,H,D]");
  const Shape tokens(x.shape.begin(), x.shape.end() - 2);
  const Dim& head = x.dim(-1);
  if (call.has("freqs")) {
    const TensorType& freqs = call.input("freqs");
    needs.require(freqs.element == f32 && freqs.rank() == 1
                      ? at_most(1, freqs.dim(0)) && at_most(freqs.dim(0) * 2, head)
                      : false,
                  "freqs", fmt::format("f32[R/2], with R from 2 to {}", to_string(head)));
    if (call.attributes.has("dims"))
      reject("dims cannot be given with 'freqs', whose length says the same");
  } else if (call.attributes.has("dims")) {
    const int64_t dims = integer_in(call.attributes, "dims", 2, 4096);
    needs.require(
        dims % 2 == 0 && at_most(dims, head),
        fmt::format("dims is {}, and must be even, and at most {}", dims, to_string(head)));
  } else {
    require(!head.is_named() && head.size % 2 == 0 && head.size <= 4096, call, "x",
            "[...,H,D] with a constant, even D of at most 4096, unless 'freqs' is given");
  }
  const Dim pairs =
      call.has("freqs")
          ? call.input("freqs").dim(0)
          : (call.attributes.has("dims") ? call.attributes.integer("dims") : head.size) / 2;
  needs.require(is_index(call.input("positions").element.scalar()) &&
                    broadcasts_to(positions_on_an_axis(call, needs, pairs), tokens),
                "positions", "i32" + to_string(tokens) + ", a position for each token of 'x'");
  if (const double theta = call.attributes.real("theta"); !(theta >= 1e-6 && theta <= 1e30))
    reject("theta is {}, and must be from 1e-6 to 1e30", theta);
  static_cast<void>(call.attributes.real("scale"));
  return {{x.element.scalar(), x.shape}};
}

/// Not from 0, where nothing turns.
std::vector<double> later_positions(const OpCall& call, uint64_t) {
  std::vector<double> positions(call.input("positions").count());
  std::iota(positions.begin(), positions.end(), 1000);
  return positions;
}

void add_entries(Entries& ops) {
  ops.add({
      .id = "nn.rope",
      .summary = "Turns pairs of each head's values by position * frequency",
      .inputs = {{"x", "[...,H,D]"},
                 {.name = "positions",
                  .help = "i32 or i64 [...]; one outside i32 gives NaN",
                  .valid_indices = later_positions},
                 {"freqs", "f32[R/2], to turn the first R values; by default theta^(-2i/D)", true}},
      .attributes =
          {{"theta", "the base of the default frequencies", "10000"},
           {"scale", "multiplies cos and sin", "1"},
           {"interleaved", "pairs are 2i and 2i+1, not i and i+R/2", "false", {"false", "true"}},
           {"dims", "without freqs, R; by default D"},
           {"sections",
            "how many pairs each axis of positions turns, as in 16x24x24; positions is then "
            "[axes,...]"},
           {"section_order",
            "the axes take pairs section by section, by default, or in turn",
            "",
            {"plain", "interleaved"}}},
      .infer = infer,
      .value =
          [](const Named<Source>& inputs, const Attributes& attributes) {
            const Rope rope(inputs, attributes);
            const Source& x = inputs.at("x");
            return Source(x.builder(), f32, x.shape(), rope.longest_run(), rope);
          },
  });
}

}  // namespace heddle::ops::rope
