#include <algorithm>

#include "attention/attention.hpp"
#include "heddle/ops/references.hpp"

namespace heddle::ops::attention {

/// Brings `starts` within [least, most] and into order: the middle one first, and then each half.
void put_in_order(std::span<double> starts, double least, double most) {
  if (starts.empty()) return;
  const size_t middle = (starts.size() - 1) / 2;
  starts[middle] = std::clamp(starts[middle], least, most);
  put_in_order(starts.first(middle), least, starts[middle]);
  put_in_order(starts.subspan(middle + 1), starts[middle], most);
}

/// Gathers each sequence, and gives it to the reference of dense attention.
class HostPages {
 public:
  HostPages(const OpCall& call, const Named<HostTensor>& inputs)
      : call_(call), inputs_(inputs), values_(values_of(inputs)) {}

  std::vector<Expected> run() const {
    const int64_t heads = size("q", 1);
    const std::vector<double> starts = ordered_starts(values_.at("q_start"), size("q", 0));
    std::vector<Expected> outputs;
    for (const TensorType& type : call_.outputs)
      outputs.push_back({std::vector<Estimate>(type.count(), outputs.empty() ? 0 : -kInfinity)});
    // A row of no sequence still has its sink.
    for (int64_t row = 0; outputs.size() > 1 && call_.has("sinks") && row < size("q", 0) * heads;
         ++row)
      outputs[1].values[row] = values_.at("sinks")[row % heads] + log(Estimate(1, 4 * kF32Ulp));
    for (size_t batch = 0; batch + 1 < starts.size(); ++batch) {
      const auto first = int64_t(starts[batch]);
      const int64_t count = int64_t(starts[batch + 1]) - first;
      if (count == 0) continue;
      const std::vector<Expected> own = attend(first, count, slots_of(batch));
      for (size_t i = 0; i < own.size(); ++i) {
        const int64_t width = i == 0 ? call_.outputs[0].dim(2).size : 1;
        for (int64_t row = 0; row * width < std::ssize(own[i].values); ++row)
          std::copy_n(&own[i].values[row * width], width,
                      &outputs[i].values[((first + row % count) * heads + row / count) * width]);
      }
    }
    return outputs;
  }

 private:
  int64_t size(const char* operand, int axis) const { return call_.input(operand).dim(axis).size; }

  /// Of each key, or -1 if its page is bad.
  std::vector<int64_t> slots_of(size_t batch) const {
    const int64_t page_size = size("k", 1);
    const int64_t entries = size("page_table", 1);
    std::vector<int64_t> slots;
    for (int64_t key = 0; key < entries * page_size && double(key) < values_.at("kv_len")[batch];
         ++key) {
      const auto page = int64_t(values_.at("page_table")[batch * entries + key / page_size]);
      slots.push_back(page >= 0 && page < size("k", 0) ? page * page_size + key % page_size : -1);
    }
    return slots;
  }

  /// Some tokens of an operand, as [1,heads,tokens,width]. Token -1 is zeros.
  HostTensor gather(const char* operand, const std::vector<int64_t>& tokens) const {
    const int64_t heads = size(operand, -2);
    const int64_t width = size(operand, -1);
    const std::vector<double>& from = values_.at(operand);
    std::vector<double> values;
    for (int64_t head = 0; head < heads; ++head) {
      for (const int64_t token : tokens) {
        for (int64_t i = 0; i < width; ++i)
          values.push_back(token < 0 ? 0 : from[(token * heads + head) * width + i]);
      }
    }
    return HostTensor::from_values(
        {call_.input(operand).element.scalar(), {1, heads, int64_t(tokens.size()), width}}, values);
  }

  /// The call's mask as [1,heads,rows,keys] of floats, with the keys of bad pages hidden.
  HostTensor mask_of(const std::vector<int64_t>& rows, const std::vector<int64_t>& slots) const {
    const Shape scores = {size("q", 0), size("q", 1), size("page_table", 1) * size("k", 1)};
    const auto entry = [&](int64_t row, int64_t head, int64_t key) {
      if (!call_.has("mask")) return 0.0;
      const TensorType& mask = call_.input("mask");
      const double value = values_.at("mask")[broadcast_index(
          mask.shape, scores, (row * scores[1].size + head) * scores[2].size + key)];
      return mask.element != boolean ? value : value != 0 ? 0 : -kInfinity;
    };
    std::vector<double> entries;
    for (int64_t head = 0; head < scores[1].size; ++head) {
      for (const int64_t row : rows) {
        for (int64_t key = 0; key < std::ssize(slots); ++key)
          entries.push_back(slots[key] < 0 ? -kInfinity : entry(row, head, key));
      }
    }
    return HostTensor::from_values({f32, {1, scores[1], std::ssize(rows), std::ssize(slots)}},
                                   entries);
  }

  std::vector<Expected> attend(int64_t first, int64_t count,
                               const std::vector<int64_t>& slots) const {
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < count; ++i) rows.push_back(first + i);
    Named<HostTensor> dense = {
        {"q", gather("q", rows)}, {"k", gather("k", slots)}, {"mask", mask_of(rows, slots)}};
    if (call_.has("v")) dense.emplace("v", gather("v", slots));
    for (const char* operand : {"sinks", "slopes"}) {
      if (call_.has(operand)) dense.emplace(operand, inputs_.at(operand));
    }
    if (call_.has("positions")) dense.emplace("positions", take(inputs_.at("positions"), {rows}));
    OpCall call = call_;
    call.outputs[0].shape = {1, size("q", 1), count, call_.outputs[0].dim(2)};
    call.inputs.clear();
    for (const auto& [name, tensor] : dense) call.inputs.emplace(name, tensor.type());
    // It says what the products may be rounded to.
    call.inputs.at("q").element = call_.input("q").element;
    return attention_on_host(call, dense);
  }

  const OpCall& call_;
  const Named<HostTensor>& inputs_;
  Named<std::vector<double>> values_;
};

std::vector<double> ordered_starts(std::vector<double> starts, int64_t rows) {
  put_in_order(starts, 0, double(rows));
  return starts;
}

void add_paged_reference(Entries& ops) {
  const auto reference = [](const OpCall& call, const Named<HostTensor>& inputs) {
    return HostPages(call, inputs).run();
  };
  ops["nn.paged_attention"].reference = SampledReference{reference, paged_attention_excerpt};
}

}  // namespace heddle::ops::attention
