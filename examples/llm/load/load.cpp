#include "load/load.hpp"

#include <cmath>

#include "heddle/support/files.hpp"
#include "heddle/support/json.hpp"

namespace llm {

using heddle::Shape;

int64_t Keys::size(const std::string& key, int64_t otherwise) const {
  if (!has(key) && otherwise >= 0) return otherwise;
  const auto value = get<double>(key);
  if (!(value >= 1 && value <= 1 << 24) || value != std::floor(value))
    reject("'{}' in {} must be a whole number from 1 to {}, not {}", key, file, 1 << 24, value);
  return int64_t(value);
}

double Keys::positive(const std::string& key, double otherwise) const {
  if (!has(key) && otherwise >= 0) return otherwise;
  const auto value = get<double>(key);
  if (!std::isfinite(value) || value <= 0)
    reject("'{}' in {} must be above 0, not {}", key, file, value);
  return value;
}

std::string Keys::unusual(const nlohmann::json::object_t& usual) const {
  for (const auto& [key, value] : usual) {
    if (!has(key)) continue;
    const nlohmann::json& given = values.at(key);
    const bool is_empty = given.is_string() ? given.get<std::string>().empty() : given.empty();
    if (given != value && !is_empty)
      return fmt::format("{}: {} is not supported, unless it is {}", file, key, value.dump());
  }
  return "";
}

void Keys::require(const nlohmann::json::object_t& usual) const {
  if (const std::string error = unusual(usual); !error.empty()) reject("{}", error);
}

Keys read_keys(const std::filesystem::path& file) {
  const std::string text = heddle::detail::read_file(file);
  Keys keys{file.string()};
  try {
    keys.values = heddle::detail::parse_python_json(text);
  } catch (const heddle::Error& error) {
    reject("cannot read {}: {}", keys.file, error.what());
  }
  if (!keys.values.is_object()) reject("{} is not a JSON object", keys.file);
  return keys;
}

Keys read_optional_keys(const std::filesystem::path& file) {
  return exists(file) || is_symlink(file) ? read_keys(file) : Keys{};
}

Tensors::Tensors(const std::filesystem::path& path)
    : path_(path.string()), file_(std::make_shared<heddle::TensorFile>(path)) {
  for (const heddle::TensorFile::Entry& entry : file_->entries()) left_.insert(entry.name);
}

std::function<heddle::HostTensor()> Tensors::take(const std::string& name, const Shape& shape) {
  if (left_.erase(name) == 0) reject("{} has no tensor '{}'", path_, name);
  const heddle::TensorFile::Entry& entry = file_->entry(name);
  if (!entry.element) reject("tensor '{}' of {} cannot be read: {}", name, path_, entry.note);
  if (entry.shape != shape) {
    reject("tensor '{}' of {} is {}, but the model's sizes call for {}", name, path_,
           to_string(entry.shape), to_string(shape));
  }
  return [file = file_, name] { return file->read(name); };
}

void Tensors::check_all_taken() const {
  if (!left_.empty())
    reject("{} has the tensor '{}', whose feature is not supported", path_, *left_.begin());
}

void for_each_weight(const Config& config, const std::function<void(const WeightNames&)>& visit) {
  if (config.heads % config.kv_heads != 0)
    reject("{} heads cannot share {} kv heads", config.heads, config.kv_heads);
  if (config.experts_used > config.experts)
    reject("a token cannot use {} of {} experts", config.experts_used, config.experts);
  const int64_t width = config.width, inner = config.inner_width, experts = config.experts;
  visit({"token_embd.weight", "model.embed_tokens.weight", {config.vocabulary, width}});
  visit({"output_norm.weight", "model.norm.weight", {width}});
  if (!config.tied) visit({"output.weight", "lm_head.weight", {config.vocabulary, width}});

  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const auto add = [&](const std::string& gguf, const std::string& hugging_face,
                         const Shape& shape, const char* kind = "weight") {
      visit({fmt::format("blk.{}.{}.{}", layer, gguf, kind),
             fmt::format("model.layers.{}.{}.{}", layer, hugging_face, kind), shape});
    };
    add("attn_norm", "input_layernorm", {width});
    for (const std::string part : {"q", "k", "v"}) {
      const int64_t rows = (part == "q" ? config.heads : config.kv_heads) * config.head_size;
      add("attn_" + part, "self_attn." + part + "_proj", {rows, width});
      if (config.qkv_bias) add("attn_" + part, "self_attn." + part + "_proj", {rows}, "bias");
    }
    add("attn_output", "self_attn.o_proj", {width, config.heads * config.head_size});
    add("ffn_norm", "post_attention_layernorm", {width});
    if (experts == 0) {
      add("ffn_gate", "mlp.gate_proj", {inner, width});
      add("ffn_up", "mlp.up_proj", {inner, width});
      add("ffn_down", "mlp.down_proj", {width, inner});
    } else {
      add("ffn_gate_inp", "block_sparse_moe.gate", {experts, width});
      add("ffn_gate_exps", "block_sparse_moe.experts.{}.w1", {experts, inner, width});
      add("ffn_up_exps", "block_sparse_moe.experts.{}.w3", {experts, inner, width});
      add("ffn_down_exps", "block_sparse_moe.experts.{}.w2", {experts, width, inner});
    }
  }
}

std::vector<double> rope_frequencies(double theta, int64_t rotated) {
  if (rotated < 2 || rotated % 2 != 0) reject("rope cannot turn {} values in pairs", rotated);
  std::vector<double> frequencies;
  for (int64_t i = 0; i < rotated; i += 2)
    frequencies.push_back(std::pow(theta, -double(i) / double(rotated)));
  return frequencies;
}

Model load_model(const std::filesystem::path& path) {
  std::error_code unknown;
  return is_directory(path, unknown) ? load_hugging_face(path) : load_gguf(path);
}

}  // namespace llm
