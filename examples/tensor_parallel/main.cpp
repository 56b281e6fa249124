// A gated MLP whose quantised weights are split among MPI ranks, one device a rank:
//   mpirun -n 2 tensor_parallel [DEVICE...]
// Each rank computes some of the hidden units and their share of the output, and MPI adds those.
#include <mpi.h>

#include <iostream>
#include <numeric>

#include "heddle/graph/compiled_graph.hpp"
#include "heddle/ops/ops.hpp"
#include "heddle/tensor/split.hpp"
#include "mlp.hpp"

using namespace heddle;

namespace {

/// The hidden units are the rows of `gate` and `up` and the columns of `down`, so the cuts must
/// suit all three.
Mlp part_of(const Mlp& whole, int rank, int ranks) {
  const int64_t step =
      std::lcm(std::lcm(cut_step(whole.gate.type(), 0), cut_step(whole.up.type(), 0)),
               cut_step(whole.down.type(), 1));
  const std::vector<int64_t> cuts = balanced_cuts(whole.up.type().dim(0).size, step, ranks);
  return {shard(whole.gate, 0, cuts[rank], cuts[rank + 1]),
          shard(whole.up, 0, cuts[rank], cuts[rank + 1]),
          shard(whole.down, 1, cuts[rank], cuts[rank + 1])};
}

std::vector<float> forward(const Device& device, const Mlp& mlp, const HostTensor& input) {
  const Registry registry = builtin_ops();
  GraphBuilder builder(registry, "mlp");
  Constants constants(device);
  const auto weight = [&](const char* name, const HostTensor& tensor) {
    constants.add(name, tensor);
    return builder.input(name, tensor.type(), Graph::Kind::constant);
  };
  const auto x = builder.input("x", input.type());
  const auto hidden =
      builder.call("nn.gated_linear", {x, weight("gate", mlp.gate), weight("up", mlp.up)},
                   {{"activation", "silu"}});
  const auto y = builder.call("nn.linear", {hidden, weight("down", mlp.down)}, {}, "y");
  const CompiledGraph compiled(constants, registry, builder.finish({y}));
  const std::vector<double> values =
      compiled({{"x", Tensor::upload(device, input)}}).at("y").download(device).values();
  return {values.begin(), values.end()};
}

/// A machine's ranks take the devices in turn: those named, or all of the fastest kind.
Device open_own_device(std::vector<std::string> ids) {
  if (ids.empty()) {
    const std::string fastest = Device::open().info().id;
    const auto kind = [](const std::string& id) { return id.substr(0, id.find(':')); };
    for (const DeviceInfo& info : list_devices()) {
      if (info.problem.empty() && kind(info.id) == kind(fastest)) ids.push_back(info.id);
    }
  }
  MPI_Comm machine = MPI_COMM_NULL;
  int place = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &place);
  MPI_Comm_free(&machine);
  return Device::open(ids.at(place % ids.size()));
}

bool run(const std::vector<std::string>& device_ids) {
  int rank = 0;
  int ranks = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const Device device = open_own_device(device_ids);

  // A seed gives every rank the same tensors, as reading one model file would.
  const Mlp whole{HostTensor::random(parse_type("q4_0[1280,64]"), 1),
                  HostTensor::random(parse_type("q4_0[1280,64]"), 2),
                  HostTensor::random(parse_type("q6_k[64,1280]"), 3)};
  const HostTensor x = HostTensor::random(parse_type("f32[3,64]"), 4);
  const Mlp own = part_of(whole, rank, ranks);
  std::cout << "rank " << rank << " on " << device.info().id << ": up " << to_string(own.up.type())
            << ", down " << to_string(own.down.type()) << '\n'
            << std::flush;

  std::vector<float> y = forward(device, own, x);
  MPI_Allreduce(MPI_IN_PLACE, y.data(), int(y.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  return rank != 0 || check_answer(whole, x, y, forward(device, whole, x));
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  bool passed = false;
  try {
    passed = run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    // The other ranks would wait for this one for ever.
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return passed ? 0 : 1;
}
