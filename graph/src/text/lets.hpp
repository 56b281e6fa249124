#pragma once

#include "heddle/tensor/dim.hpp"

namespace heddle::detail::inline graph {

/// The names that a graph's text gives to sizes, types and other settings.
class Lets {
 public:
  /// The value may be a sum of products of integers and earlier names.
  void define(const std::string& name, std::string_view value);

  /// What a word stands for, or else itself.
  std::string word(std::string_view text) const;
  /// A type whose element, sizes and bounds may be names of these.
  std::string type(std::string_view text) const;
  /// An attribute's value, in which `[a,b]` is the list `axb`.
  std::string attribute(std::string_view text) const;

 private:
  Named<std::string> values_;
};

}  // namespace heddle::detail::inline graph
