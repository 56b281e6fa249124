// A Hugging Face folder's tokenizer.json, and the files around it.
#include <algorithm>
#include <charconv>

#include "heddle/support/files.hpp"
#include "load/load.hpp"

namespace llm {
namespace {

using nlohmann::json;
using std::filesystem::path;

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
    if (is_byte_level) reject("a {} pre-tokenizer after ByteLevel is not supported", type);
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
    if (!prefix.empty()) reject("a second {} post-processor is not supported", type);
    for (size_t i = 0; i + 1 < pieces.size(); ++i) {
      const auto name = Keys{step.file, pieces[i]}.part("SpecialToken").get<std::string>("id");
      for (const int32_t id : step.part("special_tokens").part(name).get<Ids>("ids"))
        prefix.push_back(id);
    }
  }
  return prefix;
}

std::string chat_template_of(const path& folder, const Keys& settings) {
  if (const path file = folder / "chat_template.jinja"; exists(file) || is_symlink(file))
    return heddle::detail::read_file(file);
  const auto given = settings.get("chat_template", json());
  for (const json& entry : given.is_array() ? given : json::array()) {
    if (const Keys named{settings.file, entry}; named.get<std::string>("name") == "default")
      return named.get<std::string>("template");
  }
  return given.is_string() ? given.get<std::string>() : "";
}

void read_stages(const Keys& tokenizer, Vocabulary& vocabulary) {
  vocabulary.splits = splits_of(tokenizer);
  vocabulary.prefix = prefix_of(tokenizer);
  for (const Keys& step : steps_of(tokenizer, "normalizer", "normalizers")) {
    if (const auto type = step.get<std::string>("type"); type != "NFC")
      reject("the normalizer '{}' is not supported", type);
    vocabulary.is_nfc = true;
  }
  for (const Keys& step : steps_of(tokenizer, "decoder", "decoders"))
    if (const auto type = step.get<std::string>("type"); type != "ByteLevel")
      reject("the decoder '{}' is not supported", type);
  // Prompts of different lengths need no padding here.
  if (const Keys padding = tokenizer.part("padding");
      !padding.unusual({{"strategy", "BatchLongest"}, {"pad_to_multiple_of", 1}}).empty())
    reject("{}: padding to a length is not supported", tokenizer.file);
  vocabulary.truncation = tokenizer.part("truncation").get("max_length", SIZE_MAX);
}

void set_token(const std::string& file, const std::string& text, int64_t id,
               Vocabulary& vocabulary) {
  std::vector<std::string>& tokens = vocabulary.tokens;
  if (id < 0 || id >= std::ssize(tokens))
    reject("{} has the id {}, of {} tokens", file, id, tokens.size());
  if (!tokens[id].empty() && tokens[id] != text)
    reject("{} gives '{}' the id {}, which '{}' has", file, text, id, tokens[id]);
  tokens[id] = text;
}

void read_bpe(const Keys& bpe, Vocabulary& vocabulary) {
  bpe.require(
      {{"dropout", 0}, {"continuing_subword_prefix", nullptr}, {"end_of_word_suffix", nullptr}});
  vocabulary.whole_words = bpe.get("ignore_merges", false);
  if (bpe.has("unk_token")) vocabulary.unknown_byte_key = "unk_token";
  if (bpe.get("byte_fallback", false)) vocabulary.unknown_byte_key = "byte_fallback";
  for (const auto& [token, id] : bpe.get<std::map<std::string, int64_t>>("vocab"))
    set_token(bpe.file, token, id, vocabulary);
  if (const json merges = bpe.get<json>("merges"); merges.empty() || merges.front().is_string()) {
    vocabulary.merges = bpe.get<std::vector<std::string>>("merges");
  } else {
    for (const auto& pair : bpe.get<std::vector<std::array<std::string, 2>>>("merges"))
      vocabulary.merges.push_back(pair[0] + " " + pair[1]);
  }
}

/// It replaces any added token of this id.
void add_token(const Keys& token, int64_t id, Vocabulary& vocabulary) {
  token.require({{"lstrip", false}, {"rstrip", false}, {"single_word", false}});
  set_token(token.file, token.get<std::string>("content"), id, vocabulary);
  std::erase(vocabulary.added, id);
  std::erase(vocabulary.added_normalised, id);
  const bool is_normalised = token.get("normalized", !token.get("special", false));
  (is_normalised ? vocabulary.added_normalised : vocabulary.added).push_back(int32_t(id));
}

/// A special token is an added one, even where no file lists it as such. Gives its text.
std::string add_special_token(const std::string& file, const json& given, Vocabulary& vocabulary) {
  Keys token{file, given.is_object() ? given : json{{"content", given}}};
  token.values["special"] = true;
  auto text = token.get<std::string>("content");
  const auto has_text = [&](int32_t id) { return vocabulary.tokens[id] == text; };
  if (text.empty() || std::ranges::any_of(vocabulary.added, has_text) ||
      std::ranges::any_of(vocabulary.added_normalised, has_text))
    return text;
  const auto found = std::ranges::find(vocabulary.tokens, text);
  if (found == vocabulary.tokens.end())
    reject("the special token '{}' of {} has no id", text, file);
  add_token(token, found - vocabulary.tokens.begin(), vocabulary);
  return text;
}

void read_special_tokens(const Keys& settings, Vocabulary& vocabulary) {
  for (const auto& [key, value] : settings.values.items()) {
    if (key.ends_with("_token") && (value.is_string() || value.is_object()))
      vocabulary.special_tokens[key] = add_special_token(settings.file, value, vocabulary);
    if (key != "additional_special_tokens" && key != "extra_special_tokens") continue;
    for (const auto& [name, token] : value.items()) {
      const std::string text = add_special_token(settings.file, token, vocabulary);
      if (value.is_object()) vocabulary.special_tokens[name] = text;
    }
  }
}

void read_added_tokens(const path& folder, const Keys& tokenizer, const Keys& settings,
                       Vocabulary& vocabulary) {
  // Two older files stand in for this list.
  const bool is_listed = settings.has("added_tokens_decoder");
  const Keys older = is_listed ? Keys{} : read_optional_keys(folder / "added_tokens.json");
  for (const auto& [text, id] : older.values.items())
    add_token({older.file, {{"content", text}}}, older.get<int64_t>(text), vocabulary);
  for (const json& entry : tokenizer.get<json::array_t>("added_tokens", {})) {
    const Keys token{tokenizer.file, entry};
    add_token(token, token.get<int64_t>("id"), vocabulary);
  }
  for (const auto& [key, entry] : settings.get<json::object_t>("added_tokens_decoder", {})) {
    int64_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    add_token({settings.file, entry}, id, vocabulary);
  }
  read_special_tokens(settings, vocabulary);
  if (!is_listed)
    read_special_tokens(read_optional_keys(folder / "special_tokens_map.json"), vocabulary);
}

}  // namespace

Vocabulary load_vocabulary(const path& folder, int64_t size) {
  const Keys tokenizer = read_keys(folder / "tokenizer.json");
  const Keys bpe = tokenizer.part("model");
  if (const auto type = bpe.get<std::string>("type", "BPE"); type != "BPE")
    reject("the tokenizer '{}' is not supported: only byte-level BPE is", type);
  Vocabulary vocabulary{.tokens = std::vector<std::string>(size)};
  read_stages(tokenizer, vocabulary);
  read_bpe(bpe, vocabulary);

  const Keys settings = read_optional_keys(folder / "tokenizer_config.json");
  settings.require(
      {{"add_prefix_space", false},
       {"split_special_tokens", false},
       {"fix_mistral_regex", false},
       {"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", false},
       {"auto_map", nullptr}});
  read_added_tokens(folder, tokenizer, settings, vocabulary);
  vocabulary.chat_template = chat_template_of(folder, settings);
  // Where these disagree with tokenizer.json, so do the versions of transformers.
  vocabulary.prefix_error =
      settings.unusual({{"add_bos_token", !vocabulary.prefix.empty()}, {"add_eos_token", false}});
  return vocabulary;
}

}  // namespace llm
