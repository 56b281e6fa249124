#include "graphs.hpp"

#ifdef HEDDLE_NO_DLPACK

TEST_CASE("DLPack") {
  heddle::testing::skip("HEDDLE_DLPACK is off: it needs dlpack.h 1.1 or later");
}

#else

#include <bit>

#include "heddle/graph/compiled_op.hpp"
#include "heddle/graph/dlpack.hpp"
#include "heddle/runtime/cuda.hpp"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Values = std::vector<double>;
using Sizes = std::vector<int64_t>;
using Exported = std::unique_ptr<DLManagedTensorVersioned, void (*)(DLManagedTensorVersioned*)>;

constexpr DLDevice kSimulatedCard = {kDLCUDA, 1};

/// Another library's f32 tensor, which counts the calls of its deleter.
struct Produced {
  Produced(const void* data, DLDevice device, Sizes sizes, Sizes steps = {}, uint64_t offset = 0)
      : shape(std::move(sizes)), strides(std::move(steps)) {
    managed = {.version = {1, 0},
               .manager_ctx = this,
               .deleter = [](auto* self) { ++static_cast<Produced*>(self->manager_ctx)->deleted; },
               .dl_tensor = {const_cast<void*>(data),
                             device,
                             int32_t(shape.size()),
                             {kDLFloat, 32, 1},
                             shape.data(),
                             strides.empty() ? nullptr : strides.data(),
                             offset}};
  }
  Produced(const Produced&) = delete;
  Produced& operator=(const Produced&) = delete;

  Sizes shape, strides;
  DLManagedTensorVersioned managed;
  int deleted = 0;
};

Exported owned(DLManagedTensorVersioned* managed) { return {managed, managed->deleter}; }

HostTensor counting(const std::string& type) {
  return data::by_index([](int64_t i) { return double(i); })(parse_type(type), 0);
}

const void* address_of(const Tensor& tensor, size_t plane = 0) {
  return std::bit_cast<const void*>(cuda_address(tensor.planes()[plane].buffer));
}

}  // namespace

TEST_CASE("a CUDA tensor comes in with its strides and offset, and goes when its users have") {
  const std::optional<Device> device = try_open("cuda-sim");
  if (!device) return;
  const Tensor memory = Tensor::upload(*device, counting("f32[16]"));
  Produced produced(address_of(memory), kSimulatedCard, {2, 1, 3}, {5, -9, 1}, 4);
  const OpEntry& add = ops().find("math.add");
  std::optional<BoundOp> bound;
  {
    const Tensor x = from_dlpack(*device, &produced.managed);
    CHECK(x.download(*device).values() == Values{1, 2, 3, 6, 7, 8});
    bound = CompiledOp(*device, add, add.resolve({{"a", x.type()}, {"b", x.type()}}, {}))
                .bind({{"a", x}, {"b", x}});
  }
  device->write(memory.planes()[0].buffer.view(4, 4), counting("f32[1]").planes()[0].span());
  device->submit(bound->commands);
  CHECK(bound->outputs[0].download(*device).values() == Values{0, 4, 6, 12, 14, 16});
  CHECK(produced.deleted == 0);
  bound.reset();
  CHECK(produced.deleted == 1);

  CHECK(from_dlpack(*device, produced.managed.dl_tensor).download(*device).values()[5] == 8);
  CHECK(produced.deleted == 1);
  Produced empty(nullptr, kSimulatedCard, {0, 3});
  CHECK(from_dlpack(*device, &empty.managed).type() == parse_type("f32[0,3]"));
  CHECK(empty.deleted == 1);
  Produced scalar(address_of(memory), {kDLCUDAManaged, 0}, {}, {}, 12);
  scalar.managed.deleter = nullptr;
  CHECK(from_dlpack(*device, &scalar.managed).download(*device).values() == Values{3});
}

TEST_CASE("a CUDA tensor goes out as a view that keeps its memory") {
  const std::optional<Device> device = try_open("cuda-sim");
  if (!device) return;
  std::optional<Tensor> whole = Tensor::upload(*device, counting("f16[4,6]"));
  const auto* const start = static_cast<const std::byte*>(address_of(*whole));
  Exported exported = owned(to_dlpack(whole->slice(0, 1, 3).slice(1, 2, 5)));
  whole.reset();
  const DLTensor& tensor = exported->dl_tensor;
  CHECK(exported->version.major == 1);
  CHECK(exported->flags == 0);
  CHECK(static_cast<const void*>(start + 16) == tensor.data);
  CHECK(Sizes{tensor.device.device_type, tensor.device.device_id} == Sizes{2, 1});
  CHECK(Sizes{tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes} == Sizes{2, 16, 1});
  CHECK(Sizes(tensor.shape, tensor.shape + tensor.ndim) == Sizes{2, 3});
  CHECK(Sizes(tensor.strides, tensor.strides + tensor.ndim) == Sizes{6, 1});
  CHECK(from_dlpack(*device, exported.release()).download(*device).values() ==
        Values{8, 9, 10, 14, 15, 16});
  CHECK(device->stats().allocated_bytes == 0);
  check_error([] { owned(to_dlpack(Tensor::allocate(Device::open("reference"), {f32, {1}}))); },
              {"not on a CUDA device"});
}

TEST_CASE("a read-only tensor is never written, and goes out as one") {
  const std::optional<Device> device = try_open("cuda-sim");
  if (!device) return;
  const Tensor memory = Tensor::upload(*device, counting("f32[4]"));
  const Tensor other = Tensor::upload(*device, counting("f32[4]"));
  Produced produced(address_of(memory), kSimulatedCard, {4});
  produced.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor fixed = from_dlpack(*device, &produced.managed);
  const OpEntry& relu = ops().find("math.relu");
  const CompiledOp op(*device, relu, relu.resolve({{"x", fixed.type()}}, {}));
  CHECK(op.bind({{"x", fixed}}, {other}).commands.size() == 1);
  check_error([&] { op.bind({{"x", other}}, {fixed}); }, {"'y' is read-only"});
  CHECK(owned(to_dlpack(fixed.slice(0, 1, 2)))->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
}

TEST_CASE("a host tensor comes in and goes out with no copy") {
  const std::vector<float> floats = {9, 1, 2, 3, 4};
  Produced produced(floats.data(), {kDLCPU, 0}, {2, 2}, {2, 1}, 4);
  std::optional<HostTensor> host = from_dlpack(&produced.managed);
  CHECK(host->values() == Values{1, 2, 3, 4});
  Exported exported = owned(to_dlpack(*host));
  host.reset();
  CHECK(exported->dl_tensor.data == &floats[1]);
  CHECK(exported->dl_tensor.device.device_type == kDLCPU);
  CHECK(exported->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  CHECK(produced.deleted == 0);
  exported.reset();
  CHECK(produced.deleted == 1);

  produced.strides[0] = 3;
  check_error([&] { from_dlpack(produced.managed.dl_tensor); }, {"is strided"});
  produced.managed.dl_tensor.device = kSimulatedCard;
  check_error([&] { from_dlpack(&produced.managed); }, {"CUDA device 1", "must be on the host"});
  CHECK(produced.deleted == 2);
}

TEST_CASE("each element has the code and the bits that dlpack.h gives it") {
  const Named<Sizes> codes = {{"f32", {2, 32}},
                              {"f16", {2, 16}},
                              {"bf16", {4, 16}},
                              {"i32", {0, 32}},
                              {"u32", {1, 32}},
                              {"i8", {0, 8}},
                              {"u8", {1, 8}},
                              {"bool", {6, 8}},
                              {"e4m3/none/native", {10, 8}},
                              {"e5m2/none/native", {12, 8}}};
  for (const auto& [element, code] : codes) {
    INFO(element);
    const Exported exported = owned(to_dlpack(counting(element + "[2]")));
    CHECK(Sizes{exported->dl_tensor.dtype.code, exported->dl_tensor.dtype.bits} == code);
    const HostTensor back = from_dlpack(exported->dl_tensor);
    CHECK(back.type() == parse_type(element + "[2]"));
    CHECK(back.values() == Values{0, 1});
  }
}

TEST_CASE("a quantised tensor goes plane by plane") {
  const std::optional<Device> device = try_open("cuda-sim");
  if (!device) return;
  for (const std::string format :
       {"q4_0", "q6_k", "mlc_q3", "q4a/b32/f16", "e2m1/b32/ue8m0/packed:0"}) {
    INFO(format);
    const HostTensor host = HostTensor::random(parse_type(format + "[2,256]"), 1);
    const Tensor tensor = Tensor::upload(*device, host);
    const size_t count = host.planes().size();
    std::vector<Tensor> parts;
    std::vector<Bytes> planes;
    for (size_t plane = 0; plane < count; ++plane) {
      parts.push_back(from_dlpack(*device, to_dlpack(tensor, plane)));
      planes.push_back(from_dlpack(to_dlpack(host, plane)).planes()[0]);
      CHECK(address_of(parts.back()) == address_of(tensor, plane));
    }
    CHECK(Tensor::assemble(host.type(), parts).download(*device).values() == host.values());
    CHECK(HostTensor(host.type(), planes).values() == host.values());
    check_error([&] { owned(to_dlpack(tensor)); }, {"no type for", "export each of its"});
    check_error([&] { owned(to_dlpack(host, count)); }, {"so no plane"});
  }
}

TEST_CASE("a DLPack tensor that heddle cannot take is refused, and deleted once") {
  const std::optional<Device> device = try_open("cuda-sim");
  if (!device) return;
  const Tensor memory = Tensor::upload(*device, counting("f32[16]"));
  const auto refused = [&](const std::string& part, const std::function<void(DLTensor&)>& edit) {
    Produced produced(address_of(memory), kSimulatedCard, {2, 3}, {3, 1});
    edit(produced.managed.dl_tensor);
    check_error([&] { from_dlpack(*device, &produced.managed); }, {part});
    CHECK(produced.deleted == 1);
  };
  refused("on the host, and must be on CUDA device 1", [](DLTensor& t) { t.device = {kDLCPU, 0}; });
  refused("on CUDA device 0", [](DLTensor& t) { t.device.device_id = 0; });
  refused("DLPack's type 10", [](DLTensor& t) { t.device.device_type = kDLROCM; });
  refused("4 lanes", [](DLTensor& t) { t.dtype.lanes = 4; });
  refused("code 2 and 64 bits", [](DLTensor& t) { t.dtype.bits = 64; });
  refused("no shape", [](DLTensor& t) { t.shape = nullptr; });
  refused("-1 axes", [](DLTensor& t) { t.ndim = -1; });
  refused("an axis of -2", [](DLTensor& t) { t.shape[0] = -2; });
  refused("stride of -3", [](DLTensor& t) { t.strides[0] = -3; });
  refused("past any memory", [](DLTensor& t) { t.strides[0] = INT64_MAX; });
  refused("a stride of 1, not 2", [](DLTensor& t) { t.strides[1] = 2; });
  refused("no data", [](DLTensor& t) { t.data = nullptr; });
  refused("multiple of 4 bytes", [](DLTensor& t) { t.byte_offset = 2; });
  refused("the last address", [](DLTensor& t) { t.byte_offset = UINT64_MAX; });

  Produced produced(address_of(memory), kSimulatedCard, {2});
  check_error([&] { from_dlpack(Device::open("reference"), &produced.managed); },
              {"not to reference"});
  produced.managed.version = {2, 0};
  check_error([&] { from_dlpack(*device, &produced.managed); }, {"version 2.0"});
  CHECK(produced.deleted == 2);
  check_error([&] { from_dlpack(*device, nullptr); }, {"is null"});
}

#endif
