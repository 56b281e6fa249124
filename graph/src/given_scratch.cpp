#include "given_scratch.hpp"

#include "heddle/graph/scratch.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "op_kernels.hpp"

namespace heddle::detail::inline graph {
namespace {

uint64_t padded(uint64_t bytes) {
  return (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
}

}  // namespace

uint64_t padded_sum(const std::vector<uint64_t>& parts) {
  uint64_t sum = 0;
  for (const uint64_t bytes : parts) sum += padded(bytes);
  return sum;
}

std::vector<Buffer> divide_scratch(const Buffer& scratch, const std::vector<uint64_t>& parts) {
  const uint64_t needed = padded_sum(parts);
  if (scratch.size() < needed)
    reject("this call needs {} bytes of scratch, and is given {}", needed, scratch.size());
  if (const uint64_t past = scratch.offset() % kScratchAlignment; past != 0 && needed > 0) {
    reject("scratch must start at a multiple of {} bytes, and this starts {} past one",
           kScratchAlignment, past);
  }
  std::vector<Buffer> views;
  uint64_t start = 0;
  for (const uint64_t bytes : parts) {
    views.push_back(scratch.view(start, bytes));
    start += padded(bytes);
  }
  return views;
}

void check_apart(const Buffer& scratch, const std::vector<uint64_t>& parts,
                 const Named<Tensor>& tensors) {
  const Buffer used = scratch.view(0, padded_sum(parts));
  for (const auto& [name, tensor] : tensors) {
    for (const Tensor::PlaneView& plane : tensor.planes()) {
      if (used.overlaps(spanned_by(plane))) reject("the scratch overlaps '{}'", name);
    }
  }
}

}  // namespace heddle::detail::inline graph
