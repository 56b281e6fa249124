// A layer of gated experts: one sort of the pairs, two products, and each token's weighted sum.
#include "expert_linear/routing.hpp"
#include "heddle/ops/schedules.hpp"
#include "loops/matmul_loops.hpp"

namespace heddle::ops::mixture {

using namespace expert_linear;

std::vector<TensorType> infer_experts(const OpCall& call, Constraints& needs) {
  for (const auto& [name, type] : call.inputs) {
    if (name != "ids") require_floats(call, name);
  }
  const TensorType& x = call.input("x");
  const TensorType& ids = call.input("ids");
  const Shape& gate = call.input("gate").shape;
  require(x.rank() == 2, call, "x", "[n,K]");
  const std::string slots = fmt::format("i32[{},k], to fit 'x'", to_string(x.dim(0)));
  require(is_index(ids.element.scalar()), call, "ids", slots);
  needs.require_shape("ids", {x.dim(0), {}}, slots);
  needs.require_shape("gate", {{}, {}, x.dim(1)},
                      fmt::format("[E,F,{}], to fit 'x'", to_string(x.dim(1))));
  const Named<Shape> shapes = {{"weights", ids.shape},
                               {"up", gate},
                               {"down", {gate[0], gate[2], gate[1]}},
                               {"gate_bias", {gate[0], gate[1]}},
                               {"up_bias", {gate[0], gate[1]}},
                               {"down_bias", {gate[0], gate[2]}}};
  for (const auto& [name, shape] : shapes) {
    if (call.has(name))
      needs.require_shape(
          name, {shape.begin(), shape.end()},
          fmt::format("{}, to fit '{}'", to_string(shape), name == "weights" ? "ids" : "gate"));
  }
  if (call.attributes.has("limit") && !(call.attributes.real("limit") > 0))
    reject("limit is {}, and must be positive", call.attributes.text("limit"));
  return {{x.element.scalar(), x.shape}};
}

// The second product's schedule follows the first's, with this before each name.
constexpr std::string_view kSecond = "out_";

Schedule both(Schedule first, const Schedule& second, bool grouped) {
  first.settings.emplace_back("grouped", grouped ? 1 : 0);
  first.settings.emplace_back(
      "out_kind", second.kind == "rows" ? 0 : 1 + uint32_t(TiledSchedule::from(second).kind));
  for (const auto& [name, value] : second.settings)
    first.settings.emplace_back(std::string(kSecond) + name, value);
  return first;
}

Schedule second_of(const Schedule& schedule) {
  const uint32_t kind =
      setting(schedule, "out_kind", 0, 1 + uint32_t(TiledSchedule::Kind::warpgroup_fp8));
  Schedule second{
      kind == 0 ? "rows" : std::string(TiledSchedule{TiledSchedule::Kind(kind - 1)}.kind_name())};
  for (const auto& [name, value] : schedule.settings) {
    if (name.starts_with(kSecond)) second.settings.emplace_back(name.substr(kSecond.size()), value);
  }
  return second;
}

std::vector<Schedule> experts_schedules(const OpCall& call, const Target& target) {
  const bool grouped = should_group(call, call.input("ids").shape, call.input("gate").dim(0));
  const auto candidates = [&](const Element& x, const TensorType& weights, uint32_t count) {
    MatmulProblem problem = routed_problem(call, x, weights, grouped);
    problem.weights = count;
    problem.may_split = false;
    return matmul_schedules(problem, target);
  };
  const Element& x = call.input("x").element;
  const std::array<Element, 2> gated = {call.input("gate").element, call.input("up").element};
  const std::vector<Schedule> seconds = candidates(x.scalar(), call.input("down"), 1);
  std::vector<Schedule> all;
  for (const Schedule& first :
       candidates(x, {most_demanding(x, gated), call.input("gate").shape}, 2)) {
    const auto alike = std::ranges::find(seconds, first.kind, &Schedule::kind);
    // All of one kind must have the same settings.
    const bool takes_best = all.empty() || all[0].kind == first.kind || alike == seconds.end();
    all.push_back(both(first, takes_best ? seconds[0] : *alike, grouped));
  }
  return all;
}

Expr gated(const Attributes& attributes, Expr gate, Expr up) {
  if (attributes.has("limit")) {
    const double limit = attributes.real("limit");
    gate = select(gate > limit, limit, gate);
    up = select(up > limit, limit, select(up < -limit, -limit, up));
  }
  const std::string& activation = attributes.text("activation");
  if (activation != "swiglu_oai") return activate(activation, gate) * up;
  return gate * activate("sigmoid", gate * 1.702) * (up + 1);
}

class Experts {
 public:
  explicit Experts(const BuildContext& context)
      : context_(context),
        experts_(context.call.input("gate").dim(0)),
        second_(second_of(context.schedule)) {}

  std::vector<Program> programs() const {
    std::vector<Program> all;
    if (flag(context_.schedule, "grouped"))
      all.push_back(sort_pairs(context_, "nn.experts.sort", experts_,
                               {tile_rows(context_.schedule), tile_rows(second_)}));
    std::ranges::move(
        matmuls("nn.experts.up", std::bind_front(&Experts::up, this), context_.schedule),
        std::back_inserter(all));
    std::ranges::move(matmuls("nn.experts.down", std::bind_front(&Experts::down, this), second_),
                      std::back_inserter(all));
    all.push_back(sum());
    return all;
  }

 private:
  /// A row for each pair, of the values that these weights give.
  Scratch results_of(Builder& builder, const std::string& weights, Access access) const {
    Shape shape = context_.call.input("ids").shape;
    shape.push_back(context_.call.input(weights).dim(1));
    return {builder, "after_" + weights, access, context_.call.input("x").element.scalar(),
            extents_of(builder, shape)};
  }

  Products up(Builder& builder) const {
    const RoutedTiles tiles(context_, builder, experts_, tile_rows(context_.schedule));
    const Source x = context_.source(builder, "x");
    const Source gate = tiles.chosen(context_.source(builder, "gate"));
    const Source up = tiles.chosen(context_.source(builder, "up"));
    const Sink y = tiles.gathered(results_of(builder, "up", Access::write).sink());
    const auto gate_bias = tiles.biased("gate_bias");
    const auto finish = [this, gate_bias, up_bias = tiles.biased("up_bias")](Expr sums,
                                                                             const Coords& at) {
      return gated(context_.call.attributes, gate_bias(sums[0], at), up_bias(sums[1], at));
    };
    return {x, {{{gate, up}, tiles.or_zeros(y.map(finish), y)}}, true, {}, tiles.groups()};
  }

  Products down(Builder& builder) const {
    const RoutedTiles tiles(context_, builder, experts_, tile_rows(second_));
    const Source x = results_of(builder, "up", Access::read).source();
    const Source weights = tiles.chosen(context_.source(builder, "down"));
    const Sink y = tiles.gathered(results_of(builder, "down", Access::write).sink());
    return {x,
            {{{weights}, tiles.or_zeros(y.map(tiles.biased("down_bias")), y)}},
            true,
            {},
            tiles.groups()};
  }

  Program sum() const {
    Builder builder("nn.experts");
    const Source results = results_of(builder, "down", Access::read).source().as(f32);
    const Source weights = context_.source(builder, "weights").as(f32);
    const Source ids = context_.source(builder, "ids").as(i32);
    const Sink y = context_.sink(builder);
    const uint32_t run = y.extent(1).common_run(8);
    for_each_run(builder, y.shape(), run, [&](const Coords& at) {
      const Var total = builder.var(pack(std::vector(run, builder.constant(f32, 0))), "total");
      builder.loop(0, weights.extent(1).value, 1, [&](Expr slot) {
        const Expr exists =
            bitcast(u32, ids.at({at[0], slot})) < Extent::of(builder, experts_).value;
        const Expr weight = select(exists, weights.at({at[0], slot}), 0);
        total.set(fma(pack(results.load({at[0], slot, at[1]}, run)), weight, total.get()));
      });
      y.store(at, unpack(total.get()));
    });
    return builder.finish();
  }

  const BuildContext& context_;
  Dim experts_;
  Schedule second_;
};

void add_experts(Entries& ops) {
  ops.add({
      .id = "nn.experts",
      .summary = "For each token, the weighted sum of its experts' (activation(x gate^T) * (x "
                 "up^T)) down^T",
      .inputs = {{"x", "[n,K]"},
                 {"weights", "[n,k]", false, Reads::few_times},
                 {.name = "ids",
                  .help = "i32[n,k] or i64[n,k]; a bad one adds nothing",
                  .valid_indices = indices_into("ids", "gate")},
                 {"gate", "[E,F,K], in any format"},
                 {"up", "[E,F,K], in any format"},
                 {"down", "[E,K,F], in any format"},
                 {"gate_bias", "[E,F]", true},
                 {"up_bias", "[E,F]", true},
                 {"down_bias", "[E,K]", true}},
      .attributes = {{"activation",
                      "swiglu_oai is gpt-oss's gate * sigmoid(1.702 gate) * (up + 1)",
                      "silu",
                      {"relu", "gelu", "gelu_tanh", "silu", "swiglu_oai"}},
                     {"limit", "first keep gate below this, and up within it on both sides"}},
      .infer = infer_experts,
      .build = [](const BuildContext& context) { return Experts(context).programs(); },
      .schedules = experts_schedules,
      .traits = {.experts = {"gate", "up", "down"}},
  });
}

}  // namespace heddle::ops::mixture
