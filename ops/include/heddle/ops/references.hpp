// What host references are made of, with the error bounds of the kernels in this folder.
#pragma once

#include "heddle/registry/picks.hpp"
#include "heddle/registry/terms.hpp"

namespace heddle {

/// Each operand's values, decoded.
Named<std::vector<double>> values_of(const Named<HostTensor>& inputs);
/// Where element `index` of `to` comes from in `from`, which broadcasts to it.
int64_t broadcast_index(const Shape& from, const Shape& to, int64_t index);
/// For each row along an axis of the shape, the row-major places of its values.
std::vector<std::vector<int64_t>> rows_along(const Shape& shape, size_t axis);
/// The reference of an op whose result holds the values of `x`, in their order.
std::vector<Expected> unchanged(const OpCall& call, const Named<HostTensor>& inputs);

/// The counterpart of `activate`.
Estimate activate_on_host(std::string_view activation, Estimate x);

/// The error of an operand's values as terms of a sum. A format's are a product and perhaps an
/// offset, which a device may fuse with the sum or add in another order.
double term_error(const Element& element, std::span<const double> values);
/// Terms added in any order in f32.
Estimate sum_on_host(std::span<const Estimate> terms);

/// The sums of a product of two operands, bounded for the units that may make them.
class HostProduct {
 public:
  HostProduct(const OpCall& call, std::string_view a, std::string_view b);

  Estimate operator()(std::span<const double> a, std::span<const double> b) const;

 private:
  Scalar activations_;
  Precision precision_;
  bool on_fp8_units_;
};

struct HostSoftmax {
  std::vector<Estimate> shares;  ///< With the errors that are each one's own.
  double rescaling = 0;          ///< The relative error that neighbouring shares have in common.
  double normalising = 0;        ///< And that all of them have.

  /// With all of its errors.
  Estimate share(size_t i) const;
};

/// Softmax on the host, bounded for a kernel that may take the logits in any order and pieces.
HostSoftmax softmax_on_host(std::span<const Estimate> logits);

/// The excerpt of an op that works on whole rows of `x`, along its attribute `axis` or else the
/// last. Its other operands are needed whole.
Excerpt excerpt_of_rows(const ExcerptRequest& request);
/// The indices of whole runs of `length`, such as heads.
std::vector<int64_t> indices_of_runs(std::span<const int64_t> runs, int64_t length);
/// Each index over `divisor`.
std::vector<int64_t> divided(std::vector<int64_t> indices, int64_t divisor);
HostTensor index_tensor(Shape shape, std::span<const int64_t> indices);
/// The rows of a table that the picks of an operand name, and those picks as indices into them.
std::pair<std::vector<int64_t>, HostTensor> renumbered(const ExcerptRequest& request,
                                                       std::string_view operand, const Picks& picks,
                                                       const Dim& rows);

}  // namespace heddle
