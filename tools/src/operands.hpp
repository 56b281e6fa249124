// What --in, --as and --set say, whatever the subject.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "heddle/registry/op.hpp"

namespace heddle::tools {

/// The two sides of an option's `NAME=VALUE`.
std::pair<std::string, std::string> split_assignment(std::string_view option,
                                                     std::string_view argument);

class Operands {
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

  explicit Operands(uint64_t seed) : seed_(seed) {}

  /// `kernel` names the operand that is a convolution's weights, if one is.
  void take_inputs(const std::vector<std::string>& arguments, std::string_view kernel = {});
  /// Then prints the notes that still hold.
  void take_conversions(const std::vector<std::string>& arguments);
  /// Gives a named dimension its value.
  void take_size(std::string_view argument);
  /// Fails, with the nearest name, if `option` names an operand that no `--in` gave.
  void check_given(const std::string& option, const std::string& name) const;
  void check_bounds(const Shape& shape) const;

  /// Fails unless every named dimension has a value, and a device could hold what is to be made.
  Named<TensorType> sized_types() const;
  uint64_t seed() const { return seed_; }

  /// Reads, makes and converts the inputs. Until then only their types are known. Those
  /// that would be random take their `indices`, if they have some.
  Named<HostTensor> load(const Named<std::vector<double>>& indices = {}) const;

  Formats formats;
  Named<Input> inputs;
  Named<int64_t> sizes;

 private:
  Input read_input(const std::string& text, bool is_kernel) const;

  uint64_t seed_;
};

}  // namespace heddle::tools
