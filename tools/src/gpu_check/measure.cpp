#include "measure.hpp"

#include <fmt/format.h>

#include "heddle/ops/ops.hpp"
#include "heddle/runtime/detail/cuda_stream.hpp"
#include "rivals.hpp"

namespace heddle::tools {
namespace {

/// Four times the largest cache of any card.
uint64_t uncached_bytes(const Bench& bench) { return bench.reduced ? 64 << 10 : 512 << 20; }

/// A device with too little room or too few features for a row has not failed.
void record_problem(Json& result, const std::function<void()>& work) try {
  work();
} catch (const Error& error) {
  result["problem"] = error.what();
  result["failed"] =
      error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::out_of_memory;
}

struct OutOfTime {};

void conform_op(const Bench& bench, const OpEntry& op, uint32_t jobs, Json& result) {
  Progress progress;
  size_t left = 0;
  const auto add = [&](const char* count, size_t more) {
    result[count] = result[count].get<size_t>() + more;
  };
  const auto on_result = [&](const CaseResult& run, size_t done, size_t total) {
    using enum CaseResult::Status;
    add(run.status == passed ? "passed" : run.status == failed ? "failures" : "skipped", 1);
    if (run.status != passed) {
      result["problems"].push_back(fmt::format("{} {} '{}': {}\n  {}",
                                               run.status == failed ? "FAILED" : "skipped", run.op,
                                               run.name, run.message, run.command));
    }
    progress.show(fmt::format("{}/{} {} on {}", done, total, run.op, run.device));
    left = total - done;
    if (left > 0 && Clock::now() > bench.deadline) throw OutOfTime();
  };
  try {
    run_conformance(builtin_ops(), {bench.device},
                    {.ops = op.id,
                     .sample = bench.reduced ? 0.0 : 1.0,
                     .threads = jobs,
                     .on_result = on_result});
  } catch (const OutOfTime&) {
    add("out_of_time", left);
  }
}

Json to_json(const Times& times) {
  return {{"ms", times.median}, {"fastest_ms", times.fastest}, {"slowest_ms", times.slowest}};
}

/// Weights are repacked first, as an engine does when it loads them.
Contender heddle_contender(const Device& device, const Workload& workload, Json& result) {
  const Row& row = workload.row();
  std::vector<Named<Tensor>> turns = workload.turns();
  Named<TensorType> types;
  for (const RowOperand& operand : row.operands) {
    for (Named<Tensor>& turn : turns) {
      if (operand.is_weight) turn.at(operand.name) = repack(device, turn.at(operand.name));
    }
    types.emplace(operand.name, turns[0].at(operand.name).type());
  }
  const CompiledOp compiled(device, workload.op(), workload.op().resolve(types, row.attributes));
  Commands round;
  for (const Named<Tensor>& turn : turns) {
    const BoundOp bound = compiled.bind(turn, {workload.output()});
    result["schedule"] = to_string(bound.schedule);
    round.append(bound.commands);
  }
  return {[device, recording = device.record(round)] { device.submit(recording); },
          workload.turns().size()};
}

void check_and_time(const Bench& bench, const Row& row, Json& result) {
  const Device& device = bench.device;
  const bool has_rivals = detail::is_cuda(device) && !device.is_validated();
  const Workload workload(device, row, uncached_bytes(bench));
  std::optional<Workload> dense;
  std::vector<Contender> contenders = {heddle_contender(device, workload, result)};
  workload.check(contenders[0].enqueue);

  Json rivals = Json::array();
  if (has_rivals && row.is_product) {
    const Row plain = for_cublas(row);
    rivals.push_back({{"name", "cuBLAS " + to_string(plain.operands[1].type.element)}});
    record_problem(rivals[0], [&] {
      Contender cublas =
          cublas_contender(device, dense.emplace(device, plain, uncached_bytes(bench)));
      dense->check(cublas.enqueue);
      contenders.push_back(std::move(cublas));
    });
  }
  const std::vector<Times> times = race(device, contenders, bench.deadline);
  // The timed calls may have gone another way than the first: CUDA replays them as a graph.
  workload.check(contenders[0].enqueue);
  if (times.size() > 1) rivals[0].update(to_json(times[1]));
  if (has_rivals && row.attention) {
    rivals.push_back({{"name", "PyTorch"}});
    record_problem(rivals[0],
                   [&] { rivals = time_pytorch(device, *row.attention, bench.deadline); });
  }
  result.update(to_json(times[0]));
  result.update({{"operations", row.operations},
                 {"bytes", workload.bytes()},
                 {"weight_copies", workload.turns().size()},
                 {"rivals", rivals}});
}

}  // namespace

Json measure_conformance(const Bench& bench, const std::vector<OpEntry>& ops, uint32_t jobs) {
  Json result = {{"passed", 0},
                 {"failures", 0},
                 {"skipped", 0},
                 {"out_of_time", 0},
                 {"problems", Json::array()}};
  const auto weight_of = [](const OpEntry& op) { return double(op.cases().size()); };
  double weight_left = 0;
  for (const OpEntry& op : ops) weight_left += weight_of(op);
  for (const OpEntry& op : ops) {
    Bench share = bench;
    share.deadline = seconds_from_now(seconds_until(bench.deadline) * weight_of(op) / weight_left);
    weight_left -= weight_of(op);
    conform_op(share, op, jobs, result);
  }
  result["failed"] = result["failures"] != 0;
  return result;
}

Json measure_copy(const Bench& bench) {
  Json result = Json::object();
  record_problem(result, [&] {
    result["bytes_per_second"] =
        copy_bandwidth(bench.device, uncached_bytes(bench), bench.deadline);
  });
  return result;
}

Json measure_row(const Bench& bench, const Row& row) {
  Json result = {{"name", row.name}};
  if (Clock::now() > bench.deadline) {
    result["problem"] = "the time was used up";
  } else {
    record_problem(result, [&] { check_and_time(bench, row, result); });
  }
  return result;
}

}  // namespace heddle::tools
