// What the loaders share.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

#include "heddle/tensor/files.hpp"
#include "model.hpp"

namespace llm {

// The pre-tokenizers' expressions, as the models' tokenizer.json files give them.
inline constexpr const char* kDigitSplit = R"(\p{N})";
inline constexpr const char* kGpt2Split =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr const char* kLlama3Split =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr const char* kQwen2Split =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Settings by key, with errors that name the file and the key. A null counts as absent.
struct Keys {
  std::string file;
  nlohmann::json values;

  bool has(const std::string& key) const {
    return values.contains(key) && !values.at(key).is_null();
  }

  template <class Value>
  Value get(const std::string& key) const {
    if (!has(key)) reject("{} has no '{}'", file, key);
    try {
      return values.at(key).get<Value>();
    } catch (const nlohmann::json::exception& error) {
      reject("'{}' in {} is of the wrong kind: {}", key, file, error.what());
    }
  }

  template <class Value>
  Value get(const std::string& key, const Value& otherwise) const {
    return has(key) ? get<Value>(key) : otherwise;
  }

  Keys part(const std::string& key) const { return {file, get(key, nlohmann::json::object())}; }
  /// A whole number that is at least 1. With no `otherwise` it must be there.
  int64_t size(const std::string& key, int64_t otherwise = -1) const;
  double positive(const std::string& key, double otherwise = -1) const;

  /// `usual` has settings that are not supported, each with the value at which it does nothing.
  /// This gives an error's text if one has another value, and is not empty.
  std::string unusual(const nlohmann::json::object_t& usual) const;
  void require(const nlohmann::json::object_t& usual) const;
};

Keys read_keys(const std::filesystem::path& file);
Keys read_optional_keys(const std::filesystem::path& file);

/// Hands out a file's tensors, and knows which are left.
class Tensors {
 public:
  explicit Tensors(const std::filesystem::path& path);

  const heddle::TensorFile& file() const { return *file_; }
  bool has(const std::string& name) const { return left_.contains(name); }
  /// Fails unless it is there, with this shape.
  std::function<heddle::HostTensor()> take(const std::string& name, const heddle::Shape& shape);
  void ignore(const std::string& name) { left_.erase(name); }
  /// A tensor that is left stands for a feature that the decoder would silently leave out.
  void check_all_taken() const;

 private:
  std::string path_;
  std::shared_ptr<const heddle::TensorFile> file_;
  std::set<std::string> left_;
};

struct WeightNames {
  std::string gguf;
  std::string hugging_face;  ///< For experts, with `{}` for each one's number.
  heddle::Shape shape;
};

/// Checks that the sizes fit each other, and visits each weight that they call for.
void for_each_weight(const Config& config, const std::function<void(const WeightNames&)>& visit);
std::vector<double> rope_frequencies(double theta, int64_t rotated);

/// From a Hugging Face folder, for a model of `size` tokens.
Vocabulary load_vocabulary(const std::filesystem::path& folder, int64_t size);
Model load_hugging_face(const std::filesystem::path& folder);
Model load_gguf(const std::filesystem::path& path);

}  // namespace llm
