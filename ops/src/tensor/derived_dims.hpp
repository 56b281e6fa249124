// Dimensions that ops derive from named ones. Their names are formulas in one canonical form, such
// as `b*s*9`, so two ways to one size give one dimension, and no name that a user gives can clash.
#pragma once

#include <span>
#include <string>

#include "heddle/tensor/tensor_type.hpp"

namespace heddle::detail::inline ops {

Dim derived_dim(std::string name, double bound, int64_t multiple_of = 1);
/// The product of named dimensions and `times`, divided by `over`.
Dim product_dim(std::span<const Dim> named, int64_t times, int64_t over);
Dim sum_dim(const Dim& a, const Dim& b);
/// Its name, in brackets if that is a product.
std::string as_one_term(const Dim& dim);

}  // namespace heddle::detail::inline ops
