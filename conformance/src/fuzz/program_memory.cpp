// Loads, stores, atomics and copies, in every space. Between barriers an invocation writes only the
// elements that it owns, though they may share a word with its neighbour's.
#include <algorithm>
#include <bit>
#include <numeric>

#include "float_probe.hpp"
#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "program_writer.hpp"

namespace heddle::detail::inline conformance {

void ProgramWriter::declare_memory() {
  results_ = builder_.output("results", u32, invocations_ * kResultSlots);
  probes_ = builder_.output(kProbes, u32, invocations_ * (kProbeSlots * kProbeWords));
  for (uint32_t i = 0; i < 2; ++i) {
    const Scalar type = random_.pick(kScalars);
    const uint32_t count = random_.between(16, 100);
    const uint32_t alignment = std::max(size_of(type), 1U << random_.below(5));
    constants_.push_back(
        {builder_.input(fmt::format("in{}", i), type, count).aligned(alignment), count, alignment});
  }
  if (random_.one_in(3)) {
    const Scalar type = random_.pick(kScalars);
    std::vector<double> entries(random_.between(1, 20));
    for (double& entry : entries) {
      const uint32_t bits = edgy_word(random_);
      entry = from_bits(type, type == boolean ? bits & 1 : bits);
    }
    constants_.push_back(
        {builder_.table("table", type, entries), uint32_t(entries.size()), size_of(type)});
  }
  for (const Table& table : std::span(constants_).first(2)) {
    values_.push_back({table.memory.load(guard([&] { return self_ % table.count; }))});
  }
}

void ProgramWriter::declare_owned(Space space) {
  const Scalar type = random_.one_in(3) ? random_.pick({i32, u32}) : random_.pick(kScalars);
  const uint32_t span = random_.pick({1U, 2U, 3U, 4U, 5U, 8U});
  const uint32_t alignment = std::max(size_of(type), std::gcd(span * size_of(type), 16U));
  const std::string name = fmt::format("own{}", owned_.size());
  if (space == Space::storage) {
    const Memory memory = builder_.storage(name, Access::read_write, type, invocations_ * span);
    return owned_.push_back(
        {memory.aligned(alignment), space, span, alignment, guard([&] { return self_ * span; })});
  }
  const bool is_local = space == Space::local;
  const Memory memory =
      is_local ? builder_.local(name, type, span) : builder_.shared(name, type, size_ * span);
  const Expr first =
      is_local ? builder_.constant(u32, 0) : guard([&] { return builder_.local_index() * span; });
  for (uint32_t i = 0; i < span; ++i) {
    const Expr value = settled(pick(type).expr);
    memory.store(guard([&] { return first + i; }), value);
  }
  owned_.push_back({memory.aligned(alignment), space, span, alignment, first});
}

void ProgramWriter::access(Memory memory, Value first, uint32_t count, uint32_t alignment,
                           bool stores) {
  const bool by_bytes = random_.one_in(2);
  const uint32_t element = size_of(memory.type());
  Scalar type = by_bytes ? random_.pick(kScalars) : memory.type();
  if (size_of(type) > count * element) type = memory.type();
  const uint32_t most = std::min(count * element / size_of(type), 8U);
  const uint32_t length = random_.one_in(2) ? 1 : random_.between(1, most);
  // A place counts units of this many bytes.
  const uint32_t unit = by_bytes ? 1U << random_.between(0, std::countr_zero(alignment))
                                 : element << random_.below(3);
  const uint32_t places = (count * element - length * size_of(type)) / unit + 1;
  const Value place = random_.one_in(4) ? Value{builder_.constant(u32, random_.below(places)), true}
                                        : below(places);
  const Expr at = guard([&] {
    return by_bytes ? first.expr * element + place.expr * unit
                    : first.expr + place.expr * (unit / element);
  });
  if (!stores) {
    const Expr loaded = by_bytes ? memory.load_bytes(Type::vector(type, length), at, unit)
                                 : memory.load(at, length);
    return keep({loaded, first.uniform && place.uniform});
  }
  std::vector<Expr> elements(length);
  for (Expr& value : elements) value = settled(pick(type).expr);
  if (by_bytes) return memory.store_bytes(at, pack(elements), unit);
  memory.store(at, pack(elements));
}

void ProgramWriter::load_constant() {
  const Table table = random_.pick(constants_);
  access(table.memory, {builder_.constant(u32, 0), true}, table.count, table.alignment, false);
}

void ProgramWriter::access_owned() {
  if (depth_ == 0 && (owned_.empty() || (owned_.size() < 3 && random_.one_in(3))))
    declare_owned(random_.pick({Space::storage, Space::workgroup, Space::local}));
  if (owned_.empty()) return load_constant();
  const Owned owned = random_.pick(owned_);
  for (const bool stores : {true, false}) {
    if (!random_.one_in(3))
      access(owned.memory, {owned.first}, owned.span, owned.alignment, stores);
  }
}

void ProgramWriter::private_atomic() {
  if (depth_ == 0 && owned_.size() < 3)
    declare_owned(random_.pick({Space::storage, Space::workgroup}));
  for (const Owned& owned : owned_) {
    const Scalar type = owned.memory.type();
    if (owned.space == Space::local || (type != i32 && type != u32)) continue;
    const Expr place = below(owned.span).expr;
    const Expr at = guard([&] { return owned.first + place; });
    const Expr value = pick(type).expr;
    const uint32_t operation = random_.below(uint32_t(Atomic::exchange) + 3);
    if (operation <= uint32_t(Atomic::exchange))
      return keep({owned.memory.atomic(Atomic(operation), at, value)});
    const Expr expected = random_.one_in(2) ? owned.memory.load(at) : pick(type).expr;
    return keep({owned.memory.compare_exchange(at, expected, value)});
  }
}

/// All updates are of one kind that commutes, so their order does not matter.
void ProgramWriter::contended_atomic() {
  constexpr uint32_t kCounters = 4;
  if (!counters_) {
    counters_ =
        builder_.storage("counters", Access::read_write, random_.pick({i32, u32}), kCounters);
    counting_ = Atomic(random_.below(uint32_t(Atomic::exchange)));
  }
  const Expr at = below(kCounters).expr;
  counters_->atomic(counting_, at, pick(counters_->type()).expr);
}

void ProgramWriter::read_neighbour() {
  if (depth_ == 0 && owned_.size() < 3)
    declare_owned(random_.pick({Space::storage, Space::workgroup, Space::workgroup}));
  if (!uniform_ || owned_.empty()) return;
  const Owned owned = random_.pick(owned_);
  if (owned.space == Space::local) return;
  const Expr first = owned.space == Space::storage
                         ? guard([&] { return group_first_ * owned.span; })
                         : builder_.constant(u32, 0);
  builder_.barrier();
  access(owned.memory, {first}, size_ * owned.span, owned.alignment, false);
  builder_.barrier();
}

void ProgramWriter::copy() {
  const Table& from = constants_[0];
  const uint32_t length = random_.pick({1U, 2U, 3U, 4U, 8U, 16U});
  const bool as_bytes = random_.one_in(4);
  const uint32_t span = as_bytes ? length * size_of(from.memory.type()) : length;
  if (span > 16) return;
  const Memory staged =
      builder_.shared("staged", as_bytes ? u8 : from.memory.type(), size_ * span).aligned(16);
  const uint32_t unit = random_.one_in(4) ? 1 : length;
  const Expr place = below((from.count - length) / unit + 1).expr;
  const Expr first = guard([&] { return builder_.local_index() * span; });
  const Expr source = guard([&] { return place * unit; });
  staged.copy_async(first, from.memory, source, span, pick(boolean).expr);
  builder_.commit_copies();
  builder_.wait_copies();
  access(staged, {first}, span, std::gcd(span * size_of(staged.type()), 16U), false);
}

}  // namespace heddle::detail::inline conformance
