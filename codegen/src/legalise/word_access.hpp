#pragma once

#include <cstdint>
#include <vector>

#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/builder.hpp"

namespace heddle::detail::inline codegen {

/// A byte offset whose remainder by `modulus`, a power of two, is known.
struct Address {
  Expr offset;
  uint32_t modulus = 1;
  uint32_t remainder = 0;
  Expr base = {};  ///< Empty unless the access has one.

  Address operator+(uint32_t bytes) const {
    return {offset + bytes, modulus, (remainder + bytes) % modulus, base};
  }
  uint32_t alignment() const { return remainder == 0 ? modulus : remainder & -remainder; }
};

/// Reads and writes any bytes of a buffer by the accesses that the target has. Bytes travel packed
/// into u32s, the first in the lowest bits.
class WordAccess {
 public:
  /// `word` is the 32-bit type that all of the buffer's whole-word accesses use.
  WordAccess(LegalProgram& legal, Memory memory, Space space, Scalar word);

  /// What lies past `bytes` in the last word is unspecified.
  std::vector<Expr> read(const Address& address, uint32_t bytes) const;
  /// The same, but where the target can, it touches no other byte of their words.
  std::vector<Expr> read_exactly(const Address& address, uint32_t bytes) const;
  void write(const Address& address, const std::vector<Expr>& words, uint32_t bytes) const;

 private:
  /// How many of `count` words at an aligned address one access can cover.
  uint32_t words_at_once(const Address& address, uint32_t count) const;
  /// An access by bytes, with the address's base if it has one.
  Expr emit_at(const Address& address, const Node& node, Expr value = {}) const;
  bool has_narrow_access(uint32_t bytes) const;
  std::vector<Expr> read_words(const Address& address, uint32_t count, bool partial) const;
  Expr read_narrow(const Address& address, uint32_t bytes) const;
  void write_words(const Address& address, std::span<const Expr> words) const;
  void write_narrow(const Address& address, Expr value, uint32_t bytes) const;

  LegalProgram& legal_;
  Memory memory_;
  Space space_;
  Scalar word_;
  bool by_offset_;  ///< A GLSL array takes an index instead, and has no other views.
};

/// `bytes` (1, 2 or 4) from byte `first` of packed words, in the low bits. The rest is unspecified.
Expr bytes_at(const std::vector<Expr>& words, uint32_t first, uint32_t bytes);

}  // namespace heddle::detail::inline codegen
