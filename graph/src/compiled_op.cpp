#include "heddle/graph/compiled_op.hpp"

#include <algorithm>
#include <mutex>

#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "operands.hpp"
#include "size_classes.hpp"

namespace heddle {
namespace {

using namespace detail;

/// The bytes from a plane's first element to its last.
Buffer spanned_by(const Tensor::PlaneView& plane) {
  const View& view = plane.view;
  const uint64_t size = size_of(view.type);
  return view.count() == 0 ? Buffer() : plane.buffer.view(view.offset * size, view.extent() * size);
}

/// What one call's tensors give its kernels.
struct Arguments {
  Named<int64_t> values;  ///< Named dimensions and strides.
  Named<Buffer> buffers;
  Layouts layouts;

  /// Checks a tensor against its declared type, and takes the values of that type's names.
  void add(const std::string& operand, const TensorType& declared, const Tensor& tensor) {
    const TensorType& given = tensor.type();
    bool fits = given.element == declared.element && given.rank() == declared.rank();
    for (size_t axis = 0; fits && axis < given.rank(); ++axis) {
      const Dim& dim = declared.shape[axis];
      const int64_t size = given.shape[axis].size;
      fits = dim.is_named() ? size <= dim.bound : size == dim.size;
      if (fits && dim.is_named() && values.try_emplace(dim.name, size).first->second != size) {
        reject("'{}' is {}, but '{}' in its {} is {} elsewhere", operand, to_string(given),
               dim.name, to_string(declared), values.at(dim.name));
      }
    }
    if (!fits)
      reject("'{}' is {}, and was compiled as {}", operand, to_string(given), to_string(declared));

    const std::vector<Plane> planes = planes_of(given.element);
    for (size_t i = 0; i < planes.size(); ++i)
      add_plane(operand + planes[i].suffix, tensor.planes()[i]);
  }

  void add_plane(const std::string& name, const Tensor::PlaneView& plane) {
    const View& view = plane.view;
    const uint64_t bytes = (buffers[name] = spanned_by(plane)).size();
    if (bytes > UINT32_MAX)
      fail(ErrorKind::unsupported, "'{}' spans {} bytes, and an operand spans less than 4 GiB",
           name, bytes);
    if (const PlaneLayout layout = PlaneLayout::of(plane); layout != PlaneLayout{})
      layouts[name] = layout;
    for (size_t axis = 0; axis < view.shape.size(); ++axis)
      values[stride_param(name, axis)] = effective_stride(view, axis);
  }
};

std::vector<uint32_t> params_for(const Program& program, const Named<int64_t>& values) {
  std::vector<uint32_t> params;
  for (const Param& param : program.params) {
    const auto found = values.find(param.name);
    if (found == values.end())
      reject("parameter '{}' of '{}' is not a named dimension of any operand", param.name,
             program.name);
    params.push_back(uint32_t(found->second));
  }
  return params;
}

std::vector<Dim> named_dims(const OpCall& call) {
  std::vector<TensorType> types = call.outputs;
  for (const auto& input : call.inputs) types.push_back(input.second);
  std::vector<Dim> dims;
  for (const TensorType& type : types) {
    for (const Dim& dim : type.shape) {
      if (dim.is_named() && std::ranges::count(dims, dim) == 0) dims.push_back(dim);
    }
  }
  return dims;
}

/// Views with gaps may interleave without sharing an element, so only dense ones are compared.
bool share_elements(const Tensor& a, const Tensor& b) {
  const auto dense = [](const Tensor::PlaneView& plane) {
    return plane.view.is_contiguous() ? spanned_by(plane) : Buffer();
  };
  return std::ranges::any_of(a.planes(), [&](const auto& x) {
    return std::ranges::any_of(b.planes(),
                               [&](const auto& y) { return dense(x).overlaps(dense(y)); });
  });
}

void check_output(const std::string& name, const Tensor& output, const TensorType& type,
                  const Named<Tensor>& inputs) {
  if (output.type() != type)
    reject("output '{}' is {}, and must be {}", name, to_string(output.type()), to_string(type));
  for (const Tensor::PlaneView& plane : output.planes()) {
    if (plane.view.extent() < plane.view.count())
      reject("the rows of output '{}' overlap each other", name);
  }
  for (const auto& [other, input] : inputs) {
    if (other != name && share_elements(output, input))
      reject("output '{}' overlaps input '{}'", name, other);
  }
}

Tensor joined(const OpEntry& op, const TensorType& type, const Named<Tensor>& inputs) {
  std::vector<Tensor> parts;
  for (const OperandSpec& input : op.inputs) {
    if (inputs.contains(input.name)) parts.push_back(inputs.at(input.name));
  }
  return Tensor::assemble(type, parts);
}

}  // namespace

struct CompiledOp::State {
  State(Device on, OpEntry entry, OpCall declared, std::optional<Schedule> wanted)
      : device(std::move(on)),
        op(std::move(entry)),
        call(std::move(declared)),
        forced(std::move(wanted)) {}

  struct Variant {
    Schedule schedule;
    std::vector<Kernel> kernels;
  };

  const Variant& variant_for(const Named<int64_t>& sizes, const Layouts& layouts) {
    const OpCall planned = plan_for(call, sizes);
    const Schedule schedule = choose_schedule(op, planned, device.target(), forced);
    const std::pair key(to_string(schedule), layouts);
    if (const auto found = variants.find(key); found != variants.end()) return found->second;
    Variant variant{schedule};
    for (const Program& program : build(op, planned, device.target(), schedule, layouts))
      variant.kernels.push_back(device.compile(program));
    return variants.emplace(key, std::move(variant)).first->second;
  }

  bool is_operand(const std::string& buffer) const {
    const auto has_plane = [&](const std::string& operand, const TensorType& type) {
      return std::ranges::any_of(planes_of(type.element), [&](const Plane& plane) {
        return operand + plane.suffix == buffer;
      });
    };
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      if (has_plane(op.outputs[i], call.outputs[i])) return true;
    }
    return std::ranges::any_of(
        call.inputs, [&](const auto& input) { return has_plane(input.first, input.second); });
  }

  /// Grows the scratch buffers to what the variant needs at these sizes, and gives that need.
  uint64_t reserve_scratch(const Variant& variant, const Named<int64_t>& values) {
    Named<uint64_t> needs;
    for (const Kernel& kernel : variant.kernels) {
      const LaunchValues counts(kernel.program(), params_for(kernel.program(), values));
      for (const BufferDecl& buffer : kernel.program().buffers) {
        if (buffer.space != Space::storage || is_operand(buffer.name)) continue;
        needs[buffer.name] =
            std::max(needs[buffer.name], uint64_t{counts[buffer.count]} * size_of(buffer.type));
      }
    }
    uint64_t total = 0;
    for (const auto& [name, bytes] : needs) {
      if (bytes > device.target().max_buffer_bytes) {
        fail(ErrorKind::unsupported,
             "{}: its scratch buffer '{}' would pass the {} bytes that one buffer holds on {}",
             op.id, name, device.target().max_buffer_bytes, device.target().name);
      }
      if (!scratch.contains(name) || scratch[name].size() < bytes)
        scratch[name] = device.allocate(bytes);
      total += bytes;
    }
    return total;
  }

  /// Compiles every combination of the bounded names' size classes, with scratch for its largest.
  void prepare(std::span<const Dim> dims, Named<int64_t>& sizes) {
    if (dims.empty()) {
      reserve_scratch(variant_for(sizes, {}), sizes);
      return;
    }
    for (const int64_t limit : kSizeClasses) {
      const bool last = limit >= dims[0].bound || limit == kSizeClasses.back();
      sizes[dims[0].name] = last ? dims[0].bound : limit;
      prepare(dims.subspan(1), sizes);
      if (last) break;
    }
  }

  /// Checks the inputs as inference would have, had it known the names' values.
  std::vector<TensorType> output_types(const Named<Tensor>& inputs) const {
    Named<TensorType> types;
    for (const auto& [name, tensor] : inputs) types.emplace(name, tensor.type());
    const OpCall concrete = op.resolve(types, call.attributes, call.formats);
    check_addressable(op, concrete);
    return concrete.outputs;
  }

  /// Also allocates the outputs, if none are given.
  Arguments gather(const Named<Tensor>& inputs, const std::vector<TensorType>& types,
                   std::vector<Tensor>& outputs) const try {
    Arguments arguments;
    for (const auto& input : call.inputs) {
      if (!inputs.contains(input.first))
        reject("it was compiled with '{}', which is not given", input.first);
    }
    for (const auto& [name, tensor] : inputs) {
      if (!call.has(name)) reject("it was compiled without '{}'", name);
      arguments.add(name, call.input(name), tensor);
    }
    if (op.joins_inputs && outputs.empty()) {
      outputs.push_back(joined(op, types[0], inputs));
      return arguments;
    }
    if (!outputs.empty() && outputs.size() != types.size())
      reject("it has {} outputs, not {}", types.size(), outputs.size());
    for (size_t i = 0; i < types.size(); ++i) {
      const std::string& name = op.outputs[i];
      const bool in_place = inputs.contains(name);
      if (i == outputs.size())
        outputs.push_back(in_place ? inputs.at(name) : Tensor::allocate(device, types[i]));
      if (in_place) outputs[i] = inputs.at(name);
      check_output(name, outputs[i], types[i], inputs);
      arguments.add(name, call.outputs[i], outputs[i]);
    }
    return arguments;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", op.id, error.what());
  }

  Device device;
  OpEntry op;
  OpCall call;
  std::optional<Schedule> forced;
  std::mutex mutex;
  std::map<std::pair<std::string, Layouts>, Variant> variants;
  Named<Buffer> scratch;
  Buffer nothing = device.allocate(0);  ///< Stands for every empty plane.
};

CompiledOp::CompiledOp(const Device& device, const OpEntry& op, const OpCall& call,
                       const std::optional<Schedule>& schedule)
    : state_(std::make_shared<State>(device, op, call, schedule)) {
  const std::vector<Dim> dims = named_dims(call);
  Named<int64_t> sizes;
  if (!op.joins_inputs &&
      std::ranges::all_of(dims, [](const Dim& dim) { return dim.bound < kMaxDim; }))
    state_->prepare(dims, sizes);
}

const OpCall& CompiledOp::call() const { return state_->call; }

BoundOp CompiledOp::bind(const Named<Tensor>& inputs, std::vector<Tensor> outputs) const {
  State& state = *state_;
  const bool joins = state.op.joins_inputs && outputs.empty();
  const Arguments arguments = state.gather(inputs, state.output_types(inputs), outputs);
  if (joins) return {{}, std::move(outputs)};
  const std::scoped_lock lock(state.mutex);
  const State::Variant& variant = state.variant_for(arguments.values, arguments.layouts);
  BoundOp bound{{}, std::move(outputs), variant.schedule};
  const auto is_empty = [](const Tensor& tensor) {
    return std::ranges::all_of(tensor.planes(),
                               [](const auto& plane) { return plane.view.count() == 0; });
  };
  if (std::ranges::all_of(bound.outputs, is_empty)) return bound;

  bound.scratch_bytes = state.reserve_scratch(variant, arguments.values);
  for (const Kernel& kernel : variant.kernels) {
    std::vector<Buffer> buffers;
    for (const BufferDecl& declared : kernel.program().buffers) {
      if (declared.space != Space::storage) continue;
      const Buffer& buffer =
          (arguments.buffers.contains(declared.name) ? arguments.buffers : state.scratch)
              .at(declared.name);
      buffers.push_back(buffer.size() == 0 ? state.nothing : buffer);
    }
    const std::vector<uint32_t> params = params_for(kernel.program(), arguments.values);
    bound.commands.launch(kernel, buffers, {params.begin(), params.end()});
  }
  return bound;
}

std::vector<Tensor> CompiledOp::operator()(const Named<Tensor>& inputs) const {
  BoundOp bound = bind(inputs);
  state_->device.submit(bound.commands);
  return std::move(bound.outputs);
}

}  // namespace heddle
