#include "supervisor.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "../child.hpp"
#include "heddle/ir/error.hpp"
#include "heddle/support/pending_file.hpp"

namespace heddle::tools {
namespace {

/// One bad schedule may be met twice, and that should not cost its whole kind.
constexpr int kMostHangs = 3;
/// Outside its steps a script starts a driver, which may first have to set up every card.
constexpr double kSlowStart = 3;

/// A device with too little room or too few features for a step has not failed.
Json attempt(const std::function<Json()>& work) try { return work(); } catch (const Error& error) {
  return {{"problem", error.what()},
          {"failed",
           error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::out_of_memory}};
} catch (const std::exception& error) {
  return {{"problem", error.what()}, {"failed", true}};
}

}  // namespace

std::optional<std::string> Supervisor::run(const std::function<void()>& script,
                                           const Listener& listener) {
  begun_.clear();
  failed_.clear();
  while (true) {
    Child child([&](int to_parent) {
      to_parent_ = to_parent;
      play(script);
    });
    Trail trail;
    const auto seconds = [&] {
      return trail.open ? patience_ + trail.open->more_seconds : kSlowStart * patience_;
    };
    while (!trail.has_finished && !trail.step_has_failed) {
      const std::optional<std::string> line = child.read_line(seconds());
      if (!line) break;
      receive(Json::parse(*line), trail, listener);
    }
    if (trail.has_finished) return trail.error;
    if (trail.step_has_failed) continue;

    std::string problem =
        child.has_hung() ? fmt::format("it hung, and was stopped after {:g} seconds", seconds())
                         : "its process " + child.stop();
    if (!trail.open) return problem;
    if (child.has_hung() && !trail.open->kind.empty()) ++hangs_[trail.open->kind];
    conclude({{"problem", problem}, {"failed", true}}, trail, listener);
  }
}

void Supervisor::receive(const Json& envelope, Trail& trail, const Listener& listener) {
  if (envelope.contains("begin")) {
    trail.open = Step{envelope["begin"], envelope["kind"], envelope["more_seconds"]};
    begun_.insert(trail.open->label.dump());
  }
  if (envelope.contains("result")) conclude(envelope["result"], trail, listener);
  if (envelope.contains("message")) listener(envelope["message"]);
  if (envelope.contains("error")) trail.error = envelope["error"].get<std::string>();
  trail.has_finished = envelope.contains("finished");
}

void Supervisor::conclude(const Json& result, Trail& trail, const Listener& listener) {
  Json labelled = std::move(trail.open->label);
  trail.open.reset();
  trail.step_has_failed = result.value("failed", false);
  if (trail.step_has_failed) failed_.insert(labelled.dump());
  labelled.update(result);
  listener(labelled);
}

void Supervisor::play(const std::function<void()>& script) try {
  script();
  post({{"finished", true}});
} catch (const std::exception& error) {
  post({{"finished", true}, {"error", error.what()}});
}

void Supervisor::take(const Step& step, const std::function<Json()>& work) {
  if (!begun_.insert(step.label.dump()).second) return;
  post({{"begin", step.label}, {"kind", step.kind}, {"more_seconds", step.more_seconds}});
  const Json result =
      has_given_up(step.kind)
          ? Json{{"problem", fmt::format("{} has hung {} times", step.kind, kMostHangs)}}
          : attempt(work);
  post({{"result", result}});
  // It may have spoilt the context, or any memory on the device.
  if (result.value("failed", false)) std::_Exit(EXIT_SUCCESS);
}

bool Supervisor::has_given_up(const std::string& kind) const {
  return hangs_.contains(kind) && hangs_.at(kind) >= kMostHangs;
}

void Supervisor::send(const Json& message) { post({{"message", message}}); }

void Supervisor::show_life() { post(Json::object()); }

void Supervisor::post(const Json& envelope) {
  const std::string line = envelope.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  const std::scoped_lock lock(mutex_);
  if (!detail::write_all(to_parent_, line)) std::_Exit(EXIT_FAILURE);
}

}  // namespace heddle::tools
