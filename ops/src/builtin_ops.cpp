#include "cases.hpp"
#include "heddle/ops/ops.hpp"

namespace heddle {

Registry builtin_ops() {
  using namespace ops;
  Entries entries = all_entries();
  const std::vector references = {assemble::add_references,
                                  attention::add_references,
                                  attention::add_paged_reference,
                                  binary::add_references,
                                  cache_write::add_references,
                                  convolution::add_references,
                                  convolution::add_pooling_references,
                                  embedding::add_references,
                                  expert_linear::add_references,
                                  gather::add_references,
                                  int8::add_references,
                                  linear::add_references,
                                  matmul::add_references,
                                  mixture::add_references,
                                  norm::add_references,
                                  quantize::add_references,
                                  recurrent::add_references,
                                  reduce::add_references,
                                  rope::add_references,
                                  sample::add_references,
                                  softmax::add_references,
                                  sort::add_references,
                                  top_k::add_references,
                                  unary::add_references,
                                  views::add_references};
  const std::vector cases = {assemble::add_cases,
                             attention::add_cases,
                             attention::add_paged_cases,
                             binary::add_cases,
                             cache_write::add_cases,
                             convolution::add_cases,
                             convolution::add_pooling_cases,
                             embedding::add_cases,
                             expert_linear::add_cases,
                             gather::add_cases,
                             int8::add_cases,
                             linear::add_cases,
                             matmul::add_cases,
                             mixture::add_cases,
                             norm::add_cases,
                             quantize::add_cases,
                             quantize::add_scheme_cases,
                             quantize::add_named_cases,
                             recurrent::add_cases,
                             reduce::add_cases,
                             rope::add_cases,
                             sample::add_cases,
                             softmax::add_cases,
                             sort::add_cases,
                             top_k::add_cases,
                             unary::add_cases,
                             views::add_cases};
  for (Adder* add : references) add(entries);
  for (Adder* add : cases) add(entries);
  for (auto& [id, op] : entries) extend(op, repeat_on_random_floats);
  return registered(std::move(entries));
}

}  // namespace heddle
