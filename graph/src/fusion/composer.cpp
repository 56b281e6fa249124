#include "fusion/composer.hpp"

#include <algorithm>
#include <map>

#include "heddle/ir/detail/draft.hpp"

namespace heddle::detail::inline graph {
namespace {

/// So that floats reach memory with one rounding, to the type that it holds.
Source unrounded(const Source& source) { return is_float(source.type()) ? source.as(f32) : source; }

/// Broadcasting may have given a value leading axes of size 1 that its frame lacks.
Coords with_axes_of(const Source& value, Coords at) {
  at.insert(at.begin(), value.shape().size() - at.size(), value.builder().constant(u32, 0));
  return at;
}

bool is_in_scope(Builder& builder, const Codes& run) {
  const auto is_usable = [&](const Expr& value) {
    return value.empty() || value.is_literal() ||
           Draft::of(builder).checker.is_in_scope(value.id());
  };
  return std::ranges::all_of(run.codes, is_usable) && is_usable(run.scale) && is_usable(run.offset);
}

}  // namespace

/// The runs already made, so that a value with several users is computed once in each place.
struct Composer::Memo {
  std::map<std::pair<const void*, std::vector<Id>>, Codes> runs;
  Named<Codes> arriving;  ///< For a frame, the value that is now on its way through it.
};

Composer::Composer(const Fused& fused, const BuildContext& memory, Builder& builder)
    : fused_(fused), memory_(memory), builder_(builder), memo_(std::make_shared<Memo>()) {}

Extents Composer::extents(const std::string& value) const {
  return extents_of(builder_, fused_.types.at(value).shape);
}

Source Composer::source(const Graph::Operand& operand, Scalar type) {
  if (!operand.is_number()) return of(operand.value);
  const Expr number = builder_.constant(type, operand.number);
  return Source::computed(builder_, type, {}, [number](const Coords&) { return number; });
}

const Source& Composer::of(const std::string& value) {
  if (const auto found = sources_.find(value); found != sources_.end()) return found->second;
  const auto make = [&]() -> Source {
    if (std::ranges::count(fused_.inputs, value) != 0) return memory_.source(builder_, value);
    if (fused_.frames.contains(value) && fused_.frames.at(value) == value) {
      return {builder_, fused_.types.at(value).element.scalar(), extents(value), 1,
              [memo = memo_, value](const Coords&, uint32_t) { return memo->arriving.at(value); }};
    }
    return compute(*std::ranges::find_if(
        fused_.nodes, [&](const Fused::Node& node) { return node.results[0] == value; }));
  };
  return sources_.emplace(value, make()).first->second;
}

Source Composer::compute(const Fused::Node& node) {
  Named<Source> operands;
  for (const auto& [name, operand] : node.operands)
    operands.emplace(name, source(operand, node.call.input(name).element.scalar()));
  const Scalar type = node.call.outputs[0].element.scalar();
  const auto made =
      std::make_shared<const Source>(node.op->value(operands, node.call.attributes).as(type));
  // Sizes that an op works out become the parameters that all of its users know them by.
  const Extents shape = extents(node.results[0]);
  if (made->is_plain()) return made->view(shape, [](const Coords& at) { return at; }, true);

  const uint32_t region = Draft::of(builder_).child_region(0, node.op->id);
  const auto load = [made, region, memo = memo_](const Coords& at, uint32_t count) {
    std::pair<const void*, std::vector<Id>> key(made.get(), {count});
    for (const Expr& coordinate : at) key.second.push_back(coordinate.id());
    Builder& builder = made->builder();
    if (const auto found = memo->runs.find(key);
        found != memo->runs.end() && is_in_scope(builder, found->second))
      return found->second;
    // Regions stand side by side, as a long chain would nest them too deep to read.
    const uint32_t outer = std::exchange(Draft::of(builder).region, region);
    const Codes run = made->load_codes(at, count)[0];
    Draft::of(builder).region = outer;
    return memo->runs[key] = run;
  };
  return {builder_, type, shape, made->longest_run(), load};
}

Source Composer::storing(const std::string& value) {
  const Source& made = of(value);
  return {builder_, made.type(), made.shape(), made.longest_run(),
          [from = unrounded(made), to = memory_.sink(builder_, value)](const Coords& at,
                                                                       uint32_t count) {
            const std::vector<Expr> values = from.load(at, count);
            to.store(at, values);
            return Codes{values};
          }};
}

Sink Composer::sink(const std::string& value) {
  std::vector<std::pair<Source, Sink>> ways;
  const auto shares_frame = [&](const std::string& other) {
    return fused_.frames.contains(other) && fused_.frames.at(other) == value;
  };
  for (const std::string& stored : fused_.stored) {
    if (shares_frame(stored))
      ways.emplace_back(unrounded(of(stored)), memory_.sink(builder_, stored));
  }
  for (const Fused::Node& node : fused_.nodes) {
    if (!node.op->scatter) continue;
    const std::string& x = node.operands.begin()->second.value;
    if (!shares_frame(x)) continue;
    ways.emplace_back(unrounded(of(x)),
                      node.op->scatter(sink(node.results[0]), extents(x), node.call.attributes));
  }
  const Scalar type = fused_.types.at(value).element.scalar();
  const auto store = [ways, value, type, memo = memo_, &builder = builder_](
                         const Coords& first, std::span<const Expr> run) {
    std::vector<std::vector<Expr>> results(ways.size());
    for (size_t i = 0; i < run.size(); ++i) {
      Coords at = first;
      if (i > 0) at.back() = at.back() + i;
      const auto given = [&](const Coords&) { return run[i]; };
      const Scalar given_type = run[i].is_literal() ? type : run[i].type().scalar;
      memo->runs.clear();
      memo->arriving[value] =
          Source::computed(builder, given_type, {}, given).as(type).load_codes({}, 1)[0];
      for (size_t way = 0; way < ways.size(); ++way)
        results[way].push_back(ways[way].first.at(with_axes_of(ways[way].first, at)));
    }
    for (size_t way = 0; way < ways.size(); ++way)
      ways[way].second.store(with_axes_of(ways[way].first, first), results[way]);
  };
  return {builder_, extents(value), store};
}

void Composer::write(const std::vector<std::string>& values) {
  std::vector<std::pair<Source, Sink>> ways;
  for (const std::string& value : values)
    ways.emplace_back(unrounded(of(value)), memory_.sink(builder_, value));
  copy(ways.back().first,
       Sink(builder_, extents(values.back()), [&](const Coords& at, std::span<const Expr> last) {
         std::vector<std::vector<Expr>> runs;
         for (size_t way = 0; way + 1 < ways.size(); ++way)
           runs.push_back(ways[way].first.load(at, uint32_t(last.size())));
         runs.emplace_back(last.begin(), last.end());
         for (size_t way = 0; way < ways.size(); ++way) ways[way].second.store(at, runs[way]);
       }));
}

}  // namespace heddle::detail::inline graph
