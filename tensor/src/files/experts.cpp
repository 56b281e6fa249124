// Checkpoints store experts one by one, and the ops take them as one tensor.
#include <algorithm>
#include <map>

#include "files/readers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline tensor {
namespace {

using Experts = std::map<int64_t, TensorFile::Entry>;

/// What is one for an expert's whole tensor becomes one for each row.
Element stacked_element(const Element& element) {
  const Scheme* scheme = element.format() != nullptr ? element.format()->scheme() : nullptr;
  if (scheme == nullptr || scheme->level != Scheme::Level::tensor) return element;
  std::string name = to_string(element);
  return parse_element(name.insert(std::min(name.find('/'), name.size()), "/row"));
}

HostTensor read_stack(const TensorType& type, const Experts& experts) {
  const std::vector<View> views = contiguous_planes(type);
  std::vector<std::vector<std::byte>> planes(views.size());
  for (const auto& [number, entry] : experts) {
    const HostTensor expert = entry.read();
    for (size_t i = 0; i < planes.size(); ++i) {
      const size_t all = views[i].count() * size_of(views[i].type);
      const std::span<const std::byte> bytes = expert.planes()[i].span();
      planes[i].reserve(all);
      while (planes[i].size() < all / experts.size() * (number + 1))
        planes[i].insert(planes[i].end(), bytes.begin(), bytes.end());
    }
  }
  return {type, {std::make_move_iterator(planes.begin()), std::make_move_iterator(planes.end())}};
}

TensorFile::Entry stack_of(const std::string& name, Experts experts) try {
  const TensorFile::Entry first = experts.begin()->second;
  int64_t next = 0;
  uint64_t bytes = 0;
  for (const auto& [number, entry] : experts) {
    if (number != next++) reject("expert {} is missing", next - 1);
    if (!entry.element) reject("'{}' cannot be read: {}", entry.name, entry.note);
    if (entry.element != first.element || entry.shape != first.shape) {
      reject("'{}' is {}{}, and '{}' is {}{}", first.name, first.element_name,
             to_string(first.shape), entry.name, entry.element_name, to_string(entry.shape));
    }
    bytes += entry.bytes;
  }
  TensorType type{stacked_element(first.element.value_or(f32)), first.shape};
  type.shape.insert(type.shape.begin(), next);
  validate(type);
  if (type.element.format() != nullptr && type.rank() < 3)
    reject("quantised vectors are not stacked");
  return {name,
          first.note,
          [type, experts = std::move(experts)] { return read_stack(type, experts); },
          type.element,
          to_string(type.element),
          type.shape,
          bytes};
} catch (const Error& error) {
  return unreadable(name, "", {}, 0, error.what());
}

}  // namespace

std::vector<TensorFile::Entry> stacks_of_experts(const Contents& contents) {
  constexpr std::string_view kWord = "experts.";
  std::map<std::string, Experts> found;
  for (const TensorFile::Entry& entry : contents.entries) {
    const size_t word = entry.name.rfind(kWord);
    if (word == entry.name.npos) continue;
    const size_t start = word + kWord.size();
    const size_t dot = entry.name.find('.', start);
    if (const auto number = parse_integer(entry.name.substr(start, dot - start));
        number && dot != entry.name.npos)
      found[entry.name.substr(0, start) + entry.name.substr(dot + 1)].emplace(*number, entry);
  }
  std::vector<TensorFile::Entry> stacks;
  for (auto& [name, experts] : found)
    stacks.push_back(
        contents.is_one_shard
            ? unreadable(name, "", {}, 0,
                         "other shards may hold more of its experts, so open the model's folder")
            : stack_of(name, std::move(experts)));
  return stacks;
}

}  // namespace heddle::detail::inline tensor
