// libFuzzer's entry points. It leaves alone the options that start with two dashes:
//   fuzz_parsers --target=NAME --scratch=FOLDER [--cpu-seconds=N] [--seeds=FOLDER] CORPUS|FILE...
// With no target, it lists them.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <random>
#include <set>
#include <span>

#include "heddle/support/strings.hpp"
#include "targets.hpp"

namespace {

using namespace heddle::testing;
using heddle::detail::is_identifier_character;

/// In CPU time, like the whole run's limit, so that a busy machine changes neither.
constexpr double kMostSecondsAnInput = 10;

FuzzTarget target;
std::filesystem::path scratch;
std::optional<double> cpu_limit;

std::vector<std::string> seed_words;

constexpr std::array<std::string_view, 16> kEdgeNumbers = {"0",
                                                           "1",
                                                           "2",
                                                           "3",
                                                           "-1",
                                                           "8",
                                                           "257",
                                                           "65536",
                                                           "1e39",
                                                           "2147483647",
                                                           "2147483648",
                                                           "4294967295",
                                                           "4294967296",
                                                           "4611686018427387904",
                                                           "9223372036854775807",
                                                           "-9223372036854775808"};

/// Each run of the characters that pass `test`.
std::vector<std::string_view> runs_of(std::string_view text, bool (*test)(char)) {
  std::vector<std::string_view> runs;
  for (const char* next = text.begin();
       (next = std::find_if(next, text.end(), test)) != text.end();)
    next = runs.emplace_back(next, std::find_if_not(next, text.end(), test)).end();
  return runs;
}

bool is_digit(char character) { return character >= '0' && character <= '9'; }
bool is_in_line(char character) { return character != '\n'; }

/// Changes a whole number, word or line. Few changes of single bytes get past a text's syntax.
std::string edited(std::string_view text, std::minstd_rand& random) {
  const auto any = [&](const auto& items) { return std::string(items[random() % items.size()]); };
  const size_t kind = random() % 8;
  const auto runs = runs_of(text, kind < 3   ? is_digit
                                  : kind < 7 ? is_identifier_character
                                             : is_in_line);
  if (runs.empty() || seed_words.empty()) return std::string(text);
  const std::string_view old = runs[random() % runs.size()];
  const std::string fresh = kind < 3 ? any(kEdgeNumbers) : kind < 5 ? any(seed_words) : any(runs);
  return std::string(text).replace(old.data() - text.data(), old.size(), fresh);
}

double cpu_seconds() { return double(std::clock()) / CLOCKS_PER_SEC; }

}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer fixes the signature.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const auto option = [&](std::string_view start) {
    for (const std::string_view argument : std::span(*arguments, *count)) {
      if (argument.starts_with(start)) return argument.substr(start.size());
    }
    return std::string_view();
  };
  const std::vector<FuzzTarget> targets = fuzz_targets();
  const auto found = std::ranges::find(targets, option("--target="), &FuzzTarget::name);
  if (found == targets.end()) {
    for (const FuzzTarget& known : targets) fmt::print("{}\n", known.name);
    std::exit(option("--target=").empty() ? 0 : 2);
  }
  target = *found;
  cpu_limit = heddle::detail::parse_real(option("--cpu-seconds="));
  scratch = std::filesystem::absolute(option("--scratch=")) / target.name;
  std::filesystem::create_directories(scratch);
  if (const std::filesystem::path corpus = option("--seeds="); !corpus.empty()) {
    std::set<std::string> words;
    for (const std::string& seed : target.seeds(scratch)) {
      overwrite(corpus / ("seed-" + heddle::detail::digest(seed)), seed);
      for (const std::string_view word : runs_of(seed, is_identifier_character))
        words.emplace(word);
    }
    seed_words.assign(words.begin(), words.end());
  }
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(char* bytes, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(char* bytes, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 2 == 0) return LLVMFuzzerMutate(bytes, size, room);
  return edited({bytes, size}, random).copy(bytes, room);
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  const double start = cpu_seconds();
  target.run({bytes, size}, scratch);
  const double now = cpu_seconds();
  expect(now - start < kMostSecondsAnInput, "a small input is quick");
  if (cpu_limit && now >= *cpu_limit) {
    fmt::print(stderr, "stat::cpu_seconds: {:.0f}\n", now);
    cpu_limit.reset();
    // It asks libFuzzer to print its figures and end.
    static_cast<void>(std::raise(SIGUSR1));
  }
  return 0;
}
