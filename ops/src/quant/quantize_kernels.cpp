#include "quant/quantize_kernels.hpp"

namespace heddle::detail {
namespace {

Program quantize_blocks(const BuildContext& context, const Format& format) {
  Builder builder("quant.quantize");
  const Source x = context.source(builder, "x");
  const std::vector<PlaneMemory> planes = context.planes(builder, "y", Access::write);
  const uint32_t length = format.block_length();
  Extents blocks = x.shape();
  blocks.back() = {blocks.back().value / length};
  builder.for_each(product(builder, blocks).value, [&](Expr index) {
    Coords coords = unflatten(index, blocks);
    coords.back() = coords.back() * length;
    format.store_block(planes, coords, unpack(cast(f32, pack(x.load(coords, length)))));
  });
  return builder.finish();
}

}  // namespace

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
  return {quantize_blocks(context, format)};
}

}  // namespace heddle::detail
