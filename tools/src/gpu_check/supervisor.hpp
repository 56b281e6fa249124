// A kernel's fault lasts as long as its process, and a hang or a driver's crash ends all that is in
// it. So gpu-check uses devices only in child processes, and keeps their results in the parent.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "../output.hpp"

namespace heddle::tools {

/// A part of a script that may fail alone.
struct Step {
  Json label;               ///< Tells it from the others, and is added to its result.
  std::string kind = {};    ///< A kind of schedule. One that keeps hanging is given up.
  double more_seconds = 0;  ///< Of silence that it is allowed.
};

/// Runs a script in a child. When a step fails, crashes or hangs, a fresh child runs the script
/// again and leaves out the steps that were begun. A child starts with a copy of the parent's
/// memory, so the parent must have no threads and no driver.
class Supervisor {
 public:
  using Listener = std::function<void(const Json& message)>;

  /// A step has hung once it has been silent for this long.
  explicit Supervisor(double seconds) : patience_(seconds) {}

  /// Hands `listener` each step's result and all else that is sent, as it comes. What went wrong in
  /// a step is its `problem`, and `failed` says whether that counts against the device. If the
  /// script itself goes wrong, that ends it, and is returned.
  std::optional<std::string> run(const std::function<void()>& script, const Listener& listener);

  // The script calls these. Any thread may send.
  void take(const Step& step, const std::function<Json()>& work);
  void send(const Json& message);
  /// Ends a silence.
  void show_life();
  bool has_failed(const Json& label) const { return failed_.contains(label.dump()); }
  bool has_given_up(const std::string& kind) const;

 private:
  /// How far a child has come.
  struct Trail {
    std::optional<Step> open;
    bool step_has_failed = false;
    bool has_finished = false;
    std::optional<std::string> error;
  };

  void play(const std::function<void()>& script);
  void post(const Json& envelope);
  void receive(const Json& envelope, Trail& trail, const Listener& listener);
  void conclude(const Json& result, Trail& trail, const Listener& listener);

  double patience_;
  std::set<std::string> begun_, failed_;
  std::map<std::string, int> hangs_;
  std::mutex mutex_;
  int to_parent_ = -1;
};

}  // namespace heddle::tools
