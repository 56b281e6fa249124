// The ranges that the pass `quantize:mode=static` takes its scales from. See docs/quantisation.md.
#pragma once

#include <filesystem>
#include <vector>

#include "heddle/graph/compiled_graph.hpp"

namespace heddle {

/// The least and the greatest of a value's finite numbers, widened to hold 0.
struct ValueRange {
  float min = 0, max = 0;

  friend bool operator==(const ValueRange&, const ValueRange&) = default;
};

/// By the value's name.
using Calibration = Named<ValueRange>;

/// Runs the graph on each sample of its plain and `state` inputs, and gives the range of each
/// activation that the pass may quantise. `constants` must be of the same device.
Calibration calibrate(const Device& device, const Constants& constants, const Registry& registry,
                      Graph graph, const std::vector<Named<Tensor>>& samples);

/// Fails if the file is damaged, or of a later version.
Calibration read_calibration(const std::filesystem::path& path);
/// Widens the file's ranges to hold these, and gives all that it then holds. The file need not
/// exist. If this fails, it is as it was.
Calibration add_calibration(const std::filesystem::path& path, const Calibration& more);

}  // namespace heddle
