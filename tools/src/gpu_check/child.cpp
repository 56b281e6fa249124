#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "heddle/ir/detail/fail.hpp"

namespace heddle::tools {
namespace {

[[noreturn]] void fail_to_start() {
  detail::fail(ErrorKind::device, "no child process could be started: {}", std::strerror(errno));
}

[[noreturn]] void live_as_child(const std::function<void(int)>& work, int to_parent) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A core of gigabytes would take longer than the work.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // What a driver prints stays out of the results.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  work(to_parent);
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace

Child::Child(const std::function<void(int)>& work) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start();
  from_child_.reset(ends[0]);
  const detail::Descriptor to_parent(ends[1]);
  static_cast<void>(std::fflush(nullptr));
  id_ = fork();
  if (id_ < 0) fail_to_start();
  if (id_ != 0) return;
  from_child_.reset();
  live_as_child(work, *to_parent);
}

std::optional<std::string> Child::read_line(double seconds) {
  while (unread_.find('\n') == std::string::npos) {
    pollfd waiting{*from_child_, POLLIN, 0};
    const int ready = poll(&waiting, 1, int(1000 * seconds));
    if (ready < 0 && errno == EINTR) continue;
    has_hung_ = ready == 0;
    std::array<char, 1 << 16> piece;
    const ssize_t size = ready > 0 ? read(*from_child_, piece.data(), piece.size()) : 0;
    if (size <= 0) return std::nullopt;
    unread_.append(piece.data(), size);
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

std::string Child::stop() {
  const std::optional<int> status = end();
  if (!status) return "ended";
  return WIFSIGNALED(*status) ? fmt::format("died of signal {} ({})", WTERMSIG(*status),
                                            strsignal(WTERMSIG(*status)))
                              : fmt::format("exited with status {}", WEXITSTATUS(*status));
}

std::optional<int> Child::end() noexcept {
  const pid_t id = std::exchange(id_, 0);
  if (id == 0) return std::nullopt;
  kill(id, SIGKILL);
  // The card is free once the child has gone, but a driver that is stuck may never let it go.
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(id, &status, WNOHANG)) == 0 &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(2ms);
  return ended == id ? std::optional(status) : std::nullopt;
}

}  // namespace heddle::tools
