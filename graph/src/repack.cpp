// Moves a format's codes and scales, unchanged, into units or into the planes of a scheme.
#include "heddle/graph/detail/repack.hpp"

#include <algorithm>

#include "heddle/graph/compiled_op.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/profile.hpp"
#include "heddle/tensor/detail/tiled.hpp"

namespace heddle {
namespace {

Program tiling_program(const BuildContext& context) {
  Builder builder("repack");
  const Extents shape = extents_of(builder, context.call.input("x").shape);
  const std::vector<PlaneMemory> planes = context.planes(builder, "x", Access::read);
  const detail::Untiled from{planes, shape[shape.size() - 2].value, shape.back().value,
                             shape.back().common_run(2) == 2};
  const PlaneMemory to = context.planes(builder, "y", Access::write)[0];
  Extents words;
  for (const Expr& size : to.shape) words.push_back({size});
  for_each_run(builder, words, 1, [&](const Coords& at) {
    detail::store_tiled_word(*context.call.outputs[0].element.format(), from, to, at);
  });
  return builder.finish();
}

Program scheme_program(const BuildContext& context) {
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

Element repacked_scheme(const Element& element, const Target& target) {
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

/// Only a matrix has units.
Element repacked_weights(const TensorType& type, const Target& target) {
  return (type.rank() < 2 ? repacked_scheme : repacked_element)(type.element, target);
}

}  // namespace

Element repacked_element(const Element& element, const Target& target) {
  const MatrixShape* shape = target.matrix_shape(f16, f16);
  if (target.api == Api::cuda && shape != nullptr && *shape == MatrixShape{f16, f16, 16, 8, 16}) {
    if (auto tiled = detail::tiled_format(element)) return tiled;
  }
  return repacked_scheme(element, target);
}

Tensor repack(const Device& device, const Tensor& weights) {
  return detail::repack_as(device, weights, repacked_weights(weights.type(), device.target()));
}

namespace detail::inline graph {

bool is_linear_weight(const OpEntry& op, std::string_view operand) {
  if (std::ranges::count(op.traits.experts, operand) != 0) return true;
  return op.traits.kind != OpTraits::Kind::convolution &&
         std::ranges::count(op.traits.weights, operand) != 0;
}

Element repacked_operand(const OpEntry& op, const OpCall& call, std::string_view operand,
                         const Target& target) {
  const TensorType& type = call.input(operand);
  const bool is_weight = is_linear_weight(op, operand);
  std::vector<std::string> activations = op.traits.activations;
  if (!op.traits.experts.empty()) activations.emplace_back("x");
  // Codes multiply codes as they are stored.
  for (const std::string& name : activations) {
    if (name != operand && call.has(name) && call.input(name).element.format() != nullptr)
      return type.element;
  }
  return is_weight ? repacked_weights(type, target) : repacked_scheme(type.element, target);
}

OpEntry repack_op(const Element& element) {
  const auto program = element.format()->is_tiled() ? tiling_program : scheme_program;
  return {
      .id = "repack",
      .inputs = {{"x"}},
      .infer =
          [element](const OpCall& call, Constraints&) {
            return std::vector<TensorType>{{element, call.input("x").shape}};
          },
      .build = [program](const BuildContext& context) { return std::vector{program(context)}; }};
}

Tensor repack_as(const Device& device, const Tensor& tensor, const Element& element) {
  if (element == tensor.type().element) return tensor;
  const OpEntry op = repack_op(element);
  return CompiledOp(device, op, op.resolve({{"x", tensor.type()}}, {}))({{"x", tensor}})[0];
}

}  // namespace detail::inline graph
}  // namespace heddle
