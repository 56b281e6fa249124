#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "commands.hpp"
#include "heddle/conformance/conformance.hpp"

namespace heddle::tools {

/// An op or a `.hd` program, with the operands and settings that the command line gives it.
struct Subject {
  explicit Subject(const Options& options);

  /// `call`, with its constant weights in the types that the target would have them repacked to.
  OpCall call_for(const Target& target) const;
  /// Reads, makes and converts the inputs. Until then only their types are known.
  Named<HostTensor> load_inputs() const;
  /// Such as `nn.linear(x: f32[1,576], w: q4_0[1536,576])`.
  std::string signature() const;

  OpEntry op;
  OpCall call;
  Named<int64_t> sizes;
  std::optional<Schedule> schedule;
  std::vector<std::string> constants;

 private:
  struct Input {
    TensorType type;
    CaseData data;
    std::optional<Element> convert_to;
    std::string note;         ///< What reading it from its file changes or assumes.
    std::string kernel = {};  ///< The size that flattened weights had.
  };

  /// A convolution's weights are quantised as [O, all the rest], with their size as an attribute.
  bool is_kernel(std::string_view operand) const;
  static void flatten_kernel(Input& weights);
  static void prepare_kernel(Input& weights, Attributes& attributes);
  void take_golden_case(Attributes& attributes);
  void take_input(std::string_view argument);
  void take_conversion(std::string_view argument);
  void take_setting(std::string_view argument, Attributes& attributes);

  Formats formats_;
  Named<Input> inputs_;
  uint64_t seed_;
};

bool is_program_file(std::string_view subject);
Program read_program(const std::string& path);
/// A program as an op: its buffers are operands, and its parameters attributes.
OpEntry program_as_op(const Program& program);
/// The type that each buffer that the program reads is declared with, for these parameters.
Named<TensorType> declared_inputs(const Program& program, const Attributes& attributes);

/// The two sides of an option's `NAME=VALUE`.
std::pair<std::string, std::string> split_assignment(std::string_view option,
                                                     std::string_view argument);
std::optional<Schedule> schedule_of(const Options& options);
/// Whether any of `--in`, `--as`, `--set` and `--schedule` is given.
bool has_operand_options(const Options& options);
/// Whether the value of `--for` names a device, and not a target.
bool is_device_id(std::string_view name);

}  // namespace heddle::tools
