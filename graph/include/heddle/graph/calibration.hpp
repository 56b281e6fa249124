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

/// Widens the ranges of `into` to hold those of `more`, and adds the ones that it lacks.
void merge_calibration(Calibration& into, const Calibration& more);

/// Fails if the file is damaged, or of a later version.
Calibration read_calibration(const std::filesystem::path& path);
/// Merges into the file, which need not exist, and gives all that it then holds. If this fails, the
/// file is as it was.
Calibration add_calibration(const std::filesystem::path& path, const Calibration& more);

}  // namespace heddle
