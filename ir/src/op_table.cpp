#include "heddle/ir/detail/op_table.hpp"

#include <algorithm>

namespace heddle::detail {
namespace {

constexpr ScalarSet kFloat = only(f32);
constexpr ScalarSet kInteger = only(i32) | only(u32);
constexpr ScalarSet kNumber = kInteger | kFloat;
constexpr ScalarSet kLogic = kInteger | only(boolean);
constexpr ScalarSet kWord = kNumber | only(boolean);

using enum Effect;
using enum Rule;

constexpr std::array kOps = {
    OpInfo{Op::constant, "constant", floating, 0, own, 0, {"bits"}},
    OpInfo{Op::param, "param", floating, 0, own, 0, {"index"}},
    OpInfo{Op::local_index, "local_index", floating, 0},
    OpInfo{Op::group_id, "group_id", floating, 0, own, 0, {"axis"}},

    OpInfo{Op::add, "add", pure, 2, same, kNumber},
    OpInfo{Op::sub, "sub", pure, 2, same, kNumber},
    OpInfo{Op::mul, "mul", pure, 2, same, kNumber},
    OpInfo{Op::mul_high, "mul_high", pure, 2, same, only(u32)},
    OpInfo{Op::div, "div", pure, 2, same, kNumber},
    OpInfo{Op::rem, "rem", pure, 2, same, kInteger},
    OpInfo{Op::neg, "neg", pure, 1, same, kNumber},
    OpInfo{Op::abs, "abs", pure, 1, same, only(i32) | kFloat},
    OpInfo{Op::min, "min", pure, 2, same, kNumber},
    OpInfo{Op::max, "max", pure, 2, same, kNumber},
    OpInfo{Op::bit_and, "and", pure, 2, same, kLogic},
    OpInfo{Op::bit_or, "or", pure, 2, same, kLogic},
    OpInfo{Op::bit_xor, "xor", pure, 2, same, kLogic},
    OpInfo{Op::bit_not, "not", pure, 1, same, kLogic},
    OpInfo{Op::shl, "shl", pure, 2, shift, kInteger},
    OpInfo{Op::shr, "shr", pure, 2, shift, kInteger},
    OpInfo{Op::popcount, "popcount", pure, 1, same, only(u32)},
    OpInfo{Op::leading_zeros, "leading_zeros", pure, 1, same, only(u32)},
    OpInfo{Op::eq, "eq", pure, 2, predicate, kWord},
    OpInfo{Op::ne, "ne", pure, 2, predicate, kWord},
    OpInfo{Op::lt, "lt", pure, 2, predicate, kNumber},
    OpInfo{Op::le, "le", pure, 2, predicate, kNumber},
    OpInfo{Op::is_nan, "is_nan", pure, 1, predicate, kFloat},
    OpInfo{Op::select, "select", pure, 3},
    OpInfo{Op::cast, "cast", pure, 1},
    OpInfo{Op::bitcast, "bitcast", pure, 1},
    OpInfo{Op::unpack_f16, "unpack_f16", pure, 1},
    OpInfo{Op::pack_f16, "pack_f16", pure, 1},
    OpInfo{Op::fma, "fma", pure, 3, same, kFloat},
    OpInfo{Op::sqrt, "sqrt", pure, 1, same, kFloat},
    OpInfo{Op::rsqrt, "rsqrt", pure, 1, same, kFloat},
    OpInfo{Op::exp, "exp", pure, 1, same, kFloat},
    OpInfo{Op::exp2, "exp2", pure, 1, same, kFloat},
    OpInfo{Op::log, "log", pure, 1, same, kFloat},
    OpInfo{Op::log2, "log2", pure, 1, same, kFloat},
    OpInfo{Op::tanh, "tanh", pure, 1, same, kFloat},
    OpInfo{Op::erf, "erf", pure, 1, same, kFloat},
    OpInfo{Op::sin, "sin", pure, 1, same, kFloat},
    OpInfo{Op::cos, "cos", pure, 1, same, kFloat},
    OpInfo{Op::floor, "floor", pure, 1, same, kFloat},
    OpInfo{Op::ceil, "ceil", pure, 1, same, kFloat},
    OpInfo{Op::trunc, "trunc", pure, 1, same, kFloat},
    OpInfo{Op::round, "round", pure, 1, same, kFloat},

    OpInfo{Op::pack, "pack", pure, kVariadic},
    OpInfo{Op::extract, "extract", pure, 1, own, 0, {"index"}},
    OpInfo{Op::var, "var", writes, 1},
    OpInfo{Op::get, "get", reads, 1},
    OpInfo{Op::set, "set", writes, 2},

    OpInfo{Op::load, "load", reads, 1, own, 0, {"buffer"}},
    OpInfo{Op::store, "store", writes, 2, own, 0, {"buffer"}},
    OpInfo{Op::load_bytes, "load_bytes", reads, 1, own, 0, {"buffer", "align", "plus"}},
    OpInfo{Op::store_bytes, "store_bytes", writes, 2, own, 0, {"buffer", "align", "plus"}},
    OpInfo{Op::atomic_add, "atomic_add", writes, 2, own, 0, {"buffer"}},
    OpInfo{Op::atomic_min, "atomic_min", writes, 2, own, 0, {"buffer"}},
    OpInfo{Op::atomic_max, "atomic_max", writes, 2, own, 0, {"buffer"}},
    OpInfo{Op::atomic_and, "atomic_and", writes, 2, own, 0, {"buffer"}},
    OpInfo{Op::atomic_or, "atomic_or", writes, 2, own, 0, {"buffer"}},
    OpInfo{Op::atomic_xor, "atomic_xor", writes, 2, own, 0, {"buffer"}},
    OpInfo{Op::atomic_exchange, "atomic_exchange", writes, 2, own, 0, {"buffer"}},
    OpInfo{Op::atomic_compare_exchange, "atomic_compare_exchange", writes, 3, own, 0, {"buffer"}},
    OpInfo{Op::copy_async, "copy_async", writes, 2, own, 0, {"buffer", "from", "length"}},
    OpInfo{Op::commit_copies, "commit_copies", writes, 0},
    OpInfo{Op::wait_copies, "wait_copies", writes, 0, own, 0, {"pending"}},

    OpInfo{Op::barrier, "barrier", writes, 0},
    OpInfo{Op::shuffle, "shuffle", reads, 2, shift, kNumber, {"width"}},
    OpInfo{Op::shuffle_xor, "shuffle_xor", reads, 1, same, kNumber, {"width", "mask"}},
    OpInfo{Op::reduce_add, "reduce_add", reads, 1, same, kNumber, {"width"}},
    OpInfo{Op::reduce_min, "reduce_min", reads, 1, same, kNumber, {"width"}},
    OpInfo{Op::reduce_max, "reduce_max", reads, 1, same, kNumber, {"width"}},

    OpInfo{Op::if_, "if", writes, 1},
    OpInfo{Op::else_, "else", writes, 0},
    OpInfo{Op::for_, "for", writes, 2, same, only(u32), {"step", "unroll"}},
    OpInfo{Op::while_, "while", writes, 0},
    OpInfo{Op::break_unless, "break_unless", writes, 1},
    OpInfo{Op::end, "end", writes, 0},
    OpInfo{Op::print, "print", writes, kVariadic, own, 0, {"text"}},

    OpInfo{Op::each, "each", writes, 0, own, 0, {"run", "down"}},
    OpInfo{Op::coordinate, "coordinate", pure, 1, own, 0, {"axis"}},
    OpInfo{Op::element, "element", pure, 2, own, 0, {"offset"}},
    OpInfo{Op::yield, "yield", writes, kVariadic},
    OpInfo{Op::load_fragment, "load_fragment", reads, 2, own, 0, {"buffer", "transposed"}},
    OpInfo{Op::change_role, "change_role", reads, 1, own, 0, {"first"}},
    OpInfo{Op::multiply_add, "multiply_add", reads, 3},
    OpInfo{Op::row_sum, "row_sum", reads, 1},
    OpInfo{Op::row_max, "row_max", reads, 1},
};

constexpr bool rows_follow_the_enum() {
  for (size_t i = 0; i < kOps.size(); ++i) {
    if (size_t(kOps[i].op) != i) return false;
  }
  return true;
}
static_assert(rows_follow_the_enum());

}  // namespace

const OpInfo& info(Op op) { return kOps[size_t(op)]; }
bool is_valid(Op op) { return size_t(op) < kOps.size(); }

std::optional<Op> find_op(std::string_view name) {
  const auto* row = std::ranges::find(kOps, name, &OpInfo::name);
  return row == kOps.end() ? std::nullopt : std::optional(row->op);
}

Op combining_op(Op op) {
  switch (op) {
    case Op::atomic_min:
    case Op::reduce_min: return Op::min;
    case Op::atomic_max:
    case Op::reduce_max:
    case Op::row_max: return Op::max;
    case Op::atomic_and: return Op::bit_and;
    case Op::atomic_or: return Op::bit_or;
    case Op::atomic_xor: return Op::bit_xor;
    default: return Op::add;
  }
}

std::vector<Id> block_ends(const Program& program) {
  std::vector<Id> ends(program.nodes.size(), kNoId);
  std::vector<Id> open;
  for (Id id = 0; id < program.nodes.size(); ++id) {
    const Op op = program.nodes[id].op;
    if (op == Op::else_ || closes_block(op)) {
      ends[open.back()] = id;
      open.pop_back();
    }
    if (op == Op::else_ || opens_block(op)) open.push_back(id);
  }
  return ends;
}

std::string region_path(const Program& program, uint32_t region) {
  std::string path;
  for (; region != 0; region = program.regions[region].parent) {
    path.insert(0, program.regions[region].name + (path.empty() ? "" : "/"));
  }
  return path;
}

}  // namespace heddle::detail
