// A GGUF file in llama.cpp's conventions.
#include <algorithm>

#include "load/load.hpp"

namespace llm {
namespace {

using nlohmann::json;

/// Arrays of arrays, which no model needs, become null.
Keys keys_of(const std::filesystem::path& path, const heddle::Metadata& metadata) {
  const auto list = []<class Item>(const std::vector<Item>& items) {
    if constexpr (std::is_same_v<Item, heddle::MetadataArray>)
      return json();
    else
      return json(items);
  };
  const auto convert = [&]<class Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, heddle::MetadataArray>)
      return std::visit(list, value.items);
    else
      return json(value);
  };
  Keys keys{path.string(), json::object()};
  for (const auto& [key, value] : metadata) keys.values[key] = std::visit(convert, value);
  return keys;
}

std::vector<double> frequencies_of(const Keys& keys, const std::string& prefix, int64_t head_size,
                                   Tensors& tensors) {
  std::vector<double> frequencies = rope_frequencies(
      keys.positive(prefix + "freq_base", 10000), keys.size(prefix + "dimension_count", head_size));
  const auto scaling = keys.get<std::string>(prefix + "scaling.type", "linear");
  if (scaling != "none" && scaling != "linear")
    reject("rope scaling '{}' is not supported: only linear, and llama3's factors, are", scaling);
  if (keys.get(prefix + "scaling.attn_factor", 1.0) != 1)
    reject("{}scaling.attn_factor is not supported", prefix);
  const double stretch =
      scaling == "none"
          ? 1
          : keys.positive(prefix + "scaling.factor", keys.positive(prefix + "scale_linear", 1));
  // Despite its name, this tensor holds a divisor for each frequency.
  std::vector<double> divisors(frequencies.size(), 1);
  if (tensors.has("rope_freqs.weight"))
    divisors = tensors.take("rope_freqs.weight", {int64_t(divisors.size())})().values();
  for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] /= divisors[i] * stretch;
  return frequencies;
}

/// A file names only one as a rule, so the others are known by their text.
Ids stop_ids_of(const Keys& keys) {
  Ids ids;
  for (const char* stop : {"eos", "eot", "eom"}) {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", stop);
    if (keys.has(key)) ids.push_back(keys.get<int32_t>(key));
  }
  const auto tokens = keys.get<std::vector<std::string>>("tokenizer.ggml.tokens", {});
  for (const char* text :
       {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end_of_text|>", "<|endoftext|>"}) {
    const auto id = int32_t(std::ranges::find(tokens, text) - tokens.begin());
    if (id < std::ssize(tokens) && std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

/// Under this prefix, a key that is neither `known` nor off may change the result.
void check_all_known(const Keys& keys, const std::string& prefix,
                     const std::set<std::string>& known) {
  for (const auto& [key, value] : keys.values.items()) {
    if (key.starts_with(prefix) && !known.contains(key.substr(prefix.size())) &&
        !key.ends_with("_token_id") && value != false && value != 0)
      reject("{}: {} is not supported", keys.file, key);
  }
}

Config config_of(const Keys& keys, Tensors& tensors) {
  if (!keys.has("general.architecture"))
    reject("{} names no architecture: give a model's GGUF file, or its whole folder", keys.file);
  const auto family = keys.get<std::string>("general.architecture");
  if (family != "llama" && family != "qwen2")
    reject("the architecture '{}' is not supported: only llama and qwen2 are", family);
  if (keys.get("split.count", 1) > 1)
    reject("{} is a later part of a split model: give the first", keys.file);
  check_all_known(keys, family + ".",
                  {"vocab_size",
                   "context_length",
                   "embedding_length",
                   "feed_forward_length",
                   "block_count",
                   "expert_count",
                   "expert_used_count",
                   "attention.head_count",
                   "attention.head_count_kv",
                   "attention.key_length",
                   "attention.value_length",
                   "attention.causal",
                   "attention.sliding_window",
                   "attention.layer_norm_rms_epsilon",
                   "rope.freq_base",
                   "rope.dimension_count",
                   "rope.scale_linear",
                   "rope.scaling.type",
                   "rope.scaling.factor",
                   "rope.scaling.attn_factor",
                   "rope.scaling.original_context_length",
                   "rope.scaling.finetuned"});

  Config config;
  if (!tensors.has("token_embd.weight")) reject("{} has no tensor 'token_embd.weight'", keys.file);
  const heddle::Shape& table = tensors.file().entry("token_embd.weight").shape;
  config.vocabulary = table.empty() ? 0 : table[0].size;
  config.width = keys.size(family + ".embedding_length");
  config.inner_width = keys.size(family + ".feed_forward_length");
  config.layers = keys.size(family + ".block_count");
  config.heads = keys.size(family + ".attention.head_count");
  config.kv_heads = keys.size(family + ".attention.head_count_kv", config.heads);
  config.head_size = keys.size(family + ".attention.key_length", config.width / config.heads);
  keys.require({{family + ".attention.causal", true},
                {family + ".attention.value_length", config.head_size}});
  if (keys.get(family + ".expert_count", 0) != 0) {
    config.experts = keys.size(family + ".expert_count");
    config.experts_used = keys.size(family + ".expert_used_count");
  }
  if (keys.get(family + ".attention.sliding_window", 0) != 0)
    config.window = keys.size(family + ".attention.sliding_window");
  config.epsilon = keys.positive(family + ".attention.layer_norm_rms_epsilon");
  config.frequencies = frequencies_of(keys, family + ".rope.", config.head_size, tensors);
  // llama.cpp reorders the rows of a Llama's q and k, so that rope's pairs are neighbours.
  config.interleaved = family == "llama";
  config.qkv_bias = family == "qwen2";
  config.tied = !tensors.has("output.weight");
  config.stop_ids = stop_ids_of(keys);
  if (keys.get("general.sampling.temp", 0.0) > 0)
    config.sampling = "general.sampling.temp in " + keys.file;
  config.generation_error = keys.unusual({{"general.sampling.penalty_repeat", 1}});
  return config;
}

Vocabulary vocabulary_of(const Keys& keys) {
  const auto kind = keys.get<std::string>("tokenizer.ggml.model");
  if (kind != "gpt2") reject("the tokenizer '{}' is not supported: only byte-level BPE is", kind);
  check_all_known(keys, "tokenizer.ggml.",
                  {"model", "pre", "tokens", "token_type", "scores", "merges", "add_bos_token"});
  Vocabulary vocabulary;
  const auto pre = keys.get<std::string>("tokenizer.ggml.pre");
  const bool is_llama3 = pre == "llama-bpe" || pre == "llama3" || pre == "llama-v3";
  if (is_llama3) vocabulary.splits = {kLlama3Split};
  if (pre == "smollm") vocabulary.splits = {kDigitSplit, kGpt2Split};
  if (pre == "gpt-2") vocabulary.splits = {kGpt2Split};
  if (pre == "qwen2") vocabulary.splits = {kQwen2Split};
  if (vocabulary.splits.empty())
    reject("the pre-tokenizer '{}' is not supported: smollm, llama-bpe, gpt-2 and qwen2 are", pre);
  vocabulary.whole_words = is_llama3;
  vocabulary.is_nfc = pre == "qwen2";  // As in the tokenizer that the file was converted from.
  vocabulary.tokens = keys.get<std::vector<std::string>>("tokenizer.ggml.tokens");
  vocabulary.merges = keys.get<std::vector<std::string>>("tokenizer.ggml.merges");

  constexpr int32_t kUnknown = 2, kControl = 3, kUserDefined = 4;
  const auto types = keys.get<Ids>("tokenizer.ggml.token_type", {});
  for (size_t id = 0; id < types.size(); ++id)
    if (types[id] == kUnknown || types[id] == kControl || types[id] == kUserDefined)
      vocabulary.added.push_back(int32_t(id));
  if (keys.get("tokenizer.ggml.add_bos_token", is_llama3))
    vocabulary.prefix = {keys.get<int32_t>("tokenizer.ggml.bos_token_id")};
  vocabulary.chat_template = keys.get<std::string>("tokenizer.chat_template", "");
  for (const auto& [name, key] :
       {std::pair{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
    const auto id = keys.get(fmt::format("tokenizer.ggml.{}_token_id", key), SIZE_MAX);
    if (id < vocabulary.tokens.size())
      vocabulary.special_tokens[fmt::format("{}_token", name)] = vocabulary.tokens[id];
  }
  return vocabulary;
}

}  // namespace

Model load_gguf(const std::filesystem::path& path) {
  Tensors tensors(path);
  Keys keys = keys_of(path, tensors.file().metadata());
  Model model{config_of(keys, tensors)};
  for_each_weight(model.config, [&](const WeightNames& weight) {
    model.weights[weight.gguf] = tensors.take(weight.gguf, weight.shape);
  });
  tensors.check_all_taken();
  model.vocabulary = [keys = std::move(keys)] { return vocabulary_of(keys); };
  return model;
}

}  // namespace llm
