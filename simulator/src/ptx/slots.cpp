#include "ptx/body.hpp"

namespace heddle::sim {
namespace {

constexpr uint32_t kNone = ~0U;

struct Lifetime {
  uint32_t first = kNone;
  uint32_t last = 0;
  /// It is set before it is read, and no jump lands between its first mention and its last.
  bool is_temporary = false;
};

void visit_registers(const Operand& operand, const auto& visit) {
  if (operand.kind == Operand::reg) visit(operand.value);
  for (const Operand& item : operand.items) visit_registers(item, visit);
}

/// Calls `visit(register, is_overwritten)`, on the result last.
void visit_mentions(const Statement& statement, const auto& visit) {
  if (statement.guard) visit_registers(*statement.guard, [&](uint64_t id) { visit(id, false); });
  for (size_t i = statement.operands.size(); i-- > 0;) {
    const Operand& operand = statement.operands[i];
    const bool is_overwritten = i == 0 && !statement.guard && operand.kind != Operand::address;
    visit_registers(operand, [&](uint64_t id) { visit(id, is_overwritten); });
  }
}

std::vector<Lifetime> find_lifetimes(const Body& body) {
  std::vector<bool> is_label(body.code.size());
  for (const uint32_t place : body.labels) is_label[place] = true;
  std::vector<Lifetime> lifetimes(body.register_bits.size());
  uint32_t last_label = 0;
  for (uint32_t at = 0; at < body.code.size(); ++at) {
    if (is_label[at]) last_label = at;
    visit_mentions(body.code[at], [&](uint64_t id, bool is_overwritten) {
      Lifetime& life = lifetimes[id];
      if (life.first == kNone) life = {at, at, is_overwritten && id >= kSpecialRegisters.size()};
      life.last = at;
      if (life.first < last_label) life.is_temporary = false;
    });
  }
  return lifetimes;
}

std::vector<bool> find_lent(const Body& body) {
  std::vector<bool> is_lent(body.register_bits.size());
  for (const Statement& statement : body.code) {
    if (!statement.name.starts_with("wgmma.")) continue;
    for (const Operand& operand : statement.operands)
      if (operand.kind == Operand::list)
        visit_registers(operand, [&](uint64_t id) { is_lent[id] = true; });
  }
  return is_lent;
}

}  // namespace

SlotMap assign_slots(const Body& body) {
  std::vector<Lifetime> lifetimes = find_lifetimes(body);
  SlotMap slots{std::vector<uint32_t>(lifetimes.size(), kNone), 0, find_lent(body)};
  for (size_t id = 0; id < lifetimes.size(); ++id) {
    if (slots.is_lent[id]) lifetimes[id].is_temporary = false;
    slots.is_unused.push_back(lifetimes[id].is_temporary &&
                              lifetimes[id].first == lifetimes[id].last);
  }
  for (; slots.count < kSpecialRegisters.size(); ++slots.count)
    slots.of_register[slots.count] = slots.count;
  std::array<std::vector<uint32_t>, 2> unused;  // Single slots, and pairs.
  for (uint32_t at = 0; at < body.code.size(); ++at) {
    visit_mentions(body.code[at], [&](uint64_t id, bool) {
      if (slots.of_register[id] != kNone) return;
      const bool is_pair = body.register_bits[id] == 64;
      if (lifetimes[id].is_temporary && !unused[is_pair].empty()) {
        slots.of_register[id] = unused[is_pair].back();
        unused[is_pair].pop_back();
      } else {
        slots.of_register[id] = slots.count;
        slots.count += is_pair ? 2 : 1;
      }
    });
    visit_mentions(body.code[at], [&](uint64_t id, bool) {
      if (!lifetimes[id].is_temporary || lifetimes[id].last != at) return;
      lifetimes[id].is_temporary = false;
      unused[body.register_bits[id] == 64].push_back(slots.of_register[id]);
    });
  }
  return slots;
}

}  // namespace heddle::sim
