#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "commands.hpp"
#include "heddle/conformance/conformance.hpp"
#include "operands.hpp"

namespace heddle::tools {

/// An op or a `.hd` program, with the operands and settings that the command line gives it.
struct OpSubject {
  explicit OpSubject(const Options& options);

  /// For the operands that hold indices or lengths.
  Named<std::vector<double>> valid_indices() const;
  /// `call`, with its constant weights in the types that the target would have them repacked to.
  OpCall call_for(const Target& target) const;
  /// Such as `nn.linear(x: f32[1,576], w: q4_0[1536,576])`.
  std::string signature() const;

  OpEntry op;
  OpCall call;
  Operands operands;
  std::optional<Schedule> schedule;
  std::vector<std::string> constants;

 private:
  /// The size of flattened weights becomes an attribute.
  void prepare_kernel(Attributes& attributes);
  void take_golden_case(Attributes& attributes);
  void take_setting(std::string_view argument, Attributes& attributes);
};

bool is_hd_file(std::string_view subject);
Program read_program(const std::string& path);
/// A program as an op: its buffers are operands, and its parameters attributes.
OpEntry program_as_op(const Program& program);
/// The type that each buffer that the program reads is declared with, for these parameters.
Named<TensorType> declared_inputs(const Program& program, const Attributes& attributes);

std::optional<Schedule> schedule_of(const Options& options);
/// Whether any of `--in`, `--as`, `--set`, `--schedule` and `--pass` is given.
bool has_operand_options(const Options& options);
/// Whether the value of `--for` names a device, and not a target.
bool is_device_id(std::string_view name);
Target target_named(const std::string& name);

}  // namespace heddle::tools
