#include "generators.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "heddle/conformance/conformance.hpp"
#include "heddle/conformance/detail/results.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline conformance {
namespace {

/// Small sizes, and those on and beside the edges of words, blocks and tiles.
constexpr std::array kSizes = {0,  1,  1,  1,  2,   2,   3,   3,   4,   5,  6,  7,
                               8,  9,  12, 15, 16,  17,  24,  31,  32,  33, 40, 48,
                               63, 64, 65, 96, 127, 128, 129, 256, 257, 520};
// These keep a case to a fraction of a second on the interpreters.
constexpr double kMostOperandValues = 20000;
constexpr double kMostWork = 400000;
/// Products and sums of values beyond this may overflow, which references do not follow.
constexpr double kLargestOrdinary = 300;
constexpr int kTries = 40;

std::string value_name(const std::string& name, std::string_view stem, size_t place) {
  return is_identifier(name) && !parse_real(name) ? name : fmt::format("{}{}", stem, place);
}

/// The range of its ordinary values. The others become rare ones.
Filling filling_like(const HostTensor& tensor) {
  Filling filling{HUGE_VAL, -HUGE_VAL};
  for (const double value : tensor.values()) {
    if (std::abs(value) <= kLargestOrdinary) {
      filling = {std::min(filling.low, value), std::max(filling.high, value), filling.rare};
    } else if (filling.rare.size() < 4) {
      filling.rare.push_back(value);
    }
  }
  if (filling.low < filling.high) return filling;
  const Filling usual = Filling::usual_for(tensor.type().element);
  return {filling.low > 0 ? 0 : usual.low, usual.high, filling.rare};
}

class Variation {
 public:
  Variation(const Registry& registry, const OpEntry& op, Random& random)
      : registry_(registry), op_(op), random_(random), cases_(cases_of(op)) {
    if (cases_.empty()) fail(ErrorKind::unsupported, "the op has no cases");
  }

  Sample make() && {
    start_from(cases_[random_.below(cases_.size())]);
    for (uint32_t left = random_.between(2, 8); left > 0; --left) {
      attempt(random_.pick(
          {&Variation::resize, &Variation::resize, &Variation::resize, &Variation::rescale,
           &Variation::change_element, &Variation::change_element, &Variation::change_attribute,
           &Variation::change_attribute, &Variation::change_operands, &Variation::change_rank}));
    }
    for (int i = 0; i < kTries && cost(sample_) > 1; ++i) attempt(&Variation::resize);
    while (random_.one_in(3)) attempt(&Variation::name_a_size);
    if (random_.one_in(3)) attempt(&Variation::bound_a_name);
    settle_data();
    return std::move(sample_);
  }

 private:
  void start_from(const Case& parent) {
    Graph::Node node{.op = op_.id, .attributes = parent.attributes};
    for (const std::string& output : op_.outputs_for(parent.attributes)) {
      const bool in_place = std::ranges::count(op_.inputs, output, &OperandSpec::name) != 0;
      node.results.push_back(value_name(in_place ? "" : output, "result", node.results.size()));
    }
    sample_.graph = {"op_case", {}, {node}, node.results};
    for (const Case::Input& input : parent.inputs) add_operand(sample_, parent, input);
    sample_.for_each_dim([](Dim& dim) { dim.bound = kMaxDim; });
    first_ = sample_.graph;
  }

  void add_operand(Sample& sample, const Case& from, const Case::Input& input) const {
    const size_t place =
        std::ranges::find(op_.inputs, input.name, &OperandSpec::name) - op_.inputs.begin();
    const std::string name = value_name(input.name, "operand", place);
    TensorType type = parse_type(input.type, registry_.formats);
    if (input.data)
      sample.fillings[name] = filling_like(make_input(input.name, type, input.data, from.sizes, 0));
    // A length or an index may be all that makes NaN harmless, as in the stale slots of a cache.
    const auto holds_indices = [&](const Case::Input& other) {
      return parse_type(other.type, registry_.formats).element == i32;
    };
    if (input.data && type.element != i32 && std::ranges::any_of(from.inputs, holds_indices))
      sample.fillings[name].rare.clear();
    for (Dim& dim : type.shape) dim.size = dim.is_named() ? from.sizes.at(dim.name) : dim.size;
    const bool in_place = std::ranges::count(op_.outputs, input.name) != 0;
    sample.graph.inputs.push_back({name, type, in_place ? Graph::Kind::state : Graph::Kind::input});
    sample.graph.nodes[0].operands[input.name] = {name};
  }

  void attempt(void (Variation::*change)(Sample&)) {
    const double allowed = std::max(1.0, cost(sample_));
    for (int i = 0; i < kTries; ++i) {
      Sample changed = sample_;
      (this->*change)(changed);
      if (!changed.is_valid(registry_) || cost(changed) > allowed || !can_write(changed)) continue;
      sample_ = std::move(changed);
      return;
    }
  }

  OpCall call_of(const Sample& sample) const {
    Named<TensorType> types;
    for (const auto& [operand, given] : sample.graph.nodes[0].operands) {
      const auto input = std::ranges::find(sample.graph.inputs, given.value, &Graph::Input::name);
      types.emplace(operand, without_names(input->type));
    }
    const Named<int64_t> sizes = sample.sizes();
    return op_.resolve(types, sample.graph.nodes[0].attributes, registry_.formats,
                       {sizes.begin(), sizes.end()});
  }

  /// As a share of what is allowed. An op with kernels may loop over each size inside the others.
  double cost(const Sample& sample) const {
    const OpCall call = call_of(sample);
    std::vector<TensorType> types = call.outputs;
    for (const auto& input : call.inputs) types.push_back(input.second);
    double values = 0;
    std::map<int64_t, ptrdiff_t> repeats;
    for (const TensorType& type : types) {
      values += double(type.count());
      for (const Dim& dim : type.shape)
        repeats[dim.size] = std::max(repeats[dim.size], std::ranges::count(type.shape, dim));
    }
    double work = 1;
    for (const auto& [size, count] : repeats) work *= std::pow(std::max<int64_t>(size, 1), count);
    return std::max({values / kMostOperandValues, op_.build ? work / kMostWork : 0});
  }

  /// Some named formats are quantised only on the host, and only building a kernel tells which.
  bool can_write(const Sample& sample) const try {
    const OpCall call = call_of(sample);
    const Format* format = call.outputs[0].element.format();
    if (format != nullptr && format->scheme() == nullptr) build_programs(op_, call, Target{});
    return true;
  } catch (const Error& error) {
    return error.kind() != ErrorKind::input;
  }

  int64_t some_size(Sample& sample) {
    std::vector<int64_t> sizes;
    sample.for_each_dim([&](const Dim& dim) { sizes.push_back(dim.size); });
    return sizes.empty() ? 1 : random_.pick(sizes);
  }

  /// Sizes may be equal of need or by chance, so it takes all of them or some.
  void resize(Sample& sample) {
    const int64_t from = some_size(sample);
    const int64_t to = random_.pick(kSizes);
    const bool all = random_.one_in(2);
    const int64_t reach = random_.one_in(4) ? 1 : 0;  // Such as B and B + 1.
    sample.for_each_dim([&](Dim& dim) {
      if (std::abs(dim.size - from) <= reach && (all || random_.one_in(2))) dim.size += to - from;
    });
  }

  /// For sizes that are multiples of each other.
  void rescale(Sample& sample) {
    const int64_t factor = random_.pick({2, 2, 3, 4, 8});
    std::set<int64_t> sizes;
    for (uint32_t left = random_.between(1, 3); left > 0; --left) sizes.insert(some_size(sample));
    const bool all = random_.one_in(2);
    sample.for_each_dim([&](Dim& dim) {
      if (sizes.contains(dim.size) && (all || random_.one_in(2))) dim.size *= factor;
    });
  }

  static void fit_blocks(Sample& sample, const TensorType& type) {
    if (type.element.format() == nullptr || type.rank() == 0) return;
    const int64_t block = type.element.format()->block_length();
    const int64_t length = type.dim(-1).size;
    sample.for_each_dim([&](Dim& dim) {
      if (dim.size == length) dim.size = (length + block - 1) / block * block;
    });
  }

  void change_element(Sample& sample) {
    if (sample.graph.inputs.empty()) return;
    const Graph::Input chosen = random_.pick(sample.graph.inputs);
    const Element element = random_.one_in(2)   ? random_format(random_, registry_.formats)
                            : random_.one_in(4) ? Element(random_.pick({i32, u32, i8, u8, boolean}))
                                                : Element(random_.pick({f32, f16, f16, bf16}));
    const bool together = random_.one_in(3);
    for (Graph::Input& input : sample.graph.inputs) {
      if (together ? input.type.element != chosen.type.element : input.name != chosen.name)
        continue;
      if (!is_float(element.scalar()) || !is_float(input.type.element.scalar()))
        sample.fillings.erase(input.name);
      input.type.element = element;
      fit_blocks(sample, input.type);
    }
  }

  void change_attribute(Sample& sample) {
    // Its own come before those that every op has, and matter more.
    const size_t place = random_.below(op_.attributes.size());
    const AttributeSpec& spec =
        op_.attributes[random_.one_in(2) ? place : random_.below(place + 1)];
    Attributes& attributes = sample.graph.nodes[0].attributes;
    std::vector<std::string> known = spec.choices;
    for (const Case& other : cases_) {
      if (other.attributes.has(spec.name)) known.push_back(other.attributes.text(spec.name));
    }
    if (!spec.default_value.empty()) known.push_back(spec.default_value);
    if (known.empty()) known.emplace_back("1");
    if (spec.choices.size() > 1) std::erase(known, spec.default_value);
    if (attributes.has(spec.name) && random_.one_in(6)) {
      attributes = without(attributes, spec.name);
      return;
    }
    const std::string value = random_.pick(known);
    attributes.set(spec.name, spec.choices.empty() ? like(value, sample) : value);
  }

  /// Another format for a format, and other numbers for whole numbers, alone or as in `2x1`.
  std::string like(const std::string& value, Sample& sample) {
    try {
      if (parse_element(value, registry_.formats).format() == nullptr) return value;
      const Element format = random_format(random_, registry_.formats);
      if (!sample.graph.inputs.empty())
        fit_blocks(sample, {format, sample.graph.inputs[0].type.shape});
      return to_string(format);
    } catch (const Error&) {
      std::vector<std::string> parts;
      for (const std::string_view part : split(value, 'x')) {
        const std::optional<int64_t> number = parse_integer(part);
        const int64_t other = random_.one_in(3) ? some_size(sample) : random_.below(6);
        parts.push_back(!number || random_.one_in(2)
                            ? std::string(part)
                            : std::to_string(*number < 0 ? -other : other));
      }
      if (random_.one_in(3)) std::swap(parts[0], parts[random_.below(parts.size())]);
      return join(parts, "x");
    }
  }

  /// Drops an operand, or takes one from another case and gives it sizes from this one.
  void change_operands(Sample& sample) {
    const Case& other = cases_[random_.below(cases_.size())];
    if (other.inputs.empty()) return;
    const Case::Input& input = other.inputs[random_.below(other.inputs.size())];
    if (sample.graph.nodes[0].operands.erase(input.name) != 0) return sample.drop_unused_inputs();
    Sample before = sample;
    add_operand(sample, other, input);
    for (Dim& dim : sample.graph.inputs.back().type.shape)
      dim = random_.one_in(5) ? 1 : some_size(before);
  }

  void change_rank(Sample& sample) {
    const bool adds = !random_.one_in(3);
    const bool all = random_.one_in(2);
    const Dim added = random_.between(1, 3);
    for (Graph::Input& input : sample.graph.inputs) {
      Shape& shape = input.type.shape;
      if (!all && random_.one_in(2)) continue;
      if (adds) shape.insert(shape.begin(), added);
      if (!adds && !shape.empty()) shape.erase(shape.begin());
    }
  }

  void name_a_size(Sample& sample) {
    const int64_t size = some_size(sample);
    const std::string name = fmt::format("n{}", sample.sizes().size());
    const bool all = random_.one_in(2);
    sample.for_each_dim([&](Dim& dim) {
      if (dim.is(size) && (all || random_.one_in(2))) dim.name = name;
    });
  }

  /// Only a lone name, as every class of every bounded name is compiled.
  void bound_a_name(Sample& sample) {
    if (sample.sizes().size() != 1) return;
    const int64_t room = random_.pick({0, 1, 20});
    sample.for_each_dim(
        [&](Dim& dim) { dim.bound = dim.is_named() ? dim.size + room : dim.bound; });
  }

  void settle_data() {
    const bool same_types =
        sample_.graph.nodes[0].attributes.all() == first_.nodes[0].attributes.all() &&
        std::ranges::equal(sample_.graph.inputs, first_.inputs, [](const auto& a, const auto& b) {
          return a.type.element == b.type.element;
        });
    for (const Graph::Input& input : sample_.graph.inputs) {
      Filling filling = sample_.filling_of(input);
      const Element& element = input.type.element;
      // What is large but safe in one type may not be in another.
      if (!same_types && op_.build)
        std::erase_if(filling.rare, [](double value) { return std::isfinite(value); });
      if (element.format() != nullptr) filling.rare.clear();
      if (element == i32 && !random_.one_in(3)) {  // Perhaps an index or a length.
        filling = {-1, double(some_size(sample_) + 1)};
        if (random_.one_in(3)) filling.rare = {-0x1p31, 0x1p31 - 1, 0x1p30, 0x1p16};
      }
      sample_.fillings[input.name] = filling;
    }
  }

  const Registry& registry_;
  const OpEntry& op_;
  Random& random_;
  std::vector<Case> cases_;
  Sample sample_;
  Graph first_;
};

}  // namespace

Sample vary_a_case(const Registry& registry, const OpEntry& op, Random& random) {
  return Variation(registry, op, random).make();
}

}  // namespace heddle::detail::inline conformance
