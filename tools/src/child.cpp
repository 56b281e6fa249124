#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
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
#include <memory>
#include <thread>
#include <utility>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/timing.hpp"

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

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// It has no name, so nothing is left behind however the process ends.
File temporary_file(std::string_view contents) {
  File file(std::tmpfile(), std::fclose);
  if (!file || !detail::write_all(fileno(file.get()), contents) ||
      lseek(fileno(file.get()), 0, SEEK_SET) != 0)
    detail::fail(ErrorKind::toolchain, "a temporary file could not be written: {}",
                 std::strerror(errno));
  return file;
}

std::string contents_of(const File& file) {
  std::string text;
  std::array<char, 4096> piece{};
  if (std::fseek(file.get(), 0, SEEK_SET) != 0) return text;
  while (const size_t size = std::fread(piece.data(), 1, piece.size(), file.get()))
    text.append(piece.data(), size);
  return text;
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
  const double deadline = detail::seconds_now() + 10;
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(id, &status, WNOHANG)) == 0 && detail::seconds_now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  return ended == id ? std::optional(status) : std::nullopt;
}

Finished run_program(std::vector<std::string> arguments, std::string_view input) {
  const std::array streams = {temporary_file(input), temporary_file(""), temporary_file("")};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < std::ssize(streams); ++i)
    posix_spawn_file_actions_adddup2(&actions, fileno(streams[i].get()), i);
  std::vector<char*> words(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  pid_t child = 0;
  const int failure = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure == ENOENT) detail::fail(ErrorKind::toolchain, "{} is not on PATH", arguments[0]);
  if (failure != 0)
    detail::fail(ErrorKind::toolchain, "{} could not be started ({})", arguments[0],
                 std::strerror(failure));
  int status = 0;
  const bool exited = waitpid(child, &status, 0) == child && WIFEXITED(status);
  return {exited ? WEXITSTATUS(status) : -1, contents_of(streams[1]), contents_of(streams[2])};
}

}  // namespace heddle::tools
