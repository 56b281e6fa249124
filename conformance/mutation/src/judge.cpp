#include "judge.hpp"

#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <csignal>
#include <ctime>
#include <optional>

#include "heddle/ir/detail/fail.hpp"
#include "probes.hpp"

namespace heddle::mutation {
namespace {

using namespace detail;

/// One NaN is as good as another.
bool same_bits(const HostTensor& a, const HostTensor& b) {
  if (a.type().element.format() != nullptr) return compare(a, {{}, b}).passed();
  return std::ranges::equal(a.values(), b.values(), [](double x, double y) {
    return std::isnan(x) ? std::isnan(y) : std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(y);
  });
}

/// While it lives, the process ends if it takes 20 times the CPU time that has passed since
/// `start`.
class Deadline {
 public:
  explicit Deadline(std::clock_t start) {
    set(20 * int64_t{std::clock() - start} * 1'000'000 / CLOCKS_PER_SEC + 200'000);
  }
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline() { set(0); }

 private:
  static void set(int64_t microseconds) {
    const itimerval timer = {{}, {microseconds / 1'000'000, microseconds % 1'000'000}};
    setitimer(ITIMER_PROF, &timer, nullptr);
  }
};

/// The child's side. Each verdict that it says stands unless it lives to say another.
class Hearing {
 public:
  Hearing(const Subject& subject, const Program& kernel, const Program& mutant, int pipe)
      : subject_(subject),
        op_(*subject.op),
        kernel_(kernel),
        mutant_(mutant),
        mutated_(with_mutant(op_, kernel, mutant)),
        pipe_(pipe) {}

  void run() const {
    try {
      verify(mutant_);
    } catch (const Error& error) {
      return say(Verdict::invalid, error.what());
    }
    if (simplify(mutant_) == simplify(kernel_)) return say(Verdict::same_program);
    for (const Case& definition : subject_.kindred_cases()) {
      const std::clock_t start = std::clock();
      if (const std::string wrong = subject_.conform(op_, definition); !wrong.empty())
        reject("{} fails '{}' with no mutation: {}", op_.id, definition.name, wrong);
      say(Verdict::endless);
      const Deadline deadline(start);
      if (const std::string wrong = subject_.conform(mutated_, definition); !wrong.empty())
        return say(Verdict::caught, wrong);
    }
    probe();
  }

  void say(Verdict verdict, const std::string& evidence = "") const {
    tell(char('0' + int(verdict)) + evidence);
  }
  void tell(const std::string& text) const {
    const std::string record = '\0' + text;
    if (write(pipe_, record.data(), record.size()) != ssize_t(record.size())) _exit(1);
  }

 private:
  void probe() const {
    if (std::ranges::count(
            Subject{&mutated_, subject_.definition, subject_.schedule, subject_.device}.kernels(),
            kernel_) != 0)
      reject("{}: the mutant did not take its kernel's place", op_.id);
    Judgement result = {Verdict::same_bits};
    size_t tried = 0;
    for (const Case& probe : probes_of(subject_)) {
      const std::clock_t start = std::clock();
      const std::optional<std::vector<HostTensor>> wanted = outputs(op_, probe);
      if (!wanted) continue;
      ++tried;
      say(Verdict::missed, probe.name + ": it does not end");
      {
        const Deadline deadline(start);
        const std::optional<std::vector<HostTensor>> actual = outputs(mutated_, probe);
        if (actual && std::ranges::equal(*actual, *wanted, same_bits)) continue;
      }
      result = {Verdict::tolerated, probe.name};
      const std::string wrong = subject_.conform(mutated_, probe);
      if (!wrong.empty() && subject_.conform(op_, probe).empty())
        return say(Verdict::missed, probe.name + ": " + wrong);
    }
    if (tried == 0) reject("{} takes no probe of '{}'", op_.id, subject_.definition.name);
    say(result.verdict, result.evidence);
  }

  std::optional<std::vector<HostTensor>> outputs(const OpEntry& entry, const Case& on) const try {
    return subject_.outputs(entry, on);
  } catch (const Error& error) {
    if (&entry == &op_ && error.kind() == ErrorKind::check)
      reject("{} faults on {} of '{}': {}", op_.id, on.name, subject_.definition.name,
             error.what());
    return std::nullopt;
  }

  const Subject& subject_;
  const OpEntry& op_;
  const Program& kernel_;
  const Program& mutant_;
  OpEntry mutated_;
  int pipe_;
};

std::string last_record(int pipe) {
  std::string text;
  std::array<char, 4096> chunk = {};
  for (ssize_t size = 0; (size = read(pipe, chunk.data(), chunk.size())) > 0;)
    text.append(chunk.data(), size_t(size));
  return text.substr(text.rfind('\0') + 1);
}

}  // namespace

Judgement judge(const Subject& subject, const Program& kernel, const Program& mutant) {
  std::array<int, 2> ends = {};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) fail(ErrorKind::internal, "a process cannot be started");
  if (child == 0) {
    const Hearing hearing(subject, kernel, mutant, ends[1]);
    try {
      hearing.run();
    } catch (const std::exception& error) {
      hearing.tell(error.what());
      _exit(1);
    }
    _exit(0);
  }
  close(ends[1]);
  const std::string record = last_record(ends[0]);
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status) && WTERMSIG(status) != SIGPROF)
    fail(ErrorKind::internal, "a mutant of '{}' crashed with signal {}", kernel.name,
         WTERMSIG(status));
  if (WIFEXITED(status) && WEXITSTATUS(status) != 0) fail(ErrorKind::check, "{}", record);
  return {Verdict(record.at(0) - '0'), record.substr(1)};
}

}  // namespace heddle::mutation
