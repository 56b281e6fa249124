// A quantised tensor is several arrays. They are tied together by the metadata entry `NAME.type`,
// or by the names that other programs give them.
#include <algorithm>
#include <utility>

#include "files/layers/layers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail::inline tensor {
namespace {

/// The dtypes of 8-bit floats, and the formats that hold them.
const std::map<std::string, std::string> kBareFloats = {{"F8_E4M3", "e4m3/none/native"},
                                                        {"F8_E5M2", "e5m2/none/native"}};

TensorFile::Entry plain_entry(const std::string& name, const SafeArray& array) try {
  if (!array.stored) reject("its type {} is not one that heddle reads", array.dtype);
  StoredArray stored = *array.stored;
  if (kBareFloats.contains(array.dtype)) {
    stored.type.element = parse_element(kBareFloats.at(array.dtype));
    // A format needs an axis.
    if (stored.type.shape.empty()) stored.type.shape = {1};
  }
  return stored.entry(name);
} catch (const Error& error) {
  return unreadable(name, array.dtype, array.shape, array.bytes.size(), error.what());
}

bool holds(const SafeArray* array, const TensorType& expected) {
  if (array == nullptr || !array->stored || array->stored->wide) return false;
  // PyTorch has only signed words.
  const auto unsigned_words = [](Scalar type) { return type == i32 ? u32 : type; };
  // GPTQ keeps the one row of `g_idx` as a vector.
  const bool is_row = array->shape.size() == 1 && expected.shape == Shape{1, array->shape[0]};
  return (is_row || array->shape == expected.shape) &&
         unsigned_words(array->stored->type.element.scalar()) ==
             unsigned_words(expected.element.scalar());
}

class Joiner {
 public:
  Joiner(SafeArrays arrays, const std::filesystem::path& folder, const Formats& formats)
      : free_(std::move(arrays)), config_(folder), formats_(formats) {}

  Contents join() {
    Contents contents;
    for (const auto& [key, value] : free_.metadata) {
      if (!join_described(key, value)) contents.metadata.push_back({key, value});
    }
    for (FindLayer* find :
         {find_named_layer, find_awq_or_gptq_layer, find_scaled_layer, find_unknown_layer})
      join_layers(find);
    for (const std::string& name : free_.order) {
      if (const SafeArray* array = free_.find(name)) {
        contents.entries.push_back(plain_entry(name, *array));
        continue;
      }
      const auto& [owner, array] = parts_.at(name);
      // The tensor has taken the name of its codes.
      contents.parts.push_back(plain_entry(name == owner ? name + ".codes" : name, array));
      if (auto joined = joined_.extract(owner))
        contents.entries.push_back(std::move(joined.mapped()));
    }
    return contents;
  }

 private:
  struct Part {
    std::string owner;
    SafeArray array;
  };

  /// False if the entry is no type of a tensor here: other programs may use the same key.
  bool join_described(const std::string& key, const std::string& text) {
    if (!key.ends_with(kTypeSuffix) || !text.ends_with(']')) return false;
    const std::string name = key.substr(0, key.size() - kTypeSuffix.size());
    try {
      const Weight weight = weight_in_planes(name, parse_type(text, formats_), free_);
      // Such codes may have scales beside them, as they had where they were copied from.
      for (const auto& [dtype, format] : kBareFloats) {
        if (to_string(weight.type.element) != format) continue;
        SafeArray& codes = free_.by_name.at(name);
        const std::string held = std::exchange(codes.dtype, dtype);
        if (find_scaled_layer(name, free_, config_)) return true;
        codes.dtype = held;
      }
      std::vector<std::string> parts;
      for (const Plane& plane : planes_of(weight.type.element))
        parts.push_back(name + plane.suffix);
      add(entry_of(name, weight), parts);
    } catch (const Error& error) {
      if (free_.find(name) == nullptr) return false;
      add(unreadable(name, text.substr(0, text.find('[')), shape_in(text), 0, error.what()),
          {name, name + ".scales", name + ".zeros"});
    }
    return true;
  }

  void join_layers(FindLayer* find) {
    std::vector<std::string> names;
    for (const auto& array : free_.by_name) names.push_back(array.first);
    for (const std::string& name : names) {
      if (free_.find(name) == nullptr) continue;
      const std::optional<SavedLayer> layer = find(name, free_, config_);
      if (!layer || joined_.contains(layer->name)) continue;
      try {
        add(entry_of(layer->name, layer->weight()), layer->parts);
      } catch (const Error& error) {
        const SafeArray& codes = *free_.find(name);
        add(unreadable(layer->name, codes.dtype, codes.shape, 0, error.what()), layer->parts);
      }
    }
  }

  /// Makes those of the arrays that are free parts of the entry.
  void add(TensorFile::Entry entry, const std::vector<std::string>& parts) {
    std::vector<Bytes> sources;  // They may lie in several shards.
    for (const std::string& name : parts) {
      auto array = free_.by_name.extract(name);
      if (!array) continue;
      entry.bytes += array.mapped().bytes.size();
      sources.push_back(array.mapped().bytes);
      parts_[name] = {entry.name, std::move(array.mapped())};
    }
    entry.read = [sources, read = entry.read] {
      std::ranges::for_each(sources, require_unchanged);
      return read();
    };
    joined_[entry.name] = entry;
  }

  static TensorFile::Entry entry_of(const std::string& name, const Weight& weight) {
    return {name,
            weight.note,
            [weight] { return HostTensor(weight.type, weight.planes()); },
            weight.type.element,
            to_string(weight.type.element),
            weight.type.shape};
  }

  static Shape shape_in(const std::string& type) try {
    return parse_type("u8" + type.substr(std::min(type.find('['), type.size()))).shape;
  } catch (const Error&) {
    return {};
  }

  SafeArrays free_;  ///< An array leaves it as it becomes a part.
  QuantConfig config_;
  const Formats& formats_;
  std::map<std::string, Part> parts_;
  std::map<std::string, TensorFile::Entry> joined_;
};

}  // namespace

Weight mapped_weight(const TensorType& type, const std::vector<Bytes>& planes) {
  validate(type);
  return {type, [planes] {
            std::vector<Bytes> borrowed;
            for (const Bytes& plane : planes) borrowed.push_back(borrow_pages(plane));
            return borrowed;
          }};
}

Weight weight_in_planes(const std::string& name, const TensorType& type, const SafeArrays& arrays) {
  const std::vector<Plane> planes = planes_of(type.element);
  const std::vector<View> views = contiguous_planes(type);
  std::vector<Bytes> mapped;
  for (size_t i = 0; i < planes.size(); ++i) {
    const TensorType expected{views[i].type, {views[i].shape.begin(), views[i].shape.end()}};
    const SafeArray* part = arrays.find(name + planes[i].suffix);
    if (!holds(part, expected)) {
      reject("as {} it needs a tensor '{}{}' of {}", to_string(type), name, planes[i].suffix,
             to_string(expected));
    }
    mapped.push_back(part->bytes);
  }
  return mapped_weight(type, mapped);
}

Contents join_arrays(SafeArrays arrays, const std::filesystem::path& folder,
                     const Formats& formats) {
  return Joiner(std::move(arrays), folder, formats).join();
}

}  // namespace heddle::detail::inline tensor
