#pragma once

#include <optional>

#include "backend.hpp"
#include "cuda/context.hpp"

namespace heddle::detail::inline runtime {

/// One call to the driver for each piece of each grid. The context must be current.
void launch_on(const CudaApi& api, Launches launches, CUstream stream);

/// Launches for the stream. Making a graph costs more than launching once, so they become one when
/// they are submitted a second time, or are timed.
class CudaRecording final : public Recorded {
 public:
  CudaRecording(std::shared_ptr<CudaContext> context, Launches launches, Timing timing);
  ~CudaRecording() override;

  bool is_timed() const { return !stamps_.empty(); }
  /// The context must be current, and only one thread may call this at a time.
  void enqueue();
  /// Of the last submit, which must be over.
  std::vector<double> launch_ms() const;

 private:
  using Executable = CudaHandle<CUgraphExec, &CudaApi::cuGraphExecDestroy>;

  Executable make_graph() const;

  std::shared_ptr<CudaContext> context_;
  std::vector<std::shared_ptr<const Launch>> launches_;
  std::vector<CudaEvent> stamps_;  ///< Before the first launch, and after each.
  std::optional<Executable> graph_;
  bool was_submitted_ = false;
};

}  // namespace heddle::detail::inline runtime
