// Proves one run of a graph against the host references of its ops.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "heddle/graph/graph.hpp"
#include "heddle/runtime/device.hpp"

namespace heddle {

struct GraphCheck {
  std::string value;    ///< The first that differs, if one does.
  std::string failure;  ///< Its node, the place, and the expected and actual numbers.
  size_t compared = 0;  ///< Values that the device stored.
  double max_error = 0;
  double bound_used = 0;  ///< The largest share of its bound that any error took.

  std::string inconclusive;  ///< Why it could not have failed, if so.

  // Where passing says less.
  std::vector<std::string> sampled;     ///< Values too large to compare whole.
  std::vector<std::string> indistinct;  ///< Values whose bound is wider than most of their numbers.
  std::vector<std::string> unreferenced;  ///< Values for which the reference device stood in.

  bool passed() const { return failure.empty() && inconclusive.empty(); }
};

/// Runs the passes and the graph, on inputs of every kind, and follows its nodes on the host. Each
/// value that the device stores is compared, and then taken as it is, so errors do not pile up. The
/// error of a value that is not stored is carried on, as an estimate.
///
/// The host follows the graph as it is after the last pass that does not keep the results.
GraphCheck check_graph(const Device& device, const Registry& registry, const Graph& graph,
                       const Named<HostTensor>& inputs,
                       const std::vector<std::string>& passes = {"default"});

/// The same for passes that have already run, such as your own: the host follows `meaning`, and
/// the device runs `rewritten` as it stands. A name must mean the same value in both.
GraphCheck check_graph(const Device& device, const Registry& registry, const Graph& meaning,
                       const Graph& rewritten, const Named<HostTensor>& inputs);

}  // namespace heddle
