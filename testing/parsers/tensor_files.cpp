// Every tensor of a file is decoded to its last value, written again, and must read back the same.
#include <algorithm>

#include "heddle/support/files.hpp"
#include "heddle/tensor/files.hpp"
#include "targets.hpp"

namespace heddle::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

/// In a safetensors input, what follows this is the configuration beside the file.
constexpr std::string_view kBeside = "\n#config\n";

bool is_same(const HostTensor& a, const HostTensor& b) {
  return a.type() == b.type() &&
         std::ranges::equal(a.planes(), b.planes(), [](const Bytes& left, const Bytes& right) {
           return std::ranges::equal(left.span(), right.span());
         });
}

bool check_file(std::string_view bytes, const fs::path& folder, const std::string& extension) {
  const Formats& formats = fuzzed_ops().formats;
  const fs::path path = folder / ("input" + extension), copy = folder / ("copy" + extension);
  overwrite(path, bytes);
  const auto file = unless_refused([&] { return TensorFile(path, formats); });
  if (!file) return false;
  for (const MetadataEntry& entry : file->metadata())
    expect(!to_json_text(entry.value).empty(), "metadata can be shown");
  std::vector<NamedTensor> tensors;
  for (const TensorFile::Entry& entry : file->entries()) {
    const auto tensor = unless_refused(entry.read);
    if (!tensor) continue;
    expect(tensor->type() == TensorType{entry.element.value(), entry.shape},
           "a tensor is of the type that is listed");
    expect(int64_t(tensor->values().size()) == tensor->type().count(), "a tensor can be decoded");
    tensors.push_back({entry.name, *tensor});
  }
  const auto write = [&] {
    write_tensors(copy, tensors, file->metadata());
    return true;
  };
  if (!unless_refused(write)) return false;
  const TensorFile again(copy, formats);
  for (const auto& [name, tensor] : tensors) {
    expect(is_same(again.read(extension == ".npy" ? "" : name), tensor), "a tensor reads back");
  }
  for (const auto& [key, value] : file->metadata()) {
    const MetadataValue* kept = find_value(again.metadata(), key);
    expect(kept != nullptr && (extension != ".gguf" || to_json_text(*kept) == to_json_text(value)),
           "metadata reads back");
  }
  return tensors.size() == file->entries().size();
}

std::string file_of(const fs::path& path, const std::vector<std::string>& types,
                    const Metadata& metadata = {}) {
  std::vector<NamedTensor> tensors;
  for (const std::string& type : types) {
    tensors.push_back({std::string(1, char('a' + tensors.size())),
                       HostTensor::random(parse_type(type), tensors.size())});
  }
  write_tensors(path, tensors, metadata);
  return detail::read_file(path);
}

bool run_npy(std::string_view input, const fs::path& folder) {
  return check_file(input, folder, ".npy");
}

std::vector<std::string> npy_seeds(const fs::path& folder) {
  std::vector<std::string> seeds;
  for (const std::string type : {"f32[2,3]", "f16[]", "bool[5]", "i8[0,2]"})
    seeds.push_back(file_of(folder / "seed.npy", {type}));
  for (const std::string type : {"<i8", ">f8"}) {
    const std::string header = "{'descr': '" + type + "', 'fortran_order': True, 'shape': (2L, 2)}";
    seeds.push_back("\x93NUMPY\2\0"s + char(header.size()) + "\0\0\0"s + header +
                    std::string(32, '\0'));
  }
  return seeds;
}

bool run_gguf(std::string_view input, const fs::path& folder) {
  return check_file(input, folder, ".gguf");
}

std::vector<std::string> gguf_seeds(const fs::path& folder) {
  const MetadataArray words{std::vector<std::string>{"a", "größe"}};
  const Metadata metadata = {{"general.alignment", uint32_t{8}},
                             {"real", 0.1F},
                             {"flag", true},
                             {"nested", MetadataArray{std::vector<MetadataArray>{words, words}}}};
  const fs::path path = folder / "seed.gguf";
  std::vector<std::string> seeds = {file_of(path, {"f32[2,3]", "i8[0]", "bf16[3]"}, metadata)};
  for (const std::string type : {"q4_0[2,32]", "q5_1[32]", "q3_k[256]", "iq4_xs[256]", "mxfp4[32]"})
    seeds.push_back(file_of(path, {type}));
  return seeds;
}

/// An input that starts with a brace and holds a zero byte is a header, that byte, and the data.
/// Its length is filled in, so that a header can grow and still be read.
bool run_safetensors(std::string_view input, const fs::path& folder) {
  const size_t beside = input.find(kBeside);
  if (beside == input.npos) {
    fs::remove(folder / "config.json");
  } else {
    overwrite(folder / "config.json", input.substr(beside + kBeside.size()));
  }
  if (!fs::exists(folder / "shard.safetensors"))
    file_of(folder / "shard.safetensors", {"f32[2]", "q8s[3]"});
  std::string bytes(input.substr(0, beside));
  if (const uint64_t length = bytes.find('\0'); bytes.starts_with('{') && length != bytes.npos)
    bytes.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  return check_file(bytes, folder, ".safetensors");
}

std::vector<std::string> safetensors_seeds(const fs::path& folder) {
  const fs::path path = folder / "seed.safetensors";
  std::vector<std::string> seeds = {
      file_of(path, {"f32[2,3]", "bool[0]"}, {{"key", "value"s}}),
      R"({"weight_map": {"a": "shard.safetensors", "b": "shard.safetensors",
                         "b.scales": "shard.safetensors"}})",
      R"({"a": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]},
          "b": {"dtype": "F8_E4M3", "shape": [], "data_offsets": [8, 9]}})" +
          std::string(10, '\0'),
      R"({"w.qweight": {"dtype": "I32", "shape": [1, 8], "data_offsets": [0, 32]},
          "w.qzeros": {"dtype": "I32", "shape": [2, 1], "data_offsets": [32, 40]},
          "w.scales": {"dtype": "F16", "shape": [2, 8], "data_offsets": [40, 72]},
          "w.g_idx": {"dtype": "I32", "shape": [8], "data_offsets": [72, 104]}})" +
          std::string(105, '\0') + std::string(kBeside) +
          R"({"quantization_config": {"group_size": 4, "checkpoint_format": "gptq_v2"}})"};
  for (const std::string type : {"q4a/b2x4/f16[3,5]", "e2m1/b16/ue8m0/packed:1[2,16]", "q8_0[32]",
                                 "mlc_q3[1,41]", "awq/b4[8,4]"}) {
    const std::string file = file_of(path, {type});
    const size_t length = uint8_t(file[0]) + 256 * uint8_t(file[1]);
    seeds.push_back(file.substr(8).insert(length, 1, '\0'));
  }
  return seeds;
}

}  // namespace

std::vector<FuzzTarget> tensor_file_targets() {
  return {{"npy", run_npy, npy_seeds},
          {"safetensors", run_safetensors, safetensors_seeds},
          {"gguf", run_gguf, gguf_seeds}};
}

}  // namespace heddle::testing
