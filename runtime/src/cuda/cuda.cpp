#include "cuda/cuda.hpp"

#include <algorithm>

#include "cuda/memory.hpp"
#include "cuda/module.hpp"
#include "cuda/recording.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/cuda_stream.hpp"
#include "heddle/runtime/detail/simulator.hpp"

namespace heddle::detail::inline runtime {
namespace {

class CudaCompletion final : public Completion {
 public:
  CudaCompletion(const std::shared_ptr<CudaContext>& context,
                 std::shared_ptr<const CudaRecording> timed)
      : context_(context),
        timed_(std::move(timed)),
        end_(make_event(context, CU_EVENT_DISABLE_TIMING)) {}

  /// From now on it stands for the work that the stream has been given.
  void mark() {
    context_->api.check(context_->api.cuEventRecord(end_.handle, context_->stream), "submit work");
  }

  void wait() override {
    const CudaContext::Current current(*context_);
    context_->api.check(context_->api.cuEventSynchronize(end_.handle), "finish the submitted work");
    context_->collect();
  }

  std::vector<double> launch_ms() override {
    return timed_ ? timed_->launch_ms() : std::vector<double>();
  }

 private:
  std::shared_ptr<CudaContext> context_;
  std::shared_ptr<const CudaRecording> timed_;
  CudaEvent end_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::shared_ptr<CudaContext> opened)
      : context(std::move(opened)), compiler_(nvrtc_for(*context->card)), staging_(context) {
    target = context->card->target;
    validated = context->api.is_simulator();
  }
  ~CudaBackend() override { context->close(); }

  std::shared_ptr<Allocation> allocate(uint64_t bytes) override {
    return std::make_shared<CudaAllocation>(context, bytes);
  }

  void write(const std::shared_ptr<Allocation>& to, uint64_t offset,
             std::span<const std::byte> bytes) override {
    staging_.write(to->start + offset, bytes);
  }

  void read(const std::shared_ptr<Allocation>& from, uint64_t offset,
            std::span<std::byte> bytes) override {
    staging_.read(from->start + offset, bytes);
  }

  std::shared_ptr<CompiledKernel> compile(const Program&, const LegalProgram& legal,
                                          const DiskCache& cache, const Dump& dump) override {
    return std::make_shared<CudaKernel>(context, compiler_, legal, cache, dump, *ledger);
  }

  std::shared_ptr<Recorded> record(Launches launches, Timing timing) override {
    return std::make_shared<CudaRecording>(context, launches, timing);
  }

  std::shared_ptr<Completion> submit(const std::shared_ptr<Recorded>& recorded) override {
    const auto recording = std::static_pointer_cast<CudaRecording>(recorded);
    const CudaContext::Current current(*context);
    context->begin_work("submit work");
    const std::scoped_lock lock(submitting_);
    const std::shared_ptr<CudaCompletion> completion =
        recording->is_timed() ? std::make_shared<CudaCompletion>(context, recording) : untimed();
    recording->enqueue();
    completion->mark();
    return completion;
  }

  std::optional<uint64_t> free_bytes() override {
    const CudaContext::Current current(*context);
    size_t free = 0;
    size_t total = 0;
    context->api.check(context->api.cuMemGetInfo_v2(&free, &total), "ask for the free memory");
    return free;
  }

  std::shared_ptr<CudaContext> context;

 private:
  std::shared_ptr<CudaCompletion> untimed() {
    const auto unused = std::ranges::find(kept_, 1, &std::shared_ptr<CudaCompletion>::use_count);
    if (unused != kept_.end()) return *unused;
    auto completion = std::make_shared<CudaCompletion>(context, nullptr);
    if (kept_.size() < kSpareCompletions) kept_.push_back(completion);
    return completion;
  }

  FittingNvrtc compiler_;
  Staging staging_;
  std::vector<std::shared_ptr<CudaCompletion>> kept_;
  std::mutex submitting_;  ///< Keeps one submit's launches together.
};

DeviceInfo describe(const CudaDriver& driver, size_t index) {
  const Card& card = *driver.cards[index];
  DeviceInfo info{
      driver.api.is_simulator() ? "cuda-sim:" + card.target.name : fmt::format("cuda:{}", index),
      fmt::format("{}, compute capability {}.{}, CUDA {}", card.name, card.capability / 10,
                  card.capability % 10, cuda_version_text(card.driver_version)),
      why_no_kernels(card)};
  info.memory_bytes = card.memory_bytes;
  if (!driver.api.is_simulator()) {
    info.kind = card.is_integrated ? DeviceInfo::Kind::integrated : DeviceInfo::Kind::discrete;
    info.pci_address = card.pci_address;
  }
  // The description keys tuning, and which schedule is best depends on the compiler too.
  if (info.problem.empty()) info.description += ", NVRTC " + nvrtc_for(card).release;
  return info;
}

size_t simulated_card(const Target* target) {
  const std::string_view name = target == nullptr ? std::string_view("sm_80") : target->name;
  const CudaDriver& driver = simulated_driver();
  for (size_t index = 0; index < driver.cards.size(); ++index) {
    if (driver.cards[index]->target.name == name) return index;
  }
  fail(ErrorKind::device, "the CUDA simulator has no card for {}", name);
}

}  // namespace

Device open_card(const CudaDriver& driver, size_t index, const DeviceOptions& options,
                 const CudaHandles* adopted) {
  const DeviceInfo info = describe(driver, index);
  if (!info.problem.empty())
    fail(ErrorKind::device, "{} ({}) cannot be used: {}", info.id, info.description, info.problem);
  auto backend = std::make_unique<CudaBackend>(
      std::make_shared<CudaContext>(driver.api, driver.cards[index], adopted));
  backend->info = info;
  return Internals::device(std::move(backend), options);
}

std::vector<DeviceInfo> list_cuda_devices() {
  const CudaDriver& driver = nvidia_driver();
  std::vector<DeviceInfo> infos;
  for (size_t index = 0; index < driver.cards.size(); ++index)
    infos.push_back(describe(driver, index));
  return infos;
}

std::vector<DeviceInfo> list_cuda_simulator() try {
  return {describe(simulated_driver(), simulated_card(nullptr))};
} catch (const Error&) {
  return {};
}

Device open_cuda(std::optional<int64_t> index, const DeviceOptions& options) {
  const CudaDriver& driver = nvidia_driver();
  const size_t count = driver.cards.size();
  if (!index)
    return first_that_opens(count, [&](size_t i) { return open_card(driver, i, options); });
  if (*index < 0 || size_t(*index) >= count)
    fail(ErrorKind::device, "there is no cuda:{}: the driver lists {} devices", *index, count);
  return open_card(driver, size_t(*index), options);
}

Device open_cuda_simulator(const Target* target, const DeviceOptions& options) {
  if (target != nullptr && target->api != Api::cuda)
    reject("cuda-sim runs the sm_ targets, not {0}. reference:{0} runs that", target->name);
  return open_card(simulated_driver(), simulated_card(target), options);
}

bool is_cuda(const Device& device) {
  return dynamic_cast<const CudaBackend*>(&Internals::of(device)) != nullptr;
}

const std::shared_ptr<CudaContext>& shared_cuda_context(const Device& device) {
  if (!is_cuda(device)) reject("{} is not a CUDA device", device.info().id);
  return static_cast<const CudaBackend&>(Internals::of(device)).context;
}

CudaContext& cuda_context(const Device& device) { return *shared_cuda_context(device); }

Device open_beside(const Device& device) {
  auto backend = std::make_unique<CudaBackend>(cuda_context(device).with_new_stream());
  backend->info = device.info();
  return Internals::device(
      std::move(backend),
      {.cache_dir = disk_cache_of(device).folder(), .tuning_file = "", .dump_dir = ""});
}

void with_cuda_stream(const Device& device, const std::function<void(CUstream)>& use) {
  const CudaContext& context = cuda_context(device);
  const CudaContext::Current current(context);
  use(context.stream);
}

void enqueue_cuda_copy(const Device& device, const Buffer& from, const Buffer& to) {
  const CudaApi& api = cuda_context(device).api;
  const CUdeviceptr destination = cuda_address(to.view(0, from.size()));
  with_cuda_stream(device, [&](CUstream stream) {
    api.check(api.cuMemcpyDtoDAsync_v2(destination, cuda_address(from), from.size(), stream),
              "copy on the device");
  });
}

HeddleSimCounters take_simulator_counts(const Device& device) {
  const CudaContext& context = cuda_context(device);
  const CudaApi& api = context.api;
  if (!api.is_simulator()) reject("{} is not the CUDA simulator", device.info().id);
  const CudaContext::Current current(context);
  api.check(api.cuStreamSynchronize(context.stream), "finish the submitted work");
  HeddleSimCounters counts;
  api.check(api.simulator_counters(context.stream, &counts), "read the simulator's counts");
  return counts;
}

}  // namespace heddle::detail::inline runtime
