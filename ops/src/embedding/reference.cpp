#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::embedding {

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> table = inputs.at("table").values();
  const int64_t width = call.input("table").dim(1).size;
  Expected expected;
  for (const double id : inputs.at("ids").values()) {
    const bool known = id >= 0 && id < double(call.input("table").dim(0).size);
    for (int64_t i = 0; i < width; ++i)
      expected.values.emplace_back(known ? table[int64_t(id) * width + i] : 0);
  }
  return {expected};
}

Excerpt excerpt(const ExcerptRequest& request) {
  const Picks& wanted = request.wanted;
  const auto [rows, ids] = renumbered(request, "ids", {wanted.begin(), wanted.end() - 1},
                                      request.call.input("table").dim(0));
  return {{wanted}, {{"table", {rows, wanted.back()}}}, {{"ids", ids}}};
}

void add_references(Entries& ops) {
  ops["nn.embedding"].reference = SampledReference{reference, excerpt};
}

}  // namespace heddle::ops::embedding
