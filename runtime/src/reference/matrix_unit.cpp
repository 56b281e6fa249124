// PTX's layouts are those of its manual. A cooperative matrix is dealt out element by element,
// which is no layout that legalisation knows, so a kernel that relied on one would fail here.
#include "reference/matrix_unit.hpp"

#include <cstring>

#include "heddle/ir/detail/evaluate.hpp"

namespace heddle::detail {
namespace {

class MatrixUnit {
 public:
  MatrixUnit(const Program& program, Id id, uint32_t first, Registers& registers,
             const Resolve& resolve)
      : program_(program),
        id_(id),
        node_(program.nodes[id]),
        operands_(program.operands_of(id)),
        first_(first),
        team_(program.spread.team_size()),
        registers_(registers),
        resolve_(resolve) {}

  void run() {
    switch (node_.op) {
      case Opcode::load_matrices: return load_blocks();
      case Opcode::matrix_load: return transfer(id_, Touch::read);
      case Opcode::matrix_store: return transfer(operands_[1], Touch::write);
      case Opcode::mma: return node_.type.is_fragment() ? multiply_matrices() : multiply_words();
      default: break;
    }
    for (uint32_t i = 0; i < uint32_t{node_.type.rows} * node_.type.cols; ++i) {
      element(id_, i) = node_.op == Opcode::matrix_fill
                            ? held(operands_[0], 0, 0)
                            : evaluate(Opcode::mul, node_.type.scalar, node_.type.scalar,
                                       element(operands_[0], i), element(operands_[1], i));
    }
  }

 private:
  uint32_t& held(Id value, uint32_t lane, uint32_t index) {
    return registers_.at(value, index)[first_ + lane];
  }
  uint32_t& element(Id matrix, uint32_t index) {
    return held(matrix, index % team_, index / team_);
  }

  void load_blocks() {
    for (uint32_t row = 0; row < 8U * node_.type.cols; ++row) {
      std::array<uint16_t, 8> halves = {};
      std::memcpy(halves.data(),
                  resolve_(first_ + row, {node_.immediates[0], held(operands_[0], row, 0), 16, 16}),
                  16);
      for (uint32_t col = 0; col < 8; ++col) {
        const uint32_t place = node_.immediates[1] != 0 ? col * 8 + row % 8 : row % 8 * 8 + col;
        uint32_t& word = held(id_, place / 2, row / 8);
        word = place % 2 == 0 ? halves[col] : word | uint32_t{halves[col]} << 16;
      }
    }
  }

  void transfer(Id matrix, Touch touch) {
    const Type type = program_.nodes[matrix].type;
    const uint32_t size = size_of(type.scalar);
    for (uint32_t i = 0; i < uint32_t{type.rows} * type.cols; ++i) {
      uint32_t line = i / type.cols;
      uint32_t along = i % type.cols;
      if (node_.immediates[2] != 0) std::swap(line, along);
      const uint32_t offset = held(operands_[0], 0, 0) + line * node_.immediates[1] + along * size;
      std::byte* bytes =
          resolve_(first_ + i % team_, {node_.immediates[0], offset, size, size, touch});
      if (touch == Touch::write) {
        std::memcpy(bytes, &element(matrix, i), size);
      } else {
        std::memcpy(&element(matrix, i), bytes, size);
      }
    }
  }

  /// Operand `side` as lines along K, from a function that gives each element's bits.
  template <class Bits>
  std::vector<double> lines(size_t side, uint32_t count, uint32_t depth, Bits bits_at) const {
    const auto type = Scalar(node_.immediates[side]);
    std::vector<double> values(size_t{count} * depth);
    for (uint32_t i = 0; i < values.size(); ++i) {
      const uint32_t bits = bits_at(i / depth, i % depth);
      const bool to_tf32 = type == f32 && bits << 1 < 0xff000000;
      values[i] = from_bits(type, to_tf32 ? (bits + 0x1000) & ~0x1fffU : bits);
    }
    return values;
  }

  uint32_t add_products(uint32_t before, const double* a, const double* b, uint32_t depth) const {
    double sum = 0;
    for (uint32_t k = 0; k < depth; ++k) sum += a[k] * b[k];
    return node_.type.scalar == f32 ? to_bits(f32, from_bits(f32, before) + sum)
                                    : before + uint32_t(int32_t(sum));
  }

  void multiply_matrices() {
    const uint32_t cols = node_.type.cols;
    const uint32_t depth = program_.nodes[operands_[0]].type.cols;
    const auto a = lines(0, node_.type.rows, depth, [&](uint32_t row, uint32_t k) {
      return element(operands_[0], row * depth + k);
    });
    const auto b = lines(1, cols, depth, [&](uint32_t col, uint32_t k) {
      return element(operands_[1], k * cols + col);
    });
    for (uint32_t i = 0; i < node_.type.rows * cols; ++i)
      element(id_, i) = add_products(element(operands_[2], i), &a[size_t{i / cols} * depth],
                                     &b[size_t{i % cols} * depth], depth);
  }

  /// A register holds a word of each of 8 lines in every fourth lane. Registers go down the lines
  /// first, and then along K.
  void multiply_words() {
    const uint32_t size = size_of(Scalar(node_.immediates[0]));
    const uint32_t depth = registers_.length(operands_[1]) * 16 / size;
    const auto operand = [&](size_t side, uint32_t count) {
      return lines(side, count, depth, [&](uint32_t line, uint32_t k) {
        const uint32_t byte = k * size;
        return held(operands_[side], line % 8 * 4 + byte / 4 % 4,
                    byte / 16 * (count / 8) + line / 8) >>
               (byte % 4 * 8);
      });
    };
    const auto a = operand(0, 4U * node_.type.cols);
    const auto b = operand(1, 8);
    for (uint32_t i = 0; i < 32U * node_.type.cols; ++i) {
      const uint32_t lane = i % 64 / 2;
      const uint32_t index = i / 64 * 2 + i % 2;
      held(id_, lane, index) =
          add_products(held(operands_[2], lane, index), &a[size_t{i / 8} * depth],
                       &b[size_t{i % 8} * depth], depth);
    }
  }

  const Program& program_;
  Id id_;
  const Node& node_;
  std::span<const Id> operands_;
  uint32_t first_, team_;
  Registers& registers_;
  const Resolve& resolve_;
};

}  // namespace

void run_matrix_op(const Program& program, Id id, uint32_t first, Registers& registers,
                   const Resolve& resolve) {
  MatrixUnit(program, id, first, registers, resolve).run();
}

}  // namespace heddle::detail
