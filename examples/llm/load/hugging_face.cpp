// A folder as transformers saves it: config.json, generation_config.json and safetensors.
#include <algorithm>
#include <numbers>

#include "load/load.hpp"

namespace llm {
namespace {

using heddle::HostTensor;
using nlohmann::json;
using std::filesystem::path;

constexpr const char *kHead = "lm_head.weight", *kTable = "model.embed_tokens.weight";

std::vector<double> frequencies_of(const Keys& keys, int64_t head_size, double usual_theta) {
  // Before transformers 5, theta stood apart, and the rest was called rope_scaling. That still
  // wins.
  const Keys older = keys.part("rope_scaling");
  const Keys rope = older.values.empty() ? keys.part("rope_parameters") : older;
  for (const auto& [key, value] : rope.values.items())
    if (value.is_object()) reject("rope parameters of their own for {} are not supported", key);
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
      const char* original = "original_max_position_embeddings";
      const double turns = (keys.has(original) ? keys : rope).positive(original) * frequency /
                           (2 * std::numbers::pi);
      const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
      kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    }
    frequency *= kept + (1 - kept) / factor;
  }
  return frequencies;
}

/// The defaults are those of transformers, where a null window is none.
void read_window(const Keys& keys, const std::string& family, Config& config) {
  // There, these limit what the cache holds, but not what a prompt sees.
  if (family == "llama") keys.require({{"sliding_window", nullptr}, {"use_sliding_window", false}});
  if (family != "qwen2" || keys.get("use_sliding_window", false)) {
    const bool has_usual_window =
        (family == "mistral" || family == "qwen2") && !keys.values.contains("sliding_window");
    config.window = keys.size("sliding_window", has_usual_window ? 4096 : 0);
  }
  const int64_t first = family == "qwen2" ? keys.get<int64_t>("max_window_layers", 28) : 0;
  std::vector<std::string> types;
  for (int64_t i = 0; i < config.layers; ++i)
    types.emplace_back(config.window > 0 && i >= first ? "sliding_attention" : "full_attention");
  if (family == "mixtral") keys.require({{"layer_types", types}});
  types = keys.get("layer_types", types);
  if (std::ssize(types) != config.layers)
    reject("{} has {} layer_types for {} layers", keys.file, types.size(), config.layers);
  for (int64_t i = 0; i < config.layers; ++i) {
    if (types[i] == "full_attention")
      config.full_layers.insert(i);
    else if (types[i] != "sliding_attention")
      reject("'{}' in layer_types is not supported", types[i]);
    else if (config.window == 0)
      reject("{} has sliding_attention in layer_types, but no sliding_window in use", keys.file);
  }
}

/// `TensorFile` reads or refuses the weights of these methods. Others, such as BitNet, may keep
/// plain weights and change what a layer computes.
void check_quantization(const Keys& keys) {
  const std::set<std::string> stored = {
      "gptq", "awq",   "auto-round", "auto_round", "intel/auto-round",
      "fp8",  "mxfp8", "fbgemm_fp8", "modelopt",   "compressed-tensors"};
  if (keys.has("quant_method") && !stored.contains(keys.get<std::string>("quant_method")))
    reject("the quant_method '{}' is not supported", keys.get<std::string>("quant_method"));
  keys.require({{"transform_config", nullptr}, {"kv_cache_scheme", nullptr}});
}

void read_generation(const Keys& keys, Config& config) {
  config.repetition_penalty = keys.positive("repetition_penalty", 1);
  if (keys.get("do_sample", false)) config.sampling = "do_sample in " + keys.file;
  config.generation_error = keys.unusual({{"bad_words_ids", nullptr},
                                          {"begin_suppress_tokens", nullptr},
                                          {"constraints", nullptr},
                                          {"dola_layers", nullptr},
                                          {"encoder_no_repeat_ngram_size", 0},
                                          {"encoder_repetition_penalty", 1},
                                          {"exponential_decay_length_penalty", nullptr},
                                          {"force_words_ids", nullptr},
                                          {"forced_bos_token_id", nullptr},
                                          {"forced_eos_token_id", nullptr},
                                          {"guidance_scale", 1},
                                          {"max_time", nullptr},
                                          {"min_length", 0},
                                          {"min_new_tokens", 0},
                                          {"no_repeat_ngram_size", 0},
                                          {"num_beams", 1},
                                          {"num_return_sequences", 1},
                                          {"penalty_alpha", 0},
                                          {"sequence_bias", nullptr},
                                          {"stop_strings", nullptr},
                                          {"suppress_tokens", nullptr},
                                          {"token_healing", false},
                                          {"watermarking_config", nullptr}});
}

Config config_of(const path& folder) {
  const Keys keys = read_keys(folder / "config.json");
  const auto family = keys.get<std::string>("model_type");
  if (family != "llama" && family != "mistral" && family != "mixtral" && family != "qwen2")
    reject("the architecture '{}' is not supported: llama, mistral, mixtral and qwen2 are", family);
  if (const auto activation = keys.get<std::string>("hidden_act", "silu"); activation != "silu")
    reject("the activation '{}' is not supported: only silu is", activation);
  keys.require({{"attention_bias", false},
                {"mlp_bias", false},
                {"is_causal", true},
                {"rope_interleaved", false},
                {"attention_chunk_size", nullptr},
                {"kv_sharing_modes", nullptr},
                {"per_layer_config", nullptr},
                {"transformers_weights", nullptr},
                {"auto_map", nullptr}});
  check_quantization(keys.part("quantization_config"));
  if (exists(folder / "adapter_config.json"))
    reject("{} is not supported: merge the adapter", (folder / "adapter_config.json").string());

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
  read_window(keys, family, config);
  config.epsilon = keys.positive("rms_norm_eps", family == "mixtral" ? 1e-5 : 1e-6);
  config.frequencies = frequencies_of(keys, config.head_size, family == "mixtral" ? 1e6 : 1e4);
  config.qkv_bias = family == "qwen2";
  config.tied = keys.get("tie_word_embeddings", false);
  // An older folder has these in config.json.
  const Keys generation = read_optional_keys(folder / "generation_config.json");
  read_generation(generation.file.empty() ? keys : generation, config);
  if (const Keys& source = generation.has("eos_token_id") ? generation : keys;
      source.has("eos_token_id")) {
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

/// By name, since a folder may hold other tensors too.
path weights_of(const path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"})
    if (exists(folder / name)) return folder / name;
  return folder;
}

/// As in transformers, a head that differs from the table is used even if the config ties them.
bool has_own_head(const Tensors& tensors) {
  if (!tensors.has(kHead) || !tensors.has(kTable)) return false;
  const HostTensor a = tensors.file().read(kHead), b = tensors.file().read(kTable);
  return a.type() != b.type() ||
         !std::ranges::equal(a.planes(), b.planes(), [](const auto& x, const auto& y) {
           return std::ranges::equal(x.span(), y.span());
         });
}

}  // namespace

Model load_hugging_face(const path& folder) {
  Model model{config_of(folder)};
  Tensors tensors(weights_of(folder));
  model.config.tied = model.config.tied && !has_own_head(tensors);
  for_each_weight(model.config, [&](WeightNames weight) {
    // A tied table may be saved under either name.
    if (weight.hugging_face == kTable && model.config.tied && !tensors.has(kTable) &&
        tensors.has(kHead))
      weight.hugging_face = kHead;
    model.weights[weight.gguf] = weight.shape.size() == 3
                                     ? take_experts(tensors, weight)
                                     : tensors.take(weight.hugging_face, weight.shape);
  });
  // Some files also hold what follows from the rest.
  tensors.ignore(kHead);
  for (int64_t layer = 0; layer < model.config.layers; ++layer)
    tensors.ignore(fmt::format("model.layers.{}.self_attn.rotary_emb.inv_freq", layer));
  tensors.check_all_taken();
  model.vocabulary = [folder, size = model.config.vocabulary] {
    return load_vocabulary(folder, size);
  };
  return model;
}

}  // namespace llm
