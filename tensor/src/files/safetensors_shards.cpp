// A sharded model is several safetensors files, and an index that says which holds each array.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "files/safetensors.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/json.hpp"

namespace heddle::detail::inline tensor {
namespace {

namespace fs = std::filesystem;

/// For each shard, the names of its arrays, sorted.
using Index = std::map<std::string, std::vector<std::string>>;

Index parse_index(const Bytes& file) try {
  const nlohmann::json index = parse_python_json(as_json_text(file));
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    reject("it is JSON, but has no 'weight_map' as an index of safetensors does");
  Index shards;
  for (const auto& [name, shard] : index["weight_map"].items())
    shards[shard.get<std::string>()].push_back(name);
  return shards;
} catch (const nlohmann::json::exception& error) {
  reject("it is not an index of safetensors: {}", error.what());
}

void add_shard(SafeArrays& all, const fs::path& folder, const fs::path& shard,
               const std::vector<std::string>& names) try {
  if (shard.is_absolute() || std::ranges::count(shard, "..") != 0)
    reject("it lies outside the index's folder");
  const Bytes file = map_file(folder / shard);
  if (kind_of(file) != FileKind::safetensors) reject("it is not a .safetensors file");
  SafeArrays arrays = list_arrays(file);
  for (const std::string& name : names) {
    if (arrays.find(name) == nullptr) reject("it has no tensor '{}', which the index lists", name);
  }
  for (const std::string& name : arrays.order) {
    if (!std::ranges::binary_search(names, name)) continue;
    all.order.push_back(name);
    all.by_name.insert(arrays.by_name.extract(name));
  }
  all.metadata.merge(arrays.metadata);
} catch (const Error& error) {
  reject("shard {}: {}", shard.string(), error.what());
}

/// Empty unless the file is a shard of a model in its folder.
Index index_beside(const fs::path& path) {
  for (const fs::path& file : files_ending_in(path.parent_path(), kIndexEnding)) {
    try {
      Index index = parse_index(map_file(file));
      if (index.contains(path.filename())) return index;
    } catch (const Error&) {
      // Only an index that is opened has to be sound.
      continue;
    }
  }
  return {};
}

/// Whether it is one of the modules, or lies under one.
bool is_within(std::string_view name, const std::set<std::string_view>& modules) {
  while (!modules.contains(name) && name.find('.') != name.npos)
    name = name.substr(0, name.rfind('.'));
  return modules.contains(name);
}

}  // namespace

Contents read_safetensors_index(const Bytes& file, const fs::path& folder, const Formats& formats) {
  SafeArrays all;
  for (const auto& [shard, names] : parse_index(file)) add_shard(all, folder, shard, names);
  return join_arrays(std::move(all), folder, formats);
}

bool borrow_from_other_shards(const fs::path& path, SafeArrays& arrays) {
  std::set<std::string_view> modules;
  for (const std::string_view name : arrays.order) modules.insert(name.substr(0, name.rfind('.')));
  Index index = index_beside(path);
  for (auto& [shard, names] : index) {
    std::erase_if(names, [&](const std::string& name) {
      return arrays.find(name) != nullptr || !is_within(name, modules);
    });
    if (names.empty()) continue;
    try {
      SafeArrays other;
      add_shard(other, path.parent_path(), shard, names);
      arrays.by_name.merge(other.by_name);
    } catch (const Error& error) {
      for (const std::string& name : names) arrays.by_name[name].fault = error.what();
    }
  }
  return index.size() > 1;
}

}  // namespace heddle::detail::inline tensor
