// ld and st.
#include <cstring>

#include "instructions/lanewise.hpp"
#include "machine/access.hpp"

namespace heddle::sim {
namespace {

constexpr uint32_t kMaxBytes = 16;

/// Neighbouring lanes that read one address are noted together.
void note_reads(Warp& warp, const Access& access, uint32_t first, uint32_t bytes) {
  Mask run = 0;
  for (const uint32_t lane : EachLane{access.shared_lanes}) {
    run |= 1U << lane;
    const uint64_t offset = access.addresses[lane];
    if ((access.shared_lanes >> lane & 2) != 0 && access.addresses[lane + 1] == offset) continue;
    warp.group.shared.note_read(offset + first, bytes, warp.accessor(std::exchange(run, 0)));
  }
}

/// A T for each slot. With `to_bits` 64, the registers are pairs that get the extended value.
/// `choice` has a bit for each slot that nothing reads.
template <class T>
void load(Warp& warp, const Instruction& instruction) {
  const size_t count = instruction.slots.size();
  Access access(warp, instruction.location, warp.active, count * sizeof(T));
  access.locate(warp, Use::load);
  const uint32_t unused = instruction.mode.choice;
  if (unused == 0) note_reads(warp, access, 0, access.bytes);
  for (size_t i = 0; i < count; ++i) {
    if (unused != 0 && (unused >> i & 1) == 0) note_reads(warp, access, i * sizeof(T), sizeof(T));
    Lanes* const to = &warp.operand(instruction, i);
    for (const uint32_t lane : EachLane{access.lanes}) {
      T value;
      std::memcpy(&value, access.places[lane] + i * sizeof(T), sizeof(T));
      put(to, lane, value);
    }
    if (sizeof(T) == 8 || instruction.mode.to_bits != 64) continue;
    for (const uint32_t lane : EachLane{access.lanes})
      to[1][lane] = std::is_signed_v<T> ? get<int32_t>(to, lane) >> 31 : 0;
  }
}

template <class T, size_t count>
void store(Warp& warp, const Instruction& instruction) {
  Access access(warp, instruction.location, warp.active, count * sizeof(T));
  access.locate(warp, Use::store);
  std::array<const Lanes*, count> inputs;
  for (size_t i = 0; i < count; ++i) inputs[i] = &warp.operand(instruction, i);
  for (const uint32_t lane : EachLane{access.lanes}) {
    std::array<T, count> values;
    for (size_t i = 0; i < count; ++i) values[i] = get<T>(inputs[i], lane);
    if (has_lane(access.shared_lanes, lane))
      warp.group.shared.note_write(access.addresses[lane], sizeof(values),
                                   warp.accessor(1U << lane),
                                   reinterpret_cast<const uint8_t*>(values.data()));
    std::memcpy(access.places[lane], values.data(), sizeof(values));
  }
}

struct Shape {
  Type element;
  uint32_t count = 1;
  bool has_policy = false;
};

/// Workgroups run one at a time and nothing is cached, so ordering and caching change nothing.
Shape take_shape(Decoder& in) {
  if (in.take_any({"relaxed", "acquire", "release"})) in.take_one({"cta", "gpu", "sys"});
  in.take_any({"weak", "volatile"});
  in.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
               "L1::no_allocate"});
  const Shape shape{in.take_type({"b8", "b16", "b32", "b64", "u8", "u16", "u32", "u64", "s8", "s16",
                                  "s32", "s64", "f32", "f64"}),
                    in.take("v2")   ? 2U
                    : in.take("v4") ? 4U
                                    : 1U,
                    in.take_from(80, "L2::cache_hint")};
  if (shape.count * shape.element.bits > 8 * kMaxBytes)
    refuse("accesses of over {} bytes are not modelled", kMaxBytes);
  return shape;
}

void with_element(const Type& type, const auto& visit) {
  type.bits == 8 ? visit(uint8_t{}) : with_width(type, visit);
}

void decode_load(Decoder& in) {
  const Space space = in.take_space();
  const Shape shape = take_shape(in);
  if (space == Space::global) in.take("nc");
  in.take_any({"ca", "cg", "cs", "lu", "cv"});
  if (!in.take_any({"L2::64B", "L2::128B"})) in.take_from(80, "L2::256B");
  const std::vector<Operand> results = in.take_list(shape.count);
  in.out.mode.to_bits = in.register_bits(results[0]);
  for (const Operand& result : results) {
    in.result(result, in.out.mode.to_bits == 64 ? kB64 : shape.element, Fit::or_wider);
  }
  // NVRTC widens three loads to one of four. What lies in the fourth place does not matter.
  for (uint32_t i = 0; shape.count > 1 && i < shape.count; ++i)
    in.out.mode.choice |= in.is_unused(results[i]) ? 1U << i : 0;
  if (in.out.mode.choice == (1U << shape.count) - 1) in.out.mode.choice = 0;
  in.out.location = in.take_address(space);
  in.note_access(in.out.location.space,
                 (in.out.mode.choice == 0 ? shape.count : 1) * shape.element.bits / 8);
  if (shape.has_policy) in.take_operand();
  with_element(shape.element, [&]<class T>(T) {
    in.out.run =
        shape.element.is_signed() ? fastest<load<std::make_signed_t<T>>>() : fastest<load<T>>();
  });
}

void decode_store(Decoder& in) {
  const Space space = in.take_space();
  const Shape shape = take_shape(in);
  in.take_any({"wb", "cg", "cs", "wt"});
  in.out.location = in.take_address(space);
  if (in.out.location.space == Space::param || in.out.location.space == Space::constant)
    refuse("that memory is read-only");
  in.note_access(in.out.location.space, shape.count * shape.element.bits / 8);
  for (const Operand& input : in.take_list(shape.count))
    in.input(input, shape.element, Fit::or_wider);
  if (shape.has_policy) in.take_operand();
  with_element(shape.element, [&]<class T>(T) {
    in.out.run = shape.count == 1 ? store<T, 1> : shape.count == 2 ? store<T, 2> : store<T, 4>;
  });
}

}  // namespace

bool decode_memory(Decoder& in) {
  return dispatch(in, {{"ld", decode_load}, {"st", decode_store}});
}

}  // namespace heddle::sim
