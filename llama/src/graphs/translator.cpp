#include "graphs/translator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

/// heddle's tensors have no gaps along their last axis. One that has is swapped with an axis that
/// has none, or else gets one more, of size 1.
struct Rows {
  Rows(const Node& tensor, const Window& given) : window(given), order(given.shape.size()) {
    std::iota(order.begin(), order.end(), 0);
    const auto element = int64_t(ggml_type_size(tensor.type));
    const size_t last = order.size() - 1;
    if (given.shape[last] <= ggml_blck_size(tensor.type) || given.strides[last] == element) return;
    need(!ggml_is_quantized(tensor.type), "quantised rows with gaps");
    for (size_t axis = 0; axis < last; ++axis) {
      if (given.strides[axis] != element || given.shape[axis] == 1) continue;
      std::swap(order[axis], order[last]);
      window = given.swapped(axis, last);
      return;
    }
    window = given.with_axis(last + 1);
    order.push_back(std::ssize(order));
  }

  Window window;
  Sizes order;  ///< It is its own inverse.
};

}  // namespace

float Translator::real(int param) const { return std::bit_cast<float>(integer(param)); }

Element Translator::element_in(const Node& tensor) const {
  const std::optional<Element> element = stored_as_(tensor);
  need(element.has_value(), fmt::format("type {}", ggml_type_name(tensor.type)));
  return *element;
}

Shape Translator::dims_of(const Node& tensor, const Window& window,
                          std::optional<size_t> keys_axis) {
  const Sizes& sizes = window.shape;
  Shape dims(sizes.begin(), sizes.end());
  const Role role = graph_.role_of(tensor);
  if (role == Role::stored && keys_axis && tensor.view_src != nullptr) {
    if (keys_axis != 0) dims[0] = tokens(sizes[0], true);
    dims[*keys_axis] = keys(sizes[*keys_axis]);
  } else if (role == Role::mask) {
    for (size_t axis = 0; axis + 1 < dims.size(); ++axis)
      dims[axis] = tokens(sizes[axis], axis == 0 || sizes[axis] != sizes[0]);
    dims.back() = keys(sizes.back());
  } else if (role == Role::history && sizes == sizes_of(root_of(tensor))) {
    dims[1] = tokens(sizes[1], true);
    dims[3] = with_past(sizes[3]);
  } else if (role == Role::activations) {
    const bool holds_indices = is_index(element_in(tensor).scalar());
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      bool names = holds_indices || window.strides[axis] != int64_t(ggml_type_size(tensor.type));
      for (size_t other = 0; other < dims.size(); ++other)
        names =
            names && (sizes[other] != sizes[axis] || window.strides[other] <= window.strides[axis]);
      if (names) dims[axis] = tokens(sizes[axis], true);
    }
  }
  return dims;
}

Value Translator::input(int index, const Window& window, const Shape& dims, Graph::Kind kind) {
  const Node& tensor = index == Port::kResult ? node() : source(index);
  const std::string name = fmt::format("in{}", made_.inputs.size());
  made_.inputs.push_back({name, current_, index, window, element_in(tensor)});
  return builder_.input(name, {element_in(tensor), dims}, kind);
}

Value Translator::read(int index, const Window& window, std::optional<size_t> keys_axis) {
  const Node& tensor = source(index);
  const auto filled = filled_.find(&root_of(tensor));
  if (filled != filled_.end() && !ggml_is_empty(&tensor)) {
    const Node& maker = *segment_.nodes[filled->second.node];
    const auto& parts = filled->second.parts;
    if (const auto carving = carve(maker, tensor, window))
      return carved(parts[carving->part], *carving);
    throw Error(ErrorKind::internal,
                fmt::format("'{}' cannot be taken from its root", tensor.name));
  }
  const auto key = std::tuple(&root_of(tensor), tensor.view_offs, window);
  if (const auto known = inputs_.find(key); known != inputs_.end()) return known->second;
  const Rows rows(tensor, window);
  Shape dims = dims_of(tensor, window, keys_axis);
  dims.resize(rows.order.size(), 1);
  Shape stored;
  for (const int64_t axis : rows.order) stored.push_back(dims[axis]);
  const Value x = transpose(input(index, rows.window, stored, Graph::Kind::input), rows.order);
  return inputs_[key] = reshape(x, window.shape);
}

void Translator::set_rows(const Value& x, const Value& ids) {
  const Window window = node();
  need(Rows(node(), window).window == window, "way to set rows that have gaps");
  const Shape dims(window.shape.begin(), window.shape.end());
  row_writes_.push_back({input(Port::kResult, window, dims, Graph::Kind::state), x, ids});
}

/// Nothing in the segment reads them, so they can wait, and keys and values share a kernel.
void Translator::write_rows() {
  for (size_t i = 0; i < row_writes_.size(); i += 2) {
    Arguments arguments = row_writes_[i];
    const bool is_pair = i + 1 < row_writes_.size();
    if (is_pair) std::ranges::copy(row_writes_[i + 1], std::back_inserter(arguments));
    call_all(is_pair ? "ggml.set_rows_pair" : "ggml.set_rows", arguments);
  }
}

/// As the node's type.
Value Translator::converted(const Value& x) {
  const Element element = element_in(node());
  if (element.format() == nullptr)
    return x.type.element == element ? x : call("math.cast", {x}, {{"dtype", to_string(element)}});
  need(x.type.element.format() == nullptr && can_write(element), "way to write this format");
  return call("quant.quantize", {reshape(x, sizes_of(node()))}, {{"format", to_string(element)}});
}

void Translator::store(size_t index, Value x, Window window) {
  const Node& tensor = *segment_.nodes[index];
  if (ggml_is_contiguous(&tensor) && !ggml_is_quantized(tensor.type)) {
    window = {shape_of(x), int64_t(ggml_type_size(tensor.type)), window.offset};
  } else {
    const Rows rows(tensor, window);
    window.shape.resize(rows.order.size(), 1);
    x = transpose(reshape(x, window.shape), rows.order);
    window = rows.window;
  }
  const auto has_memory = [&](const std::vector<Port>& ports) {
    return std::ranges::count(ports, x.name, &Port::name) != 0;
  };
  if (has_memory(made_.inputs) || has_memory(made_.outputs))
    x = call("tensor.slice", {x}, {{"start", "0"}});
  made_.outputs.push_back({x.name, index, Port::kResult, window, x.type.element});
  outputs_.push_back(x);
}

void Translator::store_kept() {
  for (size_t i = 0; i < segment_.nodes.size(); ++i) {
    const Node& tensor = *segment_.nodes[i];
    const auto filled = filled_.find(&root_of(tensor));
    if (filled == filled_.end() || filled->second.node != i ||
        !segment_.kept.contains(filled->first))
      continue;
    Window window = tensor;
    for (const Value& part : filled->second.parts) {
      store(i, part, window);
      window.offset += count_of(shape_of(part)) * int64_t(ggml_type_size(tensor.type));
    }
  }
}

Translation Translator::run() && {
  for (; current_ < segment_.nodes.size(); ++current_) {
    std::vector<Value> parts = rule_for(node()).translate(*this).parts;
    if (parts.empty()) continue;
    Sizes counts;
    for (Value& part : parts) counts.push_back(count_of(shape_of(part = converted(part))));
    need(counts == parts_of(node()), "result of this size");
    if (fills_root(node())) filled_[&root_of(node())] = {current_, parts};
    if (!fills_root(node())) store(current_, parts[0], node());
  }
  store_kept();
  write_rows();
  made_.graph = builder_.finish(outputs_);
  std::ranges::stable_sort(made_.outputs, {}, &Port::node);
  Named<Dim> names;
  for (const Graph::Input& each : made_.graph.inputs) {
    for (const Dim& dim : each.type.shape) dim.add_names(names);
  }
  for (const auto& [name, dim] : names) {
    made_.sizes[name] = sizes_.at(name);
    made_.graph.inputs.push_back({name, {u8, {dim, 0}}});
  }
  return std::move(made_);
}

Translation translate(const Registry& registry, const CutGraph& graph, const Segment& segment,
                      const StoredAs& stored_as) try {
  return Translator(registry, graph, segment, stored_as, &graph.varying).run();
} catch (const Error& error) {
  if (error.kind() != ErrorKind::input) throw;
  // A size that an op must know only happened to equal one that varies.
  return Translator(registry, graph, segment, stored_as, nullptr).run();
}

}  // namespace heddle::llama
