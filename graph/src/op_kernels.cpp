#include "op_kernels.hpp"

#include <algorithm>

#include "heddle/graph/detail/tuning.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "size_classes.hpp"

namespace heddle::detail::inline graph {
namespace {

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

/// It leaves room for what legalising adds: a view's offset, and the start of a grid that is split.
bool parameters_fit(const Program& program, const Target& target) {
  size_t words = program.params.size() + 3;
  for (const BufferDecl& buffer : program.buffers) {
    if (buffer.space != Space::storage) continue;
    words +=
        (target.device_addresses ? 2 : 0) + (buffer.alignment < target.binding_alignment ? 1 : 0);
  }
  return 4 * words <= target.max_parameter_bytes;
}

bool takes_strides(const Layouts& layouts) {
  return std::ranges::any_of(layouts, [](const auto& entry) {
    return entry.second.stride_multiple != 0 && entry.second.fixed_strides.empty();
  });
}

}  // namespace

Layouts with_fixed_strides(Layouts layouts, const Named<int64_t>& values) {
  for (auto& [buffer, layout] : layouts) {
    for (size_t axis = 0; values.contains(stride_param(buffer, axis)); ++axis)
      layout.fixed_strides.push_back(values.at(stride_param(buffer, axis)));
  }
  return layouts;
}

std::vector<Dim> named_dims(const OpCall& call) {
  std::vector<TensorType> types = call.outputs;
  for (const auto& input : call.inputs) types.push_back(input.second);
  std::vector<Dim> dims;
  for (const auto& [name, dim] : call.attributes.dims) dims.push_back(dim);
  for (const TensorType& type : types) {
    for (const Dim& dim : type.shape) {
      if (dim.is_named() && std::ranges::count(dims, dim) == 0) dims.push_back(dim);
    }
  }
  return dims;
}

void match(const std::string& name, const TensorType& declared, const TensorType& given,
           Named<int64_t>& sizes) {
  bool fits = given.element == declared.element && given.rank() == declared.rank();
  for (size_t axis = 0; fits && axis < given.rank(); ++axis) {
    const Dim& dim = declared.shape[axis];
    const int64_t size = given.shape[axis].size;
    fits = dim.is_named() ? size <= dim.bound : size == dim.size;
    if (fits && dim.is_named() && sizes.try_emplace(dim.name, size).first->second != size) {
      reject("'{}' is {}, but '{}' in its {} is {} elsewhere", name, to_string(given), dim.name,
             to_string(declared), sizes.at(dim.name));
    }
  }
  if (!fits)
    reject("'{}' is {}, and was compiled as {}", name, to_string(given), to_string(declared));
}

Buffer spanned_by(const Tensor::PlaneView& plane) {
  const View& view = plane.view;
  const uint64_t size = size_of(view.type);
  return view.count() == 0 ? Buffer() : plane.buffer.view(view.offset * size, view.extent() * size);
}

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

bool is_empty(const Tensor& tensor) {
  return std::ranges::all_of(tensor.planes(),
                             [](const auto& plane) { return plane.view.count() == 0; });
}

void Arguments::add(const std::string& operand, const TensorType& declared, const Tensor& tensor) {
  match(operand, declared, tensor.type(), values);
  const std::vector<Plane> planes = planes_of(declared.element);
  for (size_t i = 0; i < planes.size(); ++i) {
    const std::string name = operand + planes[i].suffix;
    const Tensor::PlaneView& plane = tensor.planes()[i];
    const uint64_t bytes = (buffers[name] = spanned_by(plane)).size();
    if (bytes > UINT32_MAX)
      fail(ErrorKind::unsupported, "'{}' spans {} bytes, and an operand spans less than 4 GiB",
           name, bytes);
    add_layout(name, plane);
  }
}

void Arguments::add_layout(const std::string& buffer, const Tensor::PlaneView& plane) {
  if (const PlaneLayout layout = PlaneLayout::of(plane); layout != PlaneLayout{})
    layouts[buffer] = layout;
  for (size_t axis = 0; axis < plane.view.shape.size(); ++axis)
    values[stride_param(buffer, axis)] = effective_stride(plane.view, axis);
}

OpKernels::OpKernels(Device device, std::shared_ptr<const OpEntry> op, OpCall call,
                     std::optional<Schedule> forced)
    : device_(std::move(device)),
      op_(std::move(op)),
      call_(std::move(call)),
      forced_(std::move(forced)),
      names_(named_dims(call_)) {}

bool OpKernels::is_bounded() const {
  return std::ranges::all_of(names_, [](const Dim& dim) { return dim.bound < kMaxDim; });
}

void OpKernels::compile(const Device& device, const std::vector<Variant*>& variants) {
  std::vector<Program> programs;
  for (const Variant* variant : variants)
    programs.insert(programs.end(), variant->programs.begin(), variant->programs.end());
  const std::vector<Kernel> kernels = device.compile_all(programs);
  auto next = kernels.begin();
  for (Variant* variant : variants) {
    for (; !variant->programs.empty(); variant->programs.pop_back())
      variant->kernels.push_back(*next++);
  }
}

void OpKernels::compile_prepared(const Device& device, const std::vector<OpKernels*>& all) {
  std::vector<Variant*> variants;
  for (OpKernels* kernels : all) {
    for (auto& [key, variant] : kernels->by_schedule_) variants.push_back(&variant);
  }
  compile(device, variants);
}

OpKernels::Variant& OpKernels::variant_for(const Named<int64_t>& sizes, const Layouts& layouts,
                                           bool drops_tuning) {
  Variant& general = variant_with(sizes, layouts, drops_tuning);
  if (!general.needs_fixed_strides) return general;
  return variant_with(sizes, with_fixed_strides(layouts, sizes), drops_tuning);
}

OpKernels::Variant& OpKernels::variant_with(const Named<int64_t>& sizes, const Layouts& layouts,
                                            bool drops_tuning) {
  std::vector<int64_t> classes;
  for (const Dim& dim : names_) classes.push_back(size_class(dim, sizes));
  Variant*& known = by_classes_[{classes, layouts}];
  if (known != nullptr && !drops_tuning) return *known;
  const OpCall planned = plan_for(call_, sizes);
  // A winner has been proved on contiguous operands only.
  const std::optional<Schedule> wanted = forced_ || drops_tuning || !layouts.empty()
                                             ? forced_
                                             : tuned_schedule(device_, *op_, planned);
  const Schedule schedule = choose_schedule(*op_, planned, device_.target(), wanted);
  const std::pair key(to_string(schedule), layouts);
  if (!by_schedule_.contains(key)) {
    Variant made{schedule, build(*op_, planned, device_.target(), schedule, layouts)};
    const auto fits = [&](const Program& program) {
      return parameters_fit(program, device_.target());
    };
    if (takes_strides(layouts) && !std::ranges::all_of(made.programs, fits))
      made = {.schedule = schedule, .needs_fixed_strides = true};
    by_schedule_.emplace(key, std::move(made));
  }
  return *(known = &by_schedule_.at(key));
}

bool OpKernels::is_operand(const std::string& buffer) const {
  const auto has_plane = [&](const std::string& operand, const TensorType& type) {
    return std::ranges::any_of(planes_of(type.element), [&](const Plane& plane) {
      return operand + plane.suffix == buffer;
    });
  };
  for (size_t i = 0; i < op_->outputs.size(); ++i) {
    if (has_plane(op_->outputs[i], call_.outputs[i])) return true;
  }
  return std::ranges::any_of(
      call_.inputs, [&](const auto& input) { return has_plane(input.first, input.second); });
}

Named<uint64_t> OpKernels::scratch_needs(const Named<int64_t>& sizes, const Layouts& layouts) try {
  return scratch_of(variant_for(sizes, layouts), sizes);
} catch (const Error&) {
  // A winner was tried at one size of its class, and may need too much at another.
  return scratch_of(variant_for(sizes, layouts, true), sizes);
}

Named<uint64_t> OpKernels::scratch_of(const Variant& variant, const Named<int64_t>& sizes) const {
  Named<uint64_t> needs;
  const auto add = [&](const Program& program) {
    const auto is_scratch = [&](const BufferDecl& buffer) {
      return buffer.space == Space::storage && !is_operand(buffer.name);
    };
    if (std::ranges::none_of(program.buffers, is_scratch)) return;
    const LaunchValues counts(program, params_for(program, sizes));
    for (const BufferDecl& buffer : program.buffers) {
      if (!is_scratch(buffer)) continue;
      uint64_t& bytes = needs[buffer.name];
      bytes = std::max(bytes, uint64_t{counts[buffer.count]} * size_of(buffer.type));
      if (bytes > device_.target().max_buffer_bytes) {
        fail(ErrorKind::unsupported,
             "{}: its scratch buffer '{}' would pass the {} bytes that one buffer holds on {}",
             op_->id, buffer.name, device_.target().max_buffer_bytes, device_.target().name);
      }
    }
  };
  std::ranges::for_each(variant.programs, add);
  for (const Kernel& kernel : variant.kernels) add(kernel.program());
  return needs;
}

void OpKernels::prepare(size_t dim, Named<int64_t>& sizes, Named<uint64_t>& most) {
  if (dim == names_.size()) {
    for (const auto& [name, bytes] : scratch_needs(sizes)) most[name] = std::max(most[name], bytes);
    return;
  }
  for (const int64_t limit : kSizeClasses) {
    const bool last = limit >= names_[dim].bound || limit == kSizeClasses.back();
    sizes[names_[dim].name] = last ? names_[dim].bound : limit;
    prepare(dim + 1, sizes, most);
    if (last) break;
  }
}

Named<uint64_t> OpKernels::prepare() {
  Named<int64_t> sizes;
  Named<uint64_t> most;
  if (!is_bounded()) return most;
  constexpr double kMostCombinations = 1 << 18;
  double combinations = 1;
  for (const Dim& dim : names_) {
    combinations *= double(1 + std::count_if(kSizeClasses.begin(), kSizeClasses.end() - 1,
                                             [&](int64_t limit) { return limit < dim.bound; }));
  }
  if (combinations > kMostCombinations) {
    fail(ErrorKind::unsupported,
         "{}: its {} bounded dimensions are past the limit of {} combinations of size classes. "
         "Without one's bound, each is compiled when it is met",
         op_->id, names_.size(), kMostCombinations);
  }
  prepare(0, sizes, most);
  return most;
}

const Schedule& OpKernels::schedule(const Arguments& arguments) {
  return variant_for(arguments.values, arguments.layouts).schedule;
}

void OpKernels::launch(Commands& commands, const Arguments& arguments,
                       const Named<Buffer>& scratch) {
  Variant& variant = variant_for(arguments.values, arguments.layouts);
  if (!variant.programs.empty()) compile(device_, {&variant});
  for (const Kernel& kernel : variant.kernels) {
    std::vector<Buffer> buffers;
    Buffer written;
    for (const BufferDecl& declared : kernel.program().buffers) {
      if (declared.space != Space::storage) continue;
      const Buffer& buffer =
          (arguments.buffers.contains(declared.name) ? arguments.buffers : scratch)
              .at(declared.name);
      buffers.push_back(buffer);
      if (declared.access != Access::read && buffer.size() > 0) written = buffer;
    }
    // An empty plane may have no memory at all, and a kernel must be given some.
    const auto is_absent = [](const Buffer& buffer) { return buffer.size() == 0; };
    if (is_absent(written) && std::ranges::any_of(buffers, is_absent)) continue;
    std::ranges::replace_if(buffers, is_absent, written.view(0, 0));
    const std::vector<uint32_t> params = params_for(kernel.program(), arguments.values);
    commands.launch(kernel, buffers, {params.begin(), params.end()});
  }
}

Commands OpKernels::launch_alone(const Arguments& arguments) {
  Named<Buffer> scratch;
  for (const auto& [name, bytes] : scratch_needs(arguments.values, arguments.layouts))
    scratch[name] = device_.allocate(bytes);
  Commands commands;
  launch(commands, arguments, scratch);
  return commands;
}

}  // namespace heddle::detail::inline graph
