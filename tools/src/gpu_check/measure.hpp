// The parts of a device's report. None fails: what went wrong is in the result's `problem`, and
// `failed` says whether that counts against the device.
#pragma once

#include "../output.hpp"
#include "rows.hpp"
#include "timing.hpp"

namespace heddle::tools {

struct Bench {
  Device device;
  bool reduced = false;
  Clock::time_point deadline;
};

/// Each op gets a share of the time, so that a slow device still shows something of every op.
Json measure_conformance(const Bench& bench, const std::vector<OpEntry>& ops, uint32_t jobs);
Json measure_copy(const Bench& bench);
Json measure_row(const Bench& bench, const Row& row);

/// The whole document, as Markdown.
std::string render_report(const Json& document);

}  // namespace heddle::tools
