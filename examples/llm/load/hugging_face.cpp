// A folder as transformers saves it: config.json, safetensors and tokenizer.json.
#include <algorithm>
#include <fstream>
#include <numbers>

#include "load/load.hpp"

namespace llm {
namespace {

using heddle::HostTensor;
using nlohmann::json;
using std::filesystem::path;

Keys read_keys(const path& file) {
  std::ifstream stream(file);
  if (!stream || is_directory(file)) reject("cannot read {}", file.string());
  try {
    return {file.string(), json::parse(stream)};
  } catch (const json::exception& error) {
    reject("{} is not JSON: {}", file.string(), error.what());
  }
}

Keys read_optional_keys(const path& file) { return exists(file) ? read_keys(file) : Keys{}; }

std::vector<double> frequencies_of(const Keys& keys, int64_t head_size, double usual_theta) {
  // Before transformers 5, theta stood apart, and the rest was called rope_scaling. That still
  // wins.
  const Keys older = keys.part("rope_scaling");
  const Keys rope = older.values.empty() ? keys.part("rope_parameters") : older;
  const double theta = rope.positive("rope_theta", keys.positive("rope_theta", usual_theta));
  if (rope.get("partial_rotary_factor", keys.get("partial_rotary_factor", 1.0)) != 1)
    reject("partial_rotary_factor is not supported");
  std::vector<double> frequencies = rope_frequencies(theta, head_size);
  const auto kind = rope.get("rope_type", rope.get<std::string>("type", "default"));
  if (kind == "default") return frequencies;
  if (kind != "linear" && kind != "llama3")
    reject("rope scaling '{}' is not supported: only linear and llama3 are", kind);

  const double factor = rope.positive("factor");
  for (double& frequency : frequencies) {
    double kept = 0;
    if (kind == "llama3") {
      // Pairs that turn often within the original context keep their speed, and slow ones stretch.
      const double turns =
          rope.positive("original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
      const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
      kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    }
    frequency *= kept + (1 - kept) / factor;
  }
  return frequencies;
}

Config config_of(const path& folder) {
  const Keys keys = read_keys(folder / "config.json");
  const auto family = keys.get<std::string>("model_type");
  if (family != "llama" && family != "mistral" && family != "mixtral" && family != "qwen2")
    reject("the architecture '{}' is not supported: llama, mistral, mixtral and qwen2 are", family);
  if (const auto activation = keys.get<std::string>("hidden_act", "silu"); activation != "silu")
    reject("the activation '{}' is not supported: only silu is", activation);
  for (const char* feature : {"attention_bias", "mlp_bias", "use_sliding_window"})
    if (keys.get(feature, false)) reject("{} is not supported", feature);

  Config config;
  config.vocabulary = keys.size("vocab_size");
  config.width = keys.size("hidden_size");
  config.inner_width = keys.size("intermediate_size");
  config.layers = keys.size("num_hidden_layers");
  config.heads = keys.size("num_attention_heads");
  config.kv_heads = keys.size("num_key_value_heads", config.heads);
  config.head_size = keys.size("head_dim", config.width / config.heads);
  if (family == "mixtral") {
    config.experts = keys.size("num_local_experts");
    config.experts_used = keys.size("num_experts_per_tok");
  }
  // The defaults are those of transformers, where a null window is none.
  if (family == "mistral" || family == "mixtral") {
    const bool has_usual_window = family == "mistral" && !keys.values.contains("sliding_window");
    config.window = keys.size("sliding_window", has_usual_window ? 4096 : 0);
  }
  config.epsilon = keys.positive("rms_norm_eps", family == "mixtral" ? 1e-5 : 1e-6);
  config.frequencies = frequencies_of(keys, config.head_size, family == "mixtral" ? 1e6 : 1e4);
  config.qkv_bias = family == "qwen2";
  config.tied = keys.get("tie_word_embeddings", false);
  for (const Keys& source : {keys, read_optional_keys(folder / "generation_config.json")}) {
    if (!source.has("eos_token_id")) continue;
    config.stop_ids = source.values.at("eos_token_id").is_array()
                          ? source.get<Ids>("eos_token_id")
                          : Ids{source.get<int32_t>("eos_token_id")};
  }
  return config;
}

/// Each expert is a tensor of its own in the file, and all are one operand.
std::function<HostTensor()> take_experts(Tensors& tensors, const WeightNames& weight) {
  std::vector<std::function<HostTensor()>> experts;
  for (int64_t i = 0; i < weight.shape[0].size; ++i) {
    experts.push_back(tensors.take(fmt::format(fmt::runtime(weight.hugging_face), i),
                                   {weight.shape[1], weight.shape[2]}));
  }
  return [experts, weight] {
    const heddle::Element element = experts[0]().type().element;
    std::vector<std::byte> bytes;
    for (const auto& read : experts) {
      const HostTensor expert = read();
      if (expert.type().element != element || expert.planes().size() != 1)
        reject("the experts of '{}' must share a float type or a GGUF format", weight.gguf);
      bytes.insert(bytes.end(), expert.planes()[0].span().begin(), expert.planes()[0].span().end());
    }
    return HostTensor({element, weight.shape}, {std::move(bytes)});
  };
}

/// The steps of a stage of the tokenizer, which may be a sequence of them.
std::vector<Keys> steps_of(const Keys& tokenizer, const std::string& stage, const char* list) {
  if (!tokenizer.has(stage)) return {};
  const Keys whole = tokenizer.part(stage);
  if (whole.get<std::string>("type") != "Sequence") return {whole};
  std::vector<Keys> steps;
  for (const json& step : whole.get<json::array_t>(list)) steps.push_back({whole.file, step});
  return steps;
}

std::vector<std::string> splits_of(const Keys& tokenizer) {
  std::vector<std::string> splits;
  bool is_byte_level = false;
  for (const Keys& step : steps_of(tokenizer, "pre_tokenizer", "pretokenizers")) {
    const auto type = step.get<std::string>("type");
    const auto pattern = step.part("pattern").get<std::string>("Regex", "");
    if (type == "Digits" && step.get("individual_digits", false)) {
      splits.emplace_back(kDigitSplit);
    } else if (type == "Split" && (pattern == kLlama3Split || pattern == kQwen2Split) &&
               step.get<std::string>("behavior") == "Isolated" && !step.get("invert", false)) {
      splits.push_back(pattern);
    } else if (type == "ByteLevel" && !step.get("add_prefix_space", true)) {
      if (step.get("use_regex", true)) splits.emplace_back(kGpt2Split);
      is_byte_level = true;
    } else {
      reject(
          "this {} pre-tokenizer is not supported: SmolLM2's, Llama 3's, GPT-2's and Qwen2's are",
          type);
    }
  }
  if (!is_byte_level) reject("{} is not supported: only byte-level BPE is", tokenizer.file);
  return splits;
}

Ids prefix_of(const Keys& tokenizer) {
  Ids prefix;
  for (const Keys& step : steps_of(tokenizer, "post_processor", "processors")) {
    const auto type = step.get<std::string>("type");
    if (type == "ByteLevel") continue;
    const auto pieces = step.get<json::array_t>("single", {});
    if (pieces.empty() || !pieces.back().contains("Sequence"))
      reject("this {} post-processor is not supported: tokens may only go before the text", type);
    for (size_t i = 0; i + 1 < pieces.size(); ++i) {
      const auto name = Keys{step.file, pieces[i]}.part("SpecialToken").get<std::string>("id");
      for (const int32_t id : step.part("special_tokens").part(name).get<Ids>("ids"))
        prefix.push_back(id);
    }
  }
  return prefix;
}

std::string chat_template_of(const path& folder) {
  std::string text;
  if (std::getline(std::ifstream(folder / "chat_template.jinja"), text, '\0')) return text;
  const Keys keys = read_optional_keys(folder / "tokenizer_config.json");
  const auto given = keys.get("chat_template", json());
  for (const json& entry : given.is_array() ? given : json::array()) {
    if (const Keys named{keys.file, entry}; named.get<std::string>("name") == "default")
      return named.get<std::string>("template");
  }
  return given.is_string() ? given.get<std::string>() : "";
}

Vocabulary vocabulary_of(const path& folder, int64_t size) {
  const Keys tokenizer = read_keys(folder / "tokenizer.json");
  const Keys bpe = tokenizer.part("model");
  if (const auto type = bpe.get<std::string>("type", "BPE"); type != "BPE")
    reject("the tokenizer '{}' is not supported: only byte-level BPE is", type);
  Vocabulary vocabulary{.splits = splits_of(tokenizer),
                        .whole_words = bpe.get("ignore_merges", false),
                        .prefix = prefix_of(tokenizer),
                        .chat_template = chat_template_of(folder)};
  for (const Keys& step : steps_of(tokenizer, "normalizer", "normalizers"))
    if (const auto type = step.get<std::string>("type"); type != "NFC")
      reject("the normalizer '{}' is not supported", type);

  vocabulary.tokens.resize(size);
  const auto add = [&](const std::string& token, int64_t id) {
    if (id < 0 || id >= size) reject("{} has the id {}, of {} tokens", tokenizer.file, id, size);
    vocabulary.tokens[id] = token;
  };
  for (const auto& [token, id] : bpe.get<std::map<std::string, int64_t>>("vocab")) add(token, id);
  for (const json& entry : tokenizer.get<json::array_t>("added_tokens", {})) {
    const Keys token{tokenizer.file, entry};
    for (const char* feature : {"lstrip", "rstrip", "single_word"})
      if (token.get(feature, false)) reject("an added token's '{}' is not supported", feature);
    add(token.get<std::string>("content"), token.get<int64_t>("id"));
    vocabulary.added.push_back(token.get<int32_t>("id"));
  }
  if (const json merges = bpe.get<json>("merges"); merges.empty() || merges.front().is_string()) {
    vocabulary.merges = bpe.get<std::vector<std::string>>("merges");
  } else {
    for (const auto& pair : bpe.get<std::vector<std::array<std::string, 2>>>("merges"))
      vocabulary.merges.push_back(pair[0] + " " + pair[1]);
  }
  return vocabulary;
}

/// By name, since a folder may hold other tensors too.
path weights_of(const path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"})
    if (exists(folder / name)) return folder / name;
  return folder;
}

/// As in transformers, a head that differs from the table is used even if the config ties them.
bool has_own_head(const Tensors& tensors) {
  const char *head = "lm_head.weight", *table = "model.embed_tokens.weight";
  if (!tensors.has(head) || !tensors.has(table)) return false;
  const HostTensor a = tensors.file().read(head), b = tensors.file().read(table);
  return a.type() != b.type() || !std::ranges::equal(a.planes()[0].span(), b.planes()[0].span());
}

}  // namespace

Model load_hugging_face(const path& folder) {
  Model model{config_of(folder)};
  Tensors tensors(weights_of(folder));
  model.config.tied = model.config.tied && !has_own_head(tensors);
  for_each_weight(model.config, [&](const WeightNames& weight) {
    model.weights[weight.gguf] = weight.shape.size() == 3
                                     ? take_experts(tensors, weight)
                                     : tensors.take(weight.hugging_face, weight.shape);
  });
  // Some files also hold what follows from the rest.
  tensors.ignore("lm_head.weight");
  for (int64_t layer = 0; layer < model.config.layers; ++layer)
    tensors.ignore(fmt::format("model.layers.{}.self_attn.rotary_emb.inv_freq", layer));
  tensors.check_all_taken();
  model.vocabulary = [folder, size = model.config.vocabulary] {
    return vocabulary_of(folder, size);
  };
  return model;
}

}  // namespace llm
