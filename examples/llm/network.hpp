// The whole model as one graph.
#pragma once

#include <optional>

#include "heddle/graph/compiled_graph.hpp"
#include "model.hpp"

namespace llm {

inline constexpr int64_t kPageTokens = 16;

/// What is fixed when the model is loaded.
struct Settings {
  enum class Logits : uint8_t { none, last_rows, all_rows };

  std::optional<heddle::Element> weights;  ///< Empty: as they lie in the file.
  heddle::Element cache = heddle::f32;
  int64_t context = 2048;  ///< Tokens in the cache, which all sequences share.
  int64_t sequences = 8;   ///< The most in one step.
  int64_t rows = 256;      ///< The most tokens in one step.
  bool batch_invariant = false;
  Logits logits = Logits::none;  ///< Those that are read back.

  int64_t pages() const { return (context + kPageTokens - 1) / kPageTokens; }
  int64_t predictions() const { return logits == Logits::all_rows ? rows : sequences; }
  /// A repetition penalty is applied on the host.
  bool reads_logits(const Config& config) const {
    return logits != Logits::none || config.repetition_penalty != 1;
  }
};

/// The largest size that rows of this length may hold. Formats saturate past it, and store NaN as
/// 0.
double range_of(const heddle::Element& element, int64_t length);

/// Uploads the weights and compiles the graph. A call takes `n` rows of any sequences, and predicts
/// the tokens that follow `m` of them.
///
///   tokens, positions, slots [n]   each row's id, its place in its sequence, and in the cache
///   picks [m]                      the rows to predict from
///   page_table, kv_len, q_start    as nn.paged_attention takes them
///   → next [m,1]                   the likeliest id, or −1 if its logit is NaN or infinite
///     logits [m,vocabulary]        if they are read
///     peaks [n,1]                  for a cache in a format: the largest size among keys and values
heddle::CompiledGraph compile_network(const heddle::Device& device,
                                      const heddle::Registry& registry, const Model& model,
                                      const Settings& settings);

}  // namespace llm
