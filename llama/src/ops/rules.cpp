#include "ops/rules.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/ops/ops.hpp"

namespace heddle::llama {
namespace {

/// The attribute `shape` has numbers, and such as `b2` for that axis of the operand `b`.
template <class Size>
std::vector<Size> shape_in(const Attributes& attributes, const auto& operand, const auto& number) {
  std::vector<Size> shape;
  for (const std::string_view size : attributes.parts("shape")) {
    shape.push_back(size[0] >= 'a' ? operand(std::string(1, size[0]))[size[1] - '0']
                                   : number(std::stoll(std::string(size))));
  }
  return shape;
}

}  // namespace

void Rules::formula(std::string_view name, std::function<Source(const Site&)> value) {
  registry.add({
      .id = fmt::format("ggml.{}", name),
      .inputs = {{"a"}, {"b", "", true}, {"c", "", true}},
      .attributes = {{"shape"}, {"params"}},
      .infer =
          [](const OpCall& call, Constraints&) {
            return std::vector<TensorType>{
                {call.input("a").element.scalar(),
                 shape_in<Dim>(
                     call.attributes,
                     [&](const auto& operand) { return call.input(operand).shape; },
                     std::identity())}};
          },
      .value =
          [value = std::move(value)](const Named<Source>& inputs, const Attributes& attributes) {
            Site site{inputs.at("a").builder()};
            for (const auto& input : inputs) {
              const Source& operand = input.second;
              site.operands.push_back(is_float(operand.type()) ? operand.as(f32) : operand);
            }
            site.shape = shape_in<Extent>(
                attributes, [&](const auto& operand) { return inputs.at(operand).shape(); },
                [&](int64_t size) { return Extent::of(site.builder, size); });
            if (attributes.has("params")) site.params = attributes.integers("params");
            return value(site);
          },
  });
}

void Rules::formula(std::string_view name, std::function<Expr(const Site&, const Coords&)> value) {
  formula(name, [value = std::move(value)](const Site& site) {
    return Source::computed(site.builder, site[0].type(), site.shape, std::bind_front(value, site));
  });
}

const Rules& rules() {
  static const Rules all = [] {
    Rules made{builtin_kernels()};
    for (const auto add : {add_elementwise, add_reductions, add_indexing, add_products,
                           add_attention, add_rope, add_recurrences, add_images})
      add(made);
    return made;
  }();
  return all;
}

const Rule& rule_for(const Node& node) {
  const std::string_view name = ggml_op_desc(&node);
  const auto found = rules().by_name.find(name);
  need(found != rules().by_name.end(), name);
  const Rule& rule = found->second;
  const auto is_set = [](auto each) { return bool(each); };
  need(std::ranges::none_of(std::span(node.src).subspan(rule.sources), is_set) &&
           std::ranges::none_of(std::span(node.op_params).subspan(rule.params), is_set),
       fmt::format("{} with these options", name));
  return rule;
}

}  // namespace heddle::llama
