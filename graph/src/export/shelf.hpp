// Temporaries and scratch, laid out in one buffer of the caller's.
#pragma once

#include "heddle/graph/detail/export_plan.hpp"
#include "run/pool.hpp"

namespace heddle::detail::inline graph {

class Shelf {
 public:
  static constexpr uint32_t kAlignment = 256;

  /// The need's own bytes only guide the choice of its slot.
  void add(Need need, Formula reserved);
  bool has(const std::string& name) const { return reserved_.contains(name); }
  /// Adds its buffer to the plan, unless it has no needs.
  void lay_out(ExportPlan& plan, const std::string& name, ExportPlan::Role role);

  // These come after `lay_out`.
  size_t buffer() const { return buffer_; }
  Formula start_of(const std::string& name) const { return starts_[slots_.slot_of.at(name)]; }

 private:
  std::vector<Need> needs_;
  Named<Formula> reserved_;
  Slots slots_;
  std::vector<Formula> starts_;
  size_t buffer_ = 0;
};

}  // namespace heddle::detail::inline graph
