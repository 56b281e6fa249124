// A workgroup's invocations run in step, each node for all of them at once, under a list of those
// that are active. The race detector does not rely on that order.
#include "reference/interpreter.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "heddle/ir/detail/checker.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "reference/matrix_unit.hpp"

namespace heddle::detail::inline runtime {
namespace {

using Lanes = std::vector<uint32_t>;

/// Work is counted as the CUDA simulator counts it: a step is one node for this many invocations.
constexpr uint32_t kStepLanes = 32;
constexpr uint64_t kMaxInvocations = uint64_t{1} << 32;
constexpr uint64_t kMaxStateBytes = 1 << 30;
constexpr uint32_t kMaxPendingCopies = 1 << 20;

uint32_t steps_a_node(const Program& program) {
  return (program.workgroup.size() + kStepLanes - 1) / kStepLanes;
}

/// A workgroup that takes more is taken to be stuck. It grows with the data, so that a small kernel
/// fails at once, and `top_k` may still go over a long row thousands of times.
uint64_t step_limit(const Launch& launch) {
  constexpr uint64_t kLeast = 1 << 27, kMost = uint64_t{1} << 32, kStepsAByte = 4096;
  uint64_t bytes = 0;
  for (const Binding& binding : launch.bindings) bytes += binding.size;
  return std::clamp(bytes * kStepsAByte, kLeast, kMost);
}

void check_limits(const Launch& launch) {
  const Program& program = Internals::of(launch.kernel).legal.program;
  const auto [x, y, z] = launch.grid;
  if (double(x) * y * z * steps_a_node(program) * kStepLanes > double(kMaxInvocations)) {
    fail(ErrorKind::unsupported,
         "kernel '{}': a grid of {}x{}x{} is past the interpreter's limit of 2^32 invocations, "
         "with workgroups counted in whole 32s",
         program.name, x, y, z);
  }
  uint64_t bytes = 0;
  for (const Node& node : program.nodes) bytes += 4 * Registers::length(program, node.type);
  for (const BufferDecl& buffer : program.buffers) {
    if (buffer.space == Space::local)
      bytes += uint64_t{program.nodes[buffer.count].immediates[0]} * size_of(buffer.type);
  }
  if (bytes * program.workgroup.size() > kMaxStateBytes) {
    fail(ErrorKind::unsupported,
         "kernel '{}': a workgroup's values take {} bytes, and the interpreter's limit is {}",
         program.name, bytes * program.workgroup.size(), kMaxStateBytes);
  }
}

class Interpreter {
 public:
  Interpreter(const Launch& launch, const std::function<void(std::string_view)>& on_print)
      : program_(Internals::of(launch.kernel).legal.program),
        size_(program_.workgroup.size()),
        node_steps_(steps_a_node(program_)),
        step_limit_(step_limit(launch)),
        ends_(block_ends(program_)),
        memory_(launch),
        on_print_(on_print),
        copies_(size_),
        committed_(size_),
        team_epochs_(size_),
        registers_(program_) {}

  void run_grid(const std::array<uint32_t, 3>& groups, std::span<const uint32_t> params) {
    params_ = params;
    for (group_[2] = 0; group_[2] < groups[2]; ++group_[2]) {
      for (group_[1] = 0; group_[1] < groups[1]; ++group_[1]) {
        for (group_[0] = 0; group_[0] < groups[0]; ++group_[0]) run_workgroup();
      }
    }
  }

 private:
  struct Copy {
    Request to;
    std::vector<std::byte> bytes;
    uint32_t group;
  };

  uint32_t* value(Id id, uint32_t element = 0) { return registers_.at(id, element); }
  uint32_t* operand(Id id, size_t index) { return value(program_.operands_of(id)[index]); }
  /// Of an access, in bytes.
  uint64_t base(Id id, uint32_t lane) {
    if (!has_base(program_.nodes[id])) return 0;
    return uint64_t{value(program_.operands_of(id).back())[lane]} * kBaseBytes;
  }

  void run_workgroup() {
    ++actor_.group;
    actor_.epoch = 0;
    steps_ = 0;
    memory_.start_workgroup();
    for (std::vector<Copy>& pending : copies_) pending.clear();
    Lanes all(size_);
    std::iota(all.begin(), all.end(), 0);
    run(0, Id(program_.nodes.size()), all);
  }

  [[noreturn]] void report(Id id, uint32_t lane, std::string_view what) const {
    const uint32_t region = program_.nodes[id].region;
    fail(ErrorKind::check, "kernel '{}'{}: {} (invocation {} of workgroup {},{},{}, at `{}`)",
         program_.name,
         region == 0 ? "" : fmt::format(", region '{}'", region_path(program_, region)), what, lane,
         group_[0], group_[1], group_[2], describe_node(program_, id));
  }

  /// `break_unless` takes lanes out of `active`.
  void run(Id first, Id last, Lanes& active) {
    for (Id id = first; id < last && !active.empty(); ++id) {
      const Node& node = program_.nodes[id];
      steps_ += node_steps_;
      if (is_arithmetic(node.op)) {
        // No operation can trap, so the idle lanes may as well compute.
        const std::span<const Id> operands = program_.operands_of(id);
        const OperandArrays in = {value(operands[0]), value(operands[operands.size() / 2]),
                                  value(operands.back())};
        evaluate(node.op, node.type.scalar, program_.nodes[operands[0]].type.scalar, value(id), in,
                 size_);
      } else if (node.op < Opcode::load) {
        move(id, active);
      } else if (node.op < Opcode::barrier || node.op >= Opcode::copy_bytes_async) {
        access(id, active);
      } else if (is_subgroup_op(node.op)) {
        exchange(id, active);
      } else {
        id = control(id, active);
      }
    }
  }

  void move(Id id, const Lanes& active) {
    const Node& node = program_.nodes[id];
    const std::span<const Id> operands = program_.operands_of(id);
    const uint32_t immediate = node.immediates[0];
    switch (node.op) {
      case Opcode::constant: std::fill_n(value(id), size_, immediate); break;
      case Opcode::param: std::fill_n(value(id), size_, params_[immediate]); break;
      case Opcode::group_id: std::fill_n(value(id), size_, group_[immediate]); break;
      case Opcode::local_index: std::iota(value(id), value(id) + size_, 0); break;
      case Opcode::set:
        for (uint32_t i = 0; i < registers_.length(operands[0]); ++i) {
          for (const uint32_t lane : active)
            value(operands[0], i)[lane] = value(operands[1], i)[lane];
        }
        break;
      case Opcode::var:
      case Opcode::get:
        std::copy_n(value(operands[0]), registers_.length(id) * size_, value(id));
        break;
      default:                        // pack and extract
        if (node.type == i64) break;  // A buffer's count, which only the host reads.
        for (uint32_t i = 0; i < operands.size(); ++i)
          std::copy_n(value(operands[i], immediate), size_, value(id, i));
    }
  }

  Id control(Id id, Lanes& active) {
    const Node& node = program_.nodes[id];
    const auto drop_unless = [](Lanes& lanes, auto holds) {
      std::erase_if(lanes, [&](uint32_t lane) { return !holds(lane); });
    };
    const auto condition = [&](uint32_t lane) { return operand(id, 0)[lane] != 0; };
    switch (node.op) {
      case Opcode::barrier:
        if (active.size() != size_)
          report(id, active[0],
                 fmt::format("a divergent barrier: {} of {} invocations reach it", active.size(),
                             size_));
        ++actor_.epoch;
        return id;
      case Opcode::break_unless: drop_unless(active, condition); return id;
      case Opcode::print:
        for (const uint32_t lane : active) print(id, lane);
        return id;
      case Opcode::if_: {
        Lanes taken;
        Lanes others;
        for (const uint32_t lane : active) (condition(lane) ? taken : others).push_back(lane);
        const Id middle = ends_[id];
        run(id + 1, middle, taken);
        if (program_.nodes[middle].op != Opcode::else_) return middle;
        run(middle + 1, ends_[middle], others);
        return ends_[middle];
      }
      default: break;
    }
    Lanes looping = active;
    if (node.op == Opcode::for_) std::copy_n(operand(id, 0), size_, value(id));
    while (!looping.empty()) {
      steps_ += node_steps_;
      if (steps_ > step_limit_)
        report(id, looping[0],
               fmt::format("runaway loop: the workgroup has passed its limit of {} steps",
                           step_limit_));
      if (node.op == Opcode::for_)
        drop_unless(looping, [&](uint32_t lane) { return value(id)[lane] < operand(id, 1)[lane]; });
      run(id + 1, ends_[id], looping);
      if (node.op != Opcode::for_) continue;
      for (const uint32_t lane : looping) value(id)[lane] += node.immediates[0];
    }
    return ends_[id];
  }

  void print(Id id, uint32_t lane) {
    if (!on_print_) return;
    std::string_view format = program_.strings[program_.nodes[id].immediates[0]];
    std::string line;
    for (const Id printed : program_.operands_of(id)) {
      const Scalar type = program_.nodes[printed].type.scalar;
      const double number = from_bits(type, value(printed)[lane]);
      line.append(format.substr(0, format.find("{}")))
          .append(type == f32 ? fmt::format("{}", float(number))
                              : fmt::format("{}", int64_t(number)));
      format.remove_prefix(format.find("{}") + 2);
    }
    on_print_(line.append(format));
  }

  void check_whole_subgroups(Id id, const Lanes& active, uint32_t width) const {
    for (size_t i = 0; i < active.size(); i += width) {
      if (active[i] % width != 0 || i + width > active.size() ||
          active[i + width - 1] != active[i] + width - 1) {
        report(
            id, active[i],
            fmt::format("a divergent subgroup operation: only some of its {} invocations reach it",
                        width));
      }
    }
  }

  void exchange(Id id, const Lanes& active) {
    const Node& node = program_.nodes[id];
    const uint32_t width = node.immediates[0];
    check_whole_subgroups(id, active, width);
    const uint32_t* in = operand(id, 0);
    uint32_t* out = value(id);
    if (!is_reduction(node.op)) {
      for (const uint32_t lane : active)
        out[lane] =
            in[node.op == Opcode::shuffle ? lane - lane % width + operand(id, 1)[lane] % width
                                          : lane ^ node.immediates[1]];
      return;
    }
    std::copy_n(in, size_, out);
    std::vector<uint32_t> partner(size_);
    for (uint32_t stride = 1; stride < width; stride *= 2) {
      for (uint32_t lane = 0; lane < size_; ++lane) partner[lane] = out[lane ^ stride];
      evaluate(combining_op(node.op), node.type.scalar, node.type.scalar, out,
               {out, partner.data()}, size_);
    }
  }

  void access(Id id, const Lanes& active) {
    const Opcode op = program_.nodes[id].op;
    try {
      if (is_load(op) || is_store(op)) return load_or_store(id, active);
      if (is_matrix_op(op)) return matrix(id, active);
      for (const uint32_t lane : active) {
        act_as(lane);
        if (is_atomic(op)) {
          atomic(id, lane);
        } else {
          copy(id, lane);
        }
      }
    } catch (const MemoryFault& fault) {
      report(id, actor_.lane, fault.what);
    }
  }

  void act_as(uint32_t lane) {
    actor_.lane = lane;
    actor_.team = lane >> std::countr_zero(program_.spread.team_size());
    actor_.team_epoch = team_epochs_[lane];
  }

  void matrix(Id id, const Lanes& active) {
    const uint32_t team = program_.spread.team_size();
    check_whole_subgroups(id, active, team);
    if (program_.nodes[id].op == Opcode::subgroup_barrier) {
      for (const uint32_t lane : active) ++team_epochs_[lane];
      return;
    }
    const Resolve resolve = [this](uint32_t lane, const Request& request) {
      act_as(lane);
      return memory_.resolve(request, actor_);
    };
    for (size_t i = 0; i < active.size(); i += team)
      run_matrix_op(program_, id, active[i], registers_, resolve);
  }

  void load_or_store(Id id, const Lanes& active) {
    const Node& node = program_.nodes[id];
    const bool stores = is_store(node.op);
    const Id data = stores ? program_.operands_of(id)[1] : id;
    const Type type = program_.nodes[data].type;
    const uint32_t size = size_of(type.scalar);
    const bool by_index = node.op == Opcode::load || node.op == Opcode::store;
    Request request{node.immediates[0],
                    0,
                    size * type.cols,
                    by_index ? size : node.immediates[1],
                    stores ? Touch::write : Touch::read,
                    (node.flags & Node::kPartial) != 0};
    const uint32_t* positions = operand(id, 0);
    for (const uint32_t lane : active) {
      act_as(lane);
      request.offset =
          uint64_t{positions[lane]} * (by_index ? size : 1) + node.immediates[2] + base(id, lane);
      std::byte* bytes = memory_.resolve(request, actor_);
      for (uint32_t i = 0; i < type.cols; ++i, bytes += size) {
        uint32_t& bits = value(data, i)[lane];
        if (stores) {
          std::memcpy(bytes, &bits, size);
        } else if (size == 4) {
          std::memcpy(&bits, bytes, 4);
        } else {
          std::memcpy(&bits, bytes, size);
          bits = extend(type.scalar, bits);
        }
      }
    }
  }

  void atomic(Id id, uint32_t lane) {
    const Node& node = program_.nodes[id];
    std::byte* bytes = memory_.resolve({node.immediates[0], base(id, lane) + operand(id, 0)[lane],
                                        4, 4, Touch::atomic, (node.flags & Node::kPartial) != 0},
                                       actor_);
    uint32_t& old = value(id)[lane];
    std::memcpy(&old, bytes, 4);
    uint32_t updated = operand(id, 1)[lane];
    if (node.op == Opcode::atomic_compare_exchange) {
      updated = old == updated ? operand(id, 2)[lane] : old;
    } else if (node.op != Opcode::atomic_exchange) {
      updated = evaluate(combining_op(node.op), node.type.scalar, node.type.scalar, old, updated);
    }
    std::memcpy(bytes, &updated, 4);
  }

  /// A copy's destination cannot be read from its start until the wait that covers it.
  void copy(Id id, uint32_t lane) {
    const Node& node = program_.nodes[id];
    std::vector<Copy>& pending = copies_[lane];
    if (node.op == Opcode::commit_copies) {
      ++committed_[lane];
    } else if (node.op == Opcode::wait_copies) {
      std::erase_if(pending, [&](const Copy& waiting) {
        if (committed_[lane] - waiting.group <= node.immediates[0]) return false;
        std::ranges::copy(waiting.bytes, memory_.resolve(waiting.to, actor_));
        return true;
      });
    } else {
      if (pending.size() >= kMaxPendingCopies / size_)
        report(id, lane,
               fmt::format("it has started {} copies and waited for none of them", pending.size()));
      const auto [to, from, length] = node.immediates;
      const uint32_t size = node.op == Opcode::copy_async ? size_of(program_.buffers[to].type) : 1;
      const uint32_t plus = node.op == Opcode::copy_async ? 0 : operand(id, 3)[lane];
      const uint32_t alignment = node.op == Opcode::copy_async ? 1 : length;
      const uint32_t unit =
          node.op == Opcode::copy_async ? size_of(program_.buffers[from].type) : 1;
      const std::byte* bytes =
          memory_.resolve({from, base(id, lane) + uint64_t{operand(id, 1)[lane]} * unit + plus,
                           length * size, alignment},
                          actor_);
      const Request request{to, uint64_t{operand(id, 0)[lane]} * size, length * size, alignment,
                            Touch::write};
      memory_.resolve(request, actor_);
      memory_.invalidate(request);
      pending.push_back({request, {bytes, bytes + request.size}, committed_[lane]});
      if (operand(id, 2)[lane] == 0) std::ranges::fill(pending.back().bytes, std::byte{});
    }
  }

  const Program& program_;
  uint32_t size_;
  uint32_t node_steps_;
  uint64_t step_limit_;
  uint64_t steps_ = 0;  ///< Of this workgroup.
  std::vector<Id> ends_;
  AddressSpace memory_;
  const std::function<void(std::string_view)>& on_print_;
  std::vector<std::vector<Copy>> copies_;
  std::vector<uint32_t> committed_;    ///< Each lane's groups of copies so far.
  std::vector<uint32_t> team_epochs_;  ///< For each lane, its subgroup's barriers so far.
  Registers registers_;
  std::span<const uint32_t> params_;
  std::array<uint32_t, 3> group_ = {};
  Actor actor_;
};

}  // namespace

void interpret(const Launch& launch, const std::function<void(std::string_view)>& on_print) {
  check_limits(launch);
  Interpreter interpreter(launch, on_print);
  for_each_piece(launch,
                 [&](const std::array<uint32_t, 3>& groups, std::span<const uint32_t> params) {
                   interpreter.run_grid(groups, params);
                 });
}

}  // namespace heddle::detail::inline runtime
