// One call of an op or a graph, on any mix of arrays.
#pragma once

#include <deque>

#include "arrays.hpp"

namespace heddle::python {

/// A compiled op or graph, as far as one call needs it.
struct Launcher {
  struct Output {
    std::string name;
    TensorType type;
    std::string operand = {};  ///< Set if it is that operand, updated or as it was.
    bool has_memory = false;   ///< As a constant has, so that it cannot be given any.
  };
  using Tensors = Named<Tensor>;

  std::vector<Output> outputs;
  /// The operands that are to be repacked, and to what.
  Named<Element> repacked;
  std::function<uint64_t(const Tensors& inputs, const Tensors& outputs)> scratch_bytes;
  /// It adds the outputs that have their own memory.
  std::function<Commands(const Tensors& inputs, Tensors& outputs, const Buffer& scratch)> bind;
  Loan* loan = nullptr;
};

class Call {
 public:
  struct Operand {
    std::string name;
    nb::object given, array, library;
    bool is_updated = false, is_number = false;
    Array* own = nullptr;
    std::optional<Borrowed> borrowed = {};
    std::optional<HostTensor> number = {};

    const TensorType& type() const;
    const Device* device() const;
  };

  /// `subject` begins its errors.
  explicit Call(std::string_view subject) : subject_(subject) {}

  /// The first array decides what kind of array the results are.
  void add(const std::string& name, nb::handle given, bool is_updated);
  const std::deque<Operand>& operands() const { return operands_; }
  /// Once all are added, gives numbers their types. The device is that of the operands that are on
  /// one, or else the choice.
  const Device& settle(const DeviceChoice& choice);

  /// Gives one array, or a tuple of several.
  nb::object run(const Device& device, const Launcher& launcher);

 private:
  struct Result;
  static void take(Operand& operand);
  void type_number(Operand& operand) const;
  const Operand* first_array() const;
  const Operand* foreign_operand() const;
  Result make_result(const Launcher::Output& output, const Operand* like) const;
  Launcher::Tensors place(const Device& device, const Launcher& launcher, bool is_lent);
  static Launcher::Tensors place(const Device& device, const std::vector<Result>& results);
  void submit(const Device& device, const Launcher& launcher, const Launcher::Tensors& inputs,
              Launcher::Tensors& outputs) const;
  static void launch_beside(const Operand& foreign, const Launcher& launcher,
                            const Launcher::Tensors& inputs, Launcher::Tensors& outputs);
  nb::object finish(const Device& device, Result& result, const Tensor& tensor) const;
  void write_back(const Device& device, const Launcher::Tensors& inputs) const;

  std::string_view subject_;
  std::deque<Operand> operands_;
};

}  // namespace heddle::python
