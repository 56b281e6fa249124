#include "fusion/fusion.hpp"
#include "passes/passes.hpp"

namespace heddle::detail::inline graph {
namespace {

/// One step can open the way for another, so they repeat until none changes anything.
bool fuse(Graph& graph, PassContext& context, Fusing what) {
  const auto step = [&](bool edited) {
    if (edited) context.forget_analyses();
    return edited;
  };
  for (bool changed = false;; changed = true) {
    std::vector<std::string> notes;
    const bool folded = step(fold_into_operands(graph, context, what));
    const bool copied = step(copy_into_readers(graph, context, what, notes));
    if (step(merge_blocks(graph, context, what, notes)) || folded || copied) continue;
    for (std::string& note : notes) context.explain(std::move(note));
    return changed;
  }
}

}  // namespace

Pass fuse_dequantize_matmul_pass() {
  return {
      "fuse-dequantize-matmul",
      "Makes one kernel of decoding, the op that reads the result, and elementwise ops after it",
      [](Graph& graph, PassContext& context) { return fuse(graph, context, Fusing::decoders); }};
}

Pass fuse_elementwise_pass() {
  return {
      "fuse-elementwise", "Fuses elementwise ops and views with each other, and into other ops",
      [](Graph& graph, PassContext& context) { return fuse(graph, context, Fusing::everything); }};
}

}  // namespace heddle::detail::inline graph
