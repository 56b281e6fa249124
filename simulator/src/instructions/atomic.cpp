// atom and red. Lanes take their turns in order.
#include <cstring>

#include "instructions/combine.hpp"
#include "instructions/floats.hpp"
#include "machine/access.hpp"

namespace heddle::sim {
namespace {

/// `choice` is the `Combine`. Floats can only be added.
template <class T>
T updated(Warp& warp, const Instruction& instruction, uint32_t lane, T old, bool is_shared) {
  const T value = get<T>(&warp.operand(instruction, 1), lane);
  if constexpr (std::is_floating_point_v<T>) {
    const Mode mode{.flush = sizeof(T) == 4 && !is_shared};
    return canonical(flushed(mode, flushed(mode, old) + flushed(mode, value)));
  } else {
    const auto operation = Combine(instruction.mode.choice);
    if (operation != Combine::swap)
      return combine(operation, instruction.mode.from_signed, old, value);
    return old == value ? get<T>(&warp.operand(instruction, 2), lane) : old;
  }
}

template <class T>
void atomic(Warp& warp, const Instruction& instruction) {
  Access access(warp, instruction.location, warp.active, sizeof(T));
  access.locate(warp, Use::atomic);
  for (const uint32_t lane : EachLane{access.lanes}) {
    const bool is_shared = has_lane(access.shared_lanes, lane);
    if (is_shared)
      warp.group.shared.note_atomic(access.addresses[lane], sizeof(T), warp.accessor(1U << lane));
    T old;
    std::memcpy(&old, access.places[lane], sizeof(T));
    const T result = updated(warp, instruction, lane, old, is_shared);
    std::memcpy(access.places[lane], &result, sizeof(T));
    put(&warp.operand(instruction, 0), lane, old);
  }
}

Type take_operand_type(Decoder& in, Combine operation) {
  switch (operation) {
    case Combine::add: return in.take_type({"u32", "s32", "u64", "f32", "f64"});
    case Combine::min:
    case Combine::max: return in.take_type({"u32", "s32", "u64", "s64"});
    case Combine::inc:
    case Combine::dec: return in.take_type({"u32"});
    default: return in.take_type({"b32", "b64"});
  }
}

}  // namespace

bool decode_atomic(Decoder& in) {
  if (in.opcode() != "atom" && in.opcode() != "red") return false;
  in.take_any({"relaxed", "acquire", "release", "acq_rel"});
  in.take_any({"cta", "gpu", "sys"});
  const Space space = in.take_space();
  const auto operation =
      Combine(in.take_one({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"}));
  const Type type = take_operand_type(in, operation);
  in.out.mode = {.choice = uint32_t(operation), .from_signed = type.is_signed()};
  in.result(in.opcode() == "atom" ? in.take_operand() : Operand{.kind = Operand::sink}, type);
  in.out.location = in.take_address(space);
  if (const Space used = in.out.location.space;
      used != Space::generic && used != Space::global && used != Space::shared)
    refuse("atomics reach only global and shared memory");
  in.note_access(in.out.location.space, type.bits / 8);
  in.input(type);
  if (operation == Combine::swap) in.input(type);
  if (type.kind == Type::floating)
    in.out.run = type.bits == 32 ? atomic<float> : atomic<double>;
  else
    in.out.run = type.bits == 32 ? atomic<uint32_t> : atomic<uint64_t>;
  return true;
}

}  // namespace heddle::sim
