// What keeps a kernel's values safe while Python holds them, and lets Python's blocks be its
// bodies.
#pragma once

#include <semaphore>
#include <thread>

#include "heddle/tiles/kernel.hpp"
#include "module.hpp"

namespace heddle::python {

class Block;

/// One run through a body that heddle traces several times. Its tiles end with it.
struct Pass {
  bool is_over = false;
};

/// Every builder that Python sees is one of these.
struct SharedBuilder : Builder, std::enable_shared_from_this<SharedBuilder> {
  SharedBuilder(std::string_view name, Target for_target)
      : Builder(name), target(std::move(for_target)) {}
  static std::shared_ptr<SharedBuilder> of(Builder& builder) {
    return static_cast<SharedBuilder&>(builder).shared_from_this();
  }

  Target target;
  std::weak_ptr<Block> innermost;
  std::shared_ptr<Pass> pass;
  Expr last_condition;  ///< Of the block that has just ended, if that was an `if_`.
  bool was_left = false;
  int blocks_not_run = 0;
};

/// A value that keeps its builder, which refuses all use once it has finished.
template <class Value>
struct Held {
  Value value;
  std::shared_ptr<SharedBuilder> builder;
};

/// A tile or a tile kernel, which can be used only during its pass.
template <class Value>
class InPass {
 public:
  InPass(Value value, std::shared_ptr<SharedBuilder> builder)
      : value_(std::move(value)), builder_(std::move(builder)), pass_(builder_->pass) {}

  const Value& get() const {
    if (pass_->is_over)
      reject("this tile is from a loop's body that has ended. Carry it in a variable, with `set`");
    return value_;
  }
  const std::shared_ptr<SharedBuilder>& builder() const { return builder_; }

 private:
  Value value_;
  std::shared_ptr<SharedBuilder> builder_;
  std::shared_ptr<const Pass> pass_;
};

using PassTile = InPass<Tile>;
using PassKernel = InPass<TileKernel*>;

/// Makes a `with` or a `for` of a function that takes a body. The function runs on a thread of its
/// own, which waits in each call of that body while Python runs the block.
class Block : public std::enable_shared_from_this<Block> {
 public:
  using Given = std::variant<std::monostate, Expr, std::vector<Expr>, TileKernel*>;
  using Body = std::function<void(Given)>;
  using Function = std::function<void(const Body&)>;

  Block(std::shared_ptr<SharedBuilder> builder, Function function, bool has_passes = false)
      : builder_(std::move(builder)), function_(std::move(function)), has_passes_(has_passes) {
    ++builder_->blocks_not_run;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { abandon(); }

  /// What the next call of the body is given, or nothing once the function has returned.
  std::optional<nb::object> advance();
  void abandon();

 private:
  void start();
  void resume();

  std::shared_ptr<SharedBuilder> builder_;
  Function function_;
  bool has_passes_;
  std::shared_ptr<Block> outer_;
  std::shared_ptr<Pass> outer_pass_, pass_;
  std::thread thread_;
  std::binary_semaphore to_function_{0}, to_python_{0};
  Given given_;
  std::exception_ptr failure_;
  bool has_started_ = false, has_returned_ = false, is_abandoned_ = false;
};

// A block that must be iterated, and one that must be entered.
template <class Given>
struct ForBlock {
  std::shared_ptr<Block> block;
};
struct WithBlock {
  std::shared_ptr<Block> block;
};

template <class Given>
void bind_loop(nb::module_& module, const char* name) {
  nb::class_<ForBlock<Given>>(module, name)
      .def("__iter__", [](const ForBlock<Given>& self) { return self; })
      .def("__next__", [](ForBlock<Given>& self) -> nb::typed<nb::object, Given> {
        std::optional<nb::object> given = self.block->advance();
        if (!given) throw nb::stop_iteration();
        return *given;
      });
}

}  // namespace heddle::python

/// In Python an `Expr` holds its builder, and a number stands for a literal.
template <>
struct nanobind::detail::type_caster<heddle::Expr> {
  NB_TYPE_CASTER(heddle::Expr, io_name("Expr | float", "Expr"))
  using Held = heddle::python::Held<heddle::Expr>;

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    int64_t whole = 0;
    double real = 0;
    if (isinstance<Held>(source)) {
      value = inst_ptr<Held>(source)->value;
    } else if (isinstance<bool_>(source)) {
      value = source.is(Py_True);
    } else if (PyIndex_Check(source.ptr()) != 0 && try_cast(source, whole)) {
      value = whole;
    } else if (try_cast(source, real)) {
      value = real;
    }
    return !value.empty();
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): only for lack of memory.
  static handle from_cpp(const heddle::Expr& expr, rv_policy, cleanup_list*) noexcept {
    if (expr.empty()) return none().release();
    if (expr.is_literal()) return PyFloat_FromDouble(expr.literal());
    return cast(Held{expr, heddle::python::SharedBuilder::of(expr.builder())}).release();
  }
};
