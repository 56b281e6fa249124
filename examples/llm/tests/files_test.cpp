// The loaders, which need no device.
#include "model.hpp"
#include "tiny.hpp"

namespace llm {
namespace {

using heddle::testing::check_error;
using nlohmann::json;
using tiny::expected;

TEST_CASE("a folder is read as transformers reads it") {
  const tiny::Folder folder(json{{"model_type", "mistral"}, {"rms_norm_eps", nullptr}});
  std::vector<heddle::NamedTensor> weights = tiny::weights();
  heddle::write_tensors(folder.path() / "consolidated.safetensors", {weights[1]});
  const Config config = load_model(folder.path()).config;
  CHECK(config.window == 4096);
  CHECK(config.epsilon == 1e-6);

  const auto is_tied_with = [&](const heddle::HostTensor& head) {
    std::vector<heddle::NamedTensor> all = weights;
    all.push_back({"lm_head.weight", head});
    write_tensors(folder.path() / "model.safetensors", all);
    return load_model(folder.path()).config.tied;
  };
  CHECK(is_tied_with(weights[0].tensor));
  CHECK(!is_tied_with(heddle::HostTensor::random(weights[0].tensor.type(), 1)));
}

TEST_CASE("a tied table may be saved as the head alone") {
  std::vector<heddle::NamedTensor> weights = tiny::weights();
  weights[0].name = "lm_head.weight";
  const tiny::Folder folder(json::object(), json::object(), weights);
  const Model model = load_model(folder.path());
  CHECK(model.config.tied);
  CHECK(model.weights.at("token_embd.weight")().values() == weights[0].tensor.values());
  const tiny::Folder untied(json{{"tie_word_embeddings", false}}, json::object(), weights);
  check_error([&] { load_model(untied.path()); }, {"no tensor 'model.embed_tokens.weight'"});
}

TEST_CASE("config.json may hold what Python writes for a float") {
  const tiny::Folder folder;
  const std::string rest = expected()["config"].dump().substr(1);
  folder.write("config.json", R"({"limits": [Infinity, -Infinity, NaN], )" + rest);
  CHECK(load_model(folder.path()).config.layers == 2);
  folder.write("config.json", R"({"repetition_penalty": NaN, )" + rest);
  check_error([&] { load_model(folder.path()); }, {"'repetition_penalty'", "above 0"});
}

TEST_CASE("a Qwen2 has its window only if it is in use, and from max_window_layers on") {
  std::vector<heddle::NamedTensor> weights = tiny::weights();
  for (auto [name, tensor] : tiny::weights()) {
    if (name.find("self_attn") == std::string::npos || name.ends_with("o_proj.weight")) continue;
    weights.push_back({name.replace(name.size() - 6, 6, "bias"),
                       heddle::HostTensor::random({heddle::f32, {tensor.type().dim(0)}}, 1)});
  }
  for (const bool is_used : {false, true}) {
    const tiny::Folder folder({{"model_type", "qwen2"},
                               {"use_sliding_window", is_used},
                               {"sliding_window", 4},
                               {"max_window_layers", 1}},
                              json::object(), weights);
    const Config config = load_model(folder.path()).config;
    CHECK(config.window == (is_used ? 4 : 0));
    CHECK(config.full_layers == (is_used ? std::set<int64_t>{0} : std::set<int64_t>{0, 1}));
  }
}

TEST_CASE("a GGUF file gives its window, and the tokens that end a turn") {
  const tiny::Folder folder;
  const std::vector<std::string> tokens = {"a", "<|eot_id|>", "<|end_of_text|>"};
  const Config config =
      load_model(folder.write_gguf({{"llama.attention.sliding_window", 2U},
                                    {"tokenizer.ggml.eos_token_id", 2U},
                                    {"tokenizer.ggml.tokens", heddle::MetadataArray{tokens}}}))
          .config;
  CHECK(config.window == 2);
  CHECK(config.stop_ids == Ids{2, 1});
}

TEST_CASE("rope's settings are read from old and new keys, and from GGUF's divisors") {
  json rope = expected()["config"]["rope_scaling"];
  rope["rope_theta"] = 500;
  const tiny::Folder old_keys;
  const tiny::Folder new_keys(
      {{"rope_theta", nullptr}, {"rope_scaling", nullptr}, {"rope_parameters", rope}});
  const tiny::Folder both_keys(json::parse(R"({"rope_parameters": {"rope_type": "default"}})"));
  for (const auto& path :
       {old_keys.path(), new_keys.path(), both_keys.path(), old_keys.write_gguf()}) {
    const std::vector<double> frequencies = load_model(path).config.frequencies;
    REQUIRE(frequencies.size() == 16);
    for (int i = 0; i < 16; ++i) {
      const double divisor = expected()["rope_divisors"][i];
      CHECK(std::abs(frequencies[i] * divisor / std::pow(500, -i / 16.0) - 1) < 1e-6);
    }
  }
}

TEST_CASE("a model that the decoder cannot run is an error that says why") {
  for (const auto& [patch, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model_type": "gpt2"})", "architecture 'gpt2' is not supported"},
           {R"({"hidden_act": "gelu"})", "activation 'gelu'"},
           {R"({"attention_bias": true})", "attention_bias is not supported"},
           {R"({"is_causal": false})", "is_causal is not supported"},
           {R"({"sliding_window": 4})", "sliding_window is not supported"},
           {R"({"attention_chunk_size": 4})", "attention_chunk_size is not supported"},
           {R"({"per_layer_config": {"1": {"rms_norm_eps": 1}}})", "per_layer_config is not"},
           {R"({"auto_map": {"AutoModel": "own.Model"}})", "auto_map is not supported"},
           {R"({"quantization_config": {"quant_method": "bitnet"}})", "'bitnet' is not supported"},
           {R"({"layer_types": ["full_attention"]})", "1 layer_types for 2 layers"},
           {R"({"layer_types": ["full_attention", "linear_attention"]})", "'linear_attention'"},
           {R"({"layer_types": ["full_attention", "sliding_attention"]})", "no sliding_window"},
           {R"({"rope_scaling": {"full_attention": {"rope_theta": 9}}})", "for full_attention"},
           {R"({"rope_scaling": {"rope_type": "yarn"}})", "rope scaling 'yarn'"},
           {R"({"hidden_size": null})", "has no 'hidden_size'"},
           {R"({"hidden_size": "wide"})", "'hidden_size' in"},
           {R"({"num_attention_heads": 0})", "'num_attention_heads' in"},
           {R"({"num_key_value_heads": 3})", "4 heads cannot share 3"},
           {R"({"intermediate_size": 96})", "is [80,64], but the model's sizes call for [96,64]"},
           {R"({"tie_word_embeddings": false})", "has no tensor 'lm_head.weight'"},
           {R"({"num_hidden_layers": 3})", "has no tensor 'model.layers.2.input_layernorm.weight'"},
           {R"({"num_hidden_layers": 1})", "has the tensor 'model.layers.1."}}) {
    const tiny::Folder folder(json::parse(patch));
    check_error([&] { load_model(folder.path()); }, {message});
  }
  const tiny::Folder folder;
  const auto load_gguf = [&](const heddle::Metadata& changes) {
    load_model(folder.write_gguf(changes));
  };
  check_error([&] { load_gguf({{"general.architecture", "mamba"}}); }, {"architecture 'mamba'"});
  check_error([&] { load_gguf({{"llama.block_count", 3U}}); },
              {"no tensor 'blk.2.attn_norm.weight'"});
  check_error([&] { load_gguf({{"llama.rope.scaling.type", "yarn"}}); }, {"rope scaling 'yarn'"});
  check_error([&] { load_gguf({{"llama.rope.scaling.attn_factor", 2.0F}}); }, {"attn_factor"});
  check_error([&] { load_gguf({{"llama.attention.causal", false}}); }, {"attention.causal"});
  for (const char* key : {"llama.attention.scale", "llama.attention.value_length",
                          "llama.logit_scale", "llama.attention.sliding_window_pattern"})
    check_error([&] { load_gguf({{key, 2U}}); }, {key});
  check_error([&] { load_model(folder.path() / "model.safetensors"); }, {"its whole folder"});
  folder.write("adapter_config.json", "{}");
  check_error([&] { load_model(folder.path()); }, {"adapter_config.json"});
  folder.write("config.json", "{");
  check_error([&] { load_model(folder.path()); }, {"config.json", "not JSON"});
}

}  // namespace
}  // namespace llm
