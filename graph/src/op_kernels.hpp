// What calling an op on its own and calling it in a graph share.
#pragma once

#include <map>
#include <memory>

#include "operands.hpp"

namespace heddle::detail::inline graph {

/// Those of its operands, and of the values that are fused between them.
std::vector<Dim> named_dims(const OpCall& call);
/// With the strides that `values` has as constants.
Layouts with_fixed_strides(Layouts layouts, const Named<int64_t>& values);
/// Checks a tensor's type against the declared one, and adds the values of that one's names.
void match(const std::string& name, const TensorType& declared, const TensorType& given,
           Named<int64_t>& sizes);
/// The bytes from a plane's first element to its last.
Buffer spanned_by(const Tensor::PlaneView& plane);
/// Views with gaps may interleave without sharing an element, so only dense ones are compared.
bool share_elements(const Tensor& a, const Tensor& b);
/// Fails unless it has this type, and shares no element with itself or an input of another name.
void check_output(const std::string& name, const Tensor& output, const TensorType& type,
                  const Named<Tensor>& inputs);

/// What one call's tensors give its kernels.
struct Arguments {
  Named<int64_t> values;  ///< Named dimensions and strides.
  Named<Buffer> buffers;
  Layouts layouts;

  void add(const std::string& operand, const TensorType& declared, const Tensor& tensor);
  /// All but the memory.
  void add_layout(const std::string& buffer, const Tensor::PlaneView& plane);
};

/// An op's kernels, for each size class and layout that is asked for. It is not thread-safe.
class OpKernels {
 public:
  OpKernels(Device device, std::shared_ptr<const OpEntry> op, OpCall call,
            std::optional<Schedule> forced = {});

  const OpEntry& op() const { return *op_; }
  const OpCall& call() const { return call_; }
  /// Whether every name has a bound.
  bool is_bounded() const;

  /// If every name has a bound, builds each size class for `compile_prepared`, and gives the most
  /// scratch that any needs.
  Named<uint64_t> prepare();
  /// Compiles all that these have built, side by side.
  static void compile_prepared(const Device& device, const std::vector<OpKernels*>& all);
  /// The bytes of each scratch buffer. This settles the schedule, so it comes before the next two.
  Named<uint64_t> scratch_needs(const Named<int64_t>& sizes, const Layouts& layouts = {});
  const Schedule& schedule(const Arguments& arguments);
  void launch(Commands& commands, const Arguments& arguments, const Named<Buffer>& scratch);
  /// With scratch memory of its own.
  Commands launch_alone(const Arguments& arguments);

 private:
  struct Variant {
    Schedule schedule;
    std::vector<Program> programs;  ///< Until they are compiled.
    std::vector<Kernel> kernels = {};
    bool needs_fixed_strides = false;  ///< Then it has no programs.
  };

  static void compile(const Device& device, const std::vector<Variant*>& variants);

  Variant& variant_for(const Named<int64_t>& sizes, const Layouts& layouts,
                       bool drops_tuning = false);
  Variant& variant_with(const Named<int64_t>& sizes, const Layouts& layouts, bool drops_tuning);
  Named<uint64_t> scratch_of(const Variant& variant, const Named<int64_t>& sizes) const;
  bool is_operand(const std::string& buffer) const;
  void prepare(size_t dim, Named<int64_t>& sizes, Named<uint64_t>& most);

  Device device_;
  std::shared_ptr<const OpEntry> op_;
  OpCall call_;
  std::optional<Schedule> forced_;
  Shape names_;
  std::map<std::pair<std::string, Layouts>, Variant> by_schedule_;
  std::map<std::pair<std::vector<int64_t>, Layouts>, Variant*> by_classes_;
};

/// Whether there is nothing to write, and so nothing to launch.
bool is_empty(const Tensor& tensor);

}  // namespace heddle::detail::inline graph
