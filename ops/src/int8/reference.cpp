#include "builtin.hpp"

namespace heddle::ops::int8 {

std::vector<Expected> pack_on_host(const OpCall&, const Named<HostTensor>& inputs) {
  Expected output;
  for (const double value : inputs.at("input").values())
    output.values.emplace_back(std::fmod(value, 256));
  return {output};
}

std::vector<Expected> unpack_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> scales = inputs.at("scales").values();
  const int64_t cols = call.attributes.integer("cols");
  Expected output;
  for (const double value : inputs.at("packed").values())
    output.values.push_back(rounded(value) * scales[output.values.size() / cols]);
  return {output};
}

void add_references(Entries& ops) {
  ops["quant.int8_pack"].reference = pack_on_host;
  ops["quant.int8_unpack"].reference = unpack_on_host;
}

}  // namespace heddle::ops::int8
