// A Llama-family model, as its files describe it.
#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "heddle/registry/op.hpp"
#include "heddle/tensor/host_tensor.hpp"

namespace llm {

using Ids = std::vector<int32_t>;

template <class... Values>
[[noreturn]] void reject(fmt::format_string<Values...> format, Values&&... values) {
  throw heddle::Error(heddle::ErrorKind::input,
                      fmt::format(format, std::forward<Values>(values)...));
}

struct Config {
  int64_t vocabulary = 0, width = 0, inner_width = 0, layers = 0;
  int64_t heads = 0, kv_heads = 0, head_size = 0;
  int64_t experts = 0, experts_used = 0;  ///< 0 for a dense model.
  int64_t window = 0;                     ///< 0: attention sees the whole sequence.
  std::set<int64_t> full_layers;          ///< Those that have no window.
  double epsilon = 0;
  std::vector<double> frequencies;  ///< Rope's, with any scaling applied.
  bool interleaved = false;         ///< Rope turns neighbours, and not the two halves of a head.
  bool qkv_bias = false;
  bool tied = false;  ///< The embedding table also gives the logits.
  Ids stop_ids;
  double repetition_penalty = 1;
  std::string sampling;          ///< The setting that asks for it, if any. Decoding stays greedy.
  std::string generation_error;  ///< A setting that bars generating, but not scoring.
};

/// What a byte-level BPE tokenizer is made from.
struct Vocabulary {
  std::vector<std::string> tokens;  ///< By id. All but the added ones spell each byte as a letter.
  std::vector<std::string> merges;  ///< Each is two tokens and a space, in order of rank.
  Ids added;                        ///< Found in the text as they are, before it is normalised.
  Ids added_normalised;             ///< Found after that, before it is split.
  bool is_nfc = false;              ///< Text is normalised.
  std::vector<std::string> splits;  ///< Regular expressions, each of which cuts the text further.
  bool whole_words = false;         ///< A word that is a token needs no merges to reach it.
  Ids prefix;                       ///< Put before every text but a chat.
  std::string chat_template;
  std::map<std::string, std::string> special_tokens;  ///< By the template's names, as `bos_token`.

  // Settings that are not supported, but change only some texts.
  std::string prefix_error;      ///< For any but a chat.
  std::string unknown_byte_key;  ///< For one with a byte that has no token.
  size_t truncation = SIZE_MAX;  ///< For one of more tokens than this.
};

struct Model {
  Config config;
  /// By llama.cpp's names. Their shapes are checked, and each is read when it is asked for.
  heddle::Named<std::function<heddle::HostTensor()>> weights;
  /// Fails if the model has no tokenizer, or one of another kind.
  std::function<Vocabulary()> vocabulary;
};

/// From a Hugging Face folder or a GGUF file.
Model load_model(const std::filesystem::path& path);

}  // namespace llm
