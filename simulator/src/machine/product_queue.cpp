#include "machine/product_queue.hpp"

#include <algorithm>

namespace heddle::sim {

ProductQueue::Register& ProductQueue::state_of(Slot slot) {
  if (slot >= registers_.size()) registers_.resize(slot + 1);
  return registers_[slot];
}

void ProductQueue::note_access(const Instruction& instruction) {
  for (const auto& [slot, is_written] : instruction.watched) {
    Register& state = state_of(slot);
    if (state.lent_until > ended_ && (is_written || state.accumulators != 0))
      fail(CUDA_ERROR_LAUNCH_FAILED, "it {} {} of the wgmma at line {} before waiting for that",
           is_written ? "writes" : "reads", state.accumulators != 0 ? "an accumulator" : "an input",
           state.lent_at);
    if (!is_written) continue;
    state.fences = fences_;
    state.written_at = instruction.line;
  }
}

void ProductQueue::lend(Slot slot, uint32_t accumulators, uint32_t line) {
  Register& state = state_of(slot);
  if (state.fences == fences_)
    fail(CUDA_ERROR_LAUNCH_FAILED, "no wgmma.fence has run since {}",
         state.written_at == 0
             ? "the kernel began"
             : fmt::format("line {} wrote one of its registers", state.written_at));
  if (state.lent_until > ended_ && state.accumulators != accumulators)
    fail(CUDA_ERROR_LAUNCH_FAILED,
         "it shares a register with the wgmma at line {}, which is in flight with another shape",
         state.lent_at);
  state.lent_until = committed_ + 1;
  state.lent_at = line;
  state.accumulators = accumulators;
}

void ProductQueue::start(std::span<const Slot> accumulators, std::span<const Slot> inputs,
                         std::vector<uint32_t> chunks, Accessor who) {
  for (const Slot slot : accumulators) lend(slot, accumulators.size(), who.line);
  for (const Slot slot : inputs) lend(slot, 0, who.line);
  products_.push_back({committed_, std::move(chunks), who});
}

void ProductQueue::wait(uint64_t pending, SharedMemory& shared) {
  if (committed_ - ended_ > pending) ended_ = committed_ - pending;
  const auto has_ended = [&](const Product& product) { return product.group < ended_; };
  for (const Product& product : products_) {
    if (!has_ended(product)) break;
    for (const uint32_t offset : product.chunks) shared.take_back(offset, product.who);
  }
  std::erase_if(products_, has_ended);
}

}  // namespace heddle::sim
