// A descriptor reaches only so far. A larger buffer is bound in parts whose size is a power of two,
// which no aligned access straddles, and each access branches to the part that it lies in.
#include <algorithm>
#include <bit>

#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/passes.hpp"

namespace heddle {
namespace detail::inline codegen {
namespace {

/// Its bytes are limited by any access that has no base.
uint64_t addressable_bytes(const Program& program, uint32_t buffer) {
  const bool is_narrow = has_node(program, [&](const Node& node) {
    return is_access(node.op) && accessed_buffer(node) == buffer && !has_base(node);
  });
  return is_narrow ? UINT32_MAX : uint64_t{kBaseBytes} << 32;
}

/// 0 unless its count is a constant.
uint64_t constant_bytes(const Program& program, const BufferDecl& buffer) {
  const std::span<const Id> words = program.nodes[buffer.count].type == i64
                                        ? program.operands_of(buffer.count)
                                        : std::span(&buffer.count, 1);
  uint64_t count = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    if (program.nodes[words[i]].op != Opcode::constant) return 0;
    count |= uint64_t{program.nodes[words[i]].immediates[0]} << (32 * i);
  }
  return count * size_of(buffer.type);
}

uint64_t bindings_for(const Program& program, const BufferDecl& buffer, const Target& target) {
  return std::max<uint64_t>(buffer.bindings, target.bindings_for(constant_bytes(program, buffer)));
}

class BufferSplitter {
 public:
  explicit BufferSplitter(LegalProgram& legal)
      : legal_(legal),
        source_(legal.program),
        part_bytes_(std::bit_floor(legal.target.max_buffer_bytes)),
        builder_(source_.name),
        rewriter_(source_, builder_) {}

  Program run() {
    // The parts share their buffer's count, which is a launch value.
    const auto size = Id(source_.nodes.size());
    const Id body = end_of_launch_values(source_);
    rewriter_.replay(0, body);
    for (uint32_t index = 0; index < source_.buffers.size(); ++index)
      parts_.push_back(declare_parts(index));
    rewriter_.replay(body, size,
                     [this](Id id, std::span<const Expr> operands) { return lower(id, operands); });
    return rewriter_.finish();
  }

 private:
  std::vector<uint32_t> declare_parts(uint32_t index) {
    BufferDecl buffer = source_.buffers[index];
    const uint64_t count = bindings_for(source_, buffer, legal_.target);
    if (count == 1) return {index};
    if (legal_.ranges.size() + count - 1 > legal_.target.max_buffers) {
      fail(ErrorKind::unsupported,
           "'{}': buffer '{}' needs {} bindings of {} bytes, and {} allows {} bindings in all",
           source_.name, buffer.name, count, part_bytes_, legal_.target.name,
           legal_.target.max_buffers);
    }
    note_emulated(legal_, "large buffers, as several bindings");
    const uint64_t limit = addressable_bytes(source_, index);
    const uint32_t binding = buffer.binding;
    legal_.ranges[binding].max_bytes = part_bytes_;
    buffer.count = rewriter_[buffer.count].id();
    buffer.bindings = 1;
    std::vector<uint32_t> parts = {index};
    for (uint64_t start = part_bytes_; parts.size() < count && start < limit;
         start += part_bytes_) {
      buffer.name = Draft::of(builder_).unused_buffer_name(source_.buffers[index].name);
      parts.push_back(declare(builder_, buffer).index());
      legal_.ranges.push_back({binding, start, std::min(part_bytes_, limit - start)});
    }
    return parts;
  }

  std::optional<Expr> lower(Id id, std::span<const Expr> given) {
    Node node = source_.nodes[id];
    if (!is_access(node.op)) return std::nullopt;
    const std::vector<uint32_t>& parts = parts_[accessed_buffer(node)];
    if (parts.size() == 1 && !has_base(node)) return std::nullopt;
    node.name = 0;

    // Only an access by bytes has a base by now.
    const uint32_t unit = node.op == Opcode::load || node.op == Opcode::store ? 4 : 1;
    const Expr base = has_base(node) ? given.back() : builder_.constant(u32, 0);
    std::vector<Expr> operands(given.begin(), given.begin() + info(node.op).arity);
    operands[0] = base * kBaseBytes + given[0];
    if (parts.size() == 1) return emit(builder_, node, operands);
    operands[0] = operands[0] % (part_bytes_ / unit);
    const Expr part = (base + given[0] / (kBaseBytes / unit)) / (part_bytes_ / kBaseBytes);

    // A variable holds nothing narrower than a word.
    const Scalar word = size_of(node.type.scalar) == 4 ? node.type.scalar : u32;
    const Var result = builder_.var(pack(std::vector(node.type.cols, builder_.constant(word, 0))));
    for (size_t i = 0; i < parts.size(); ++i) {
      node.immediates[0] = parts[i];
      builder_.if_(part == i, [&] {
        const Expr value = emit(builder_, node, operands);
        if (!is_store(node.op)) result.set(cast(word, value));
      });
    }
    return is_store(node.op) ? Expr() : cast(node.type.scalar, result.get());
  }

  LegalProgram& legal_;
  const Program& source_;
  uint64_t part_bytes_;
  Builder builder_;
  Rewriter rewriter_;
  std::vector<std::vector<uint32_t>> parts_;  ///< For each buffer, those that it has become.
};

}  // namespace

void bind_whole_buffers(LegalProgram& legal) {
  const Program& program = legal.program;
  for (uint32_t index = 0; index < program.buffers.size(); ++index) {
    if (program.buffers[index].space != Space::storage) continue;
    legal.ranges.push_back(
        {program.buffers[index].binding, 0,
         std::min(addressable_bytes(program, index), legal.target.max_buffer_bytes)});
  }
}

void split_buffers(LegalProgram& legal) {
  const auto is_split = [&](const BufferDecl& buffer) {
    return bindings_for(legal.program, buffer, legal.target) > 1;
  };
  if (!legal.target.device_addresses &&
      (has_node(legal.program, has_base) || std::ranges::any_of(legal.program.buffers, is_split)))
    legal.program = BufferSplitter(legal).run();
}

}  // namespace detail::inline codegen

uint64_t LegalProgram::reach(uint32_t buffer) const {
  uint64_t end = 0;
  for (const BoundRange& range : ranges) {
    if (range.buffer == buffer) end = range.start + range.max_bytes;
  }
  return end;
}

}  // namespace heddle
