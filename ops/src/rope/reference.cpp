#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::rope {

/// The axis of positions that turns each pair.
std::vector<int64_t> axes_of_pairs(const Attributes& attributes, size_t pairs) {
  std::vector<int64_t> axes(pairs);
  if (!attributes.has("sections")) return axes;
  const std::vector<int64_t> sections = attributes.integers("sections");
  const bool in_turn =
      attributes.has("section_order") && attributes.text("section_order") == "interleaved";
  for (size_t axis = 0, next = 0; axis < sections.size(); ++axis) {
    for (int64_t i = 0; i < sections[axis]; ++i, ++next) {
      if (const size_t pair = in_turn ? i * sections.size() + axis : next; pair < pairs)
        axes[pair] = int64_t(axis);
    }
  }
  return axes;
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const Shape& shape = call.input("x").shape;
  const int64_t width = shape.back().size;
  const std::vector<double> x = inputs.at("x").values();
  const std::vector<double> positions = inputs.at("positions").values();
  std::vector<double> freqs;
  if (call.has("freqs")) freqs = inputs.at("freqs").values();
  const int64_t dims = call.attributes.has("dims") ? call.attributes.integer("dims") : width;
  for (int64_t i = 0; !call.has("freqs") && 2 * i < dims; ++i)
    freqs.push_back(std::pow(call.attributes.real("theta"), -2 * double(i) / double(dims)));
  const std::vector<int64_t> axes = axes_of_pairs(call.attributes, freqs.size());
  Shape each_axis = call.input("positions").shape;
  if (call.attributes.has("sections")) each_axis.erase(each_axis.begin());
  const Estimate scale = rounded(call.attributes.real("scale"));
  const bool interleaved = call.attributes.flag("interleaved");

  std::vector<Estimate> y(x.begin(), x.end());
  for (int64_t row = 0; row * width < int64_t(x.size()); ++row) {
    const int64_t token = broadcast_index(each_axis, {shape.begin(), shape.end() - 2},
                                          row / call.input("x").dim(-2).size);
    for (size_t i = 0; i < freqs.size(); ++i) {
      const double position = positions[axes[i] * planned_count(each_axis) + token];
      const double angle = position == rounded_to(i32, position) ? position * freqs[i] : NAN;
      // An angle within ±π/4 costs 2 ulp of 1, and a series 3. The rest is f64's own rounding.
      const double error = 5 * kF32Ulp + std::abs(angle) * 0x1p-49;
      const Estimate cosine = Estimate(std::cos(angle), error) * scale;
      const Estimate sine = Estimate(std::sin(angle), error) * scale;
      const size_t first = row * width + (interleaved ? 2 * i : i);
      const size_t second = first + (interleaved ? 1 : freqs.size());
      y[first] = x[first] * cosine - x[second] * sine;
      y[second] = x[second] * cosine + x[first] * sine;
    }
  }
  return {{y}};
}

Excerpt excerpt(const ExcerptRequest& request) {
  Excerpt rows = excerpt_of_rows(request);
  const Shape& shape = request.call.input("positions").shape;
  const bool has_axes = request.call.attributes.has("sections");
  Picks& positions = rows.operands["positions"] =
      broadcast_picks({shape.begin() + (has_axes ? 1 : 0), shape.end()},
                      std::span(request.wanted).first(request.wanted.size() - 2));
  if (has_axes) positions.insert(positions.begin(), every_index(shape[0]));
  return rows;
}

void add_references(Entries& ops) {
  ops["nn.rope"].reference = SampledReference{reference, excerpt};
}

}  // namespace heddle::ops::rope
