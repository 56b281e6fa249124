// ldmatrix, stmatrix and mma.sync.
#include <cstring>

#include "instructions/products.hpp"
#include "machine/access.hpp"

namespace heddle::sim {
namespace {

/// Each eight lanes give the rows of one block.
Access locate_rows(Warp& warp, const Instruction& instruction, Use use) {
  Access access(warp, instruction.location, kAllLanes >> (kLanes - 8 * instruction.slots.size()),
                kRowBytes);
  access.locate(warp, use);
  if (const Mask elsewhere = access.lanes & ~access.shared_lanes)
    fail_lane(first_lane(elsewhere), CUDA_ERROR_INVALID_ADDRESS_SPACE,
              "the address is not in shared memory");
  return access;
}

/// The lanes whose registers hold a row of memory.
Accessor row_holders(const Warp& warp, uint32_t row, bool transposes) {
  return warp.accessor(transposes ? 0x11111111U << row / 2 : 0xfU << 4 * row);
}

/// `choice` transposes.
void load_matrix(Warp& warp, const Instruction& instruction) {
  const Access access = locate_rows(warp, instruction, Use::load);
  const bool transposes = instruction.mode.choice != 0;
  for (size_t i = 0; i < instruction.slots.size(); ++i) {
    Lanes& block = warp.operand(instruction, i);
    for (uint32_t row = 0; row < 8; ++row) {
      warp.group.shared.note_read(access.addresses[8 * i + row], kRowBytes,
                                  row_holders(warp, row, transposes));
      std::memcpy(&block[4 * row], access.places[8 * i + row], kRowBytes);
    }
    if (transposes) block = transposed(block);
  }
}

/// On sm_75, even the lanes whose rows are not loaded must hold valid addresses.
void load_matrix_on_sm75(Warp& warp, const Instruction& instruction) {
  const HeddleSimCounters before = warp.group.counters;
  Access(warp, instruction.location, kAllLanes, kRowBytes).locate(warp, Use::load);
  warp.group.counters = before;
  load_matrix(warp, instruction);
}

void store_matrix(Warp& warp, const Instruction& instruction) {
  const Access access = locate_rows(warp, instruction, Use::store);
  const bool transposes = instruction.mode.choice != 0;
  for (size_t i = 0; i < instruction.slots.size(); ++i) {
    const Lanes block =
        transposes ? transposed(warp.operand(instruction, i)) : warp.operand(instruction, i);
    for (uint32_t row = 0; row < 8; ++row) {
      const auto* const bytes = reinterpret_cast<const uint8_t*>(&block[4 * row]);
      warp.group.shared.note_write(access.addresses[8 * i + row], kRowBytes,
                                   row_holders(warp, row, transposes), bytes);
      std::memcpy(access.places[8 * i + row], bytes, kRowBytes);
    }
  }
}

template <uint32_t count, uint32_t depth>
void multiply(Warp& warp, const Instruction& instruction) {
  multiply_blocks<count, depth>(warp, instruction.mode,
                                [&](uint32_t i) -> Lanes& { return warp.operand(instruction, i); });
  ++warp.group.counters.matrix_instructions;
}

void decode_transfer(Decoder& in) {
  take_whole_warp(in);
  in.take_one({"m8n8"});
  in.take_type({"b16"});
  in.out.mode.choice = in.take("trans");
  const size_t count = size_t{1} << in.take_one({"x1", "x2", "x4"});
  const Space space = in.take_any({"shared", "shared::cta"}) ? Space::shared : Space::generic;
  in.note_access(space, kRowBytes);
  if (in.opcode() == "ldmatrix") {
    for (const Operand& result : in.take_list(count)) in.result(result, kB32);
    in.out.location = in.take_address(space);
    in.out.run = in.architecture() == 75 ? load_matrix_on_sm75 : fastest<load_matrix>();
  } else {
    in.needs(90);
    in.out.location = in.take_address(space);
    for (const Operand& input : in.take_list(count)) in.input(input, kB32);
    in.out.run = store_matrix;
  }
}

template <uint32_t count>
Handler product_handler(uint32_t depth) {
  return depth == 1 ? fastest<multiply<count, 1>>() : fastest<multiply<count, 2>>();
}

void decode_product(Decoder& in) {
  take_whole_warp(in);
  if (in.take_one({"row", "col"}) != 0 || in.take_one({"row", "col"}) != 1)
    refuse("this mma is only .row.col");
  const std::array types = {in.take_type(), in.take_type(), in.take_type(), in.take_type()};
  const auto& [d, a, b, c] = types;
  const bool is_short = a.is_integer() && in.take("m8n8k16");
  const Product form{element_of(a), element_of(b), sum_of(d, a, b, c), uint8_t(is_short ? 1 : 2)};
  const uint32_t depth = is_short       ? 1
                         : a.bits == 8  ? 1 + in.take_one({"m16n8k16", "m16n8k32"})
                         : a.bits == 16 ? 1 + in.take_one({"m16n8k8", "m16n8k16"})
                                        : 1 + in.take_one({"m16n8k4", "m16n8k8"});
  if (!is_short && (form.a != Element::f16 || depth != 1))
    in.needs(form.a >= Element::e4m3 ? 89 : 80);
  in.out.mode = {.choice = std::bit_cast<uint32_t>(form),
                 .saturate = a.is_integer() && in.take("satfinite")};
  const size_t accumulators = form.row_blocks * d.bits / 16;
  for (const Operand& result : in.take_list(accumulators)) in.result(result, kB32);
  for (const size_t count : {size_t{form.row_blocks} * depth, size_t{depth}, accumulators})
    for (const Operand& input : in.take_list(count)) in.input(input, kB32);
  in.out.run = a.bits == 8    ? product_handler<4>(depth)
               : a.bits == 16 ? product_handler<2>(depth)
                              : product_handler<1>(depth);
}

}  // namespace

bool decode_matrix(Decoder& in) {
  return dispatch(
      in, {{"ldmatrix", decode_transfer}, {"stmatrix", decode_transfer}, {"mma", decode_product}});
}

}  // namespace heddle::sim
