// Building, compiling and calling graphs.
#include <fmt/ranges.h>

#include <algorithm>

#include "call.hpp"
#include "heddle/graph/compiled_graph.hpp"
#include "heddle/graph/detail/size_checks.hpp"
#include "heddle/graph/passes.hpp"
#include "heddle/support/files.hpp"

namespace heddle::python {
namespace {

using Kind = Graph::Kind;

struct GraphWithOps {
  static GraphWithOps parsed(std::string_view text, std::string_view source, const nb::dict& lets) {
    const auto ops = current_registry();
    return {ops, parse_graph(text, *ops, source, attributes_of(lets).all())};
  }

  Named<TensorType> types_of(Kind kind) const {
    Named<TensorType> types;
    for (const Graph::Input& input : graph.inputs) {
      if (input.kind == kind) types[input.name] = input.type;
    }
    return types;
  }

  std::shared_ptr<const Registry> ops;
  Graph graph;
};

class Composer {
 public:
  struct Value : GraphBuilder::Value {
    std::shared_ptr<const void> maker;
  };

  explicit Composer(std::string_view name) : ops_(current_registry()), builder_(*ops_, name) {}

  Value input(std::string_view name, const std::variant<TensorType, std::string>& type, Kind kind) {
    return std::visit(
        [&](const auto& given) { return Value{builder_.input(name, given, kind), identity_}; },
        type);
  }

  std::vector<Value> call(std::string_view op, const nb::args& positional,
                          const nb::kwargs& named) {
    std::vector<GraphBuilder::Argument> arguments;
    Attributes attributes;
    const OpEntry& entry = ops_->find(op);
    for (const nb::handle value : positional) arguments.push_back(argument("", value));
    for (const auto [key, value] : named) {
      const auto name = nb::cast<std::string_view>(key);
      const bool is_operand =
          nb::isinstance<Value>(value) ||
          (std::ranges::count(entry.inputs, name, &OperandSpec::name) != 0 &&
           std::ranges::count(entry.attributes, name, &AttributeSpec::name) == 0);
      if (!is_operand) set_attribute(attributes, name, value);
      if (is_operand && !value.is_none()) arguments.push_back(argument(name, value));
    }
    std::vector<Value> results;
    for (const auto& result : builder_.call_all(op, arguments, attributes))
      results.push_back({result, identity_});
    return results;
  }

  /// Each output is renamed for its key.
  GraphWithOps finish(const nb::kwargs& outputs) {
    std::vector<GraphBuilder::Value> named;
    for (const auto [key, value] : outputs) {
      const GraphBuilder::Argument output = argument("", value);
      const std::string name = nb::str(key).c_str();
      named.push_back(output.operand.value == name
                          ? GraphBuilder::Value{name}
                          : builder_.call("math.cast", {output}, {}, name));
    }
    return {ops_, builder_.finish(named)};
  }

 private:
  GraphBuilder::Argument argument(std::string_view name, nb::handle value) const {
    if (nb::isinstance<Value>(value)) {
      const Value& own = nb::cast<const Value&>(value);
      if (own.maker != identity_) reject("'{}' is a value of another graph", own.name);
      return {name, own};
    }
    double number = 0;
    if (!nb::try_cast(value, number))
      reject("a graph's operand is one of its values or a number, not {}",
             nb::inst_name(value).c_str());
    return {name, number};
  }

  std::shared_ptr<const Registry> ops_;
  GraphBuilder builder_;
  std::shared_ptr<const void> identity_ = std::make_shared<bool>();
};

class Runner {
 public:
  Runner(GraphWithOps source, const Named<std::shared_ptr<Array>>& weights, const Device& device,
         const std::vector<std::string>& passes)
      : source_(std::move(source)),
        device_(device),
        types_(source_.graph, *source_.ops),
        compiled_(constants_of(weights), *source_.ops, source_.graph,
                  {passes, ScratchOwner::caller}) {}

  const Device& device() const { return device_; }

  nb::object call(const nb::args& positional, const nb::kwargs& named) {
    const std::string& subject = source_.graph.name;
    Call call(subject);
    std::vector<std::string> names;
    for (const Graph::Input& input : source_.graph.inputs) {
      if (input.kind == Kind::constant) continue;
      const size_t index = names.size();
      names.push_back(input.name);
      const char* name = input.name.c_str();
      if ((index < positional.size()) == named.contains(name))
        reject("{}: the input '{}' is {}", subject, name,
               index < positional.size() ? "given twice" : "not given");
      call.add(input.name,
               index < positional.size() ? nb::object(positional[index]) : nb::object(named[name]),
               input.kind == Kind::state);
    }
    if (positional.size() + named.size() != names.size())
      reject("{} takes only {}", subject, fmt::to_string(fmt::join(names, ", ")));
    call.settle(&device_);
    return call.run(device_, launcher_for(call));
  }

 private:
  Constants constants_of(const Named<std::shared_ptr<Array>>& weights) {
    Constants constants(device_);
    for (const auto& [name, array] : weights) {
      detail::match(name, types_[name].type, array->type(), sizes_);
      if (array->device() == &device_) {
        array->loan().recall();
        constants.add(name, array->on(device_, array->type().element));
      } else {
        constants.add(name, array->to_host());
      }
    }
    return constants;
  }

  Launcher::Output output_named(const std::string& name, const Named<int64_t>& sizes) const {
    const Types::Value& value = types_[name];
    const Graph& graph = compiled_.graph();
    const bool is_constant =
        value.is_const || std::ranges::any_of(graph.nodes, [&](const Graph::Node& node) {
          return node.is_const && std::ranges::count(node.results, name) != 0;
        });
    const bool is_given =
        !is_constant && std::ranges::count(graph.inputs, name, &Graph::Input::name) != 0;
    return {name, detail::with_sizes(value.type, sizes), is_given ? name : value.state,
            is_constant};
  }

  Launcher launcher_for(const Call& call) {
    Named<int64_t> sizes = sizes_;
    for (const Call::Operand& operand : call.operands())
      detail::match(operand.name, types_[operand.name].type, operand.type(), sizes);
    Launcher launcher{.loan = &loan_};
    for (const std::string& name : source_.graph.outputs)
      launcher.outputs.push_back(output_named(name, sizes));
    launcher.scratch_bytes = [this](const auto& inputs, const auto& outputs) {
      return compiled_.scratch_bytes(inputs, outputs);
    };
    launcher.bind = [this](const auto& inputs, auto& outputs, const Buffer& scratch) {
      BoundGraph bound = compiled_.bind(inputs, outputs, scratch);
      outputs = std::move(bound.outputs);
      return std::move(bound.commands);
    };
    return launcher;
  }

  GraphWithOps source_;
  const Device& device_;
  Types types_;
  Named<int64_t> sizes_;  ///< Those that the constants settle.
  CompiledGraph compiled_;
  Loan loan_;
};

std::shared_ptr<Runner> compile(const GraphWithOps& source, nb::handle weights,
                                const DeviceChoice& choice,
                                const std::vector<std::string>& passes) {
  Named<std::shared_ptr<Array>> arrays;
  DeviceChoice place = choice;
  for (const auto& [name, type] : source.types_of(Kind::constant)) {
    if (weights.is_none() || !nb::bool_(weights.attr("__contains__")(name)))
      reject("{}: the weights lack '{}'", source.graph.name, name);
    const auto& array = arrays[name] = array_of(weights[name.c_str()]);
    if (!place && array->device() != nullptr) place = array->device();
  }
  const Device& device = device_of(place);
  require_usable(device);
  return without_gil([&] { return std::make_shared<Runner>(source, arrays, device, passes); });
}

GraphWithOps after_passes(GraphWithOps source, const std::vector<std::string>& passes,
                          const std::string& target) {
  const PassManager manager(*source.ops, target_of(target));
  without_gil([&] { manager.run(source.graph, passes); });
  return source;
}

void bind_graph_builder(nb::module_& module) {
  using Value = Composer::Value;
  nb::class_<Value>(module, "Value", "A value in a graph that is being built.")
      .def_ro("name", &Value::name)
      .def_ro("type", &Value::type)
      .def("__repr__",
           [](const Value& value) { return value.name + ": " + to_string(value.type); });
  nb::class_<Composer> builder(module, "GraphBuilder",
                               "Composes a graph, and checks each node as it is added.");
  builder.def(nb::init<std::string_view>(), "name"_a)
      .def(
          "call",
          [](Composer& self, std::string_view op, const nb::args& operands,
             const nb::kwargs& named) {
            const std::vector<Value> results = self.call(op, operands, named);
            return results.size() == 1 ? nb::cast(results[0]) : nb::cast(results);
          },
          nb::sig("def call(self, op: str, /, *operands: Value | float, **named: object) -> "
                  "typing.Any"),
          "Adds a node, and gives its result, or a list of several.")
      .def("finish", &Composer::finish, nb::sig("def finish(self, **outputs: Value) -> Graph"));
  for (const auto& [name, kind] :
       {std::pair{"input", Kind::input}, {"constant", Kind::constant}, {"state", Kind::state}}) {
    builder.def(
        name,
        [own = kind](Composer& self, std::string_view called,
                     const std::variant<TensorType, std::string>& type) {
          return self.input(called, type, own);
        },
        "name"_a, "type"_a);
  }
}

}  // namespace

void bind_graphs(nb::module_& module) {
  const std::vector<std::string> usual = {"default"};
  nb::class_<Runner>(module, "CompiledGraph",
                     "A graph on a device. Named sizes take their values from each call.")
      .def_prop_ro("device", &Runner::device, nb::rv_policy::reference)
      .def("__call__", &Runner::call,
           nb::sig("def __call__(self, *inputs: object, **named: object) -> typing.Any"),
           "Gives its output, or a tuple of several.");
  nb::class_<GraphWithOps>(module, "Graph", "A graph of ops. str() gives its text.")
      .def(
          "__init__",
          [](GraphWithOps* self, std::string_view text, const nb::kwargs& lets) {
            new (self) GraphWithOps(GraphWithOps::parsed(text, "<text>", lets));
          },
          nb::sig("def __init__(self, text: str, /, **lets: object) -> None"))
      .def_static(
          "load",
          [](const std::filesystem::path& path, const nb::kwargs& lets) {
            return GraphWithOps::parsed(detail::read_file(path), path.string(), lets);
          },
          nb::sig("def load(path: str | os.PathLike[str], /, **lets: object) -> Graph"))
      .def(
          "save",
          [](const GraphWithOps& self, const std::filesystem::path& path,
             const std::vector<std::string>& comments) {
            std::string text = to_text(self.graph, *self.ops);
            for (const std::string& comment : comments) {
              if (comment.find_first_of("\r\n") != comment.npos)
                reject("a comment must be one line");
              text += "# " + comment + '\n';
            }
            detail::write_file(path, {text});
          },
          "path"_a, "comments"_a = std::vector<std::string>())
      .def_prop_ro("inputs", [](const GraphWithOps& self) { return self.types_of(Kind::input); })
      .def_prop_ro("constants",
                   [](const GraphWithOps& self) { return self.types_of(Kind::constant); })
      .def_prop_ro("states", [](const GraphWithOps& self) { return self.types_of(Kind::state); })
      .def_prop_ro("outputs", [](const GraphWithOps& self) { return self.graph.outputs; })
      .def("after", after_passes, "passes"_a = usual, "target"_a = "portable",
           "The graph as those passes leave it.")
      .def("compile", compile, "weights"_a = nb::none(), "device"_a = nb::none(),
           "passes"_a = usual, "`weights` maps each const input's name to an array.")
      .def("__str__", [](const GraphWithOps& self) { return to_text(self.graph, *self.ops); });
  bind_graph_builder(module);
}

}  // namespace heddle::python
