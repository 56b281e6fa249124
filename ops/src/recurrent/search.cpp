// Chooses the recurrence's schedule: of those that fit, the one of least estimated time.
#include "heddle/ir/profile.hpp"
#include "heddle/ops/schedules.hpp"
#include "loops/ranking.hpp"
#include "recurrent/recurrence.hpp"

namespace heddle::ops::recurrent {

/// Only the device knows the sequences' lengths, so they are taken to be equal.
class RecurrenceCounter {
 public:
  RecurrenceCounter(const OpCall& call, const Target& target)
      : sizes(call),
        target_(target),
        bytes_(size_of(call.input(sizes.is_delta ? "k" : "b").element.scalar())) {
    // The same choice for any batch keeps a row's bits the same.
    if (!call.attributes.flag("batch_invariant"))
      std::tie(sequences, tokens) = planned_sequences(call, sizes.rows);
  }

  KernelCounts of(const StepSchedule& schedule) const {
    const auto keys = double(divide_up(sizes.keys, schedule.lanes));
    const double products = keys * schedule.run * (sizes.is_delta ? 4 : 3);
    KernelCounts counts = whole(schedule.cols(), schedule.threads);
    counts.trips = tokens;
    counts.registers = uint32_t(40 + keys * (schedule.run + 2));
    counts.loaded_bytes = bytes_ * (2 * sizes.keys + schedule.cols());
    counts.multiply_adds = products;
    counts.instructions =
        40 + products + 2.5 * keys + 4.0 * schedule.run * std::bit_width(schedule.lanes);
    counts.dependent_instructions = counts.instructions;
    counts.shared_traffic = 2 * 32 * keys * bytes_;
    counts.tile_instructions = 100 + keys * schedule.run;
    return counts;
  }

  KernelCounts of(const ChunkSchedule& schedule, const TileSchedule& tiles) const {
    constexpr uint32_t kCols = ChunkSchedule::kTeamCols;
    const auto depth = uint32_t(divide_up(sizes.keys, 16) * 16);
    const bool splits = sizes.type == f32;
    const double operands =
        kChunk * (sizes.is_delta ? 3.0 * depth + 2 * kChunk : 2.0 * depth + kChunk);
    const Scalar held = bytes_ == 4 ? f32 : sizes.type;
    KernelCounts counts = whole(schedule.teams * kCols, tiles.threads());
    counts.trips = divide_up(tokens, kChunk);
    counts.registers = 80 + depth * (splits ? 5 : 4) / 4;
    counts.shared_bytes =
        2 * schedule.stages *
        (tiles.bytes_of(held, {kChunk, depth}) + tiles.bytes_of(sizes.type, {kChunk, kChunk}));
    if (target_.api == Api::vulkan)
      counts.shared_bytes += schedule.teams * scratch_bytes(target_.matrix_shapes[0]);
    counts.trips_ahead = std::max(schedule.stages - 1, 1U);
    counts.loaded_bytes =
        kChunk * (bytes_ * (2 * depth + schedule.teams * kCols) + 2 * kChunk * size_of(sizes.type));
    counts.matrix_flops = 2 * kCols * operands * (splits ? 6 : 1);
    counts.shared_traffic = operands * size_of(held);
    counts.instructions =
        300 + 2 * depth + counts.matrix_flops / 4096 + operands / 32 * (splits ? 6 : 0.2);
    counts.dependent_instructions = counts.instructions;
    counts.barriers = 2;
    counts.tile_instructions = 200 + 4 * depth;
    counts.other_kernels = 2;
    counts.other_bytes =
        double(sequences * sizes.heads.size * counts.trips) * 2 * counts.loaded_bytes;
    return counts;
  }

  RecurrenceSizes sizes;
  int64_t sequences = 16, tokens = 1;

 private:
  KernelCounts whole(uint32_t cols, uint32_t threads) const {
    const int64_t matrices = sequences * std::max<int64_t>(sizes.heads.size, 1);
    KernelCounts counts{
        .workgroups = matrices * divide_up(std::max<int64_t>(sizes.values.size, 1), cols),
        .invocations = threads,
        .subgroups = uint32_t(divide_up(threads, 32))};
    const auto values = double(sizes.values.size);
    counts.memory_bytes = counts.least_bytes =
        double(matrices) *
        (8 * sizes.keys * values + double(tokens) * bytes_ * 2 * (sizes.keys + values));
    return counts;
  }

  const Target& target_;
  double bytes_;  ///< Of a key's value.
};

void offer_steps(const RecurrenceCounter& counter, const Target& target, Ranking& ranking) {
  const CostModel model(target);
  const Profile profile = profile_of(target);
  for (const uint32_t run : {4, 2, 1}) {
    for (uint32_t lanes = 1; lanes <= 32 && counter.sizes.values.divisor() % run == 0; lanes *= 2) {
      const StepSchedule steps{std::max(profile.workgroup_size, lanes), lanes, run};
      // A lane's loads of the state should fill whole sectors with its neighbours'.
      const uint32_t together = counter.sizes.is_delta ? 32 / lanes * run : lanes * 4;
      KernelCounts counts = counter.of(steps);
      if (together < 8) counts.memory_bytes *= 2;
      if (counts.registers <= 168)
        ranking.offer("steps", model.seconds(counts), [&] { return steps.to_schedule(); });
    }
  }
}

void offer_chunks(const RecurrenceCounter& counter, const Target& target, Ranking& ranking) {
  const CostModel model(target);
  const int64_t heads = counter.sequences * std::max<int64_t>(counter.sizes.heads.size, 1);
  const auto splits =
      uint32_t(std::clamp<int64_t>(divide_up(16 * target.compute_units, heads), 1,
                                   std::min<int64_t>(divide_up(counter.tokens, kChunk), 4096)));
  for (const uint32_t teams : {4, 2, 1}) {
    for (uint32_t stages = target.async_copies ? 2 : 1; stages > 0; --stages) {
      const ChunkSchedule chunks{teams, stages, splits};
      const std::optional<TileSchedule> tiles = chunks.for_tiles(target);
      if (!tiles) return;
      KernelCounts counts = counter.of(chunks, *tiles);
      // A few more registers than there are cost less than a token at a time.
      if (counts.registers <= 256)
        ranking.offer("chunks", model.seconds(as_compiled(counts)),
                      [&] { return chunks.to_schedule(); });
    }
  }
}

std::vector<Schedule> recurrence_schedules(const OpCall& call, const Target& target) {
  const RecurrenceCounter counter(call, target);
  Ranking ranking;
  offer_steps(counter, target, ranking);
  if (!call.attributes.flag("batch_invariant")) offer_chunks(counter, target, ranking);
  std::vector<Schedule> all = ranking.best_of_each_kind();
  // Each lane owns a column, so all read the same keys: the cheap loads of a CPU.
  const uint32_t lanes = covering(divide_up(counter.sizes.keys, 128), 1, 4);
  all.insert(target.cpu_class ? all.begin() : all.end(),
             StepSchedule{covering(counter.sizes.values.size * lanes,
                                   profile_of(target).workgroup_size, 128),
                          lanes, 1}
                 .to_schedule());
  return all;
}

Workload recurrence_workload(const OpCall& call, const Target& target, const Schedule& schedule) {
  const RecurrenceCounter counter(call, target);
  if (schedule.kind == "steps")
    return CostModel(target).workload(
        as_compiled(counter.of(StepSchedule::from(schedule, counter.sizes))));
  const ChunkSchedule chunks = ChunkSchedule::from(schedule);
  return CostModel(target).workload(
      as_compiled(counter.of(chunks, chunks.for_tiles(target).value())));
}

}  // namespace heddle::ops::recurrent
