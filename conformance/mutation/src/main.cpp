// Draws mutants of the built-in ops' kernels, and counts those that conformance catches.
#include <algorithm>
#include <cstdio>
#include <numeric>

#include "fuzz/random.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/support/strings.hpp"
#include "judge.hpp"
#include "mutations.hpp"

namespace heddle::mutation {
namespace {

using namespace detail;

/// Each is given as `--NAME VALUE`.
Attributes parse_options(std::span<char* const> words) {
  Attributes options = {
      {"ops", "*"},
      {"device", "reference"},
      {"mutants", "1500"},  // About this many, shared among the ops by their numbers of runs.
      {"seed", "0"},
      {"least", "95"},     // It fails under this percentage of the caught and the missed.
      {"list", "missed"},  // A glob over the verdicts to print.
      {"show", ""},        // A mutant, as OP#N, to judge alone and print.
  };
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string_view word = words[i];
    if (!word.starts_with("--") || !options.has(word.substr(2)) || i + 1 == words.size()) {
      std::vector<std::string> usage;
      for (const auto& [name, value] : options.all())
        usage.push_back(fmt::format("--{} '{}'", name, value));
      reject("'{}' is not an option with its value. They are {}", word, join(usage, " "));
    }
    options.set(word.substr(2), words[i + 1]);
  }
  return options;
}

struct Tally {
  std::array<size_t, kVerdictNames.size()> counts = {};

  /// The caught, as a percentage of themselves and these others.
  double rate(std::initializer_list<Verdict> others) const {
    const size_t caught = counts[size_t(Verdict::caught)];
    size_t total = caught;
    for (const Verdict verdict : others) total += counts[size_t(verdict)];
    return total == 0 ? 0 : 100.0 * double(caught) / double(total);
  }
  void print(std::string_view name) const {
    fmt::print("{:26}", name);
    for (size_t i = 0; i < counts.size(); ++i)
      fmt::print("{:{}}", counts[i], kVerdictNames[i].size() + 2);
    fmt::print("\n");
  }
};

struct Draw {
  const Subject* subject;
  Program kernel;
  Mutation mutation;
};

/// A run, one of its kernels, a kind and a place, each as likely as another.
Draw draw(const std::vector<Subject>& subjects, Random& random) {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const Subject& subject = subjects[random.below(subjects.size())];
    const std::vector<Program> kernels = subject.kernels();
    if (kernels.empty()) continue;
    const Program kernel = random.pick(kernels);
    std::vector<std::vector<Mutation>> kinds;
    for (size_t kind = 0; kind < kKindNames.size(); ++kind) {
      if (kinds.emplace_back(mutations_of(kernel, Kind(kind))).empty()) kinds.pop_back();
    }
    if (!kinds.empty()) return {&subject, kernel, random.pick(random.pick(kinds))};
  }
  reject("{} launches no kernel that can be mutated", subjects[0].op->id);
}

class Survey {
 public:
  explicit Survey(Attributes options) : options_(std::move(options)) {}

  /// Gives whether enough were caught.
  bool run() {
    const Registry registry = builtin_ops();
    const Device device = Device::open(options_.text("device"));
    if (!device.info().id.starts_with("reference"))
      reject("mutants run only on the reference device, which survives their faults");
    Named<std::vector<Subject>> subjects;
    size_t runs = 0;
    for (const auto& [id, op] : registry.ops()) {
      if (matches_glob(options_.text("ops"), id))
        runs += (subjects[id] = subjects_of(op, device)).size();
    }
    if (runs == 0) reject("no op matches '{}'", options_.text("ops"));
    for (const auto& [id, own] : subjects) {
      const size_t count = (size_t(options_.integer("mutants")) * own.size() + runs - 1) / runs;
      for (size_t index = 0; index < count; ++index) try_one(own, fmt::format("{}#{}", id, index));
    }
    return !options_.text("show").empty() || summarise();
  }

 private:
  void try_one(const std::vector<Subject>& subjects, const std::string& name) {
    const bool shown = options_.text("show") == name;
    if (!shown && !options_.text("show").empty()) return;
    Random random(std::stoull(digest(name + options_.text("seed")).substr(0, 16), nullptr, 16));
    const auto [subject, kernel, mutation] = draw(subjects, random);
    const Program mutant = mutate(kernel, mutation);
    if (shown) fmt::print("{}", to_text(kernel));
    const auto [verdict, evidence] = judge(*subject, kernel, mutant);
    for (Tally* tally : {&by_op_[subject->op->id], &by_kind_[size_t(mutation.kind)], &all_})
      ++tally->counts[size_t(verdict)];
    const std::string word(kVerdictNames[size_t(verdict)]);
    if (!shown && !matches_glob(options_.text("list"), word)) return;
    fmt::print("{} {}, '{}', {}\n  {}\n{}", word, name, subject->definition.name,
               to_string(subject->schedule), describe(kernel, mutation),
               evidence.empty() ? "" : "  " + evidence + "\n");
    std::fflush(stdout);
  }

  bool summarise() const {
    using enum Verdict;
    fmt::print("\n{:26}", "");
    for (const std::string_view name : kVerdictNames) fmt::print("  {}", name);
    fmt::print("\n");
    for (const auto& [id, tally] : by_op_) tally.print(id);
    for (size_t kind = 0; kind < by_kind_.size(); ++kind) by_kind_[kind].print(kKindNames[kind]);
    all_.print("all");
    fmt::print(
        "\nOf {} mutants, conformance catches\n"
        "  {:.1f}% of all that are valid,\n"
        "  {:.1f}% of those seen to change a bit or to fault,\n"
        "  {:.1f}% of those seen to break the op's promise, where {}% are needed.\n",
        std::reduce(all_.counts.begin(), all_.counts.end()),
        all_.rate({missed, tolerated, same_bits, same_program, endless}),
        all_.rate({missed, tolerated}), all_.rate({missed}), options_.real("least"));
    return all_.rate({missed}) >= options_.real("least");
  }

  Attributes options_;
  Named<Tally> by_op_;
  std::array<Tally, kKindNames.size()> by_kind_;
  Tally all_;
};

}  // namespace
}  // namespace heddle::mutation

int main(int argc, char** argv) try {
  using namespace heddle::mutation;
  return Survey(parse_options({argv + 1, argv + argc})).run() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
