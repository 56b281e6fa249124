#include "passes/passes.hpp"

namespace heddle::detail::inline graph {

Pass dce_pass() {
  return {"dce", "Removes nodes that no output and no state depends on",
          [](Graph& graph, PassContext& context) {
            const size_t before = graph.nodes.size();
            std::unordered_set<std::string> all;
            for (const Graph::Node& node : graph.nodes) all.insert(node.results[0]);
            remove_orphans(graph, context.registry, std::move(all));
            return graph.nodes.size() != before;
          }};
}

}  // namespace heddle::detail::inline graph
