// The seeded model of make_tiny.py, written as each kind of file.
#pragma once

#include <nlohmann/json.hpp>

#include "heddle/tensor/files.hpp"
#include "testing/support.hpp"

namespace llm::tiny {

/// tiny.json: the model's description, and what transformers and tokenizers give.
const nlohmann::json& expected();

std::vector<heddle::NamedTensor> weights();

/// A Hugging Face folder. The patches are merged into config.json and tokenizer.json.
class Folder : public heddle::testing::TemporaryFolder {
 public:
  explicit Folder(const nlohmann::json& config_patch = nlohmann::json::object(),
                  const nlohmann::json& tokenizer_patch = expected()["smollm"]["patch"],
                  const std::vector<heddle::NamedTensor>& tensors = weights());

  /// Adds the model as llama.cpp would convert it, with these entries in place of its own.
  std::filesystem::path write_gguf(const heddle::Metadata& changes = {}) const;
};

}  // namespace llm::tiny
