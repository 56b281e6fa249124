#include "legalise/word_access.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/profile.hpp"
#include "legalise/passes.hpp"

namespace heddle::detail::inline codegen {
namespace {

uint32_t words_for(uint32_t bytes) { return (bytes + 3) / 4; }
Address word_holding(const Address& byte) { return {byte.offset & ~3U, 4, 0, byte.base}; }

}  // namespace

Expr bytes_at(const std::vector<Expr>& words, uint32_t first, uint32_t bytes) {
  const uint32_t shift = first % 4 * 8;
  const Expr low = words[first / 4] >> shift;
  return first % 4 + bytes <= 4 ? low : low | words[first / 4 + 1] << (32 - shift);
}

WordAccess::WordAccess(LegalProgram& legal, Memory memory, Space space, Scalar word)
    : legal_(legal),
      memory_(memory),
      space_(space),
      word_(word),
      by_offset_(space == Space::storage ||
                 (space == Space::workgroup && legal.target.api == Api::cuda)) {}

uint32_t WordAccess::words_at_once(const Address& address, uint32_t count) const {
  return by_offset_ ? std::min({std::bit_floor(count), address.alignment() / 4, 4U}) : 1;
}

Expr WordAccess::emit_at(const Address& address, const Node& node, Expr value) const {
  std::vector<Expr> operands = {address.offset, value, address.base};
  std::erase_if(operands, std::mem_fn(&Expr::empty));
  return emit(memory_.builder(), node, operands);
}

bool WordAccess::has_narrow_access(uint32_t bytes) const {
  return by_offset_ && (bytes == 1 ? legal_.target.storage_8bit : legal_.target.storage_16bit);
}

std::vector<Expr> WordAccess::read_words(const Address& address, uint32_t count,
                                         bool partial) const {
  const uint8_t flags = partial ? Node::kPartial : 0;
  std::vector<Expr> words;
  while (words.size() < count) {
    const Address at = address + uint32_t(4 * words.size());
    const uint32_t length = words_at_once(at, count - uint32_t(words.size()));
    const Expr loaded = by_offset_ ? emit_at(at, {Opcode::load_bytes,
                                                  flags,
                                                  Type::vector(word_, length),
                                                  {memory_.index(), 4 * length}})
                                   : emit(memory_.builder(), Opcode::load, word_, {at.offset >> 2},
                                          {memory_.index()}, flags);
    for (const Expr& word : unpack(loaded)) words.push_back(bitcast(u32, word));
  }
  return words;
}

Expr WordAccess::read_narrow(const Address& address, uint32_t bytes) const {
  return cast(
      u32,
      emit_at(address, {Opcode::load_bytes, 0, bytes == 1 ? u8 : u16, {memory_.index(), bytes}}));
}

std::vector<Expr> WordAccess::read(const Address& address, uint32_t bytes) const {
  std::vector<Expr> words;
  if (address.modulus >= 4) {
    // The place within a word is known. Neighbouring reads then ask for the same words, and merge.
    const uint32_t skip = address.remainder % 4;
    const Address first{address.offset - skip, address.modulus, address.remainder - skip,
                        address.base};
    const std::vector<Expr> held =
        read_words(first, words_for(skip + bytes), skip != 0 || bytes % 4 != 0);
    for (uint32_t at = 0; at < bytes; at += 4)
      words.push_back(bytes_at(held, skip + at, std::min(bytes - at, 4U)));
    return words;
  }

  const bool in_one_word = bytes <= address.alignment();
  if (in_one_word && has_narrow_access(bytes) && !profile_of(legal_.target).loads_by_words)
    return {read_narrow(address, bytes)};
  std::vector<Expr> held = read_words(word_holding(address), words_for(bytes), true);
  const Expr shift = (address.offset & 3) * 8;
  if (in_one_word) return {held[0] >> shift};
  // The word of the last byte, not simply the next one, which may lie outside the buffer.
  const bool may_spill_over = words_for(bytes + 4 - address.alignment()) > held.size();
  held.push_back(may_spill_over ? read_words(word_holding(address + (bytes - 1)), 1, true)[0]
                                : memory_.builder().constant(u32, 0));
  for (size_t i = 0; i + 1 < held.size(); ++i) {
    words.push_back(legal_.target.api == Api::cuda
                        ? apply(Opcode::permute_bytes,
                                {held[i], held[i + 1], (address.offset & 3) * 0x1111 + 0x3210})
                        : held[i] >> shift | held[i + 1] << 1 << (31 - shift));
  }
  return words;
}

std::vector<Expr> WordAccess::read_exactly(const Address& address, uint32_t bytes) const {
  if (!has_narrow_access(1) || !has_narrow_access(2) ||
      (address.alignment() >= 4 && bytes % 4 == 0))
    return read(address, bytes);
  std::vector<Expr> words(words_for(bytes));
  for (uint32_t done = 0, size = 0; done < bytes; done += size) {
    size = std::min({address.alignment(), std::bit_floor(bytes - done), 4U});
    const Address at = address + done;
    const Expr piece = size == 4 ? read_words(at, 1, false)[0] : read_narrow(at, size);
    Expr& word = words[done / 4];
    word = word.empty() ? piece : word | piece << (done % 4 * 8);
  }
  return words;
}

void WordAccess::write_words(const Address& address, std::span<const Expr> words) const {
  const Expr value = bitcast(word_, pack(words));
  if (by_offset_) {
    emit_at(address, {Opcode::store_bytes, 0, {}, {memory_.index(), uint32_t(4 * words.size())}},
            value);
  } else {
    memory_.store(address.offset >> 2, value);
  }
}

void WordAccess::write_narrow(const Address& address, Expr value, uint32_t bytes) const {
  if (has_narrow_access(bytes)) {
    emit_at(address, {Opcode::store_bytes, 0, {}, {memory_.index(), bytes}},
            cast(bytes == 1 ? u8 : u16, value));
    return;
  }
  const uint32_t ones = bytes == 1 ? 0xff : 0xffff;
  const Expr shift = (address.offset & 3) * 8;
  const Expr others = ~(ones << shift);
  const Expr own = (value & ones) << shift;
  const Address word = word_holding(address);
  if (space_ == Space::local) {
    emit(memory_.builder(), Opcode::store, {},
         {word.offset >> 2, (read_words(word, 1, true)[0] & others) | own}, {memory_.index()},
         Node::kPartial);
    return;
  }
  // Another invocation may be writing the rest of the word.
  note_emulated(legal_, "8- and 16-bit stores, as atomics");
  emit_at(word, {Opcode::atomic_and, Node::kPartial, word_, {memory_.index()}},
          bitcast(word_, others));
  emit_at(word, {Opcode::atomic_or, Node::kPartial, word_, {memory_.index()}}, bitcast(word_, own));
}

void WordAccess::write(const Address& address, const std::vector<Expr>& words,
                       uint32_t bytes) const {
  for (uint32_t done = 0; done < bytes;) {
    const Address at = address + done;
    const uint32_t size = std::min({at.alignment(), std::bit_floor(bytes - done), 4U});
    if (size < 4) {
      write_narrow(at, bytes_at(words, done, size), size);
      done += size;
      continue;
    }
    std::vector<Expr> run;
    for (uint32_t count = words_at_once(at, (bytes - done) / 4); count > 0; --count, done += 4)
      run.push_back(bytes_at(words, done, 4));
    write_words(at, run);
  }
}

}  // namespace heddle::detail::inline codegen
