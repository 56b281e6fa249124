#include "targets.hpp"

#include <fstream>

#include "heddle/ops/ops.hpp"

namespace heddle::testing {

std::vector<FuzzTarget> fuzz_targets() {
  std::vector<FuzzTarget> all;
  for (const auto make : {text_targets, tensor_file_targets, cache_targets}) {
    for (FuzzTarget& target : make()) all.push_back(std::move(target));
  }
  return all;
}

const Registry& fuzzed_ops() {
  static const Registry registry = builtin_ops();
  return registry;
}

void overwrite(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes << std::flush;
  expect(file.good(), "the target's folder can be written");
}

}  // namespace heddle::testing
