#include "fusion/fused_op.hpp"

#include <algorithm>
#include <set>

#include "fusion/composer.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline graph {
namespace {

template <class Action>
void for_each_dim(Fused& fused, const Action& action) {
  const auto visit = [&](TensorType& type) { std::ranges::for_each(type.shape, action); };
  for (auto& [value, type] : fused.types) visit(type);
  for (Fused::Node& node : fused.nodes) {
    for (auto& [name, type] : node.call.inputs) visit(type);
    std::ranges::for_each(node.call.outputs, visit);
    for (auto& [name, dim] : node.call.attributes.dims) action(dim);
  }
}

/// With each named dimension as the call plans it.
Fused planned(Fused fused, const OpCall& call) {
  for_each_dim(fused, [&](Dim& dim) {
    if (dim.is_named()) dim = call.attributes.dims.at(dim.name);
  });
  return fused;
}

/// What a schedule's rule is told of an operand that is an expression over a format: that it is
/// decoded in registers, from blocks such as these.
class Computed final : public Format {
 public:
  explicit Computed(Element from) : from_(std::move(from)) {}

  std::string name() const override { return "computed from " + to_string(from_); }
  std::vector<Plane> planes() const override { return planes_of(from_); }
  uint32_t longest_run() const override { return from_.format()->longest_run(); }
  Codes load(std::span<const PlaneMemory>, const Coords&, uint32_t) const override { refuse(); }
  std::vector<float> decode(const HostTensor&) const override { refuse(); }

 private:
  [[noreturn]] void refuse() const { reject("an operand that is {} is not in memory", name()); }

  Element from_;
};

/// The names of the anchor's operands that pass through scratch memory.
using Spilled = std::set<std::string, std::less<>>;

/// The anchor's call, as its rule and its kernels see it.
OpCall anchor_call(const Fused& fused, const Spilled& spilled = {}) {
  Named<Element> formats;
  for (const std::string& input : fused.inputs) {
    if (const Element& element = fused.types.at(input).element; element.format() != nullptr)
      formats[input] = element;
  }
  for (const Fused::Node& node : std::span(fused.nodes).first(fused.anchor)) {
    for (const auto& [name, operand] : node.operands) {
      if (formats.contains(operand.value))
        formats.try_emplace(node.results[0], formats[operand.value]);
    }
  }
  const Fused::Node& anchor = fused.nodes[fused.anchor];
  OpCall call = anchor.call;
  for (const auto& [name, operand] : anchor.operands) {
    Element& element = call.inputs.at(name).element;
    // The first operand's type says how precise the arithmetic is.
    if (name != anchor.op->inputs[0].name && !spilled.contains(name) &&
        formats.contains(operand.value) && element.format() == nullptr &&
        is_float(element.scalar()))
      element = Element(std::make_shared<const Computed>(formats.at(operand.value)));
  }
  return call;
}

/// Gives the anchor its operands. One that is fused has no memory, so if the anchor asks for that,
/// or reads its own result, the operand joins `spilled` and passes through scratch.
class AnchorContext final : public BuildContext {
 public:
  AnchorContext(const Fused& fused, const OpCall& inner, const BuildContext& outer,
                Spilled& spilled)
      : BuildContext(inner, outer.target, outer.schedule),
        fused_(fused),
        anchor_(fused.nodes[fused.anchor]),
        outer_(outer),
        spilled_(spilled) {}

  Source source(Builder& builder, std::string_view input) const override {
    if (is_direct(input)) return outer_.source(builder, operand_of(input).value);
    if (spilled_.contains(input) || !call.has(input))
      return spill(builder, input, Access::read).source();
    return composed(builder, input);
  }

  Sink sink(Builder& builder, std::string_view output) const override {
    if (is_direct(output)) return outer_.sink(builder, operand_of(output).value);
    if (spilled_.contains(output)) return spill(builder, output, Access::write).sink();
    return Composer(fused_, outer_, builder).sink(operand_of(output).value);
  }

  std::vector<PlaneMemory> planes(Builder& builder, std::string_view operand,
                                  Access access) const override {
    if (is_direct(operand)) return outer_.planes(builder, operand_of(operand).value, access);
    // As many as the op expects, which is more than one only in an attempt that is dropped.
    const size_t count = call.has(operand) ? planes_of(call.input(operand).element).size() : 1;
    return std::vector(count, spill(builder, operand, access).plane);
  }

  /// The anchor's programs, between any that fill and empty the scratch memory.
  std::vector<Program> build() const {
    std::vector<Program> programs;
    for (const std::string& name : spilled_) {
      if (!call.has(name)) continue;
      Builder builder(anchor_.op->id + "." + name);
      copy(composed(builder, name), spill(builder, name, Access::write).sink());
      programs.push_back(builder.finish());
    }
    for (Program& program : anchor_.op->build(*this)) programs.push_back(std::move(program));
    for (const std::string& output : anchor_.op->outputs_for(call.attributes)) {
      if (!spilled_.contains(output)) continue;
      Builder builder(anchor_.op->id + "." + output);
      const Source from = spill(builder, output, Access::read).source();
      copy(from, Composer(fused_, outer_, builder).sink(operand_of(output).value));
      programs.push_back(builder.finish());
    }
    return programs;
  }

 private:
  Graph::Operand operand_of(std::string_view name) const {
    if (const auto found = anchor_.operands.find(name); found != anchor_.operands.end())
      return found->second;
    const std::vector<std::string> outputs = anchor_.op->outputs_for(call.attributes);
    const auto output = std::ranges::find(outputs, name);
    if (output == outputs.end()) reject("operand '{}' is needed", name);
    return {anchor_.results[output - outputs.begin()]};
  }

  const TensorType& type_of(std::string_view name) const {
    return call.has(name) ? anchor_.call.input(name) : fused_.types.at(operand_of(name).value);
  }

  /// Whether nothing is fused between the anchor and this operand's memory.
  bool is_direct(std::string_view name) const {
    const std::string value = operand_of(name).value;
    if (anchor_.operands.contains(name)) return std::ranges::count(fused_.inputs, value) != 0;
    return std::ranges::none_of(fused_.nodes, [&](const Fused::Node& node) {
      return std::ranges::any_of(node.operands,
                                 [&](const auto& used) { return used.second.value == value; });
    });
  }

  bool is_stored_on_the_way(std::string_view name) const {
    const std::string value = operand_of(name).value;
    const auto reads_once = [&](const OperandSpec& spec) {
      return spec.reads == Reads::once && call.has(spec.name) &&
             operand_of(spec.name).value == value;
    };
    const auto first = std::ranges::find_if(anchor_.op->inputs, reads_once);
    return first != anchor_.op->inputs.end() && first->name == name &&
           std::ranges::count(fused_.stored, value) != 0;
  }

  Source composed(Builder& builder, std::string_view input) const {
    const Graph::Operand operand = operand_of(input);
    Composer composer(fused_, outer_, builder);
    return is_stored_on_the_way(input) ? composer.storing(operand.value)
                                       : composer.source(operand, type_of(input).element.scalar());
  }

  Scratch spill(Builder& builder, std::string_view name, Access access) const {
    spilled_.emplace(name);
    const TensorType& type = type_of(name);
    return {builder, fmt::format("fused.{}", name), access, type.element.scalar(),
            extents_of(builder, type.shape)};
  }

  const Fused& fused_;
  const Fused::Node& anchor_;
  const BuildContext& outer_;
  Spilled& spilled_;
};

/// An op shows which operands it needs in memory only by asking. An attempt that finds one had
/// told the op otherwise, so whatever came of it is dropped.
std::vector<Program> build_around_anchor(const Fused& fused, const BuildContext& context) {
  for (Spilled spilled;;) {
    const size_t known = spilled.size();
    try {
      const OpCall call = anchor_call(fused, spilled);
      std::vector<Program> programs = AnchorContext(fused, call, context, spilled).build();
      if (spilled.size() == known) return programs;
    } catch (const Error&) {
      if (spilled.size() == known) throw;
    }
  }
}

std::vector<Program> build(const std::string& id, const Fused& fused, const BuildContext& context) {
  std::vector<Program> programs;
  const auto write = [&](const std::vector<std::string>& values) {
    Builder builder(id);
    Composer(fused, context, builder).write(values);
    programs.push_back(builder.finish());
  };
  for (const std::string& value : fused.apart) write({value});
  if (fused.anchor != Uses::kNoNode) {
    for (Program& program : build_around_anchor(fused, context))
      programs.push_back(std::move(program));
    return programs;
  }
  std::vector<std::string> together = fused.stored;
  std::erase_if(together,
                [&](const auto& value) { return std::ranges::count(fused.apart, value) != 0; });
  write(together);
  return programs;
}

/// Such as `linalg.matmul+math.add+math.silu`.
std::string id_of(const Fused& fused) {
  constexpr size_t kShown = 6;
  std::vector<std::string> ids;
  for (size_t i = 0; i < fused.nodes.size(); ++i) {
    if (i < kShown || i == fused.anchor) ids.push_back(fused.nodes[i].op->id);
  }
  if (ids.size() < fused.nodes.size())
    ids.push_back(fmt::format("{} more", fused.nodes.size() - ids.size()));
  return join(ids, "+");
}

}  // namespace

OpEntry fused_op(const std::shared_ptr<const Fused>& fused) {
  OpEntry op{.id = id_of(*fused), .outputs = fused->stored};
  for (const std::string& input : fused->inputs) op.inputs.push_back({input});
  op.build = [fused, id = op.id](const BuildContext& context) {
    return build(id, planned(*fused, context.call), context);
  };
  if (fused->anchor == Uses::kNoNode || !fused->nodes[fused->anchor].op->schedules) return op;
  op.attributes = fused->nodes[fused->anchor].op->attributes;
  op.schedules = [fused](const OpCall& call, const Target& target) {
    return fused->nodes[fused->anchor].op->schedules(anchor_call(planned(*fused, call)), target);
  };
  op.revision = fused->nodes[fused->anchor].op->revision;
  return op;
}

OpCall fused_call(Fused fused) {
  OpCall call{.formats = fused.nodes[0].call.formats};
  if (fused.anchor != Uses::kNoNode) call.attributes = fused.nodes[fused.anchor].call.attributes;
  // A kernel declares a name once, so all uses get all that any of them knows of it.

  for_each_dim(fused, [&](const Dim& dim) {
    if (!dim.is_named()) return;
    Dim& all = call.attributes.dims.try_emplace(dim.name, dim).first->second;
    all.bound = std::min(all.bound, dim.bound);
    all.multiple_of = std::max(all.multiple_of, dim.multiple_of);
  });
  fused = planned(std::move(fused), call);
  for (const std::string& input : fused.inputs) call.inputs[input] = fused.types.at(input);
  for (const std::string& value : fused.stored) call.outputs.push_back(fused.types.at(value));
  return call;
}

}  // namespace heddle::detail::inline graph
