// PTX's mma.sync holds its operands as a layout of 8 down and 4 across does, so its registers are
// the lanes' own scalars, packed into words. A depth above one word only reorders K, alike in `a`
// and `b`, which changes no product.
#include "legalise/fragments/lowering.hpp"

namespace heddle::detail::inline codegen {
namespace {

/// What ldmatrix moves: blocks of 8 rows of 16 bytes, and up to four at a time.
constexpr uint32_t kBlockRows = 8;
constexpr uint32_t kBlockBytes = 16;

class MmaLowering final : public FragmentLowering {
 public:
  MmaLowering(const Program& source, const Target& target)
      : FragmentLowering(source, true), target_(target) {}

 private:
  static void set_word(Part& part, Type type, uint32_t line, uint32_t word, Expr bits) {
    const uint32_t size = size_of(type.scalar);
    for (uint32_t i = 0; i < 4 / size; ++i) {
      along_depth(part, type.role, line, word * 4 / size + i) =
          bitcast(type.scalar, cast(size == 1   ? u8
                                    : size == 2 ? u16
                                                : u32,
                                    bits >> (8 * size * i)));
    }
  }

  Part multiply_add(Id id, Part& a, Part& b, Part accumulators) override {
    const Type left = type_of(source_.operands_of(id)[0]);
    const Type right = type_of(source_.operands_of(id)[1]);
    const MatrixShape& shape = *target_.matrix_shape(left.scalar, right.scalar);
    const uint32_t lines = shape.m / kBlockRows;
    const uint32_t words = shape.k * size_of(left.scalar) / kBlockBytes;
    Part made = is_fp8(id) ? zeros(type_of(id)) : accumulators;
    for (uint32_t word = 0; word < left.cols / shape.k * words; word += words) {
      std::vector<Expr> lefts;
      for (uint32_t top = 0; top < a.rows; top += lines) {
        std::vector<Expr> registers;
        for (uint32_t i = 0; i < lines * words; ++i)
          registers.push_back(get_word(a, left, top + i % lines, word + i / lines));
        lefts.push_back(pack(registers));
      }
      for (uint32_t col = 0; col < b.cols; ++col) {
        std::vector<Expr> registers;
        for (uint32_t i = 0; i < words; ++i) registers.push_back(get_word(b, right, col, word + i));
        const Expr column = pack(registers);
        for (uint32_t i = 0; i < lefts.size(); ++i)
          add(id, shape, lefts[i], column, made, i * lines, col);
      }
    }
    return is_fp8(id) ? added(accumulators, made) : made;
  }

  /// One instruction, on the accumulators of the lane's rows from `top` and b's column `col`.
  void add(Id id, const MatrixShape& shape, Expr a, Expr b, Part& accumulators, uint32_t top,
           uint32_t col) {
    const uint32_t half = layout_.run / 2;
    const auto sum = [&](uint32_t i) -> Expr& {
      return accumulators.at(top + i / 2, col / half * layout_.run + i % 2 * half + col % half);
    };
    std::vector<Expr> before;
    for (uint32_t i = 0; i < shape.m / 4; ++i) before.push_back(sum(i));
    const Expr packed = pack(before);
    const Expr after = emit(builder_, Opcode::mma, packed.type(), {a, b, packed},
                            {element_of(id, 0).bits(), element_of(id, 1).bits()}, Node::kOrdered);
    for (uint32_t i = 0; i < before.size(); ++i) sum(i) = after[i];
  }

  Part load(Id id, Expr first_row, Expr first_col) override {
    const Type type = type_of(id);
    const uint32_t size = size_of(type.scalar);
    const bool is_b = type.role == Role::b;
    const bool along_rows = is_b == (source_.nodes[id].immediates[1] != 0);  // K is.
    if ((is_b || type.role == Role::a) && layout_.depth * size == 4 &&
        rows_are_aligned(id, kBlockBytes)) {
      if ((along_rows || size == 2) && (!is_b || layout_.run == 2))
        return load_blocks(id, first_row, first_col, along_rows);
      if (is_b && !along_rows && size == 1 && layout_.run == 4)
        return load_byte_columns(id, first_row, first_col);
    }
    return FragmentLowering::load(id, first_row, first_col);
  }

  /// Each eight lanes give the rows of one block.
  Expr load_matrices(Id id, Expr row, Expr col, uint32_t blocks, bool transposed) {
    const uint32_t buffer = source_.nodes[id].immediates[0];
    const BufferDecl& tile = source_.buffers[buffer];
    return emit(builder_, Opcode::load_matrices, Type::vector(u32, blocks),
                {tile_index(tile.tile, row, col) * size_of(tile.type)},
                {buffer, transposed ? 1U : 0U});
  }

  Part load_blocks(Id id, Expr first_row, Expr first_col, bool along_rows) {
    const Type type = type_of(id);
    const bool is_a = type.role == Role::a;
    Part part = empty_part(type);
    const uint32_t lines = is_a ? part.rows : part.cols;
    const uint32_t words = (is_a ? part.cols : part.rows) / layout_.depth;
    const uint32_t line_step = 2 - lines % 2;
    const uint32_t word_step = 2 - words % 2;
    // Blocks come in the order of an instruction's registers, so that none has to move.
    const auto line_of = [&](auto block) { return is_a ? block % line_step : block / word_step; };
    const auto word_of = [&](auto block) { return is_a ? block / line_step : block % word_step; };
    const uint32_t blocks = line_step * word_step;
    const Expr own_block = builder_.local_index() / kBlockRows % blocks;
    const Expr own_row = first_row + builder_.local_index() % kBlockRows;
    for (uint32_t word = 0; word < words; word += word_step) {
      for (uint32_t line = 0; line < lines; line += line_step) {
        Expr down = (line_of(own_block) + line) * kBlockRows;
        Expr across = (word_of(own_block) + word) * (kBlockBytes / size_of(type.scalar));
        if (!along_rows) std::swap(down, across);
        const std::vector<Expr> loaded =
            unpack(load_matrices(id, own_row + down, first_col + across, blocks, !along_rows));
        for (uint32_t i = 0; i < blocks; ++i)
          set_word(part, type, line + line_of(i), word + word_of(i), loaded[i]);
      }
    }
    return part;
  }

  /// ldmatrix transposes only pairs of bytes, so a lane gets two columns and sorts them out. The
  /// upper lanes take their halves of K in the other order, which keeps a block's rows in
  /// different banks.
  Part load_byte_columns(Id id, Expr first_row, Expr first_col) {
    const Type type = type_of(id);
    Part part = empty_part(type);
    const uint32_t words = part.rows / 4;
    const uint32_t step = 2 - words % 2;
    const Expr lane = builder_.local_index();
    const Expr k =
        lane / 16 % step * 16 + lane % 8 / 2 * 4 + ((lane / 8 ^ lane / 4) & 1) * 2 + lane % 2;
    const Expr even = select(lane_col_ < 2, builder_.constant(u32, 0x6420), 0x2064);
    for (uint32_t word = 0; word < words; word += step) {
      for (uint32_t col = 0; col < part.cols; col += 2) {
        const Expr halves =
            load_matrices(id, first_row + k + word * 16, first_col + col * 8, 2 * step, true);
        for (uint32_t i = 0; i < 2 * step; ++i) {
          set_word(part, type, col + i % 2, word + i / 2,
                   apply(Opcode::permute_bytes,
                         {halves[i / 2 * 2], halves[i / 2 * 2 + 1], even + i % 2 * 0x1111}));
        }
      }
    }
    return part;
  }

  const Target& target_;
};

}  // namespace

Program lower_to_mma(const Program& program, const Target& target) {
  return MmaLowering(program, target).run();
}

}  // namespace heddle::detail::inline codegen
