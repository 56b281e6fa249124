// Continuous batching, and perplexity.
#pragma once

#include "decoder.hpp"

namespace llm {

enum class Finish : uint8_t { stop, length, context };

struct Completion {
  Ids ids;
  std::vector<float> logits;  ///< A row for each id, if the settings ask for them.
  Finish finish = Finish::length;
};

struct Rate {
  int64_t tokens = 0;
  double seconds = 0;

  double per_second() const { return seconds > 0 ? double(tokens) / seconds : 0; }
};

struct Generation {
  std::vector<Completion> completions;
  Rate prefill;   ///< Of the steps that hold some of a prompt.
  Rate decoding;  ///< Of the others.
};

/// Fails if it is empty, has an id that the model lacks, or is longer than the cache.
void check_prompt(const Ids& prompt, const Config& config, const Settings& settings);

/// Greedily, up to `limit` tokens for each prompt, one of the `stop_ids`, or the end of the cache.
Generation generate(Decoder& decoder, const std::vector<Ids>& prompts, int64_t limit,
                    const Ids& stop_ids);

/// Over each token but the first. The decoder must read back the logits of all rows.
double perplexity(Decoder& decoder, const Ids& text);

}  // namespace llm
