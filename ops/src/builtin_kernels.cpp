#include "builtin.hpp"
#include "heddle/ops/ops.hpp"

namespace heddle {

ops::Entries ops::all_entries() {
  Entries entries;
  for (Adder* add :
       {assemble::add_entries,      attention::add_entries,   attention::add_multi_head,
        attention::add_paged,       binary::add_entries,      cache_write::add_entries,
        convolution::add_entries,   convolution::add_pooling, embedding::add_entries,
        expert_linear::add_entries, gather::add_entries,      gather::add_scatters,
        int8::add_entries,          linear::add_entries,      linear::add_siblings,
        matmul::add_entries,        mixture::add_router,      mixture::add_experts,
        norm::add_entries,          quantize::add_entries,    recurrent::add_entries,
        recurrent::add_convolution, reduce::add_entries,      reduce::add_scans,
        rope::add_entries,          sample::add_entries,      softmax::add_entries,
        sort::add_entries,          top_k::add_entries,       unary::add_entries,
        views::add_reshape,         views::add_transpose,     views::add_slice,
        views::add_concat,          views::add_fills})
    add(entries);
  return entries;
}

Registry ops::registered(Entries ops) {
  Registry registry;
  for (auto& [id, op] : ops) registry.add(std::move(op));
  return registry;
}

Registry builtin_kernels() { return ops::registered(ops::all_entries()); }

}  // namespace heddle
