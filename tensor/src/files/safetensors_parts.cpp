// A quantised tensor is one array for each plane. They are tied together by the metadata entry
// `NAME.type`, or by the names that AWQ and GPTQ give them.
#include <algorithm>

#include "files/safetensors.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/tensor/format.hpp"

namespace heddle::detail {
namespace {

constexpr std::string_view kCodesSuffix = ".qweight";

TensorFile::Entry plain_entry(const std::string& name, const SafeArray& array,
                              const Formats& formats) try {
  if (!array.stored) reject("its type {} is not one that heddle reads", array.dtype);
  StoredArray stored = *array.stored;
  if (array.dtype.starts_with("F8_")) {
    stored.type.element =
        parse_element(array.dtype == "F8_E4M3" ? "e4m3/none/native" : "e5m2/none/native", formats);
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
  Joiner(const SafeArrays& arrays, const std::filesystem::path& folder, const Formats& formats)
      : arrays_(arrays), folder_(folder), formats_(formats) {}

  Contents join() {
    Contents contents;
    for (const auto& [key, value] : arrays_.metadata) {
      if (!join_described(key, value)) contents.metadata.push_back({key, value});
    }
    for (const std::string& name : arrays_.order) {
      if (name.ends_with(kCodesSuffix) && !owners_.contains(name))
        join_layer(name.substr(0, name.size() - kCodesSuffix.size()));
    }
    for (const std::string& name : arrays_.order) {
      const auto owner = owners_.find(name);
      (owner == owners_.end() ? contents.entries : contents.parts)
          .push_back(plain_entry(name, *arrays_.find(name), formats_));
      if (owner == owners_.end()) continue;
      if (auto joined = joined_.extract(owner->second))
        contents.entries.push_back(std::move(joined.mapped()));
    }
    return contents;
  }

 private:
  /// False if the entry is no type of a tensor here: other programs may use the same key.
  bool join_described(const std::string& key, const std::string& type) {
    if (!key.ends_with(kTypeSuffix) || !type.ends_with(']')) return false;
    const std::string name = key.substr(0, key.size() - kTypeSuffix.size());
    try {
      assemble(name, parse_type(type, formats_), "");
    } catch (const Error& error) {
      if (arrays_.find(name) == nullptr) return false;
      const uint64_t bytes = claim(name, {"", ".scales", ".zeros"});
      joined_[name] =
          unreadable(name, type.substr(0, type.find('[')), shape_in(type), bytes, error.what());
    }
    return true;
  }

  void join_layer(const std::string& name) {
    if (arrays_.find(name) != nullptr || arrays_.find(name + ".scales") == nullptr) return;
    if (!config_) config_.emplace(folder_);
    const uint64_t bytes = claim(name, {".qweight", ".qzeros", ".scales", ".g_idx"});
    try {
      const LayerType type = layer_type(name, arrays_, *config_);
      assemble(name, parse_type(type.text, formats_), type.note);
      joined_[name].bytes = bytes;
    } catch (const Error& error) {
      joined_[name] =
          unreadable(name, "qweight", arrays_.find(name + ".qweight")->shape, bytes, error.what());
    }
  }

  void assemble(const std::string& name, const TensorType& type, const std::string& note) {
    const std::vector<Plane> planes = planes_of(type.element);
    const std::vector<View> views = contiguous_planes(type);
    std::vector<std::string> suffixes;
    std::vector<Bytes> mapped;
    for (size_t i = 0; i < planes.size(); ++i) {
      const TensorType expected{views[i].type, {views[i].shape.begin(), views[i].shape.end()}};
      const SafeArray* part = arrays_.find(name + suffixes.emplace_back(planes[i].suffix));
      if (!holds(part, expected)) {
        reject("as {} it needs a tensor '{}{}' of {}", to_string(type), name, planes[i].suffix,
               to_string(expected));
      }
      mapped.push_back(part->bytes);
    }
    const auto read = [type, mapped] {
      std::vector<Bytes> borrowed;
      for (const Bytes& plane : mapped) borrowed.push_back(borrow_pages(plane));
      return HostTensor(type, borrowed);
    };
    joined_[name] = {
        name, note, read, type.element, to_string(type.element), type.shape, claim(name, suffixes)};
  }

  /// Makes those of the arrays that exist parts of `name`, and gives their size.
  uint64_t claim(const std::string& name, const std::vector<std::string>& suffixes) {
    uint64_t bytes = 0;
    for (const std::string& suffix : suffixes) {
      if (const SafeArray* part = arrays_.find(name + suffix)) {
        owners_[name + suffix] = name;
        bytes += part->bytes.size();
      }
    }
    return bytes;
  }

  static Shape shape_in(const std::string& type) try {
    return parse_type("u8" + type.substr(std::min(type.find('['), type.size()))).shape;
  } catch (const Error&) {
    return {};
  }

  const SafeArrays& arrays_;
  const std::filesystem::path& folder_;
  const Formats& formats_;
  std::optional<LayerConfig> config_;
  std::map<std::string, std::string> owners_;  ///< The tensor that each part belongs to.
  std::map<std::string, TensorFile::Entry> joined_;
};

}  // namespace

Contents join_arrays(const SafeArrays& arrays, const std::filesystem::path& folder,
                     const Formats& formats) {
  return Joiner(arrays, folder, formats).join();
}

}  // namespace heddle::detail
