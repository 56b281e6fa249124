#include "heddle/ops/references.hpp"
#include "matmul/matmul.hpp"

namespace heddle::ops::matmul {

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> a = inputs.at("a").values();
  const std::vector<double> b = inputs.at("b").values();
  const TensorType& y = call.outputs[0];
  const int64_t rows = y.dim(-2).size;
  const int64_t cols = y.dim(-1).size;
  const int64_t depth = call.input("a").dim(-1).size;
  const bool transposed = call.attributes.flag("transpose_b");
  const bool exact = is_byte(call.input("a"));
  const HostProduct product(call, "a", "b");
  Expected expected{std::vector<Estimate>(y.count())};
  std::vector<double> column(depth);
  for (int64_t batch = 0; batch * rows * cols < y.count(); ++batch) {
    const int64_t a_start =
        broadcast_index(batch_of(call.input("a")), batch_of(y), batch) * rows * depth;
    const int64_t b_start =
        broadcast_index(batch_of(call.input("b")), batch_of(y), batch) * cols * depth;
    for (int64_t j = 0; j < cols; ++j) {
      for (int64_t k = 0; k < depth; ++k)
        column[k] = b[b_start + (transposed ? j * depth + k : k * cols + j)];
      for (int64_t i = 0; i < rows; ++i) {
        const Estimate sum = product(std::span(a).subspan(a_start + i * depth, depth), column);
        expected.values[(batch * rows + i) * cols + j] =
            exact ? Estimate(int32_t(int64_t(sum.value))) : sum;
      }
    }
  }
  return {expected};
}

Excerpt excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const std::span<const std::vector<int64_t>> wanted = request.wanted;
  const std::vector<int64_t> depth = every_index(call.input("a").dim(-1));
  Picks a = broadcast_picks(batch_of(call.input("a")), wanted.first(wanted.size() - 2));
  Picks b = broadcast_picks(batch_of(call.input("b")), wanted.first(wanted.size() - 2));
  a.insert(a.end(), {wanted[wanted.size() - 2], depth});
  b.insert(b.end(), {depth, wanted.back()});
  if (call.attributes.flag("transpose_b")) std::swap(b.back(), b[b.size() - 2]);
  return {
      .outputs = {request.wanted}, .operands = {{"a", a}, {"b", b}}, .terms = std::ssize(depth)};
}

void add_references(Entries& ops) {
  ops["linalg.matmul"].reference = SampledReference{reference, excerpt};
}

}  // namespace heddle::ops::matmul
