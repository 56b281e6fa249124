#include "tracing.hpp"

namespace heddle::python {
namespace {

/// Unwinds the function of a block that Python has left.
struct Abandoned {};

}  // namespace

void Block::start() {
  has_started_ = true;
  --builder_->blocks_not_run;
  outer_ = builder_->innermost.lock();
  outer_pass_ = builder_->pass;
  builder_->innermost = weak_from_this();
  thread_ = std::thread([this] {
    to_function_.acquire();
    try {
      function_([this](Given given) {
        given_ = std::move(given);
        builder_->last_condition = {};
        to_python_.release();
        to_function_.acquire();
        if (is_abandoned_) throw Abandoned();
        builder_->last_condition = {};
      });
    } catch (...) {
      failure_ = std::current_exception();
    }
    has_returned_ = true;
    to_python_.release();
  });
}

void Block::resume() {
  if (pass_) pass_->is_over = true;
  without_gil([&] {
    to_function_.release();
    to_python_.acquire();
  });
  if (!has_returned_) return;
  thread_.join();
  builder_->innermost = std::exchange(outer_, nullptr);
  builder_->pass = outer_pass_;
  builder_->was_left = builder_->was_left || failure_;
}

std::optional<nb::object> Block::advance() {
  if (has_returned_) reject("a kernel's block is run only once");
  if (!has_started_) start();
  if (builder_->innermost.lock().get() != this)
    reject("a block of the kernel ends before one inside it has");
  resume();
  if (failure_) std::rethrow_exception(failure_);
  if (has_returned_) return std::nullopt;
  if (has_passes_) builder_->pass = pass_ = std::make_shared<Pass>();
  if (TileKernel** kernel = std::get_if<TileKernel*>(&given_))
    return nb::cast(PassKernel(*kernel, builder_));
  if (const auto* coords = std::get_if<std::vector<Expr>>(&given_))
    return nb::tuple(nb::cast(*coords));
  const Expr* index = std::get_if<Expr>(&given_);
  return index != nullptr ? nb::cast(*index) : nb::none();
}

void Block::abandon() {
  if (!has_started_ || has_returned_) return;
  is_abandoned_ = true;
  resume();
}

}  // namespace heddle::python
