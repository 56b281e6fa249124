// Ops whose kernel and reference are Python's functions, and proving ops.
#include <algorithm>
#include <set>
#include <sstream>

#include "arrays.hpp"
#include "heddle/conformance/detail/expectation.hpp"
#include "heddle/support/parallel.hpp"
#include "signature.hpp"
#include "tracing.hpp"

namespace heddle::python {
namespace {

using Texts = Named<std::string>;
using Doubles = nb::ndarray<const double, nb::c_contig, nb::device::cpu>;
/// Held so, it may be copied and dropped without the GIL.
using Function = std::shared_ptr<const nb::callable>;

Function held(const nb::callable& function) {
  return {new nb::callable(function), [](const nb::callable* self) {
            const nb::gil_scoped_acquire gil;
            delete self;
          }};
}

Program build_in_python(const OpEntry& op, const Function& kernel, const BuildContext& context) {
  const auto builder = std::make_shared<SharedBuilder>(op.id, context.target);
  const auto unwritten =
      std::make_shared<std::set<std::string>>(op.outputs.begin(), op.outputs.end());
  call_python([&] {
    nb::dict operands;
    for (const OperandSpec& input : op.inputs)
      operands[input.name.c_str()] = Held<Source>{context.source(*builder, input.name), builder};
    for (const std::string& output : op.outputs) {
      const Sink sink = context.sink(*builder, output);
      const auto store = [sink, output, unwritten](const Coords& at, std::span<const Expr> values) {
        unwritten->erase(output);
        sink.store(at, values);
      };
      operands[output.c_str()] = Held<Sink>{{*builder, sink.shape(), store}, builder};
    }
    (*kernel)(builder, operands, context.call.attributes.all());
  });
  if (builder->was_left || !builder->innermost.expired())
    reject("a block of the kernel was left by break or return, and must be run to its end");
  if (builder->blocks_not_run != 0)
    reject("a block of the kernel was made, but not run by `with` or `for`");
  if (!unwritten->empty())
    reject("the kernel stores nothing to its output '{}'", *unwritten->begin());
  return builder->finish();
}

Expected expected_of(nb::handle result, const TensorType& type) {
  const auto [values, errors] = nb::cast<std::pair<Doubles, std::optional<Doubles>>>(result);
  const Shape shape(values.shape_ptr(), values.shape_ptr() + values.ndim());
  if (shape != type.shape)
    reject("the reference gave the shape {} for an output of {}", to_string(shape),
           to_string(type));
  const std::span all(values.data(), values.size());
  if (!errors) return detail::loosely(all, type.element.scalar());
  Expected expected;
  for (size_t i = 0; i < all.size(); ++i) expected.values.emplace_back(all[i], errors->data()[i]);
  return expected;
}

std::vector<Expected> reference_in_python(const Function& reference, const OpCall& call,
                                          const Named<HostTensor>& inputs) {
  std::vector<Expected> outputs;
  call_python([&] {
    Named<std::shared_ptr<Array>> arrays;
    for (const auto& [name, host] : inputs) arrays[name] = std::make_shared<Array>(host);
    const nb::object results = (*reference)(arrays, call.attributes.all());
    if (nb::len(results) != call.outputs.size())
      reject("the reference gave {} outputs, not {}", nb::len(results), call.outputs.size());
    for (const TensorType& type : call.outputs)
      outputs.push_back(expected_of(results[outputs.size()], type));
  });
  return outputs;
}

/// Each key is an input's, an output's for its golden values, an attribute's or a named size's.
Case case_of(const OpEntry& op, const std::string& name, const nb::dict& given) {
  Case made{name};
  const auto host_of = [](nb::handle array) { return array_of(array)->to_host(); };
  for (const auto [key, value] : given) {
    const std::string called = nb::str(key).c_str();
    if (std::ranges::count(op.inputs, called, &OperandSpec::name) != 0) {
      if (nb::isinstance<nb::str>(value)) {
        made.inputs.push_back({called, nb::str(value).c_str()});
        continue;
      }
      const HostTensor host = host_of(value);
      made.inputs.push_back({called, to_string(host.type()),
                             [host](const TensorType&, uint64_t) { return HostTensor(host); }});
    } else if (std::ranges::count(op.outputs, called) != 0) {
      continue;
    } else if (int64_t size = 0;
               std::ranges::count(op.attributes, called, &AttributeSpec::name) == 0 &&
               nb::try_cast(value, size)) {
      made.sizes[called] = size;
    } else {
      set_attribute(made.attributes, called, value);
    }
  }
  for (const std::string& output : op.outputs) {
    if (given.contains(output.c_str()))
      made.golden.push_back(data::values(host_of(given[output.c_str()]).values()));
  }
  if (!made.golden.empty() && made.golden.size() != op.outputs.size())
    reject("the case '{}' must give golden values for all outputs, or for none", name);
  return made;
}

void register_kernel(const std::string& id, const std::string& summary, const Patterns& inputs,
                     const Patterns& outputs, const Texts& attributes, const nb::callable& kernel,
                     const std::optional<nb::callable>& reference, const nb::dict& cases) {
  OpEntry op{.id = id,
             .category = id.substr(0, id.find('.')),
             .summary = summary,
             .outputs = {},
             .infer = inference_of(inputs, outputs)};
  for (const auto& [name, type] : inputs) op.inputs.push_back({name, type});
  for (const auto& [name, type] : outputs) {
    if (std::ranges::count(op.inputs, name, &OperandSpec::name) != 0)
      reject("'{}' is both an input and an output", name);
    op.outputs.push_back(name);
  }
  for (const auto& [name, usual] : attributes) op.attributes.push_back({name, "", usual});
  op.build = [declared = op, own = held(kernel)](const BuildContext& context) {
    return std::vector{build_in_python(declared, own, context)};
  };
  if (reference) op.reference = std::bind_front(reference_in_python, held(*reference));
  std::vector<Case> all;
  for (const auto [name, given] : cases)
    all.push_back(case_of(op, nb::str(name).c_str(), nb::cast<nb::dict>(given)));
  op.cases = [all] { return std::vector(all); };
  register_op(std::move(op));
}

ConformanceReport conform(const std::string& ops, const std::vector<std::string>& ids,
                          const std::string& cases, uint64_t seed) {
  const auto registry = current_registry();
  std::vector<Device> devices;
  for (const std::string& id : ids) require_usable(devices.emplace_back(device_named(id)));
  return without_gil([&] {
    return run_conformance(
        *registry, devices,
        {.ops = ops, .cases = cases, .seed = seed, .threads = uint32_t(detail::worker_count())});
  });
}

}  // namespace

void bind_kernels(nb::module_& module) {
  using Status = CaseResult::Status;
  nb::class_<ConformanceReport> report(module, "Report",
                                       "It is true if something passed and nothing failed.");
  report.def("__bool__", [](const ConformanceReport& self) { return bool(self); })
      .def("__repr__", [](const ConformanceReport& self) {
        std::ostringstream text;
        text << self;
        return text.str();
      });
  for (const auto& [name, status] : {std::pair{"passed", Status::passed},
                                     {"failed", Status::failed},
                                     {"skipped", Status::skipped}})
    report.def_prop_ro(name,
                       [own = status](const ConformanceReport& self) { return self.count(own); });
  module.def("register_kernel", register_kernel, "id"_a, "summary"_a, "inputs"_a, "outputs"_a,
             "attributes"_a, "kernel"_a, "reference"_a.none(), "cases"_a);
  module.def(
      "conform", conform, "ops"_a, "devices"_a = std::vector<std::string>{"reference"},
      "cases"_a = "*", "seed"_a = 0,
      "Proves the ops that match a glob. The reference device and cuda-sim also find races.");
}

}  // namespace heddle::python
