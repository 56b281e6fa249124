#include "tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <set>

#include "jinja/jinja.hpp"
#include "unicode.hpp"

namespace llm {

class Tokenizer::Pattern {
 public:
  explicit Pattern(std::string pattern) {
    // PCRE2's \s also takes U+180E, which Unicode and the models' tokenizers do not call a space.
    for (const auto& [from, to] : {std::pair{"\\s", "\\p{WSpace}"}, {"\\S", "\\P{WSpace}"}})
      for (size_t at = 0; (at = pattern.find(from, at)) != std::string::npos;)
        pattern.replace(at, 2, to);
    int error = 0;
    PCRE2_SIZE place = 0;
    code_.reset(pcre2_compile(PCRE2_SPTR(pattern.data()), pattern.size(), PCRE2_UTF | PCRE2_UCP,
                              &error, &place, nullptr));
    if (!code_) reject("cannot compile '{}': {}", pattern, message_of(error));
  }

  /// The matches, and what lies between them. None may be empty.
  std::vector<std::string_view> cut(std::string_view text) const {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
    std::vector<std::string_view> pieces;
    size_t done = 0;
    while (done < text.size()) {
      const int found = pcre2_match(code_.get(), PCRE2_SPTR(text.data()), text.size(), done,
                                    done == 0 ? 0 : PCRE2_NO_UTF_CHECK, match.get(), nullptr);
      if (found == PCRE2_ERROR_NOMATCH) break;
      if (found < 0) reject("cannot split the text: {}", message_of(found));
      const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
      if (range[0] > done) pieces.push_back(text.substr(done, range[0] - done));
      pieces.push_back(text.substr(range[0], range[1] - range[0]));
      done = range[1];
    }
    if (done < text.size()) pieces.push_back(text.substr(done));
    return pieces;
  }

 private:
  static std::string message_of(int error) {
    std::array<PCRE2_UCHAR, 256> text{};
    pcre2_get_error_message(error, text.data(), text.size());
    return reinterpret_cast<const char*>(text.data());
  }

  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
};

Tokenizer::Tokenizer(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {
  // A byte that is visible in Latin-1 is that letter. The others take the letters from U+0100 on.
  for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int letter = is_visible ? byte : spare++;
    letters_[byte] = letter < 0x80
                         ? std::string{char(letter)}
                         : std::string{char(0xc0 | letter >> 6), char(0x80 | letter % 64)};
  }
  const std::vector<std::string>& tokens = vocabulary_.tokens;
  for (size_t id = 0; id < tokens.size(); ++id) ids_.emplace(tokens[id], int32_t(id));
  for (const int32_t id : vocabulary_.added) added_.emplace(text_of_added(id), id);
  for (const int32_t id : vocabulary_.added_normalised)
    added_normalised_.emplace(normalised(text_of_added(id)), id);

  for (size_t rank = 0; rank < vocabulary_.merges.size(); ++rank) {
    const std::string& merge = vocabulary_.merges[rank];
    const size_t space = merge.find(' ');
    const std::string left = merge.substr(0, space), right = merge.substr(space + 1);
    if (space == std::string::npos || !ids_.contains(left) || !ids_.contains(right) ||
        !ids_.contains(left + right))
      reject("the merge '{}' does not make a token of two others", merge);
    merges_.insert_or_assign(std::pair{ids_[left], ids_[right]}, Merge{rank, ids_[left + right]});
  }
  for (const std::string& split : vocabulary_.splits)
    splits_.push_back(std::make_shared<Pattern>(split));
}

Ids Tokenizer::encode(std::string_view text) const {
  if (!vocabulary_.prefix_error.empty()) reject("{}", vocabulary_.prefix_error);
  return encode_after(vocabulary_.prefix, text);
}

Ids Tokenizer::encode_chat(std::string_view message) const {
  if (vocabulary_.chat_template.empty()) reject("--chat needs a model with a chat template");
  nlohmann::json variables = vocabulary_.special_tokens;
  variables["messages"] = {{{"role", "user"}, {"content", message}}};
  variables["add_generation_prompt"] = true;
  variables["tools"] = variables["documents"] = nullptr;
  return encode_after({}, jinja::render(vocabulary_.chat_template, variables));
}

const std::string& Tokenizer::text_of_added(int32_t id) const {
  const std::vector<std::string>& tokens = vocabulary_.tokens;
  if (size_t(id) >= tokens.size() || tokens[id].empty()) reject("added token {} has no text", id);
  return tokens[id];
}

std::string Tokenizer::normalised(std::string_view text) const {
  return vocabulary_.is_nfc ? to_nfc(text) : std::string(text);
}

Ids Tokenizer::encode_after(Ids ids, std::string_view text) const {
  encode_added(added_, text, ids, [&](std::string_view raw) {
    encode_added(added_normalised_, normalised(raw), ids,
                 [&](std::string_view plain) { encode_plain(plain, 0, ids); });
  });
  if (ids.size() > vocabulary_.truncation)
    reject("the tokenizer's truncation to {} tokens is not supported", vocabulary_.truncation);
  return ids;
}

void Tokenizer::encode_added(const Added& added, std::string_view text, Ids& ids,
                             const std::function<void(std::string_view)>& encode_between) {
  size_t done = 0;
  for (size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    const auto found = std::ranges::find_if(
        added, [&](const auto& token) { return text.substr(at).starts_with(token.first); });
    if (found == added.end()) continue;
    encode_between(text.substr(done, at - done));
    ids.push_back(found->second);
    done = at + found->first.size();
  }
  encode_between(text.substr(done));
}

void Tokenizer::encode_plain(std::string_view text, size_t split, Ids& ids) const {
  if (split == splits_.size()) return encode_word(text, ids);
  for (const std::string_view piece : splits_[split]->cut(text))
    encode_plain(piece, split + 1, ids);
}

void Tokenizer::encode_word(std::string_view word, Ids& ids) const {
  std::string spelled;
  std::map<size_t, int32_t> parts;  // By the byte that each starts at.
  for (size_t at = 0; at < word.size(); ++at) {
    const std::string& letter = letters_[uint8_t(word[at])];
    spelled += letter;
    // As in the models' own tokenizers, a byte that has no token is dropped.
    if (const auto id = ids_.find(letter); id != ids_.end())
      parts[at] = id->second;
    else if (!vocabulary_.unknown_byte_key.empty())
      reject("the byte {:#04x} has no token, and the tokenizer's {} is not supported",
             uint8_t(word[at]), vocabulary_.unknown_byte_key);
  }
  if (vocabulary_.whole_words && !word.empty() && ids_.contains(spelled))
    return ids.push_back(ids_.at(spelled));

  const auto merge_at = [&](size_t at) -> const Merge* {
    const auto left = parts.find(at), right = parts.upper_bound(at);
    if (left == parts.end() || right == parts.end()) return nullptr;
    const auto merge = merges_.find({left->second, right->second});
    return merge == merges_.end() ? nullptr : &merge->second;
  };
  std::set<std::pair<size_t, size_t>> queue;  // Ranks and places. An entry may have gone stale.
  const auto offer = [&](size_t at) {
    if (const Merge* merge = merge_at(at)) queue.emplace(merge->rank, at);
  };
  for (const auto& part : parts) offer(part.first);
  while (!queue.empty()) {
    const auto [rank, at] = queue.extract(queue.begin()).value();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;
    parts[at] = merge->result;
    parts.erase(parts.upper_bound(at));
    offer(at);
    if (at != parts.begin()->first) offer(std::prev(parts.find(at))->first);
  }
  for (const auto& part : parts) ids.push_back(part.second);
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    if (size_t(id) >= vocabulary_.tokens.size()) continue;  // A table may be padded.
    std::string_view token = vocabulary_.tokens[id];
    const bool is_added = std::ranges::count(vocabulary_.added, id) > 0 ||
                          std::ranges::count(vocabulary_.added_normalised, id) > 0;
    while (!token.empty() && !is_added) {
      const auto letter = std::ranges::find_if(
          letters_, [&](const std::string& l) { return token.starts_with(l); });
      if (letter == letters_.end()) break;
      text += char(letter - letters_.begin());
      token.remove_prefix(letter->size());
    }
    text += token;
  }
  return text;
}

}  // namespace llm
