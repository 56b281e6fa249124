// The sizes past which a program would exhaust the host or a compiler. The docs list them.
#include "verify/limits.hpp"

#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline ir {
namespace {

constexpr uint64_t kMaxNodes = 1 << 20;
constexpr uint64_t kMaxDeclarations = 1 << 12;
constexpr uint64_t kMaxRegions = 1 << 14;
constexpr uint64_t kMaxElements = 1 << 22;
constexpr uint64_t kMaxLocalBytes = 64 << 10;

void check(const Program& program, uint64_t count, uint64_t limit, std::string_view what) {
  if (count > limit) reject("program '{}' is past the limit of {} {}", program.name, limit, what);
}

}  // namespace

uint64_t lane_elements(const Spread& spread, Type type) {
  if (!type.is_fragment()) return type.cols;
  const bool splits_cols = type.role == Role::b || type.role == Role::accumulator;
  return uint64_t{type.role == Role::b ? type.rows : type.rows / spread.down} *
         (splits_cols ? type.cols / spread.across : type.cols);
}

void check_counts(const Program& program) {
  check(program, program.nodes.size(), kMaxNodes, "nodes, with its fragments written out");
  check(program, program.buffers.size(), kMaxDeclarations, "buffers");
  check(program, program.params.size(), kMaxDeclarations, "parameters");
  check(program, program.regions.size(), kMaxRegions, "regions");
}

void check_storage(const Program& program) {
  uint64_t elements = 0, local_bytes = 0;
  for (const Node& node : program.nodes) elements += lane_elements(program.spread, node.type);
  check(program, elements, kMaxElements, "elements in all of an invocation's values");
  for (const BufferDecl& buffer : program.buffers) {
    if (buffer.space == Space::local)
      local_bytes += uint64_t{program.nodes[buffer.count].immediates[0]} * size_of(buffer.type);
  }
  check(program, local_bytes, kMaxLocalBytes, "bytes of local arrays");
}

}  // namespace heddle::detail::inline ir
