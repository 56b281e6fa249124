#include "heddle/ir/builder.hpp"

#include <algorithm>
#include <utility>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/facts.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/fragment.hpp"
#include "heddle/ir/detail/i64.hpp"
#include "heddle/ir/detail/rewriter.hpp"

namespace heddle {

using detail::Draft;
using detail::emit;
using detail::Node;
using detail::Opcode;
using detail::reject;

namespace {

template <class Value>
const Value& entry_for(const std::map<std::string, Value>& entries, const std::string& name,
                       const Program& program) {
  const auto found = entries.find(name);
  if (found == entries.end()) reject("inlining '{}' needs an entry for '{}'", program.name, name);
  return found->second;
}

/// The caller's buffer for each of the callee's. Those that are not storage are declared afresh.
std::vector<uint32_t> map_buffers(Builder& builder, const Program& callee,
                                  const std::map<std::string, Memory>& given) {
  std::vector<uint32_t> indices;
  for (BufferDecl buffer : callee.buffers) {
    if (buffer.space == Space::storage) {
      const Memory memory = entry_for(given, buffer.name, callee);
      detail::check_owner(builder, memory.builder());
      indices.push_back(memory.aligned(buffer.alignment).index());
      continue;
    }
    buffer.name = Draft::of(builder).unused_buffer_name(buffer.name);
    buffer.count = builder.constant(u32, callee.nodes[buffer.count].immediates[0]).id();
    indices.push_back(detail::declare(builder, buffer).index());
  }
  return indices;
}

/// Refuses what certainly breaks a promise that the callee's declarations rely on.
void check_promises(const Program& caller, const Program& callee,
                    const std::map<std::string, Memory>& buffers, std::span<const Expr> arguments,
                    detail::Rewriter& inlined) {
  const std::vector<detail::Facts> facts = detail::analyse(caller);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Param& param = callee.params[i];
    const detail::Facts& given = facts[arguments[i].id()];
    if (given.low > param.max || (given.is_constant() && given.low % param.multiple_of != 0)) {
      reject("inlining '{}': '{}' must be a multiple of {} up to {}", callee.name, param.name,
             param.multiple_of, param.max);
    }
  }
  for (const BufferDecl& buffer : callee.buffers) {
    if (buffer.space != Space::storage) continue;
    const BufferDecl& given = caller.buffers[buffers.at(buffer.name).index()];
    if (caller.nodes[given.count].type == i64) continue;
    const uint64_t needed = uint64_t{facts[inlined[buffer.count].id()].low} * size_of(buffer.type);
    if (uint64_t{facts[given.count].high} * size_of(given.type) < needed) {
      reject("inlining '{}': '{}' needs {} bytes, which '{}' does not have", callee.name,
             buffer.name, needed, given.name);
    }
  }
}

void check_literal(const Program& program, Scalar type, double value) {
  if (!is_float(type) && (rounded_to(type, value) != value || value >= 0x1p63))
    reject("program '{}': the number {} does not fit {}", program.name, value, type);
}

uint32_t literal_bits(const Program& program, Scalar type, double value) {
  check_literal(program, type, value);
  return to_bits(type, value);
}

/// What a variable holds, one in each of its nodes.
std::vector<Expr> parts_of(Expr value) {
  return value.type().scalar == i64 ? detail::words_of_i64(value) : unpack(value);
}

}  // namespace

Expr Var::get() const {
  std::vector<Expr> values;
  for (const Expr& part : parts_)
    values.push_back(emit(part.builder(), Opcode::get, part.type(), {part}));
  return type_.scalar == i64 ? detail::i64_of_words(values) : pack(values);
}

void Var::set(Expr value) const {
  Builder& builder = parts_[0].builder();
  if (value.is_literal()) value = builder.constant(type_.scalar, value);
  const std::vector<Expr> values = parts_of(value);
  if (values.size() != parts_.size() || (value.type().scalar == i64) != (type_.scalar == i64))
    reject("a variable of {} cannot be set to {}", type_, value.type());
  for (size_t i = 0; i < values.size(); ++i) emit(builder, Opcode::set, {}, {parts_[i], values[i]});
}

Builder::Builder(std::string_view name, Workgroup workgroup) : draft_(std::make_unique<Draft>()) {
  draft_->program.name = name;
  set_workgroup(workgroup);
}

Builder::~Builder() = default;

Program Builder::finish() {
  Draft& draft = Draft::of(*this);
  if (draft.program.grid[0] == kNoId) grid(1);
  verify(draft.program);
  Program program = detail::canonicalise(draft.program);
  draft_.reset();
  return program;
}

Expr Builder::param(std::string_view name, Scalar type) {
  return param(Param{std::string(name), type});
}

Expr Builder::param(const Param& declaration) {
  detail::check_declaration(declaration);
  std::vector<Param>& params = Draft::of(*this).program.params;
  const auto index =
      uint32_t(std::ranges::find(params, declaration.name, &Param::name) - params.begin());
  if (index == params.size()) params.push_back(declaration);
  if (params[index] != declaration)
    reject("parameter '{}' is declared twice, differently", declaration.name);
  return emit(*this, Opcode::param, declaration.type, {}, {index});
}

Expr Builder::constant(Scalar type, Expr value) {
  if (!value.is_literal()) {
    detail::check_owner(*this, value.builder());
    if (value.type() != type)
      reject("program '{}': expected {}, not {}", Draft::of(*this).program.name, type,
             value.type());
    return value;
  }
  if (type == i64) {
    const long double exact = static_cast<long double>(value.literal()) + value.excess_;
    if (value.excess_ == 0 || exact >= 0x1p63)
      check_literal(Draft::of(*this).program, type, value.literal());
    const auto bits = uint64_t(int64_t(exact));
    return detail::join_halves(constant(u32, uint32_t(bits)), bits >> 32);
  }
  return detail::constant_bits(*this, type,
                               literal_bits(Draft::of(*this).program, type, value.literal()));
}

Memory Builder::input(std::string_view name, Scalar type, Expr count) {
  return storage(name, Access::read, type, count);
}
Memory Builder::output(std::string_view name, Scalar type, Expr count) {
  return storage(name, Access::write, type, count);
}

Memory Builder::storage(std::string_view name, Access access, Scalar type, Expr count) {
  const bool is_wide = count.type() == i64 || count.literal() > UINT32_MAX;
  count = constant(is_wide ? i64 : u32, count);
  if (is_wide) count = detail::i64_of_words(detail::words_of_i64(count));
  return detail::declare(
      *this, {.name = std::string(name), .access = access, .type = type, .count = count.id()});
}

Memory Builder::shared(std::string_view name, Scalar type, uint32_t count) {
  return detail::declare_array(*this, name, Space::workgroup, type, count);
}
Memory Builder::local(std::string_view name, Scalar type, uint32_t count) {
  return detail::declare_array(*this, name, Space::local, type, count);
}

Memory Builder::table(std::string_view name, Scalar type, std::span<const double> values) {
  std::vector<uint32_t> bits;
  for (const double value : values)
    bits.push_back(literal_bits(Draft::of(*this).program, type, value));
  const std::vector<BufferDecl>& declared = Draft::of(*this).program.buffers;
  for (uint32_t i = 0; i < declared.size(); ++i) {
    if (declared[i].space == Space::table && declared[i].type == type && declared[i].values == bits)
      return {*this, i};
  }
  return detail::declare_array(*this, name, Space::table, type, values.size(), {}, std::move(bits));
}

Workgroup Builder::workgroup() const {
  return Draft::of(const_cast<Builder&>(*this)).program.workgroup;
}

void Builder::set_workgroup(Workgroup workgroup) {
  Draft& draft = Draft::of(*this);
  detail::check_declaration(workgroup);
  if (draft.workgroup_fixed && workgroup != draft.program.workgroup) {
    reject("program '{}' already depends on its workgroup of {}, which cannot become {}",
           draft.program.name, draft.program.workgroup.size(), workgroup.size());
  }
  draft.program.workgroup = workgroup;
}

void Builder::grid(Expr x, Expr y, Expr z) {
  const std::array wanted = {x, y, z};
  for (size_t axis = 0; axis < wanted.size(); ++axis) {
    Id& groups = Draft::of(*this).program.grid[axis];
    const Expr count = constant(u32, wanted[axis]);
    groups = groups == kNoId ? count.id() : max(Expr(*this, groups), count).id();
  }
}

Expr Builder::local_index() { return emit(*this, Opcode::local_index, u32, {}); }
Expr Builder::group_id(uint32_t axis) { return emit(*this, Opcode::group_id, u32, {}, {axis}); }

Expr Builder::local_id(uint32_t axis) {
  const Workgroup size = workgroup();
  if (axis > 2) reject("an axis is 0, 1 or 2, not {}", axis);
  if (axis == 0) return size.size() == size.x ? local_index() : local_index() % size.x;
  return axis == 1 ? local_index() / size.x % size.y : local_index() / (size.x * size.y);
}

Expr Builder::global_id(uint32_t axis) {
  const Expr local = local_id(axis);
  const Workgroup size = workgroup();
  return group_id(axis) * std::array{size.x, size.y, size.z}[axis] + local;
}

Var Builder::var(Expr initial, std::string_view name) {
  std::vector<Expr> parts = parts_of(initial);
  for (Expr& part : parts) part = emit(*this, Opcode::var, part.type(), {part}).named(name);
  return {initial.type(), std::move(parts)};
}

void Builder::if_(Expr condition, const Body& then, const Body& otherwise) {
  emit(*this, Opcode::if_, {}, {condition});
  then();
  if (otherwise) {
    emit(*this, Opcode::else_, {}, {});
    otherwise();
  }
  emit(*this, Opcode::end, {}, {});
}

void Builder::loop(Expr start, Expr end, uint32_t step, const IndexBody& body, Unroll unroll,
                   Prefetch prefetch) {
  body(emit(*this, Opcode::for_, u32, {start, end}, {step, uint32_t(unroll), uint32_t(prefetch)}));
  emit(*this, Opcode::end, {}, {});
}

void Builder::while_(const std::function<Expr()>& condition, const Body& body) {
  emit(*this, Opcode::while_, {}, {});
  emit(*this, Opcode::break_unless, {}, {condition()});
  body();
  emit(*this, Opcode::end, {}, {});
}

void Builder::for_each(Expr count, const IndexBody& body) {
  count = constant(u32, count);
  const uint32_t size = workgroup().size();
  grid(ceil_div(count, size));
  const Expr index = (group_id(0) * size + local_index()).named("i");
  if_(index < count, [&] { body(index); });
}

void Builder::barrier() { emit(*this, Opcode::barrier, {}, {}); }
void Builder::commit_copies() { emit(*this, Opcode::commit_copies, {}, {}); }
void Builder::wait_copies(uint32_t pending) { emit(*this, Opcode::wait_copies, {}, {}, {pending}); }

void Builder::print(std::string_view format, const std::vector<Expr>& values) {
  emit(*this, Node{Opcode::print, 0, {}, {Draft::of(*this).intern(format)}}, values);
}

void Builder::region(std::string_view name, const Body& body) {
  Draft& draft = Draft::of(*this);
  const uint32_t outer = std::exchange(draft.region, draft.child_region(draft.region, name));
  body();
  Draft::of(*this).region = outer;
}

void Builder::inline_program(const Program& program, const std::map<std::string, Memory>& buffers,
                             const std::map<std::string, Expr>& params) {
  verify(program);
  const Program callee = detail::canonicalise(program);
  Draft& draft = Draft::of(*this);
  draft.workgroup_fixed = true;
  set_workgroup(callee.workgroup);
  if (callee.spread != Spread{}) detail::set_spread(*this, callee.spread);
  std::vector<Expr> arguments;
  for (const Param& param : callee.params)
    arguments.push_back(constant(param.type, entry_for(params, param.name, callee)));

  region(callee.name, [&] {
    detail::Rewriter rewriter(callee, *this, map_buffers(*this, callee, buffers), arguments);
    const Id body = detail::end_of_launch_values(callee);
    rewriter.replay(0, body);
    check_promises(draft.program, callee, buffers, arguments, rewriter);
    const std::array groups = {rewriter[callee.grid[0]], rewriter[callee.grid[1]],
                               rewriter[callee.grid[2]]};
    grid(groups[0], groups[1], groups[2]);
    // The caller's grid may be larger than the one that the callee was written for.
    if_(group_id(0) < groups[0] && group_id(1) < groups[1] && group_id(2) < groups[2],
        [&] { rewriter.replay(body, Id(callee.nodes.size())); });
  });
}

}  // namespace heddle
