#include <algorithm>

#include "builtin.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::binary {

/// An operand's value at each place of the output. An integer among floats is first made one.
std::vector<double> broadcast_on_host(const OpCall& call, const HostTensor& operand) {
  const Scalar type =
      computed_in(call.input("a").element.scalar(), call.input("b").element.scalar());
  const std::vector<double> values = operand.values();
  std::vector<double> all(call.outputs[0].count());
  for (size_t i = 0; i < all.size(); ++i) {
    all[i] = values[broadcast_index(operand.type().shape, call.outputs[0].shape, int64_t(i))];
    if (type == f32) all[i] = float(all[i]);
  }
  return all;
}

struct Binary {
  std::string name;
  Estimate (*on_floats)(Estimate a, Estimate b);
  int64_t (*on_integers)(int64_t a, int64_t b);
};

std::vector<Expected> reference(const Binary& op, const OpCall& call,
                                const Named<HostTensor>& inputs) {
  const Scalar type =
      computed_in(call.input("a").element.scalar(), call.input("b").element.scalar());
  const std::vector<double> a = broadcast_on_host(call, inputs.at("a"));
  const std::vector<double> b = broadcast_on_host(call, inputs.at("b"));
  const bool is_sum = op.name == "add" || op.name == "sub";
  const double a_error = is_sum ? term_error(call.input("a").element, a) : 0;
  const double b_error = is_sum ? term_error(call.input("b").element, b) : 0;
  Expected expected;
  for (size_t i = 0; i < a.size(); ++i) {
    expected.values.push_back(
        type == f32 ? op.on_floats({a[i], a_error}, {b[i], b_error})
                    : from_bits(type, uint32_t(op.on_integers(int64_t(a[i]), int64_t(b[i])))));
  }
  return {expected};
}

std::vector<Expected> choose_on_host(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> cond = broadcast_on_host(call, inputs.at("cond"));
  const std::vector<double> a = broadcast_on_host(call, inputs.at("a"));
  const std::vector<double> b = broadcast_on_host(call, inputs.at("b"));
  Expected expected;
  for (size_t i = 0; i < cond.size(); ++i) expected.values.emplace_back(cond[i] != 0 ? a[i] : b[i]);
  return {expected};
}

void add_references(Entries& ops) {
  const auto add = [](auto a, auto b) { return a + b; };
  const auto subtract = [](auto a, auto b) { return a - b; };
  const auto multiply = [](auto a, auto b) { return a * b; };
  const auto divide = [](auto a, auto b) { return a / b; };
  const std::vector<Binary> table = {
      {"add", add, add},
      {"sub", subtract, subtract},
      {"mul", multiply, [](int64_t a, int64_t b) { return int64_t(uint64_t(a) * uint64_t(b)); }},
      {"div", divide, [](int64_t a, int64_t b) { return b == 0 ? -1 : a / b; }},
      {"min",
       [](Estimate a, Estimate b) { return std::isnan(b.value) || b.value < a.value ? b : a; },
       [](int64_t a, int64_t b) { return std::min(a, b); }},
      {"max",
       [](Estimate a, Estimate b) { return std::isnan(b.value) || b.value > a.value ? b : a; },
       [](int64_t a, int64_t b) { return std::max(a, b); }},
  };
  for (const Binary& op : table) {
    ops["math." + op.name].reference =
        SampledReference{std::bind_front(reference, op), elementwise_excerpt};
  }
  ops["math.where"].reference = SampledReference{choose_on_host, elementwise_excerpt};
}

}  // namespace heddle::ops::binary
