#include "engine.hpp"

#include <algorithm>

#include "explain.hpp"
#include "ggml-impl.h"
#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

/// Equal for graphs that do the same to the same memory.
std::string key_of(const ggml_cgraph& graph) {
  std::string key;
  append(key, graph.uid == 0);
  for (int i = 0; i < graph.n_nodes; ++i) {
    const Node& node = *graph.nodes[i];
    append(key, std::array{node.flags, ggml_node_get_use_count(&graph, i)});
    describe(node, key);
    const auto add_place = [&](const Node* tensor) {
      if (tensor != nullptr)
        append(key, std::array<const void*, 3>{tensor, &root_of(*tensor), tensor->data});
    };
    add_place(&node);
    std::ranges::for_each(node.src, add_place);
  }
  return key;
}

/// By its first source, as a linear layer's weights or as experts.
bool multiplies(const Node& node) {
  return node.op == GGML_OP_MUL_MAT_ID ||
         (node.op == GGML_OP_MUL_MAT && ggml_is_matrix(node.src[0]));
}

}  // namespace

bool is_supported(const Node& node) {
  if (!computes(node)) return true;
  // ggml asks about each node of each new graph, more than once.
  thread_local std::unordered_map<std::string, bool> known;
  std::string key;
  describe(node, key);
  for (const Node* operand : operands_of(node)) append(key, &root_of(*operand) == &root_of(node));
  if (known.size() > 4096) known.clear();
  const auto [entry, is_new] = known.try_emplace(key, false);
  if (!is_new) return entry->second;
  try {
    const CutGraph alone(node);
    translate(rules().registry, alone, alone.segments[0],
              [](const Node& tensor) { return element_of(tensor.type); });
    entry->second = true;
  } catch (const Error& error) {
    explain("{} '{}' is not supported: {}", ggml_op_desc(&node), node.name, error.what());
  }
  return entry->second;
}

/// Only a graph shows how a weight is used, so the first to multiply by it repacks it.
void Engine::prepare_weights(const CutGraph& graph) {
  std::vector<const Node*> multiplied;
  const auto take = [&](const Node& node, const Node& tensor) {
    if (!ggml_is_quantized(tensor.type) || graph.role_of(tensor) != Role::weights) return;
    const bool is_whole = tensor.view_src == nullptr && &tensor == node.src[0];
    if (is_whole && multiplies(node)) return multiplied.push_back(&tensor);
    if (is_whole && node.op == GGML_OP_GET_ROWS) return;
    Allocation::of(tensor).pin(root_of(tensor));
    if (Allocation::of(tensor).restore(root_of(tensor))) replays_.clear();
  };
  for (const Segment& segment : graph.segments) {
    for (const Node* node : segment.nodes) {
      take(*node, *node);
      for (const Node* operand : operands_of(*node)) take(*node, *operand);
    }
  }
  for (const Node* weights : multiplied) {
    if (Allocation::of(*weights).repack(*weights,
                                        std::bind_front(&GraphCompiler::copy, &compiler_)))
      replays_.clear();
  }
}

const Recording& Engine::recording_of(const ggml_cgraph& graph) {
  constexpr size_t kMostReplays = 16;
  auto known =
      graph.uid == 0 ? replays_.end() : std::ranges::find(replays_, graph.uid, &Replay::uid);
  std::string key;
  if (known == replays_.end())
    known = std::ranges::find(replays_, key = key_of(graph), &Replay::key);
  if (known != replays_.end()) {
    known->uid = graph.uid;
    replays_.splice(replays_.begin(), replays_, known);
    return known->recording;
  }
  const int64_t start = ggml_time_us();
  const DeviceStats before = device.stats();
  const uint64_t temporary = compiler_.temporary_bytes();
  const CutGraph cut(graph);
  prepare_weights(cut);
  const Commands commands = compiler_.commands_for(cut);
  const double milliseconds = double(ggml_time_us() - start) / 1000;
  explain("{} nodes are {} dispatches in {} segments, bound in {:.1f} ms", graph.n_nodes,
          commands.size(), cut.segments.size(), milliseconds);
  if (const DeviceStats now = device.stats(); now.compiles > before.compiles) {
    GGML_LOG_INFO("heddle: compiled %d kernels in %.1f s. Later runs find them in the cache\n",
                  int(now.compiles - before.compiles), milliseconds / 1000);
  }
  // They would keep the smaller temporaries alive.
  if (compiler_.temporary_bytes() != temporary) replays_.clear();
  if (replays_.size() == kMostReplays) replays_.pop_back();
  return replays_.emplace_front(Replay{graph.uid, std::move(key), device.record(commands)})
      .recording;
}

void Engine::compute(const ggml_cgraph& graph) {
  const std::scoped_lock lock(mutex_);
  last_event_ = device.submit(recording_of(graph));
}

std::optional<Event> Engine::last_event() {
  const std::scoped_lock lock(mutex_);
  return last_event_;
}

void Engine::access(const Node& tensor, uint64_t offset, uint64_t size,
                    const std::function<void(const Buffer&)>& transfer) {
  std::unique_lock lock(mutex_);
  Allocation& allocation = Allocation::of(tensor);
  if (allocation.restore(root_of(tensor))) replays_.clear();
  // Another thread's graph could repack a format under the transfer.
  if (!ggml_is_quantized(tensor.type)) lock.unlock();
  transfer(allocation.memory_from(tensor).view(offset, size));
}

void Engine::forget_graphs() {
  const std::scoped_lock lock(mutex_);
  replays_.clear();
  compiler_.release_temporaries();
}

}  // namespace heddle::llama
