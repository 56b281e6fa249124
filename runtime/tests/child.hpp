// Child processes, for what would harm the test's own: limits, another user, being killed.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "testing/support.hpp"

namespace heddle::testing {

inline constexpr uid_t kNobody = 65534;

/// The child exits with 0 if `work` gives true. It must not use a driver, whose threads it lacks.
inline pid_t start_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child != 0) return child;
  try {
    _exit(work() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

/// As `waitpid` gives it: 0 for success, and SIGKILL for one that was killed.
inline int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

inline bool holds_in_child(const std::function<bool()>& work) {
  return status_of(start_child(work)) == 0;
}

/// Makes files stop growing at this size, as on a full disk. It binds root too.
inline bool limit_file_size(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  return setrlimit(RLIMIT_FSIZE, &limit) == 0;
}

/// Modes do not bind root, so root gives the folder to another user and becomes that user.
inline bool become_plain_owner(const std::filesystem::path& folder) {
  if (geteuid() != 0) return true;
  bool given = chown(folder.c_str(), kNobody, kNobody) == 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder))
    given = given && chown(file.path().c_str(), kNobody, kNobody) == 0;
  return given && setuid(kNobody) == 0;
}

/// False, after a `skip`, for a root that has no other user to be, as in some containers.
inline bool modes_can_bind() {
  const TemporaryFolder folder;
  if (holds_in_child([&] {
        return become_plain_owner(folder.path()) && access(folder.path().c_str(), W_OK) == 0;
      }))
    return true;
  skip("root cannot become another user here");
  return false;
}

/// Calls `write` with 0, 1, 2, ... in a child, which is killed some time after the first returns.
inline void kill_while_writing(const std::function<void(int)>& write, useconds_t delay) {
  const pid_t child = start_child([&]() -> bool {
    write(0);
    static_cast<void>(raise(SIGSTOP));
    for (int round = 1;; ++round) write(round);
  });
  int status = 0;
  waitpid(child, &status, WUNTRACED);
  REQUIRE(WIFSTOPPED(status));
  kill(child, SIGCONT);
  usleep(delay);
  kill(child, SIGKILL);
  CHECK(status_of(child) == SIGKILL);
}

}  // namespace heddle::testing
