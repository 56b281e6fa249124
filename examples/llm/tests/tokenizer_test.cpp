// Text to ids, and chats.
#include "tokenizer.hpp"

#include "jinja/jinja.hpp"
#include "tiny.hpp"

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

TEST_CASE("text is put in NFC where the tokenizer asks for it") {
  const json& nfc = expected()["nfc"];
  const tiny::Folder folder(json::object(), nfc["patch"]);
  const Tokenizer tokenizer = tokenizer_of(folder.path());
  for (size_t i = 0; i < nfc["texts"].size(); ++i)
    CHECK(tokenizer.encode(nfc["texts"][i].get<std::string>()) == nfc["ids"][i].get<Ids>());
  check_error([&] { tokenizer.encode("caf\xe9"); }, {"UTF-8"});

  const auto round_trip = [](const Tokenizer& each) { return each.decode(each.encode("e\u0301")); };
  CHECK(round_trip(tokenizer) == "\xc3\xa9");
  CHECK(round_trip(tokenizer_of(folder.write_gguf({{"tokenizer.ggml.pre", "qwen2"}}))) ==
        "\xc3\xa9");
  CHECK(round_trip(tokenizer_of(folder.write_gguf())) == "e\xcc\x81");
}

TEST_CASE("a chat is what transformers makes of the template, which alone decides on a BOS") {
  const json& chat = expected()["chat"];
  for (const std::string style : {"llama-bpe", "smollm"}) {  // Only the first adds a BOS to a text.
    const tiny::Folder folder(json::object(), expected()[style]["patch"]);
    folder.write("tokenizer_config.json",
                 R"({"bos_token": "<|begin|>", "eos_token": {"content": "<|end|>"}})");
    for (size_t i = 0; i < chat["templates"].size(); ++i) {
      const std::string form = chat["templates"][i];
      INFO(style << "\n" << form);
      folder.write("chat_template.jinja", form);
      const auto gguf = folder.write_gguf({{"tokenizer.ggml.pre", style},
                                           {"tokenizer.ggml.eos_token_id", 1U},
                                           {"tokenizer.chat_template", form}});
      for (const auto& path : {folder.path(), gguf}) {
        const Tokenizer tokenizer = tokenizer_of(path);
        const Ids ids = tokenizer.encode_chat(chat["message"].get<std::string>());
        CHECK(tokenizer.decode(ids) == chat["texts"][i].get<std::string>());
        CHECK((ids[0] == 0) == form.starts_with("{{ bos_token }}"));
      }
    }
  }
}

TEST_CASE("a template that cannot be run is an error that says why") {
  for (const auto& [form, message] : std::vector<std::pair<std::string, std::string>>{
           {"{{ raise_exception('No users') }}", "No users"},
           {"{{ list | tojson }}", "filter 'tojson'"},
           {"{{ 'a'.title() }}", "method 'title'"},
           {"{{ 1 is odd }}", "test 'odd'"},
           {"{{ lipsum() }}", "function 'lipsum'"},
           {"{% macro m() %}{% endmacro %}", "statement 'macro'"},
           {"{% for a in list if a %}{% endfor %}", "'if' after 'list'"},
           {"{% for a in list %}{% else %}{% endfor %}", "'else' in place of 'endfor'"},
           {"{{ 1 < 2 < 3 }}", "'<' after '2'"},
           {"{{ list }}", "printing an array"},
           {"{{ 'a' + absent }}", "string + undefined"},
           {"{{ absent.a }}", "undefined"},
           {R"({{ '\x41' }})", "escape"},
           {"{% if 1 %}", "no end"},
           {"{% if 0 %}{% if 0 %}", "no end"},
           {"{% endif %}", "no start"},
           {"{{ 1 +", "no }}"},
           {R"({{ 'a\)", "not closed"},
           {"{{ " + std::string(9999, '(') + " }}", "too deeply"}})
    check_error([&] { jinja::render(form, {{"list", {1}}}); }, {"chat template", message});

  const tiny::Folder folder;
  check_error([&] { tokenizer_of(folder.path()).encode_chat("Hi"); }, {"--chat", "template"});
  folder.write("tokenizer_config.json", R"({"chat_template": [
    {"name": "rag", "template": "a"}, {"name": "default", "template": "b"}]})");
  CHECK(load_model(folder.path()).vocabulary().chat_template == "b");
}

TEST_CASE("the files beside tokenizer.json add tokens, or are refused") {
  const auto encode_with = [](const std::string& file, const std::string& text) {
    const tiny::Folder folder(json::object(), expected()["gpt-2"]["patch"]);
    folder.write(file, text);
    return tokenizer_of(folder.path()).encode("<x>");
  };
  const char* settings = "tokenizer_config.json";
  CHECK(encode_with(settings, R"({"added_tokens_decoder": {"399": {"content": "<x>"}}})") ==
        Ids{399});
  CHECK(encode_with("added_tokens.json", R"({"<x>": 398})") == Ids{398});
  CHECK(encode_with(settings, R"({"model_max_length": Infinity, "add_bos_token": false})").size() ==
        3);
  for (const char* file : {settings, "special_tokens_map.json"})
    check_error([&] { encode_with(file, R"({"additional_special_tokens": ["<x>"]})"); },
                {"'<x>'", file});
  for (const char* key : {"add_bos_token", "add_eos_token", "add_prefix_space",
                          "split_special_tokens", "fix_mistral_regex"})
    check_error([&] { encode_with(settings, json{{key, true}}.dump()); }, {key});

  // A special token that is only in the vocabulary is found whole too.
  const tiny::Folder folder;
  folder.write(settings, R"({"pad_token": "44"})");
  CHECK(tokenizer_of(folder.path()).encode("44") ==
        Ids{expected()["tokenizer"]["model"]["vocab"].at("44")});
}

TEST_CASE("a setting that changes only some texts is an error for those") {
  for (const auto& [patch, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"truncation": {"max_length": 2}})", "truncation"},
           {R"({"model": {"vocab": {"$": null}, "unk_token": "<|end|>"}})", "unk_token"},
           {R"({"model": {"vocab": {"$": null}, "byte_fallback": true}})", "byte_fallback"}}) {
    const tiny::Folder folder(json::object(), json::parse(patch));
    const Tokenizer tokenizer = tokenizer_of(folder.path());
    CHECK(tokenizer.encode("##").size() == 2);
    check_error([&] { tokenizer.encode("##$"); }, {message});
  }
}

TEST_CASE("another kind of tokenizer, and text that is not UTF-8, are errors") {
  for (const auto& [patch, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model": {"type": "Unigram"}})", "'Unigram' is not supported"},
           {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace pre-tokenizer"},
           {R"({"pre_tokenizer": null})", "only byte-level BPE"},
           {R"({"normalizer": {"type": "Lowercase"}})", "'Lowercase' is not supported"},
           {R"({"decoder": {"type": "Metaspace"}})", "decoder 'Metaspace'"},
           {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                {"type": "ByteLevel", "add_prefix_space": false},
                {"type": "Digits", "individual_digits": true}]}})",
            "after ByteLevel"},
           {R"({"padding": {"strategy": {"Fixed": 8}}})", "padding"},
           {R"({"model": {"dropout": 0.1}})", "dropout is not"},
           {R"({"model": {"continuing_subword_prefix": "##"}})",
            "continuing_subword_prefix is not"},
           {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix is not"},
           {R"({"added_tokens": [{"id": 399, "content": "a b", "lstrip": true}]})",
            "lstrip is not"},
           {R"({"added_tokens": [{"id": 9, "content": "a b"}]})", "gives 'a b' the id 9"},
           {R"({"model": {"vocab": {"far": 400}}})", "the id 400, of 400"},
           {R"({"model": {"merges": ["a zz"]}})", "the merge 'a zz'"}}) {
    const tiny::Folder folder(json::object(), json::parse(patch));
    check_error([&] { tokenizer_of(folder.path()); }, {message});
  }
  const tiny::Folder folder;
  check_error([&] { tokenizer_of(folder.write_gguf({{"tokenizer.ggml.pre", "falcon"}})); },
              {"'falcon' is not supported"});
  for (const char* key : {"tokenizer.ggml.add_eos_token", "tokenizer.ggml.add_space_prefix"}) {
    check_error([&] { tokenizer_of(folder.write_gguf({{key, true}})); }, {key});
    CHECK_NOTHROW(tokenizer_of(folder.write_gguf({{key, false}})));
  }
  check_error([&] { tokenizer_of(folder.path()).encode("caf\xe9"); }, {"UTF-8"});
}

}  // namespace
}  // namespace llm
