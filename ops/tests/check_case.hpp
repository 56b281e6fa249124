#pragma once

#include "heddle/conformance/conformance.hpp"
#include "testing/support.hpp"

namespace heddle::testing {

/// Puts a case that is not registered through conformance: with every schedule on the plain
/// interpreter, and elsewhere with the rule's.
inline void check_case(const Device& device, OpEntry op, const Case& definition) {
  op.cases = [&] { return std::vector{definition}; };
  if (op.schedules && device.info().id != "reference") {
    op.schedules = [all = op.schedules](const OpCall& call, const Target& target) {
      return std::vector{all(call, target).at(0)};
    };
  }
  Registry registry;
  registry.add(op);
  for (const CaseResult& result : run_conformance(registry, {device}).results) {
    INFO(op.id << ", " << definition.name << ", " << result.schedule << ": " << result.message);
    CHECK(result.status == CaseResult::Status::passed);
  }
}

}  // namespace heddle::testing
