// Proves ops against their golden vectors and host references, on any device.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "heddle/graph/compiled_op.hpp"

namespace heddle {

struct Comparison {
  int64_t mismatches = 0;
  std::string first_mismatch;  ///< Its index, and the expected and actual values.
  double max_error = 0;
  /// The largest share of its bound that any error took, the output's own rounding included.
  double bound_used = 0;

  /// Values that are not zero, but whose bound is so wide that zero would pass for them.
  int64_t indistinct = 0;

  bool passed() const { return mismatches == 0; }
};

/// A value passes if converting some number within its bound gives it. NaN matches only NaN.
Comparison compare(const HostTensor& actual, const Expected& expected);

/// What the op's host reference gives. If it has none, the reference device stands in: integers
/// must then match, and floats lie within the IR's loosest bound, 2⁻¹¹ of their own size plus the
/// median size.
std::vector<Expected> expected_outputs(const OpEntry& op, const OpCall& call,
                                       const Named<HostTensor>& inputs);

/// One of a case's or a command's inputs. Its data depends on the seed and the operand's name.
HostTensor make_input(const std::string& operand, TensorType type, const CaseData& data,
                      const Named<int64_t>& sizes, uint64_t seed);

/// One case, with one schedule, on one device.
struct CaseResult {
  enum class Status : uint8_t { passed, failed, skipped };

  std::string op, name, device, schedule;
  Status status = Status::passed;
  std::string message;  ///< Why it failed or was skipped, or a note on how it was checked.
  std::string command;  ///< Repeats it.
  double seconds = 0;
};

struct ConformanceOptions {
  std::string ops = "*";             ///< A glob over op ids.
  std::string cases = "*";           ///< A glob over case names.
  std::optional<Schedule> schedule;  ///< Instead of every candidate.
  uint64_t seed = 0;
  /// The share of runs to draw by the seed. Golden vectors always run with the rule's schedule.
  double sample = 1;
  uint32_t threads = 1;
  /// Called after each run, by one thread at a time.
  std::function<void(const CaseResult& result, size_t done, size_t total)> on_result;
  /// Asked about each run that is drawn, before any starts. One that it refuses is not sampled.
  std::function<bool(const CaseResult& planned)> wanted;
};

struct ConformanceReport {
  std::vector<CaseResult> results;
  size_t not_sampled = 0;

  size_t count(CaseResult::Status status) const;
  std::string to_junit() const;
  /// Whether something passed and nothing failed, so that a test can be `CHECK(report)`.
  explicit operator bool() const;
};

/// The counts, then the first failures and skips with their reasons.
std::ostream& operator<<(std::ostream& stream, const ConformanceReport& report);

/// Runs each op × case × device × candidate schedule twice, into outputs that are poisoned
/// differently each time and guarded on all sides. Both runs must give the same bits.
///
/// A format that was added to the registry gets cases of its own, named `format NAME…`, in the
/// built-in ops that read weights.
ConformanceReport run_conformance(const Registry& registry, const std::vector<Device>& devices,
                                  const ConformanceOptions& options = {});

}  // namespace heddle
