#include "graphs/sized_builder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace heddle::llama {

std::string list_of(const Sizes& numbers) { return fmt::format("{}", fmt::join(numbers, "x")); }

Sizes SizedBuilder::shape_of(const Value& x) const {
  Sizes shape;
  for (const Dim& dim : x.type.shape) shape.push_back(dim.at(sizes_));
  return shape;
}

Dim SizedBuilder::name_for(std::map<int64_t, Dim>& known, std::string_view stem, int64_t size) {
  if (known.contains(size)) return known.at(size);
  const Dim dim = Dim::named(fmt::format("{}{}", stem, known.size()));
  sizes_[dim.name] = size;
  return known[size] = dim;
}

Dim SizedBuilder::tokens(int64_t size, bool is_outermost) {
  if (varying_ == nullptr) return size;
  const auto& [sizes, sequences, length, past] = *varying_;
  if (sequences > 1 && length > 1) {
    if (size == sequences && is_outermost) return name_for(sequences_, "batch", size);
    if (size == sequences * length) return tokens(sequences, true) * name_for(tokens_, "n", length);
    if (size == length) return name_for(tokens_, "n", size);
  }
  return is_outermost && sizes.contains(size) ? name_for(tokens_, "n", size) : size;
}

Dim SizedBuilder::with_past(int64_t size) {
  if (varying_ == nullptr || varying_->tokens == 1 || size != varying_->tokens + varying_->past)
    return size;
  return name_for(tokens_, "n", varying_->tokens) + varying_->past;
}

Dim SizedBuilder::keys(int64_t size) {
  if (varying_ == nullptr) return size;
  // llama.cpp pads it, which lets kernels read whole runs along it.
  constexpr uint32_t kPadding = 32;
  const bool is_padded = size % kPadding == 0;
  Dim dim = name_for(keys_, is_padded ? "padded_keys" : "keys", size);
  if (is_padded) dim.multiple_of = kPadding;
  return dim;
}

Value SizedBuilder::formula(std::string_view name, const std::vector<Value>& operands,
                            const Sizes& shape, const Sizes& params) {
  // An axis takes its name from one that is as long, if possible in the same place.
  const auto size_at = [&](size_t place) {
    for (const bool in_place : {true, false}) {
      for (size_t i = 0; i < operands.size(); ++i) {
        const Shape& own = operands[i].type.shape;
        for (size_t axis = 0; axis < own.size(); ++axis) {
          const bool is_there = own.size() - axis == shape.size() - place;
          if (is_there != in_place || own[axis].at(sizes_) != shape[place]) continue;
          if (own[axis].is_named()) return fmt::format("{}{}", char('a' + i), axis);
          if (in_place) return std::to_string(shape[place]);
        }
      }
    }
    return std::to_string(shape[place]);
  };
  std::vector<std::string> sizes;
  for (size_t place = 0; place < shape.size(); ++place) sizes.push_back(size_at(place));
  Attributes attributes{{"shape", Attributes::list(sizes)}};
  if (!params.empty()) attributes.set("params", list_of(params));
  return call(fmt::format("ggml.{}", name), {operands.begin(), operands.end()}, attributes);
}

Value SizedBuilder::reshape(const Value& x, const Sizes& shape) {
  const Sizes from = shape_of(x);
  if (from == shape) return x;
  const Sizes old_steps = Window(from, 1, 0).strides;
  const Sizes new_steps = Window(shape, 1, 0).strides;
  std::vector<std::string> sizes(shape.size());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    Named<Dim> names;
    x.type.shape[axis].add_names(names);
    // The new axes that this one's values go to take its names, and then one takes what is left.
    std::optional<size_t> rest;
    for (size_t place = 0; place < shape.size(); ++place) {
      if (shape[place] == 1 || !sizes[place].empty() ||
          new_steps[place] >= old_steps[axis] * from[axis] ||
          new_steps[place] * shape[place] <= old_steps[axis])
        continue;
      const auto same = std::ranges::find(names, shape[place],
                                          [&](const auto& name) { return sizes_.at(name.first); });
      if (same != names.end()) sizes[place] = names.extract(same).key();
      if (sizes[place].empty() && !rest) rest = place;
    }
    if (!names.empty() && rest && std::ranges::count(sizes, "-1") == 0) sizes[*rest] = "-1";
  }
  for (size_t place = 0; place < shape.size(); ++place) {
    if (sizes[place].empty()) sizes[place] = std::to_string(shape[place]);
  }
  return call("tensor.reshape", {x}, {{"shape", Attributes::list(sizes)}});
}

Value SizedBuilder::transpose(const Value& x, const Sizes& order) {
  if (std::ranges::is_sorted(order)) return x;
  Sizes shape, moved;
  for (const int64_t axis : order) {
    if (shape.emplace_back(shape_of(x)[axis]) != 1) moved.push_back(axis);
  }
  if (std::ranges::is_sorted(moved)) return reshape(x, shape);
  return call("tensor.transpose", {x}, {{"order", list_of(order)}});
}

Value SizedBuilder::slice(const Value& x, size_t axis, int64_t start, int64_t count) {
  const int64_t size = shape_of(x)[axis];
  if (count == size) return x;
  Attributes attributes{{"axis", std::to_string(axis)}, {"start", std::to_string(start)}};
  if (start + count < size) {
    attributes.set("stop", std::to_string(start + count));
  } else if (x.type.shape[axis].is_named() && !tokens_.contains(count)) {
    attributes.set("start", std::to_string(-count));
  }
  return call("tensor.slice", {x}, attributes);
}

Value SizedBuilder::carved(const Value& x, const Carving& carving) {
  Value part = x;
  if (carving.counts != carving.whole) {
    part = reshape(x, carving.whole);
    for (size_t axis = 0; axis < carving.whole.size(); ++axis)
      part = slice(part, axis, carving.starts[axis], carving.counts[axis]);
  }
  return transpose(reshape(part, carving.stored), carving.order);
}

}  // namespace heddle::llama
