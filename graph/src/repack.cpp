// Moves a format's codes and scales, unchanged, into the planes of a scheme.
#include "heddle/graph/compiled_op.hpp"
#include "heddle/graph/detail/steps.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/profile.hpp"

namespace heddle {
namespace {

Program repack_program(const BuildContext& context) {
  Builder builder("repack");
  const Source from = context.source(builder, "x");
  const std::vector<PlaneMemory> to = context.planes(builder, "y", Access::write);
  const Scheme& scheme = *context.call.outputs[0].element.format()->scheme();
  const uint32_t per_word = 32 / scheme.bits;
  Extents blocks = from.shape();
  blocks.back() = {blocks.back().value / scheme.block};
  for_each_run(builder, blocks, 1, [&](Coords at) {
    const Expr block = at.back();
    at.back() = block * scheme.block;
    const std::vector<Codes> pieces = from.load_codes(at, scheme.block);
    if (pieces.size() != 1 || pieces[0].scale.empty() || !pieces[0].offset.empty())
      detail::reject("the format does not give one scale, and no offset, for each block");
    std::vector<Expr> words(scheme.block / per_word, builder.constant(u32, 0));
    for (uint32_t i = 0; i < scheme.block; ++i) {
      const Expr code = bitcast(u32, cast(i32, pieces[0].codes[i])) & ((1U << scheme.bits) - 1);
      words[i / per_word] = words[i / per_word] | code << (i % per_word * scheme.bits);
    }
    to[0].memory.store(to[0].index(at, block * words.size()), pack(words));
    to[1].memory.store(to[1].index(at, block), cast(scheme.scale_type(), pieces[0].scale));
  });
  return builder.finish();
}

bool can_be_repacked_to(const Scheme& scheme, uint32_t block) {
  return scheme.is_signed() && scheme.block == block && scheme.block_rows == 1 &&
         is_float(scheme.scale_type()) && scheme.store == Scheme::Store::words &&
         scheme.axis == 0 && block * scheme.bits % 32 == 0;
}

}  // namespace

Element repacked_element(const Element& element, const Target& target) {
  const std::string name = element.format() == nullptr ? "" : element.format()->repacks_to();
  if (name.empty() || profile_of(target).loads_by_words) return element;
  const Element better = parse_element(name);
  const Scheme* scheme = better.format() == nullptr ? nullptr : better.format()->scheme();
  if (scheme == nullptr || !can_be_repacked_to(*scheme, element.format()->block_length())) {
    detail::reject(
        "{} repacks to {}, which is not a scheme with its blocks, in whole words of signed codes "
        "and with float scales",
        to_string(element), name);
  }
  return better;
}

OpEntry detail::repack_op(const Element& element) {
  return {
      .id = "repack",
      .inputs = {{"x"}},
      .infer =
          [element](const OpCall& call, Constraints&) {
            return std::vector<TensorType>{{element, call.input("x").shape}};
          },
      .build = [](const BuildContext& context) { return std::vector{repack_program(context)}; }};
}

Tensor repack(const Device& device, const Tensor& weights) {
  const TensorType type{repacked_element(weights.type().element, device.target()),
                        weights.type().shape};
  if (type == weights.type()) return weights;
  const OpEntry op = detail::repack_op(type.element);
  return CompiledOp(device, op, op.resolve({{"x", weights.type()}}, {}))({{"x", weights}})[0];
}

}  // namespace heddle
