// The loaders and the tokenizer, which need no device.
#include "tiny.hpp"
#include "tokenizer.hpp"

namespace llm {
namespace {

using heddle::testing::check_error;
using nlohmann::json;
using tiny::expected;

Tokenizer tokenizer_of(const std::filesystem::path& path) {
  return Tokenizer(load_model(path).vocabulary());
}

TEST_CASE("each pre-tokenizer gives the ids of tokenizers, from a folder and from GGUF") {
  for (const std::string style : {"gpt-2", "smollm", "llama-bpe", "qwen2"}) {
    const tiny::Folder folder(json::object(), expected()[style]["patch"]);
    for (const auto& path : {folder.path(), folder.write_gguf({{"tokenizer.ggml.pre", style}})}) {
      const Tokenizer tokenizer = tokenizer_of(path);
      for (size_t i = 0; i < expected()["texts"].size(); ++i) {
        const std::string text = expected()["texts"][i];
        INFO(style << " " << path << " " << text);
        const Ids ids = expected()[style]["ids"][i];
        CHECK(tokenizer.encode(text) == ids);
        CHECK(tokenizer.decode(ids) == (style == "llama-bpe" ? "<|begin|>" : "") + text);
      }
    }
  }
}

TEST_CASE("a chat takes its form and its system message from the template") {
  const tiny::Folder folder;
  const auto chat = [&](const std::string& form) {
    folder.write("chat_template.jinja", form);
    const Tokenizer tokenizer = tokenizer_of(folder.path());
    return tokenizer.decode(tokenizer.encode_chat("Hi"));
  };
  const std::string turn = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
  CHECK(chat(R"({{ '<|im_start|>system\n' + given + '<|im_end|>' }})") == turn);
  CHECK(chat(R"({{ '<|im_start|>system\nBe brief.<|im_end|>\n' }})") ==
        "<|im_start|>system\nBe brief.<|im_end|>\n" + turn);
  CHECK(chat(R"({{ '<|im_start|>system\nIt\'s in \\boxed{}, "a<b".<|im_end|>\n' }})") ==
        "<|im_start|>system\nIt's in \\boxed{}, \"a<b\".<|im_end|>\n" + turn);
  CHECK(chat("<|im_start|>system\n{{ given }}<|im_end|>") == turn);
  CHECK(chat("{{ '<|start_header_id|>' }}") ==
        "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n");
  check_error([&] { chat("[INST]"); }, {"--chat", "ChatML"});

  std::filesystem::remove(folder.path() / "chat_template.jinja");
  folder.write("tokenizer_config.json", R"({"chat_template": [
    {"name": "rag", "template": "a"}, {"name": "default", "template": "b"}]})");
  CHECK(load_model(folder.path()).vocabulary().chat_template == "b");
}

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

TEST_CASE("another kind of tokenizer, and text that is not UTF-8, are errors") {
  for (const auto& [patch, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model": {"type": "Unigram"}})", "'Unigram' is not supported"},
           {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace pre-tokenizer"},
           {R"({"pre_tokenizer": null})", "only byte-level BPE"},
           {R"({"normalizer": {"type": "Lowercase"}})", "'Lowercase' is not supported"},
           {R"({"model": {"vocab": {"far": 400}}})", "the id 400, of 400"},
           {R"({"model": {"merges": ["a zz"]}})", "the merge 'a zz'"}}) {
    const tiny::Folder folder(json::object(), json::parse(patch));
    check_error([&] { tokenizer_of(folder.path()); }, {message});
  }
  const tiny::Folder folder;
  check_error([&] { tokenizer_of(folder.write_gguf({{"tokenizer.ggml.pre", "falcon"}})); },
              {"'falcon' is not supported"});
  check_error([&] { tokenizer_of(folder.path()).encode("caf\xe9"); }, {"UTF-8"});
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
  check_error([&] { load_model(folder.path() / "model.safetensors"); }, {"its whole folder"});
  folder.write("config.json", "{");
  check_error([&] { load_model(folder.path()); }, {"config.json is not JSON"});
}

}  // namespace
}  // namespace llm
