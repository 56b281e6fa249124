#include <algorithm>

#include "heddle/ir/builder.hpp"
#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/i64.hpp"

namespace heddle {

using detail::emit;
using detail::Node;
using detail::Opcode;

namespace {

Expr typed(Builder& builder, Scalar type, Expr value) {
  return value.is_literal() ? builder.constant(type, value) : value;
}

/// An index too large for a byte offset stays out of bounds, rather than wrapping into them.
Expr byte_offset(Memory memory, Expr index, uint32_t size) {
  if (index.type() == i64) return index * size;
  return min(memory.builder().constant(u32, index), UINT32_MAX / size) * size;
}

/// Emits an access. Operand `at` is a position in storage, in units of `unit` bytes.
Expr emit_access(Builder& builder, const Node& node, std::vector<Expr> operands, uint32_t unit = 1,
                 size_t at = 0) {
  const auto [offset, base] = detail::split_position(operands[at], unit);
  operands[at] = offset;
  if (!base.empty()) operands.push_back(base);
  return emit(builder, node, operands);
}

}  // namespace

Scalar Memory::type() const { return detail::declaration_of(*this).type; }

Expr Memory::load(Expr index, uint32_t length) const {
  const Type loaded = Type::vector(type(), length);
  if (type() == i64) return load_bytes(loaded, byte_offset(*this, index, 8), 8);
  return emit_access(*builder_, {Opcode::load, 0, loaded, {index_}}, {index}, size_of(type()));
}

void Memory::store(Expr index, Expr value) const {
  value = typed(*builder_, type(), value);
  if (type() == i64 && value.type().scalar == i64)
    return store_bytes(byte_offset(*this, index, 8), value, 8);
  emit_access(*builder_, {Opcode::store, 0, {}, {index_}}, {index, value}, size_of(type()));
}

Expr Memory::load_bytes(Type type, Expr offset, uint32_t alignment) const {
  if (type.scalar == i64)
    return detail::i64_of_words(
        unpack(load_bytes(Type::vector(u32, 2 * type.cols), offset, alignment)));
  aligned(alignment);
  return emit_access(*builder_, {Opcode::load_bytes, 0, type, {index_, alignment}}, {offset});
}

void Memory::store_bytes(Expr offset, Expr value, uint32_t alignment) const {
  if (value.type().scalar == i64) value = pack(detail::words_of_i64(value));
  aligned(alignment);
  emit_access(*builder_, {Opcode::store_bytes, 0, {}, {index_, alignment}}, {offset, value});
}

Expr Memory::atomic(Atomic operation, Expr index, Expr value) const {
  const auto op = Opcode(uint8_t(Opcode::atomic_add) + uint8_t(operation));
  return emit_access(*builder_, {op, 0, type(), {index_}},
                     {byte_offset(*this, index, 4), typed(*builder_, type(), value)});
}

Expr Memory::compare_exchange(Expr index, Expr expected, Expr value) const {
  return emit_access(*builder_, {Opcode::atomic_compare_exchange, 0, type(), {index_}},
                     {byte_offset(*this, index, 4), typed(*builder_, type(), expected),
                      typed(*builder_, type(), value)});
}

void Memory::copy_async(Expr index, Memory from, Expr from_index, uint32_t length,
                        Expr keep) const {
  detail::check_owner(*builder_, from.builder());
  emit_access(*builder_, {Opcode::copy_async, 0, {}, {index_, from.index_, length}},
              {index, from_index, typed(*builder_, boolean, keep)}, size_of(from.type()), 1);
}

Memory Memory::aligned(uint32_t bytes) const {
  BufferDecl& buffer = detail::declaration_of(*this);
  BufferDecl changed = buffer;
  changed.alignment = std::max(buffer.alignment, bytes);
  detail::check_declaration(changed);
  buffer.alignment = changed.alignment;
  return *this;
}

}  // namespace heddle
