#include "batch.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

namespace llm {
namespace {

struct Sequence {
  size_t prompt;
  Ids tokens;    ///< The prompt, and what has been generated.
  int64_t room;  ///< How many tokens it may put in the cache.
  Ids pages = {};
  int64_t cached = 0;
  bool finished = false;
};

Ids all_pages(const Settings& settings) {
  Ids pages(settings.pages());
  std::iota(pages.begin(), pages.end(), 0);
  return pages;
}

/// As in transformers, the logit of each token so far falls by that factor, once.
int32_t penalised_choice(std::span<const float> logits, const Ids& so_far, float penalty) {
  std::vector<float> scores(logits.begin(), logits.end());
  for (const int32_t id : so_far)
    scores[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  return int32_t(std::ranges::max_element(scores) - scores.begin());
}

class Batch {
 public:
  Batch(Decoder& decoder, const std::vector<Ids>& prompts, int64_t limit, const Ids& stop_ids)
      : decoder_(decoder),
        settings_(decoder.settings()),
        prompts_(prompts),
        limit_(limit),
        stop_ids_(stop_ids),
        free_pages_(all_pages(settings_)) {
    result_.completions.resize(prompts.size());
  }

  Generation run() {
    for (admit(); !running_.empty(); admit()) {
      step();
      for (const Sequence& sequence : running_)
        if (sequence.finished) std::ranges::copy(sequence.pages, std::back_inserter(free_pages_));
      std::erase_if(running_, [](const Sequence& sequence) { return sequence.finished; });
    }
    return std::move(result_);
  }

 private:
  /// A prompt joins once all the pages that it may need are free, so none is ever evicted.
  void admit() {
    for (; admitted_ < prompts_.size() && std::ssize(running_) < settings_.sequences; ++admitted_) {
      const Ids& prompt = prompts_[admitted_];
      const int64_t room = std::min(std::ssize(prompt) + limit_ - 1, settings_.context);
      const int64_t pages = (room + kPageTokens - 1) / kPageTokens;
      if (pages > std::ssize(free_pages_)) return;
      running_.push_back({admitted_, prompt, room, {free_pages_.end() - pages, free_pages_.end()}});
      free_pages_.resize(free_pages_.size() - pages);
    }
  }

  /// The oldest go first. So those that decode get their row, and prompts fill what is left.
  void step() {
    std::vector<Chunk> chunks;
    int64_t rows = 0;
    bool has_prompt = false;
    for (const Sequence& sequence : running_) {
      const auto waiting = std::span(sequence.tokens).subspan(sequence.cached);
      const int64_t count = std::min(std::ssize(waiting), settings_.rows - rows);
      if (count == 0) break;
      chunks.push_back({waiting.first(count), sequence.cached, sequence.pages,
                        count == std::ssize(waiting) ? 1 : 0});
      rows += count;
      has_prompt |= sequence.cached < std::ssize(prompts_[sequence.prompt]);
    }

    const auto start = std::chrono::steady_clock::now();
    const Predictions predicted = decoder_.step(chunks);
    decoder_.check(predicted);
    Rate& rate = has_prompt ? result_.prefill : result_.decoding;
    rate.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    rate.tokens += rows;

    // Only the last chunk can lack a prediction.
    for (size_t i = 0; i < chunks.size(); ++i) running_[i].cached += std::ssize(chunks[i].tokens);
    for (size_t i = 0; i < predicted.ids.size(); ++i) {
      const size_t width = predicted.logits.size() / predicted.ids.size();
      extend(running_[i], predicted.ids[i], std::span(predicted.logits).subspan(i * width, width));
    }
  }

  void extend(Sequence& sequence, int32_t id, std::span<const float> logits) {
    Completion& completion = result_.completions[sequence.prompt];
    if (const double penalty = decoder_.config().repetition_penalty; penalty != 1)
      id = penalised_choice(logits, sequence.tokens, float(penalty));
    completion.ids.push_back(id);
    if (settings_.logits != Settings::Logits::none)
      completion.logits.insert(completion.logits.end(), logits.begin(), logits.end());
    sequence.tokens.push_back(id);
    const bool stops = std::ranges::count(stop_ids_, id) > 0;
    sequence.finished = stops || sequence.cached == sequence.room;
    completion.finish = stops                                  ? Finish::stop
                        : std::ssize(completion.ids) == limit_ ? Finish::length
                                                               : Finish::context;
  }

  Decoder& decoder_;
  const Settings& settings_;
  const std::vector<Ids>& prompts_;
  int64_t limit_;
  const Ids& stop_ids_;
  Ids free_pages_;
  size_t admitted_ = 0;
  std::vector<Sequence> running_;
  Generation result_;
};

}  // namespace

void check_prompt(const Ids& prompt, const Config& config, const Settings& settings) {
  if (prompt.empty()) reject("a prompt is empty");
  if (std::ssize(prompt) > settings.context) {
    reject("a prompt of {} tokens is longer than the cache of {}: raise --context", prompt.size(),
           settings.context);
  }
  for (const int32_t id : prompt)
    if (id < 0 || id >= config.vocabulary)
      reject("the id {} is not among the model's {} tokens", id, config.vocabulary);
}

Generation generate(Decoder& decoder, const std::vector<Ids>& prompts, int64_t limit,
                    const Ids& stop_ids) {
  for (const Ids& prompt : prompts) check_prompt(prompt, decoder.config(), decoder.settings());
  return Batch(decoder, prompts, limit, stop_ids).run();
}

double perplexity(Decoder& decoder, const Ids& text) {
  check_prompt(text, decoder.config(), decoder.settings());
  if (text.size() < 2) reject("perplexity needs at least two tokens");
  const Ids pages = all_pages(decoder.settings());
  const int64_t count = std::ssize(text) - 1, width = decoder.config().vocabulary;
  double loss = 0;
  for (int64_t start = 0; start < count; start += decoder.settings().rows) {
    const int64_t rows = std::min(decoder.settings().rows, count - start);
    const Predictions predicted =
        decoder.step({{std::span(text).subspan(start, rows), start, pages, rows}});
    decoder.check(predicted);
    for (int64_t row = 0; row < rows; ++row) {
      const auto logits = std::span(predicted.logits).subspan(row * width, width);
      const double best = std::ranges::max(logits);
      double sum = 0;
      for (const float logit : logits) sum += std::exp(logit - best);
      loss += best + std::log(sum) - logits[text[start + row + 1]];
    }
  }
  return std::exp(loss / double(count));
}

}  // namespace llm
