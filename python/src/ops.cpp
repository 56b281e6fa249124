// The registry, and calling its ops.
#include <algorithm>
#include <unordered_map>

#include "call.hpp"
#include "heddle/codegen/codegen.hpp"
#include "heddle/graph/compiled_op.hpp"
#include "heddle/graph/detail/repack.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/registry/op_library.hpp"

namespace heddle::python {
namespace {

class Op {
 public:
  Op(std::shared_ptr<const Registry> registry, std::string_view id)
      : registry_(std::move(registry)), entry_(registry_->find(id)) {}

  const OpEntry& entry() const { return entry_; }

  nb::object call(const nb::args& positional, const nb::kwargs& named) {
    DeviceChoice choice;
    Settings settings;
    std::vector<nb::handle> operands(positional.begin(), positional.end());
    if (operands.size() > entry_.inputs.size())
      reject("{} takes {} operands, not {}. Attributes go by name", entry_.id, entry_.inputs.size(),
             operands.size());
    operands.resize(entry_.inputs.size());
    for (const auto [key, value] : named) {
      const auto name = nb::cast<std::string_view>(key);
      const auto spec = std::ranges::find(entry_.inputs, name, &OperandSpec::name);
      if (name == "device") {
        if (!nb::try_cast(value, choice)) choice = nb::str(value).c_str();
      } else if (spec == entry_.inputs.end() || is_attribute(name, value)) {
        settings.take(name, value);
      } else if (std::exchange(operands[spec - entry_.inputs.begin()], value).is_valid()) {
        reject("{}: '{}' is given twice", entry_.id, name);
      }
    }
    Call call(entry_.id);
    for (size_t i = 0; i < operands.size(); ++i) {
      const std::string& name = entry_.inputs[i].name;
      if (operands[i].is_valid() && !operands[i].is_none())
        call.add(name, operands[i], std::ranges::count(entry_.outputs, name) != 0);
    }
    const Device& device = call.settle(choice);
    return call.run(device, compiled(device, call, settings)->launcher);
  }

  std::vector<TensorType> infer(const Named<TensorType>& types, const nb::dict& attributes) const {
    return entry_.resolve(types, attributes_of(attributes), registry_->formats).outputs;
  }

  std::string source(const std::string& target_name, const nb::kwargs& named) const {
    Named<TensorType> types;
    Settings settings;
    for (const auto [key, value] : named) {
      const std::string name = nb::str(key).c_str();
      if (std::ranges::count(entry_.inputs, name, &OperandSpec::name) == 0) {
        settings.take(name, value);
      } else {
        types[name] = parse_type(nb::str(value).c_str(), registry_->formats);
      }
    }
    const Target target = target_of(target_name);
    return without_gil([&] {
      const OpCall call = entry_.resolve(types, settings.attributes, registry_->formats);
      std::string text;
      for (const Program& program : build_programs(entry_, call, target, settings.schedule))
        text += to_source(legalise(program, target));
      return text;
    });
  }

 private:
  struct Settings {
    void take(std::string_view name, nb::handle value) {
      if (name != "schedule") return set_attribute(attributes, name, value);
      if (!value.is_none()) schedule = parse_schedule(nb::str(value).c_str());
    }

    Attributes attributes;
    std::optional<Schedule> schedule;
  };
  struct Compiled {
    CompiledOp op;
    Launcher launcher = {};
    Loan loan = {};
  };

  /// Some, such as a temperature, may be either.
  bool is_attribute(std::string_view name, nb::handle value) const {
    return std::ranges::count(entry_.attributes, name, &AttributeSpec::name) != 0 &&
           (nb::isinstance<nb::int_>(value) || nb::isinstance<nb::float_>(value) ||
            nb::isinstance<nb::str>(value));
  }

  /// A host tensor never changes, so as weights it is repacked once.
  bool may_repack(const Call::Operand& operand) const {
    return operand.own != nullptr && operand.device() == nullptr &&
           detail::is_linear_weight(entry_, operand.name);
  }

  std::string key_of(const Device& device, const Call& call, const Settings& settings) const {
    std::string key = device.info().id;
    const auto add = [&](std::string_view text) { key.append(text).push_back('\0'); };
    for (const Call::Operand& operand : call.operands()) {
      add(may_repack(operand) ? "!" : "?");
      add(operand.name);
      add(to_string(operand.type().element));
      for (const Dim& dim : operand.type().shape) add(std::to_string(dim.size));
    }
    add(settings.schedule ? "@" + to_string(*settings.schedule) : "@");
    for (const auto& [name, text] : settings.attributes.all()) {
      add(name);
      add(text);
    }
    return key;
  }

  std::shared_ptr<Compiled> compiled(const Device& device, const Call& call,
                                     const Settings& settings) {
    constexpr size_t kMostKept = 4096;
    std::string key = key_of(device, call, settings);
    if (const auto found = cache_.find(key); found != cache_.end()) return found->second;
    auto made = without_gil([&] { return compile(device, call, settings); });
    // What has run on another library's stream may be in a captured graph.
    if (cache_.size() % kMostKept == kMostKept - 1)
      std::erase_if(cache_, [](const auto& entry) { return !entry.second->loan.was_lent(); });
    return cache_[std::move(key)] = made;
  }

  std::shared_ptr<Compiled> compile(const Device& device, const Call& call,
                                    const Settings& settings) const {
    Named<TensorType> types;
    for (const Call::Operand& operand : call.operands()) types[operand.name] = operand.type();
    const OpCall stored = entry_.resolve(types, settings.attributes, registry_->formats);
    Named<Element> repacked;
    for (const Call::Operand& operand : call.operands()) {
      if (may_repack(operand))
        types[operand.name].element = repacked[operand.name] =
            detail::repacked_operand(entry_, stored, operand.name, device.target());
    }
    const OpCall resolved = entry_.resolve(types, settings.attributes, registry_->formats);
    const std::shared_ptr<Compiled> made(
        new Compiled{{device, entry_, resolved, {settings.schedule, ScratchOwner::caller}}});
    Launcher& launcher = made->launcher = {.repacked = repacked, .loan = &made->loan};
    for (const std::string& name : entry_.outputs_for(resolved.attributes))
      launcher.outputs.push_back(
          {name, resolved.outputs[launcher.outputs.size()], types.contains(name) ? name : ""});

    const auto in_order = [&launcher](const Named<Tensor>& inputs, const Named<Tensor>& outputs) {
      std::vector<Tensor> all;
      for (const Launcher::Output& output : launcher.outputs)
        all.push_back((output.operand.empty() ? outputs : inputs).at(output.name));
      return all;
    };
    const CompiledOp& op = made->op;
    launcher.scratch_bytes = [&op, in_order, usual = op.max_scratch_bytes()](const auto& inputs,
                                                                             const auto& outputs) {
      return usual && is_usual(inputs) ? *usual
                                       : op.scratch_bytes(inputs, in_order(inputs, outputs));
    };
    launcher.bind = [&op, in_order](const auto& inputs, auto& outputs, const Buffer& scratch) {
      return op.bind(inputs, in_order(inputs, outputs), scratch).commands;
    };
    return made;
  }

  static bool is_usual(const Named<Tensor>& tensors) {
    return std::ranges::all_of(tensors, [](const auto& named) {
      return std::ranges::all_of(named.second.planes(), [](const Tensor::PlaneView& plane) {
        return plane.view.is_contiguous() && plane.buffer.offset() % 16 == 0;
      });
    });
  }

  std::shared_ptr<const Registry> registry_;
  const OpEntry& entry_;
  std::unordered_map<std::string, std::shared_ptr<Compiled>> cache_;
};

/// It is never destroyed, as it holds Python's functions and devices' kernels.
struct Catalogue {
  static Catalogue& the() {
    static auto& catalogue = *new Catalogue;
    return catalogue;
  }

  /// It changes nothing if it fails.
  void change(Registry natives, Named<OpEntry> pythons) {
    Registry all = natives;
    for (const auto& [id, op] : pythons) all.add(op);
    native = std::move(natives);
    python = std::move(pythons);
    current = std::make_shared<const Registry>(std::move(all));
  }

  Registry native = builtin_ops();
  Named<OpEntry> python;
  std::shared_ptr<const Registry> current = std::make_shared<const Registry>(native);
  Named<std::shared_ptr<Op>> found;
};

std::shared_ptr<Op> find_op(std::string_view id) {
  Catalogue& catalogue = Catalogue::the();
  if (const auto known = catalogue.found.find(id); known != catalogue.found.end())
    return known->second;
  const auto op = std::make_shared<Op>(catalogue.current, id);
  return catalogue.found[std::string(id)] = op;
}

void load_library(const std::filesystem::path& path) {
  Catalogue& catalogue = Catalogue::the();
  Registry natives = catalogue.native;
  load_op_library(natives, path);
  catalogue.change(natives, catalogue.python);
  // Those hold the formats of their time.
  catalogue.found.clear();
}

template <class Spec>
auto names_of(std::vector<Spec> OpEntry::* specs, bool (*is_wanted)(const Spec&)) {
  return [=](const Op& op) {
    std::vector<std::string> names;
    for (const Spec& spec : op.entry().*specs) {
      if (is_wanted(spec)) names.push_back(spec.name);
    }
    return names;
  };
}

}  // namespace

std::shared_ptr<const Registry> current_registry() { return Catalogue::the().current; }

void register_op(OpEntry op) {
  Catalogue& catalogue = Catalogue::the();
  const std::string id = op.id;
  Named<OpEntry> pythons = catalogue.python;
  pythons[id] = std::move(op);
  catalogue.change(catalogue.native, pythons);
  catalogue.found.erase(id);
}

void bind_ops(nb::module_& module) {
  nb::class_<Op>(module, "Op", "A registered op. `heddle ops ID` describes it.")
      .def_prop_ro("id", [](const Op& op) { return op.entry().id; })
      .def_prop_ro("summary", [](const Op& op) { return op.entry().summary; })
      .def_prop_ro("operands", names_of<OperandSpec>(&OpEntry::inputs, [](auto&) { return true; }))
      .def_prop_ro(
          "optional_operands",
          names_of<OperandSpec>(&OpEntry::inputs,
                                [](auto& it) { return it.optional || !it.replaced_by.empty(); }))
      .def_prop_ro("attributes",
                   names_of<AttributeSpec>(&OpEntry::attributes, [](auto&) { return true; }))
      .def_prop_ro(
          "outputs", [](const Op& op) { return op.entry().outputs; },
          "One that has an operand's name updates that.")
      .def_prop_ro("optional_outputs", [](const Op& op) { return op.entry().optional_outputs; })
      .def("__call__", &Op::call,
           nb::sig("def __call__(self, *operands: object, **named: object) -> typing.Any"),
           "Operands go by position or name. Attributes, `device` and `schedule` go by name.")
      .def("infer", &Op::infer, "operands"_a, "attributes"_a = nb::dict(),
           "The types of its outputs.",
           nb::sig("def infer(self, operands: collections.abc.Mapping[str, Type], attributes: "
                   "dict[str, typing.Any] = {}) -> list[Type]"))
      .def("source", &Op::source,
           nb::sig("def source(self, target: str, /, **named: object) -> str"),
           "Its CUDA C or GLSL, for the operands' types and the attributes, which go by name.")
      .def("__repr__", [](const Op& op) {
        return fmt::format("<heddle op {}: {}>", op.entry().id, op.entry().summary);
      });
  module.def("op", find_op, "id"_a, "The op of that id, such as nn.linear.");
  module.def("has_ops_from", [](std::string_view prefix) {
    const Named<OpEntry>& ops = Catalogue::the().current->ops();
    const auto first = ops.lower_bound(prefix);
    return first != ops.end() && first->first.starts_with(prefix);
  });
  module.def("op_ids", [] {
    std::vector<std::string> ids;
    for (const auto& [id, op] : current_registry()->ops()) ids.push_back(id);
    return ids;
  });
  module.def("load_library", load_library, "path"_a, "Adds the ops and formats of an op library.");
}

}  // namespace heddle::python
