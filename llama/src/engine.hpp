// One device as ggml uses it. Its work takes effect in order, whichever back end gave it.
#pragma once

#include <list>
#include <mutex>

#include "allocation.hpp"
#include "graphs/compiler.hpp"

namespace heddle::llama {

/// Whether the plug-in computes the node rightly, wherever its tensors lie.
bool is_supported(const Node& node);

/// Any thread may call it.
class Engine {
 public:
  explicit Engine(const Device& opened) : device(opened), compiler_(opened) {}

  /// Returns once it is submitted.
  void compute(const ggml_cgraph& graph);
  /// The end of the last graph, if there was one.
  std::optional<Event> last_event();

  /// Gives `transfer` some of a tensor's bytes, as ggml's type has them.
  void access(const Node& tensor, uint64_t offset, uint64_t size,
              const std::function<void(const Buffer&)>& transfer);
  /// To be called when memory is freed or cleared, as recordings hold it and know its form.
  void forget_graphs();

  const Device device;

 private:
  struct Replay {
    uint64_t uid;
    std::string key;
    Recording recording;
  };

  const Recording& recording_of(const ggml_cgraph& graph);
  void prepare_weights(const CutGraph& graph);

  std::mutex mutex_;
  GraphCompiler compiler_;
  std::list<Replay> replays_;  ///< The latest first.
  std::optional<Event> last_event_;
};

}  // namespace heddle::llama
