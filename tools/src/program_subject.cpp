#include <utility>

#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "subject.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

double param_value(const Param& param, const Attributes& attributes) {
  if (!attributes.has(param.name))
    reject("the program has the parameter '{0}'. Give it a value with --set {0}=N", param.name);
  if (param.type == f32) return attributes.real(param.name);
  const int64_t value = attributes.integer(param.name);
  if (param.type == i32 ? !std::in_range<int32_t>(value)
                        : value < 0 || value > param.max || value % param.multiple_of != 0) {
    reject("parameter '{}' cannot be {}: it is {}", param.name, value,
           param.type == i32
               ? "an i32"
               : fmt::format("a multiple of {} from 0 to {}", param.multiple_of, param.max));
  }
  return double(value);
}

Named<TensorType> buffer_types(const Program& program, const Attributes& attributes,
                               Access except) {
  std::vector<uint32_t> params;
  for (const Param& param : program.params)
    params.push_back(to_bits(param.type, param_value(param, attributes)));
  const detail::LaunchValues values(program, params);
  Named<TensorType> types;
  for (const BufferDecl& buffer : program.buffers) {
    if (buffer.space == Space::storage && buffer.access != except)
      types.emplace(buffer.name, TensorType{buffer.type, {int64_t(values[buffer.count])}});
  }
  return types;
}

}  // namespace

Named<TensorType> declared_inputs(const Program& program, const Attributes& attributes) {
  return buffer_types(program, attributes, Access::write);
}

OpEntry program_as_op(const Program& program) {
  OpEntry op{.id = program.name, .outputs = {}};
  for (const Param& param : program.params) op.attributes.push_back({param.name});
  for (const BufferDecl& buffer : program.buffers) {
    if (buffer.space != Space::storage) continue;
    if (buffer.access != Access::write) op.inputs.push_back({buffer.name, to_string(buffer.type)});
    if (buffer.access != Access::read) op.outputs.push_back(buffer.name);
  }
  if (op.outputs.empty())
    reject("program '{}' has no output or inout buffer, so a run would show nothing", program.name);

  op.infer = [program, names = op.outputs](const OpCall& call) {
    for (const auto& [name, declared] : declared_inputs(program, call.attributes)) {
      const TensorType& given = call.input(name);
      if (given.element != declared.element || given.has_names() ||
          given.count() != declared.count()) {
        reject("'{}' is {}, and must have the type and the count of {}", name, to_string(given),
               to_string(declared));
      }
    }
    const Named<TensorType> written = buffer_types(program, call.attributes, Access::read);
    std::vector<TensorType> outputs;
    for (const std::string& name : names)
      outputs.push_back(call.has(name) ? call.input(name) : written.at(name));
    return outputs;
  };
  op.build = [program](const BuildContext& context) {
    Builder builder(program.name, program.workgroup);
    std::map<std::string, Memory> buffers;
    std::map<std::string, Expr> params;
    for (const BufferDecl& buffer : program.buffers) {
      if (buffer.space == Space::storage)
        buffers.emplace(buffer.name, context.planes(builder, buffer.name, buffer.access)[0].memory);
    }
    for (const Param& param : program.params)
      params.emplace(param.name, param_value(param, context.call.attributes));
    builder.inline_program(program, buffers, params);
    return std::vector{builder.finish()};
  };
  return op;
}

}  // namespace heddle::tools
