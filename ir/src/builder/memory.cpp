#include <algorithm>

#include "heddle/ir/builder.hpp"
#include "heddle/ir/detail/draft.hpp"

namespace heddle {

using detail::emit;

namespace {

Expr typed(Builder& builder, Scalar type, Expr value) {
  return value.is_literal() ? builder.constant(type, value) : value;
}

/// An index too large for a byte offset stays out of bounds, rather than wrapping into them.
Expr word_offset(Builder& builder, Expr index) {
  return min(builder.constant(u32, index), UINT32_MAX / 4) * 4;
}

}  // namespace

Scalar Memory::type() const { return detail::declaration_of(*this).type; }

Expr Memory::load(Expr index, uint32_t length) const {
  return emit(*builder_, Opcode::load, Type::vector(type(), length), {index}, {index_});
}

void Memory::store(Expr index, Expr value) const {
  emit(*builder_, Opcode::store, {}, {index, typed(*builder_, type(), value)}, {index_});
}

Expr Memory::load_bytes(Type type, Expr offset, uint32_t alignment) const {
  aligned(alignment);
  return emit(*builder_, Opcode::load_bytes, type, {offset}, {index_, alignment});
}

void Memory::store_bytes(Expr offset, Expr value, uint32_t alignment) const {
  aligned(alignment);
  emit(*builder_, Opcode::store_bytes, {}, {offset, value}, {index_, alignment});
}

Expr Memory::atomic(Atomic operation, Expr index, Expr value) const {
  const auto op = Opcode(uint8_t(Opcode::atomic_add) + uint8_t(operation));
  const Expr offset = word_offset(*builder_, index);
  return emit(*builder_, op, type(), {offset, typed(*builder_, type(), value)}, {index_});
}

Expr Memory::compare_exchange(Expr index, Expr expected, Expr value) const {
  const Expr offset = word_offset(*builder_, index);
  return emit(*builder_, Opcode::atomic_compare_exchange, type(),
              {offset, typed(*builder_, type(), expected), typed(*builder_, type(), value)},
              {index_});
}

void Memory::copy_async(Expr index, Memory from, Expr from_index, uint32_t length,
                        Expr keep) const {
  detail::check_owner(*builder_, from.builder());
  emit(*builder_, Opcode::copy_async, {}, {index, from_index, typed(*builder_, boolean, keep)},
       {index_, from.index_, length});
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
