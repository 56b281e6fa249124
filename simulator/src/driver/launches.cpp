// Launches, alone and in graphs.
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "driver/state.hpp"

namespace heddle::detail::inline runtime {

using namespace sim;

namespace {

void check_extent(const Kernel& kernel, const char* what, const Extent& extent,
                  const Extent& limit) {
  for (size_t axis = 0; axis < extent.size(); ++axis)
    require(extent[axis] >= 1 && extent[axis] <= limit[axis],
            "kernel {}: a {} of ({}) is empty, or past the limit of ({})", kernel.name, what,
            fmt::join(extent, ", "), fmt::join(limit, ", "));
}

void check_limits(const LoadedKernel& loaded, const Launch& launch) {
  const Kernel& kernel = loaded.kernel;
  check_extent(kernel, "grid", launch.grid, kMaxGrid);
  check_extent(kernel, "block", launch.block, kMaxBlock);
  const auto product = [](const auto& sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), uint64_t{1}, std::multiplies());
  };
  const uint64_t most = kernel.max_threads.empty()
                            ? kMaxThreads
                            : std::min<uint64_t>(product(kernel.max_threads), kMaxThreads);
  require(product(launch.block) <= most,
          "kernel {}: {} threads in a block are past its limit of {}", kernel.name,
          product(launch.block), most);
  std::vector<uint64_t> required = kernel.required_threads;
  required.resize(3, 1);
  require(kernel.required_threads.empty() || std::ranges::equal(required, launch.block),
          "kernel {} requires a block of ({})", kernel.name, fmt::join(required, ", "));
  require(launch.dynamic_shared_bytes <= loaded.max_dynamic_shared_bytes,
          "kernel {}: {} bytes of dynamic shared memory are past its limit of {}", kernel.name,
          launch.dynamic_shared_bytes, loaded.max_dynamic_shared_bytes);
}

/// Checks a launch against the device's limits and the kernel's, and copies its arguments.
KernelCall prepare(Context& context, const CUDA_KERNEL_NODE_PARAMS& given) {
  const LoadedKernel& loaded = context.functions.at(given.func);
  const Layout& layout = loaded.kernel.layout;
  Launch launch{{given.gridDimX, given.gridDimY, given.gridDimZ},
                {given.blockDimX, given.blockDimY, given.blockDimZ},
                given.sharedMemBytes,
                std::vector<uint8_t>(layout.parameter_bytes)};
  check_limits(loaded, launch);
  require(given.extra == nullptr, "arguments in one buffer are not modelled");
  for (size_t i = 0; i < layout.parameters.size(); ++i) {
    require(given.kernelParams != nullptr && given.kernelParams[i] != nullptr,
            "kernel {}: argument {} is missing", loaded.kernel.name, i);
    std::copy_n(static_cast<const uint8_t*>(given.kernelParams[i]), layout.parameters[i].bytes,
                launch.parameters.begin() + layout.parameters[i].offset);
  }
  return {given.func, std::move(launch)};
}

void run_call(Context& context, const KernelCall& call, CUstream stream) {
  run(context.functions.at(call.function).kernel, call.launch, context.memory,
      context.stream(stream).counters);
}

CUgraphNode add_node(Graph& graph, const CUgraphNode* dependencies, size_t count, GraphNode node) {
  require(count == 0 || dependencies != nullptr, "the dependencies are null");
  for (size_t i = 0; i < count; ++i) {
    // A dependency is most often the latest node.
    require(std::ranges::find(graph.rbegin(), graph.rend(), dependencies[i], &GraphNode::handle) !=
                graph.rend(),
            "dependency {} is not a node of this graph", i);
    require(std::ranges::count(node.dependencies, dependencies[i]) == 0,
            "dependency {} is given twice", i);
    node.dependencies.push_back(dependencies[i]);
  }
  node.handle = std::bit_cast<CUgraphNode>(new_handle());
  return graph.emplace_back(std::move(node)).handle;
}

/// Of the nodes that are ready, the one added last goes first, so that a missing dependency shows.
Graph in_running_order(const Graph& graph) {
  std::map<CUgraphNode, std::vector<size_t>> dependants;
  std::vector<size_t> unmet(graph.size());
  std::set<size_t> ready;
  for (size_t i = 0; i < graph.size(); ++i) {
    for (CUgraphNode earlier : graph[i].dependencies) dependants[earlier].push_back(i);
    unmet[i] = graph[i].dependencies.size();
    if (unmet[i] == 0) ready.insert(i);
  }
  Graph ordered;
  while (!ready.empty()) {
    ordered.push_back(graph[ready.extract(std::prev(ready.end())).value()]);
    for (const size_t later : dependants[ordered.back().handle])
      if (--unmet[later] == 0) ready.insert(later);
  }
  return ordered;
}

}  // namespace

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return with_context(__func__, [&](Context& context) {
    const CUDA_KERNEL_NODE_PARAMS given{function, grid_x,  grid_y,       grid_z,    block_x,
                                        block_y,  block_z, shared_bytes, arguments, extra};
    KernelCall call = prepare(context, given);
    std::optional<Capture>& capture = context.stream(stream).capture;
    if (!capture) return run_call(context, call, stream);
    if (!capture->is_valid)
      fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "a forbidden call was made during the capture");
    Graph& graph = capture->graph;
    CUgraphNode last = graph.empty() ? nullptr : graph.back().handle;
    add_node(graph, &last, graph.empty() ? 0 : 1, {.work = std::move(call)});
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return with_driver(__func__, [&](Driver& driver) {
    require(flags == 0, "the flags must be 0");
    pointee(graph) = driver.graphs.add({});
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return with_driver(__func__, [&](Driver& driver) { driver.graphs.remove(graph); });
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return with_driver(__func__, [&](Driver& driver) {
    pointee(node) = add_node(driver.graphs.at(graph), dependencies, count,
                             {.work = prepare(current_context(driver), pointee(launch))});
  });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* node, CUgraph graph,
                                   const CUgraphNode* dependencies, size_t count, CUevent event) {
  return with_driver(__func__, [&](Driver& driver) {
    current_context(driver).events.at(event);
    pointee(node) = add_node(driver.graphs.at(graph), dependencies, count, {.work = event});
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return with_driver(__func__, [&](Driver& driver) {
    current_context(driver);
    require(flags == 0, "flags are not modelled");
    pointee(executable) = driver.executables.add(in_running_order(driver.graphs.at(graph)));
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return with_driver(__func__, [&](Driver& driver) { driver.executables.remove(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return with_driver(__func__, [&](Driver& driver) {
    Context& context = current_context(driver);
    context.uncaptured_stream(stream);
    for (const GraphNode& node : driver.executables.at(executable)) {
      if (const auto* const call = std::get_if<KernelCall>(&node.work))
        run_call(context, *call, stream);
      else
        context.events.at(std::get<CUevent>(node.work)).recorded = std::chrono::steady_clock::now();
    }
  });
}

}  // namespace heddle::detail::inline runtime
