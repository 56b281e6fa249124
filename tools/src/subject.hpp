// What a subcommand works on, with the inputs that --in, --as and --set give it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "heddle/tensor/files.hpp"
#include "options.hpp"

namespace heddle::tools {

class Subject {
 public:
  struct Input {
    TensorType type;
    CaseData data = {};
    std::optional<Element> convert_to = {};
    std::string note = {};    ///< What reading it from its file changes or assumes.
    std::string kernel = {};  ///< The size that flattened weights had.

    TensorType converted_type() const { return {convert_to.value_or(type.element), type.shape}; }
    /// A convolution's weights are quantised as [O, all the rest].
    void flatten_kernel();
  };

  virtual ~Subject() = default;

  /// For the inputs that hold indices or lengths.
  virtual Named<std::vector<double>> valid_indices() const = 0;
  /// Reads, makes and converts the inputs. Until then only their types are known. Those that would
  /// be random take their valid indices, if they have some.
  Named<HostTensor> load() const;

  std::string id;
  std::string signature;  ///< Such as `nn.linear(x: f32[1,576], w: q4_0[1536,576])`.
  Registry registry;
  Named<Input> inputs;
  Named<int64_t> sizes;

 protected:
  explicit Subject(const Options& options) : registry(registry_of(options)), seed_(options.seed) {}

  /// `kernel` names the operand that is a convolution's weights, if one is.
  void take_inputs(const std::vector<std::string>& arguments, std::string_view kernel = {});
  /// `text` is how the command line names it.
  static Input from_file(const TensorFile& file, const std::string& tensor,
                         const std::string& text);
  /// Then prints the notes that still hold.
  void take_conversions(const std::vector<std::string>& arguments);
  /// Gives a named dimension its value.
  void take_size(std::string_view argument);
  /// Fails, with the nearest name, if `option` names an operand that no `--in` gave.
  void check_given(const std::string& option, const std::string& name) const;
  void check_bounds(const Shape& shape) const;
  /// Sets the id and the signature.
  void declare(const std::string& name, const std::vector<Graph::Input>& declared);
  /// Fails unless every named dimension has a value, and a device could hold what is to be made.
  Named<TensorType> sized_types() const;

  uint64_t seed_;

 private:
  Input read_input(const std::string& text, bool is_kernel) const;
};

/// An op, or a `.hd` program.
struct OpSubject final : Subject {
  explicit OpSubject(const Options& options);

  Named<std::vector<double>> valid_indices() const override;
  /// `call`, with its constant weights in the types that the target would have them repacked to.
  OpCall call_for(const Target& target) const;

  OpEntry op;
  OpCall call;
  std::optional<Schedule> schedule;
  std::vector<std::string> constants;

 private:
  /// The size of flattened weights becomes an attribute.
  void prepare_kernel(Attributes& attributes);
  void take_golden_case(Attributes& attributes);
  void take_setting(std::string_view argument, Attributes& attributes);
};

/// A `.hd` graph. The inputs that the command line does not give are random.
struct GraphSubject final : Subject {
  explicit GraphSubject(const Options& options);

  Named<std::vector<double>> valid_indices() const override;

  /// As written, but for the types of `--as` and the constants' sizes. No pass has run.
  Graph graph;

 private:
  /// Gives the names of the inputs that it found.
  std::vector<std::string> take_weights(const std::string& path);
  /// Takes the values of the declaration's named dimensions.
  void fit_shape(const Graph::Input& declared);
};

/// A program as an op: its buffers are operands, and its parameters attributes.
OpEntry program_as_op(const Program& program);
/// The type that each buffer that the program reads is declared with, for these parameters.
Named<TensorType> declared_inputs(const Program& program, const Attributes& attributes);

}  // namespace heddle::tools
