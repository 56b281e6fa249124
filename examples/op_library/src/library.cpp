#include "library.hpp"

#include "heddle/registry/op_library.hpp"

namespace {

void add_example_ops(heddle::Registry& registry) {
  registry.formats.add(example::tq2_0_format());
  registry.add(example::squared_relu_op());
  registry.add(example::router_op(registry));
  registry.add(example::alibi_attention_op(registry));
}

}  // namespace

const heddle::OpLibrary heddle_op_library{add_example_ops};
