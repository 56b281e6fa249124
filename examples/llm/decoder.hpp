// Runs the network a step at a time, over a paged cache.
#pragma once

#include <map>
#include <span>

#include "network.hpp"

namespace llm {

/// One sequence's part of a step.
struct Chunk {
  std::span<const int32_t> tokens;
  int64_t start = 0;               ///< How many of its tokens the cache already holds.
  std::span<const int32_t> pages;  ///< With room for these tokens too.
  int64_t predictions = 0;         ///< How many of the last tokens to predict from.
};

/// A row for each prediction, in the order of the chunks.
struct Predictions {
  Ids ids;
  std::vector<float> logits;  ///< Empty unless the settings ask for them.
  std::vector<float> peaks;   ///< For `check`.
};

/// All that it needs is compiled and allocated when it is made.
class Decoder {
 public:
  struct Counters {
    uint64_t submits = 0, bytes_read = 0;
    uint64_t dispatches = 0;  ///< The most in one submit.
    uint64_t weight_bytes = 0, cache_bytes = 0, scratch_bytes = 0;
  };

  Decoder(const heddle::Device& device, const Model& model, const Settings& settings);

  const Config& config() const { return config_; }
  const Settings& settings() const { return settings_; }
  const Counters& counters() const { return counters_; }

  /// One write of the inputs, one submit, and one read of the ids.
  Predictions step(const std::vector<Chunk>& chunks);
  /// Fails if the step's values left the range of their types.
  void check(const Predictions& predictions) const;

 private:
  const heddle::Recording& recording_for(int64_t rows, int64_t predictions);
  template <class Value>
  std::vector<Value> read(const char* output, size_t count);

  heddle::Device device_;
  Config config_;
  Settings settings_;
  heddle::Registry registry_;
  heddle::CompiledGraph graph_;
  heddle::Named<heddle::Tensor> caches_, outputs_;
  heddle::Named<heddle::View> fields_;  ///< Where each input lies in `inputs_`, at its largest.
  heddle::Buffer inputs_;
  std::map<std::pair<int64_t, int64_t>, heddle::Recording> recordings_;
  double cache_range_ = 0;
  Counters counters_;
};

}  // namespace llm
