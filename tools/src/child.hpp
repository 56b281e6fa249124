// Other processes: forks of this one, and other programs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/support/pending_file.hpp"

namespace heddle::tools {

/// A forked process that writes lines to its parent. It outlives neither this nor the parent.
class Child {
 public:
  /// `work` runs in the child, and is given the descriptor to write to.
  explicit Child(const std::function<void(int to_parent)>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { end(); }

  /// Nothing if the child has ended, or has hung: written nothing for so long.
  std::optional<std::string> read_line(double seconds);
  bool has_hung() const { return has_hung_; }
  /// Says how it ended, such as "exited with status 1".
  std::string stop();

 private:
  /// Its status, if that can be had.
  std::optional<int> end() noexcept;

  pid_t id_ = 0;
  detail::Descriptor from_child_;
  std::string unread_;
  bool has_hung_ = false;
};

struct Finished {
  int status;  ///< -1 if a signal ended it.
  std::string output, errors;
};

/// Runs a program from `PATH` to its end. Fails as `toolchain` if it cannot be started.
Finished run_program(std::vector<std::string> arguments, std::string_view input = {});

}  // namespace heddle::tools
