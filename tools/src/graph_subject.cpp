#include "subject.hpp"

#include <algorithm>

#include "heddle/conformance/detail/valid_indices.hpp"
#include "heddle/graph/detail/steps.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/files.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

/// The inputs that an option's arguments name.
std::vector<std::string> inputs_named(const Graph& graph, std::string_view option,
                                      const std::vector<std::string>& arguments) {
  std::vector<std::string> known;
  for (const Graph::Input& input : graph.inputs) known.push_back(input.name);
  std::vector<std::string> names;
  for (const std::string& argument : arguments) {
    require_known(names.emplace_back(split_assignment(option, argument).first), known,
                  fmt::format("{}: {} has no input", option, graph.name));
  }
  return names;
}

std::vector<std::string> dimension_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Graph::Input& input : graph.inputs) {
    for (const Dim& dim : input.type.shape) {
      if (dim.is_named() && std::ranges::count(names, dim.name) == 0) names.push_back(dim.name);
    }
  }
  return names;
}

/// A constant is bound once, so its names are no launch parameters.
Named<int64_t> sizes_of_constants(const Graph& graph, const Named<int64_t>& sizes) {
  Named<int64_t> fixed;
  for (const Graph::Input& input : graph.inputs) {
    for (const Dim& dim : input.type.shape) {
      if (input.kind == Graph::Kind::constant && sizes.contains(dim.name))
        fixed[dim.name] = sizes.at(dim.name);
    }
  }
  return fixed;
}

}  // namespace

GraphSubject::GraphSubject(const Options& options) : Subject(options) {
  Named<std::string> settings;
  for (const std::string& argument : options.settings) {
    const auto [name, value] = split_assignment("--set", argument);
    settings[name] = value;
  }
  graph = detail::parse_graph_taking(detail::read_file(options.subject), registry, options.subject,
                                     settings);
  if (!options.schedule.empty())
    reject("--schedule applies to one op. Each op of a graph takes its rule's choice");
  if (!options.constants.empty())
    reject("--constant applies to one op. A graph declares its constants, as in 'w: const f32[8]'");
  inputs_named(graph, "--in", options.inputs);
  std::vector<std::string> converted = inputs_named(graph, "--as", options.conversions);

  take_inputs(options.inputs);
  if (!options.weights.empty())
    std::ranges::copy(take_weights(options.weights), std::back_inserter(converted));
  for (const auto& [name, value] : settings) {
    require_known(name, dimension_names(graph),
                  fmt::format("--set: {} has no named dimension", graph.name));
    take_size(fmt::format("{}={}", name, value));
  }
  for (const Graph::Input& input : graph.inputs) inputs.try_emplace(input.name, Input{input.type});
  take_conversions(options.conversions);
  for (Graph::Input& input : graph.inputs) {
    fit_shape(input);
    const Element element = inputs.at(input.name).converted_type().element;
    if (element != input.type.element && std::ranges::count(converted, input.name) == 0) {
      reject(
          "--in {0} is {1}, and the graph declares {2}. --as {0}={2} converts it, and "
          "--as {0}={1} changes the declaration",
          input.name, to_string(element), to_string(input.type.element));
    }
    input.type.element = element;
  }
  for (const Graph::Input& input : graph.inputs) check_bounds(input.type.shape);

  try {
    if (!converted.empty()) verify(graph, registry);
  } catch (const Error& error) {
    detail::fail(error.kind(), "with the types of {}, {}",
                 options.weights.empty() ? "--as" : "--weights", error.what());
  }
  graph = detail::with_sizes(graph, registry, sizes_of_constants(graph, sizes));
  declare(graph.name, graph.inputs);
}

std::vector<std::string> GraphSubject::take_weights(const std::string& path) try {
  const TensorFile file(path, registry.formats);
  std::vector<std::string> found;
  for (const Graph::Input& input : graph.inputs) {
    // An AWQ or GPTQ layer has the name of its module.
    const std::string module = input.name.substr(0, input.name.rfind(".weight"));
    const bool is_layer = input.name == module + ".weight" && file.contains(module + ".qweight");
    const std::string& name = is_layer ? module : input.name;
    if (inputs.contains(input.name) ||
        (input.kind != Graph::Kind::constant && !file.contains(name)))
      continue;
    const TensorType& type =
        inputs.emplace(input.name, from_file(file, name, name)).first->second.type;
    if (!std::ranges::equal(type.shape, input.type.shape, &Dim::may_equal))
      reject("'{}' is {}, and the graph declares {}", name, to_string(type), to_string(input.type));
    found.push_back(input.name);
  }
  return found;
} catch (const Error& error) {
  detail::fail(error.kind(), "--weights: {}", error.what());
}

void GraphSubject::fit_shape(const Graph::Input& declared) {
  const TensorType& given = inputs.at(declared.name).type;
  const auto fits = [](const Dim& dim, const Dim& wanted) {
    return dim == wanted || (wanted.is_named() && !dim.is_named());
  };
  if (!std::ranges::equal(given.shape, declared.type.shape, fits))
    reject("--in {} is {}, and the graph declares {}", declared.name, to_string(given),
           to_string(declared.type));
  for (size_t axis = 0; axis < given.rank(); ++axis) {
    const std::string& name = declared.type.shape[axis].name;
    if (name.empty() || given.shape[axis].is_named()) continue;
    const int64_t size = sizes.try_emplace(name, given.shape[axis].size).first->second;
    if (size != given.shape[axis].size)
      reject("--in {} is {}, but '{}' in its {} is {} elsewhere", declared.name, to_string(given),
             name, to_string(declared.type), size);
  }
}

Named<std::vector<double>> GraphSubject::valid_indices() const {
  const Named<TensorType> types = sized_types();
  Graph sized = detail::with_sizes(graph, registry, sizes);
  for (Graph::Input& input : sized.inputs) input.type = types.at(input.name);
  return detail::valid_indices(sized, registry, seed_);
}

}  // namespace heddle::tools
