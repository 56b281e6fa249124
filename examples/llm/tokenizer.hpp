// Byte-level BPE.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>

#include "model.hpp"

namespace llm {

class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);

  /// The text must be UTF-8. Added tokens that it spells out become their ids.
  Ids encode(std::string_view text) const;
  /// A user's message, and the start of the answer, as the model's template writes them.
  Ids encode_chat(std::string_view message) const;
  /// The bytes may end inside a character.
  std::string decode(std::span<const int32_t> ids) const;

 private:
  class Pattern;
  struct Merge {
    size_t rank;
    int32_t result;
  };

  /// By their texts, of which each comes before its prefixes.
  using Added = std::map<std::string, int32_t, std::greater<>>;

  const std::string& text_of_added(int32_t id) const;
  std::string normalised(std::string_view text) const;
  Ids encode_after(Ids ids, std::string_view text) const;
  static void encode_added(const Added& added, std::string_view text, Ids& ids,
                           const std::function<void(std::string_view)>& encode_between);
  void encode_plain(std::string_view text, size_t split, Ids& ids) const;
  void encode_word(std::string_view word, Ids& ids) const;

  Vocabulary vocabulary_;
  std::array<std::string, 256> letters_;  ///< How tokens spell each byte.
  std::unordered_map<std::string, int32_t> ids_;
  Added added_, added_normalised_;
  std::map<std::pair<int32_t, int32_t>, Merge> merges_;
  std::vector<std::shared_ptr<const Pattern>> splits_;
};

}  // namespace llm
