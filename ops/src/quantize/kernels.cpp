#include "quantize/kernels.hpp"

#include <algorithm>
#include <numeric>

namespace heddle::ops::quantize {

void sweep_all(const Extents& shape, const std::function<void(Coords)>& body) {
  for_each_run(shape.back().value.builder(), shape, 1, body);
}

void store_blocks(const Format& format, const Source& x, const std::vector<PlaneMemory>& planes,
                  const Sweep& sweep) {
  const std::vector<uint32_t> stored = format.planes()[0].block;
  const uint32_t length = std::max(format.block_length(), stored.empty() ? 1 : stored[0]);
  const bool padded = length != format.block_length();
  const uint32_t run = std::gcd(length, 256U);
  Extents blocks = x.shape();
  blocks.back() = {ceil_div(blocks.back().value, length)};
  sweep(blocks, [&](Coords coords) {
    const Expr first = coords.back() * length;
    std::vector<Expr> values;
    for (uint32_t done = 0; done < length; done += run) {
      coords.back() = first + done;
      for (const Expr& value : padded ? x.load_padded(coords, run) : x.load(coords, run))
        values.push_back(cast(f32, value));
    }
    coords.back() = first;
    format.store_padded_block(planes, coords, values, min(x.extent(-1).value - first, length));
  });
}

Extents blocks_of(Builder& builder, const Plane& plane, Extents shape) {
  if (plane.single) return {Extent::of(builder, 1)};
  for (size_t i = 0; i < plane.block.size() && i < shape.size(); ++i) {
    Extent& extent = shape[shape.size() - 1 - i];
    const int64_t block = plane.block[i];
    if (block == Plane::kWhole) {
      extent = Extent::of(builder, 1);
    } else if (extent.constant >= 0) {
      extent = Extent::of(builder, (extent.constant + block - 1) / block);
    } else if (block > 1) {
      extent = {ceil_div(extent.value, block)};
    }
  }
  return shape;
}

std::vector<Program> build_quantize(const BuildContext& context) {
  const Format& format = *context.call.outputs[0].element.format();
  if (const Scheme* scheme = format.scheme()) return quantize_scheme(context, *scheme);
  Builder builder("quant.quantize");
  const Source x = context.source(builder, "x");
  store_blocks(format, x, context.planes(builder, "y", Access::write), sweep_all);
  return {builder.finish()};
}

}  // namespace heddle::ops::quantize
