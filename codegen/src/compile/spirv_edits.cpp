#include "compile/spirv_edits.hpp"

#include <algorithm>
#include <set>
#include <span>

namespace heddle::detail::inline codegen {
namespace {

// The numbers of the SPIR-V specification.
constexpr uint32_t kExtension = 10, kExtInst = 12, kCapability = 17, kDecorate = 71;
constexpr uint32_t kFirstType = 19, kLastType = 39;
constexpr uint32_t kFAdd = 129, kFSub = 131, kFMul = 133, kFDiv = 136;
constexpr uint32_t kNoContraction = 42, kFma = 50;

struct Instruction {
  uint32_t op;
  std::ptrdiff_t position;
  std::span<const uint32_t> words;
};

std::vector<Instruction> instructions_of(std::span<const uint32_t> spirv) {
  constexpr size_t kHeaderWords = 5;
  std::vector<Instruction> all;
  for (size_t at = kHeaderWords; at < spirv.size(); at += all.back().words.size())
    all.push_back({spirv[at] & 0xffff, std::ptrdiff_t(at), spirv.subspan(at, spirv[at] >> 16)});
  return all;
}

/// Before the first instruction whose opcode matches.
template <class Matches>
void insert(std::vector<uint32_t>& spirv, const std::vector<uint32_t>& words, Matches matches) {
  const std::vector<Instruction> all = instructions_of(spirv);
  const std::ptrdiff_t position = std::ranges::find_if(all, matches, &Instruction::op)->position;
  spirv.insert(spirv.begin() + position, words.begin(), words.end());
}

}  // namespace

std::vector<uint32_t> take_extension(std::vector<uint32_t>& spirv, std::string_view name) {
  for (const auto& [op, position, words] : instructions_of(spirv)) {
    if (op != kExtension || reinterpret_cast<const char*>(&words[1]) != name) continue;
    std::vector<uint32_t> declaration(words.begin(), words.end());
    spirv.erase(spirv.begin() + position, spirv.begin() + position + std::ssize(declaration));
    return declaration;
  }
  return {};
}

void restore_extension(std::vector<uint32_t>& spirv, const std::vector<uint32_t>& declaration) {
  insert(spirv, declaration, [](uint32_t op) { return op != kCapability; });
}

void pin_arithmetic(std::vector<uint32_t>& spirv) {
  std::set<uint32_t> pinned;
  std::vector<uint32_t> decorations;
  for (const auto& [op, position, words] : instructions_of(spirv)) {
    if (op == kDecorate && words[2] == kNoContraction) pinned.insert(words[1]);
    const bool rounds = op == kFAdd || op == kFSub || op == kFMul || op == kFDiv ||
                        (op == kExtInst && words[4] == kFma);
    if (rounds && !pinned.contains(words[2]))
      decorations.insert(decorations.end(), {3U << 16 | kDecorate, words[2], kNoContraction});
  }
  insert(spirv, decorations, [](uint32_t op) { return op >= kFirstType && op <= kLastType; });
}

}  // namespace heddle::detail::inline codegen
