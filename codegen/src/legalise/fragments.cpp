// A team's lanes form a grid. A lane holds its own rows of `a` and its own columns of `b`, each
// for all of K, so a product needs nothing from other lanes.
#include "heddle/ir/fragment.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/facts.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "heddle/ir/detail/rewriter.hpp"
#include "legalise/passes.hpp"

namespace heddle::detail {
namespace {

/// The part of a fragment that one lane holds.
struct Part {
  uint32_t rows = 0, cols = 0;
  std::vector<Expr> values;

  Expr& at(uint32_t row, uint32_t col) { return values[size_t{row} * cols + col]; }
};

class FragmentLowering {
 public:
  explicit FragmentLowering(const Program& source)
      : source_(source),
        spread_(source.spread),
        facts_(analyse(source)),
        builder_(source.name),
        rewriter_(source, builder_) {
    lane_row_ = (builder_.local_index() / spread_.across % spread_.down).named("lane_row");
    lane_col_ = (builder_.local_index() % spread_.across).named("lane_col");
  }

  Program run() {
    const std::vector<Id> ends = block_ends(source_);
    for (Id id = 0; id < source_.nodes.size(); ++id) {
      if (source_.nodes[id].op == Opcode::each) {
        expand_each(id, ends[id]);
        id = ends[id];
      } else {
        replay(id, id + 1);
      }
    }
    return rewriter_.finish();
  }

 private:
  static bool splits_cols(Type type) {
    return type.role == Role::b || type.role == Role::accumulator;
  }

  Part empty_part(Type type) const {
    Part part{type.role == Role::b ? type.rows : type.rows / spread_.down,
              splits_cols(type) ? type.cols / spread_.across : type.cols};
    part.values.resize(size_t{part.rows} * part.cols);
    return part;
  }

  Expr row_of(Type type, uint32_t row) {
    return type.role == Role::b ? builder_.constant(u32, row) : lane_row_ + row * spread_.down;
  }
  Expr col_of(Type type, uint32_t col) {
    if (!splits_cols(type)) return builder_.constant(u32, col);
    return lane_col_ * spread_.run +
           (col / spread_.run * spread_.run * spread_.across + col % spread_.run);
  }

  /// Calls `make` at the start of each run, and collects the values that it gives.
  template <class Make>
  Part by_runs(Type type, Run run, Make make) {
    Part part = empty_part(type);
    for (uint32_t row = 0; row < part.rows; row += run.down ? run.length : 1) {
      for (uint32_t col = 0; col < part.cols; col += run.down ? 1 : run.length) {
        const std::vector<Expr> values = make(row, col);
        for (uint32_t i = 0; i < values.size(); ++i)
          (run.down ? part.at(row + i, col) : part.at(row, col + i)) = values[i];
      }
    }
    return part;
  }

  void expand_each(Id each, Id yield) {
    const Node& node = source_.nodes[each];
    const std::span<const Id> results = source_.operands_of(yield).subspan(1);
    const auto expand = [&] {
      parts_[yield] = by_runs(node.type, {node.immediates[0], node.immediates[1] != 0},
                              [&](uint32_t row, uint32_t col) {
                                site_ = {row, col};
                                replay(each + 1, yield);
                                std::vector<Expr> values;
                                for (const Id result : results) values.push_back(rewriter_[result]);
                                return values;
                              });
    };
    rewriter_.enter_region_of(each);
    // Every lane across holds a copy of a `rows` fragment, and only one of them may store it.
    if (results.empty() && node.type.role == Role::rows)
      return builder_.if_(lane_col_ == 0, expand);
    expand();
  }

  void replay(Id first, Id last) {
    rewriter_.replay(
        first, last, [this](Id id, std::span<const Expr> operands) -> std::optional<Expr> {
          const Node& node = source_.nodes[id];
          const std::span<const Id> ids = source_.operands_of(id);
          if (node.op == Opcode::coordinate) {
            const Type type = source_.nodes[ids[0]].type;
            return node.immediates[0] == 0 ? row_of(type, site_.first) : col_of(type, site_.second);
          }
          if (node.op == Opcode::element) return element(ids[0], ids[1], node.immediates[0]);
          if (node.op == Opcode::set && source_.nodes[ids[0]].type.is_fragment()) {
            const std::vector<Expr>& variables = parts_[ids[0]].values;
            for (size_t i = 0; i < variables.size(); ++i)
              emit(builder_, Opcode::set, {}, {variables[i], parts_[ids[1]].values[i]});
            return Expr{};
          }
          if (!node.type.is_fragment()) return std::nullopt;
          parts_[id] = node.op == Opcode::load_fragment ? load(id, operands[0], operands[1])
                                                        : compute(node, ids);
          return Expr{};
        });
  }

  Expr element(Id each, Id fragment, uint32_t offset) {
    const auto [row, col] = site_;
    if (source_.nodes[each].immediates[1] != 0)
      return parts_[fragment].at(row + offset, parts_[fragment].cols == 1 ? 0 : col);
    return parts_[fragment].at(row,
                               source_.nodes[fragment].type.role == Role::rows ? 0 : col + offset);
  }

  Part compute(const Node& node, std::span<const Id> ids) {
    Part& first = parts_[ids[0]];
    switch (node.op) {
      case Opcode::multiply_add: return multiply_add(first, parts_[ids[1]], parts_[ids[2]]);
      case Opcode::change_role: return gather_columns(first, node.type, node.immediates[0]);
      case Opcode::row_sum:
      case Opcode::row_max: return reduce_rows(first, node);
      default: break;
    }
    Part part = first;  // A `var` or a `get`, element by element.
    for (Expr& value : part.values)
      value = emit(builder_, node.op, node.type.scalar, {value}).named(source_.strings[node.name]);
    return part;
  }

  Part load(Id id, Expr first_row, Expr first_col) {
    const Node& node = source_.nodes[id];
    const Memory tile(builder_, node.immediates[0]);
    const TileLayout layout = source_.buffers[tile.index()].tile;
    const bool transposed = node.immediates[1] != 0;
    uint32_t length =
        std::gcd(piece_length(spread_, node.type, transposed), 16 / size_of(tile.type()));
    if (layout.swizzle != 0) {
      const uint32_t aligned_to =
          1U << std::min(facts_[source_.operands_of(id)[1]].trailing_zeros(), 4U);
      length = std::min({length, layout.swizzle, aligned_to});
    }
    return by_runs(node.type, {length, transposed}, [&](uint32_t row, uint32_t col) {
      Expr down = row_of(node.type, row);
      Expr across = col_of(node.type, col);
      if (transposed) std::swap(down, across);
      return unpack(tile.load(tile_index(layout, first_row + down, first_col + across), length));
    });
  }

  /// K runs innermost over a block of sums that fits in registers, even when all of them do not.
  static Part multiply_add(Part& a, Part& b, Part sums) {
    constexpr uint32_t kBlock = 16;
    const uint32_t block_cols = std::min(sums.cols, std::max(4U, kBlock / sums.rows));
    const uint32_t block_rows = std::max(1U, kBlock / block_cols);
    const Scalar type = sums.values[0].type().scalar;
    for (uint32_t top = 0; top < sums.rows; top += block_rows) {
      for (uint32_t left = 0; left < sums.cols; left += block_cols) {
        for (uint32_t k = 0; k < a.cols; ++k) {
          for (uint32_t row = top; row < std::min(top + block_rows, sums.rows); ++row) {
            for (uint32_t col = left; col < std::min(left + block_cols, sums.cols); ++col) {
              const Expr x = cast(type, a.at(row, k));
              const Expr y = cast(type, b.at(k, col));
              Expr& sum = sums.at(row, col);
              sum = in_order(type == f32 ? fma(x, y, sum) : x * y + sum);
            }
          }
        }
      }
    }
    return sums;
  }

  Part gather_columns(Part& from, Type type, uint32_t first) {
    return by_runs(type, {}, [&](uint32_t row, uint32_t col) {
      const uint32_t run = (first + col) / spread_.run;
      const Expr held =
          from.at(row, run / spread_.across * spread_.run + (first + col) % spread_.run);
      return std::vector{spread_.across == 1 ? held
                                             : shuffle(held, run % spread_.across, spread_.across)};
    });
  }

  Part reduce_rows(Part& from, const Node& node) {
    return by_runs(node.type, {}, [&](uint32_t row, uint32_t) {
      Expr total = from.at(row, 0);
      for (uint32_t col = 1; col < from.cols; ++col)
        total = apply(combining_op(node.op), {total, from.at(row, col)});
      if (spread_.across > 1)
        total = node.op == Opcode::row_sum ? reduce_add(total, spread_.across)
                                           : reduce_max(total, spread_.across);
      return std::vector{total};
    });
  }

  const Program& source_;
  Spread spread_;
  std::vector<Facts> facts_;
  Builder builder_;
  Rewriter rewriter_;
  Expr lane_row_, lane_col_;
  std::unordered_map<Id, Part> parts_;
  std::pair<uint32_t, uint32_t> site_;  ///< Within the lane's part, while an `each` expands.
};

}  // namespace

void lower_fragments(LegalProgram& legal) {
  if (!has_node(legal.program, [](const Node& node) { return node.type.is_fragment(); })) return;
  legal.program = FragmentLowering(legal.program).run();
  note_emulated(legal, "fragments, as multiply-adds in registers");
}

}  // namespace heddle::detail
