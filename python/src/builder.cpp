// The builder: launch shape, memory, variables and control flow.
#include "tracing.hpp"

namespace heddle::python {
namespace {

std::shared_ptr<SharedBuilder> shared(SharedBuilder& builder) { return builder.shared_from_this(); }

WithBlock branch(SharedBuilder& b, Expr condition, bool has_else) {
  const auto run = [&b, condition, has_else](const Block::Body& body) {
    b.if_(b.constant(boolean, condition), [&] { body({}); });
    if (has_else) b.last_condition = condition;
  };
  return {std::make_shared<Block>(shared(b), run)};
}

ForBlock<PassKernel> tile_passes(SharedBuilder& b, Scalar type, std::pair<uint32_t, uint32_t> shape,
                                 std::optional<uint32_t> stages) {
  if (b.pass) reject("one kernel of tiles cannot be inside another");
  TileSchedule schedule = TileSchedule::suiting(b.target, type, {shape.first, shape.second});
  schedule.stages = stages.value_or(schedule.stages);
  const auto run = [&b, schedule](const Block::Body& body) {
    TileKernel::run(b, schedule, [&](TileKernel& kernel) { body(&kernel); });
  };
  return {std::make_shared<Block>(shared(b), run, true)};
}

void bind_storage(nb::module_& module) {
  nb::class_<Held<Var>>(module, "Var",
                        "A variable, which carries a value through loops and out of branches.")
      .def("get", [](const Held<Var>& self) { return self.value.get(); })
      .def("set", [](const Held<Var>& self, Expr value) { self.value.set(value); }, "value"_a);
  nb::class_<Held<Memory>> memory(module, "Memory",
                                  "An array of a workgroup, or of one invocation.");
  memory
      .def("__getitem__",
           [](const Held<Memory>& self, Expr index) { return self.value.load(index); })
      .def("__setitem__",
           [](const Held<Memory>& self, Expr index, Expr value) { self.value.store(index, value); })
      .def("__iter__", [](nb::handle) { reject("loop over an array's indices, not over it"); });
  for (const auto& [name, operation] : {std::pair{"atomic_add", Atomic::add},
                                        {"atomic_min", Atomic::min},
                                        {"atomic_max", Atomic::max}}) {
    memory.def(
        name,
        [own = operation](const Held<Memory>& self, Expr index, Expr value) {
          return self.value.atomic(own, index, value);
        },
        "index"_a, "value"_a, "Updates an integer, and gives its old value.");
  }
}

void bind_blocks(nb::module_& module) {
  bind_loop<PassKernel>(module, "TilePasses");
  bind_loop<nb::typed<nb::tuple, Expr, nb::ellipsis>>(module, "Places");
  nb::class_<WithBlock>(module, "Block")
      .def("__enter__", [](WithBlock& self) { self.block->advance(); })
      .def(
          "__exit__",
          [](WithBlock& self, const nb::args& error) {
            if (error.empty() || error[0].is_none()) self.block->advance();
            self.block->abandon();
          },
          nb::sig("def __exit__(self, *error: object) -> None"));
}

void bind_control_flow(nb::class_<SharedBuilder>& builder) {
  builder
      .def(
          "if_", [](SharedBuilder& b, Expr condition) { return branch(b, condition, true); },
          "condition"_a)
      .def("else_",
           [](SharedBuilder& b) {
             if (b.last_condition.empty()) reject("else_ must follow the block of an if_");
             return branch(b, !b.constant(boolean, b.last_condition), false);
           })
      .def(
          "while_",
          [](SharedBuilder& b, const std::function<Expr()>& condition) {
            const auto run = [&b, condition](const Block::Body& body) {
              b.while_(condition, [&] { body({}); });
            };
            return WithBlock{std::make_shared<Block>(shared(b), run)};
          },
          "condition"_a)
      .def(
          "range",
          [](SharedBuilder& b, Expr start, std::optional<Expr> end, uint32_t step) {
            const auto run = [=, &b](const Block::Body& body) {
              b.loop(end ? start : 0, end.value_or(start), step, body);
            };
            return ForBlock<Expr>{std::make_shared<Block>(shared(b), run)};
          },
          "start"_a, "end"_a = nb::none(), "step"_a = 1,
          "A loop on the device. Python's own range unrolls.")
      .def(
          "each",
          [](SharedBuilder& b, const Held<Sink>& output) {
            const auto run = [&b, shape = output.value.shape()](const Block::Body& body) {
              for_each_run(b, shape, 1, body);
            };
            return ForBlock<nb::typed<nb::tuple, Expr, nb::ellipsis>>{
                std::make_shared<Block>(shared(b), run)};
          },
          "output"_a,
          "Gives each place of an output to one invocation, and sizes the grid to suit.")
      .def("tiles", tile_passes, "type"_a, "accumulator"_a, "stages"_a = nb::none(),
           "Passes over a body in the tile language, whose products of that type add to a tile of "
           "that shape.");
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_storage(module);
  bind_blocks(module);
  nb::class_<SharedBuilder> builder(module, "Builder", "Composes one kernel.");
  builder.def_prop_ro("target", [](const SharedBuilder& b) { return b.target.name; })
      .def(
          "workgroup",
          [](SharedBuilder& b, uint32_t x, uint32_t y, uint32_t z) { b.set_workgroup({x, y, z}); },
          "x"_a, "y"_a = 1, "z"_a = 1, "By default it has 64 invocations.")
      .def("grid", &Builder::grid, "x"_a, "y"_a = 1, "z"_a = 1)
      .def("local_index", &Builder::local_index)
      .def("local_id", &Builder::local_id, "axis"_a)
      .def("group_id", &Builder::group_id, "axis"_a)
      .def("global_id", &Builder::global_id, "axis"_a)
      .def("constant", &Builder::constant, "type"_a, "value"_a)
      .def("barrier", &Builder::barrier)
      .def(
          "var",
          [](SharedBuilder& b, Expr initial) { return Held<Var>{b.var(initial), shared(b)}; },
          "initial"_a)
      .def(
          "shared",
          [](SharedBuilder& b, Scalar type, uint32_t count) {
            return Held<Memory>{b.shared("shared", type, count), shared(b)};
          },
          "type"_a, "count"_a)
      .def(
          "local",
          [](SharedBuilder& b, Scalar type, uint32_t count) {
            return Held<Memory>{b.local("local", type, count), shared(b)};
          },
          "type"_a, "count"_a);
  bind_control_flow(builder);
}

}  // namespace heddle::python
