#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::rope {

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const Shape& shape = call.input("x").shape;
  const int64_t width = shape.back().size;
  const std::vector<double> x = inputs.at("x").values();
  const std::vector<double> positions = inputs.at("positions").values();
  std::vector<double> freqs;
  if (call.has("freqs")) freqs = inputs.at("freqs").values();
  for (int64_t i = 0; !call.has("freqs") && 2 * i < width; ++i)
    freqs.push_back(std::pow(call.attributes.real("theta"), -2 * double(i) / double(width)));
  const Estimate scale = rounded(call.attributes.real("scale"));
  const bool interleaved = call.attributes.flag("interleaved");

  std::vector<Estimate> y(x.begin(), x.end());
  for (int64_t row = 0; row * width < int64_t(x.size()); ++row) {
    const double position =
        positions[broadcast_index(call.input("positions").shape, {shape.begin(), shape.end() - 2},
                                  row / call.input("x").dim(-2).size)];
    for (size_t i = 0; i < freqs.size(); ++i) {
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
  rows.operands["positions"] =
      broadcast_picks(request.call.input("positions").shape,
                      std::span(request.wanted).first(request.wanted.size() - 2));
  return rows;
}

void add_references(Entries& ops) {
  ops["nn.rope"].reference = SampledReference{reference, excerpt};
}

}  // namespace heddle::ops::rope
