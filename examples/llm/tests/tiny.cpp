#include "tiny.hpp"

#include <fstream>
#include <random>

namespace llm::tiny {

using namespace heddle;
using nlohmann::json;

namespace {

std::string gguf_name(std::string name) {
  for (const auto& [from, to] :
       std::vector<std::pair<std::string, std::string>>{{"model.embed_tokens", "token_embd"},
                                                        {"model.norm", "output_norm"},
                                                        {"model.layers", "blk"},
                                                        {"input_layernorm", "attn_norm"},
                                                        {"post_attention_layernorm", "ffn_norm"},
                                                        {"o_proj", "output"},
                                                        {"self_attn.", "attn_"},
                                                        {"mlp.", "ffn_"},
                                                        {"_proj", ""}}) {
    if (const size_t at = name.find(from); at != std::string::npos)
      name.replace(at, from.size(), to);
  }
  return name;
}

/// Rows i and i + 16 of each head become rows 2i and 2i + 1.
HostTensor interleave_rows(const HostTensor& weight) {
  const std::vector<double> from = weight.values();
  const int64_t width = weight.type().dim(1).size;
  std::vector<double> to;
  for (int64_t row = 0; row < weight.type().dim(0).size; ++row) {
    const auto source = from.begin() + (row / 32 * 32 + row % 32 / 2 + row % 2 * 16) * width;
    to.insert(to.end(), source, source + width);
  }
  return HostTensor::from_values(weight.type(), to);
}

Metadata gguf_metadata() {
  const json& bpe = expected()["tokenizer"]["model"];
  std::vector<std::string> tokens(bpe["vocab"].size()), merges;
  for (const auto& [token, id] : bpe["vocab"].items()) tokens.at(id) = token;
  for (const json& pair : bpe["merges"])
    merges.push_back(pair[0].get<std::string>() + " " + pair[1].get<std::string>());
  std::vector<int32_t> types(tokens.size(), 1);
  for (const json& added : expected()["tokenizer"]["added_tokens"]) types.at(added["id"]) = 3;
  return {{"general.architecture", "llama"},
          {"llama.embedding_length", 64U},
          {"llama.feed_forward_length", 80U},
          {"llama.block_count", 2U},
          {"llama.attention.head_count", 4U},
          {"llama.attention.head_count_kv", 2U},
          {"llama.attention.key_length", 32U},
          {"llama.attention.layer_norm_rms_epsilon", 1e-5F},
          {"llama.rope.freq_base", 500.0F},
          {"tokenizer.ggml.model", "gpt2"},
          {"tokenizer.ggml.pre", "smollm"},
          {"tokenizer.ggml.bos_token_id", 0U},
          {"tokenizer.ggml.tokens", MetadataArray{tokens}},
          {"tokenizer.ggml.token_type", MetadataArray{types}},
          {"tokenizer.ggml.merges", MetadataArray{merges}}};
}

}  // namespace

const json& expected() {
  static const json document = json::parse(std::ifstream(HEDDLE_LLM_EXPECTED));
  return document;
}

std::vector<NamedTensor> weights() {
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the script's sequence.
  std::vector<NamedTensor> tensors;
  for (const json& entry : expected()["shapes"]) {
    const std::vector<int64_t> shape = entry[1];
    const TensorType type{f16, {shape.begin(), shape.end()}};
    std::vector<double> values(type.count());
    for (double& value : values)
      value = (double(random() % 255) - 127) / 512 + (shape.size() == 1 ? 1 : 0);
    tensors.push_back({entry[0], HostTensor::from_values(type, values)});
  }
  return tensors;
}

Folder::Folder(const json& config_patch, const json& tokenizer_patch,
               const std::vector<NamedTensor>& tensors) {
  const auto write_patched = [&](const std::string& name, const json& patch) {
    json document = expected()[name];
    document.merge_patch(patch);
    write(name + ".json", document.dump());
  };
  write_patched("config", config_patch);
  write_patched("tokenizer", tokenizer_patch);
  write_tensors(path() / "model.safetensors", tensors);
}

std::filesystem::path Folder::write_gguf(const Metadata& changes) const {
  const std::vector<double> divisors = expected()["rope_divisors"];
  std::vector<NamedTensor> tensors = {
      {"rope_freqs.weight", HostTensor::from_values({f32, {16}}, divisors)}};
  for (const auto& [name, tensor] : weights()) {
    const bool is_turned = name.ends_with("q_proj.weight") || name.ends_with("k_proj.weight");
    tensors.push_back({gguf_name(name), is_turned ? interleave_rows(tensor) : tensor});
  }
  Metadata metadata = changes;
  for (const MetadataEntry& entry : gguf_metadata())
    if (find_value(changes, entry.key) == nullptr) metadata.push_back(entry);
  write_tensors(path() / "model.gguf", tensors, metadata);
  return path() / "model.gguf";
}

}  // namespace llm::tiny
