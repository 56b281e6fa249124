// A workgroup writes one token, with the pieces that `quant.quantize` is made of.
#include <algorithm>
#include <numeric>

#include "builtin.hpp"
#include "heddle/ir/profile.hpp"
#include "heddle/ops/schedules.hpp"
#include "quantize/kernels.hpp"
#include "quantize/scheme_rounding.hpp"

namespace heddle::ops::cache_write {

using namespace quantize;

bool spans_tokens(const Plane& plane) {
  return plane.single || std::any_of(plane.block.begin() + std::min<size_t>(plane.block.size(), 2),
                                     plane.block.end(), [](uint32_t size) { return size != 1; });
}

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& cache = call.input("cache");
  const TensorType& x = call.input("x");

  for (const char* operand : {"cache", "x"}) require_floats(call, operand);
  require(cache.rank() == 4, call, "cache", "[pages,page,G,D]");
  const std::vector<Plane> planes = planes_of(cache.element);
  if (std::ranges::any_of(planes, spans_tokens)) {
    reject(
        "'cache' is {}, whose blocks or scales would span tokens, and each token is written by "
        "itself. Use a format such as q8_0, q8s/row or e4m3/none/native",
        to_string(cache));
  }
  const Format* format = cache.element.format();
  require(planes.size() == 1 || format->scheme() == nullptr ||
              !(cache.dim(2).is_named() || cache.dim(3).is_named()),
          call, "cache", "[pages,page,G,D] with a constant G and D, in a scheme with scales");
  needs.require_shape(
      "x", {{}, cache.dim(2), cache.dim(3)},
      fmt::format("[n,{},{}] to fit 'cache'", to_string(cache.dim(2)), to_string(cache.dim(3))));
  require_vector(needs, "slots", i32, x.dim(0), "a slot for each row of 'x'");
  // A slot outside i32 is read as the last that i32 has.
  needs.require(call.input("slots").element == i32 || at_most(cache.dim(0) * cache.dim(1), kMaxDim),
                "cache", "of fewer than 2^31 slots, since 'slots' is i64");
  return {cache};
}

/// Sweeps the last two axes of a cache, or of one of its planes, at one slot.
Sweep within_token(Expr page, Expr place) {
  return [=](const Extents& shape, const std::function<void(Coords)>& body) {
    Builder& builder = page.builder();
    const std::span<const Extent> token = std::span(shape).last(2);
    builder.loop(builder.local_index(), product(builder, token).value, builder.workgroup().size(),
                 [&](Expr index) {
                   const Coords at = unflatten(index, token);
                   body({page, place, at[0], at[1]});
                 });
  };
}

/// Gives `use` each run of `x`, with the place where it starts.
void sweep_runs(const Source& x, uint32_t run, const Sweep& sweep, const Sink::Storer& use) {
  Extents runs = x.shape();
  runs.back() = {runs.back().value / run};
  sweep(runs, [&](Coords at) {
    at.back() = at.back() * run;
    use(at, x.load(at, run));
  });
}

/// Writes a token's scales and zeros. The planes that it gives have copies of those in workgroup
/// memory: a word of the cache's own may be shared with a token that is still being written.
std::vector<PlaneMemory> store_scales(const Format& format, const Source& x,
                                      const std::vector<PlaneMemory>& planes, const Sweep& sweep) {
  Builder& builder = x.builder();
  const Scheme& scheme = *format.scheme();
  const Plane layout = format.planes()[1];
  const Extents groups = blocks_of(builder, layout, x.shape());
  const auto one_a_group = [&](std::string_view name, Scalar type) {
    const auto count = uint32_t(std::max<int64_t>(groups[2].constant * groups[3].constant, 1));
    return PlaneMemory{builder.shared(name, type, count), {0, 0, groups[3].value, 1}};
  };
  const auto index = [](const PlaneMemory& plane, const Coords& group) {
    return plane.index(group, group.back());
  };
  const size_t sides = scheme.is_affine() ? 2 : 1;
  std::vector<PlaneMemory> reaches;
  std::vector<PlaneMemory> copies = {planes[0]};
  for (size_t side = 0; side < sides; ++side) {
    reaches.push_back(one_a_group("reach", u32));
    copies.push_back(one_a_group("copy", is_float(planes[side + 1].memory.type()) ? f32 : u32));
  }

  sweep(groups, [&](const Coords& group) {
    for (const PlaneMemory& reach : reaches) reach.memory.store(index(reach, group), 0);
  });
  builder.barrier();
  const uint32_t run = x.extent(-1).common_run(std::gcd(layout.block[0], 8U));
  sweep_runs(x, run, sweep, [&](const Coords& at, std::span<const Expr> values) {
    for (size_t side = 0; side < sides; ++side) {
      Expr most = builder.constant(u32, 0);
      for (const Expr& value : values) most = max(most, reach_of(bitcast(u32, value), side, sides));
      reaches[side].memory.atomic(Atomic::max, index_in(reaches[side], layout, at), most);
    }
  });
  builder.barrier();
  sweep(groups, [&](const Coords& group) {
    const auto reach = [&](size_t side) {
      return bitcast(f32, reaches[side].memory.load(index(reaches[side], group)));
    };
    const auto store = [&](size_t plane, Expr value) {
      for (const PlaneMemory& to : {planes[plane], copies[plane]})
        to.memory.store(index(to, group), cast(to.memory.type(), value));
    };
    const Expr scale =
        computed_scale(scheme, sides == 1 ? reach(0) : strict_add(reach(0), reach(1)));
    store(1, scale);
    if (sides == 2) store(2, code_of(scheme, reach(1), widen_scale(scheme.scale, scale), {}));
  });
  builder.barrier();
  return copies;
}

void store_token(const Element& element, const Source& x, const std::vector<PlaneMemory>& planes,
                 const Sweep& sweep) {
  const Format* format = element.format();
  if (format == nullptr) {
    sweep_runs(x, x.extent(-1).common_run(8), sweep,
               [to = Sink::stored(x.shape(), planes[0])](
                   const Coords& at, std::span<const Expr> values) { to.store(at, values); });
  } else if (format->scheme() == nullptr) {
    store_blocks(*format, x, planes, sweep);
  } else {
    store_codes(*format, x, planes.size() == 1 ? planes : store_scales(*format, x, planes, sweep),
                sweep);
  }
}

/// Whether a later row names the same slot. The whole workgroup gets the same answer.
Expr is_overwritten(const Source& slots, Expr row) {
  Builder& builder = slots.builder();
  const uint32_t threads = builder.workgroup().size();
  const Expr slot = slots.at({row});
  const Var found = builder.var(0, "found");
  builder.loop(row + 1 + builder.local_index(), slots.extent(0).value, threads,
               [&](Expr later) { found.set(found.get() | cast(u32, slots.at({later}) == slot)); });
  return reduce_max(found.get(), threads) != 0;
}

std::vector<Program> build(const BuildContext& context) {
  const TensorType& cache = context.call.input("cache");
  Builder builder("nn.cache_write", {profile_of(context.target).workgroup_size});
  const Source x = context.source(builder, "x").as(f32);
  const Source slots = context.source(builder, "slots").as(i32);
  const std::vector<PlaneMemory> planes = context.planes(builder, "cache", Access::read_write);
  const Extents shape = extents_of(builder, cache.shape);
  builder.grid(x.extent(0).value);

  const Expr row = builder.group_id(0).named("row");
  const Expr slot = slots.at({row}).named("slot");
  const Expr page = (bitcast(u32, slot) / shape[1].value).named("page");
  const Source token =
      x.view(shape, [row](const Coords& at) { return Coords{row, at[2], at[3]}; }, true);
  builder.if_(!is_overwritten(slots, row) && slot >= 0 && page < shape[0].value, [&] {
    store_token(cache.element, token, planes,
                within_token(page, bitcast(u32, slot) % shape[1].value));
  });
  return {builder.finish()};
}

void add_entries(Entries& ops) {
  ops.add({
      .id = "nn.cache_write",
      .summary = "Writes tokens to their slots in a paged cache, in place, quantising",
      .inputs = {{"cache", "[pages,page,G,D], in any format that keeps tokens apart"},
                 {"x", "[n,G,D]", false, Reads::few_times},
                 {.name = "slots",
                  .help =
                      "i32 or i64 [n], page * page size + place; one outside the cache is skipped",
                  .valid_indices = indices_into("slots", "cache", 2)}},
      .outputs = {"cache"},
      .infer = infer,
      .build = build,
  });
}

}  // namespace heddle::ops::cache_write
