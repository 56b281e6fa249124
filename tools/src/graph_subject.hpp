#pragma once

#include <string>
#include <vector>

#include "commands.hpp"
#include "heddle/graph/graph.hpp"
#include "operands.hpp"

namespace heddle::tools {

bool is_graph_file(const std::string& subject);
Graph read_graph(const std::string& path, const Registry& registry);
/// The steps of `--pass`, or `default`.
std::vector<std::string> passes_of(const Options& options);

/// A `.hd` graph, with the inputs that the command line gives it. The rest are random.
struct GraphSubject {
  explicit GraphSubject(const Options& options);

  /// For the inputs that hold indices or lengths.
  Named<std::vector<double>> valid_indices() const;
  /// Such as `mlp(x: f32[m,576], w: q4_0[1536,576])`.
  std::string signature() const;

  Registry registry;
  /// As written, but for the types of `--as` and the constants' sizes. No pass has run.
  Graph graph;
  /// One for each input of the graph, of whatever kind.
  Operands operands;

 private:
  void take_size(const std::string& argument);
  /// Takes the values of the declaration's named dimensions.
  void fit_shape(const Graph::Input& declared);
};

}  // namespace heddle::tools
