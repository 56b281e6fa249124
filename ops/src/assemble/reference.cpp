#include "builtin.hpp"

namespace heddle::ops::assemble {

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  std::vector<Bytes> planes;
  for (const char* part : {"codes", "scales", "zeros"}) {
    if (call.has(part)) planes.push_back(inputs.at(part).planes()[0]);
  }
  return {{{}, HostTensor(call.outputs[0], planes)}};
}

void add_references(Entries& ops) { ops["quant.assemble"].reference = reference; }

}  // namespace heddle::ops::assemble
