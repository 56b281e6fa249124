// The launch, the choice of statements, control flow and subgroups.
#include <bit>
#include <utility>

#include "program_writer.hpp"

namespace heddle::detail::inline conformance {

ProgramWriter::ProgramWriter(uint64_t seed) : random_(seed), builder_("random") {}

Program ProgramWriter::finish() {
  declare_launch();
  declare_memory();
  statements_left_ = random_.between(4, 28);
  const uint32_t product_at = layout_ == Spread{} ? 0 : random_.between(1, statements_left_);
  for (bool multiplied = product_at == 0; statements_left_ > 0 || !multiplied;) {
    if (!multiplied && statements_left_ <= product_at) {
      fragments();
      multiplied = true;
    } else {
      statement();
    }
  }
  for (const Var& variable : variables_) observe(variable.get());
  observe(values_.back().expr);
  return builder_.finish();
}

void ProgramWriter::declare_launch() {
  if (random_.one_in(8)) {
    choose_layout();
  } else {
    builder_.set_workgroup(random_.pick<Workgroup>(
        {{1}, {3}, {4}, {8}, {8}, {12}, {16}, {4, 2, 2}, {24}, {32}, {8, 4}, {40}, {64}}));
  }
  size_ = builder_.workgroup().size();

  std::array<Expr, 3> grid = {1, 1, 1};
  const uint32_t axis = random_.below(3);
  grid[axis] = random_.one_in(2) ? builder_.constant(u32, random_.between(1, kMostGroups))
                                 : builder_.param("groups") % kMostGroups + 1;
  builder_.grid(grid[0], grid[1], grid[2]);
  invocations_ = grid[axis] * size_;
  group_first_ = guard([&] { return builder_.group_id(axis) * size_; });
  self_ = guard([&] { return group_first_ + builder_.local_index(); });

  const uint32_t multiple = random_.pick({1U, 1U, 2U, 3U, 4U, 12U, 64U});
  const uint32_t most = random_.pick({~0U, ~0U, 0x7fffffffU, 65536U, 255U, 64U});
  values_ = {{builder_.param({"n", u32, multiple, most}), true},
             {builder_.param("signed", i32), true},
             {builder_.param("real", f32), true},
             {builder_.group_id(axis), true},
             {builder_.local_id(random_.below(3))},
             {self_}};
}

void ProgramWriter::statement() {
  using Statement = void (ProgramWriter::*)();
  static constexpr std::array<std::pair<Statement, uint32_t>, 19> kWeights = {{
      {&ProgramWriter::integer_arithmetic, 14},
      {&ProgramWriter::address_arithmetic, 8},
      {&ProgramWriter::logic, 6},
      {&ProgramWriter::conversion, 12},
      {&ProgramWriter::exact_floats, 4},
      {&ProgramWriter::small_floats, 2},
      {&ProgramWriter::probe, 4},
      {&ProgramWriter::load_constant, 10},
      {&ProgramWriter::access_owned, 10},
      {&ProgramWriter::private_atomic, 2},
      {&ProgramWriter::contended_atomic, 1},
      {&ProgramWriter::read_neighbour, 2},
      {&ProgramWriter::copy, 1},
      {&ProgramWriter::variable, 8},
      {&ProgramWriter::branch, 5},
      {&ProgramWriter::counted_loop, 5},
      {&ProgramWriter::conditional_loop, 2},
      {&ProgramWriter::across_lanes, 3},
      {&ProgramWriter::print, 1},
  }};
  --statements_left_;
  uint32_t ticket = random_.below(100);
  for (const auto& [write, weight] : kWeights) {
    if (ticket < weight) return (this->*write)();
    ticket -= weight;
  }
}

void ProgramWriter::block(bool uniform, const std::function<void()>& first) {
  const size_t values = values_.size();
  const size_t variables = variables_.size();
  const bool was_uniform = std::exchange(uniform_, uniform_ && uniform);
  ++depth_;
  if (first) first();
  constexpr uint32_t kDeepest = 4;
  for (uint32_t count = depth_ > kDeepest ? 0 : random_.between(1, 6);
       count > 0 && statements_left_ > 0; --count)
    statement();
  // A store shows only a loop's last iteration, and a sum shows them all.
  for (const Var& variable : std::span(variables_).first(variables)) {
    if (variable.get().type() != u32 || random_.one_in(2)) continue;
    const Expr term = pick(u32).expr;
    variable.set(variable.get() * 3 + term);
  }
  --depth_;
  uniform_ = was_uniform;
  values_.resize(values);
  variables_.erase(variables_.begin() + ptrdiff_t(variables), variables_.end());
}

void ProgramWriter::branch() {
  logic();
  const Value condition = pick(boolean);
  const Builder::Body body = [&] { block(condition.uniform); };
  builder_.if_(condition.expr, body, random_.one_in(2) ? body : nullptr);
}

void ProgramWriter::counted_loop() {
  const uint32_t step = random_.pick({1U, 1U, 1U, 2U, 3U, 4U, 8U});
  const uint32_t base = random_.pick({0U, 0U, 0U, 0U, 5U, 0x7ffffffeU, 0xffffff00U});
  const auto bound = [&](uint32_t limit) {
    const Value value = random_.one_in(2)
                            ? below(limit)
                            : Value{builder_.constant(u32, random_.below(limit)), true};
    return Value{guard([&] { return value.expr + base; }), value.uniform};
  };
  const Value start = bound(2 * step);
  const Value end = bound(5 * step);
  const bool uniform = start.uniform && end.uniform;
  const auto unroll = Unroll(random_.below(3));
  const bool prefetches = random_.one_in(3);
  builder_.loop(
      start.expr, end.expr, step,
      [&](Expr index) {
        block(uniform, [&] {
          values_.push_back({index, uniform});
          if (prefetches) load_constant();
        });
      },
      unroll, prefetches ? Prefetch::next_round : Prefetch::none);
}

void ProgramWriter::conditional_loop() {
  const Value iterations = below(5);
  std::optional<Var> left;
  builder_.region(kGuard, [&] { left = builder_.var(iterations.expr); });
  const size_t values = values_.size();
  bool uniform = iterations.uniform;
  builder_.while_(
      [&] {
        Value goes_on{builder_.constant(boolean, true), true};
        if (random_.one_in(2)) {
          if (!variables_.empty()) values_.push_back({random_.pick(variables_).get()});
          goes_on = pick(boolean);
        }
        uniform &= goes_on.uniform;
        return guard([&] { return left->get() != 0 && goes_on.expr; });
      },
      [&] {
        block(uniform, [&] {
          builder_.region(kGuard, [&] { left->set(left->get() - 1); });
          values_.push_back({left->get(), uniform});
        });
      });
  values_.resize(values);
}

void ProgramWriter::variable() {
  if (variables_.empty() || random_.one_in(4)) {
    const Scalar type = random_.one_in(2) ? u32 : random_.pick(kScalars);
    return variables_.push_back(builder_.var(pick(type).expr));
  }
  const Var chosen = random_.pick(variables_);
  const Expr held = chosen.get();
  if (!random_.one_in(3)) chosen.set(pick(held.type().scalar).expr);
  keep({held});
}

void ProgramWriter::across_lanes() {
  // Every target has to emulate some width, and then the whole workgroup must take part.
  if (!uniform_) return integer_arithmetic();
  const uint32_t width = 1U << random_.between(0, std::countr_zero(size_));
  const Scalar type = random_.pick({u32, i32, f32});
  const Expr word = pick(type == f32 ? u32 : type).expr;
  const Expr lane = pick(u32).expr;
  const auto exchange = [&](Expr value) {
    switch (random_.below(5)) {
      case 0: return shuffle(value, lane, width);
      case 1: return shuffle_xor(value, random_.below(width), width);
      case 2: return reduce_min(value, width);
      case 3: return reduce_max(value, width);
      default: return reduce_add(value, width);
    }
  };
  keep({type == f32 ? guard([&] { return cast(i32, exchange(small_float(word))); })
                    : exchange(word)});
}

void ProgramWriter::print() {
  const Expr word = pick(u32).expr;
  const Expr real = pick(f32).expr;
  // No square is 2, so it is compiled and never prints.
  builder_.if_(guard([&] { return word * word == 2; }),
               [&] { builder_.print("{} is 100% \"{}\"", {word, real}); });
}

}  // namespace heddle::detail::inline conformance
