// Operands past 4 GiB, and past a descriptor's range. Only the rows that are read are written, and
// the devices here pay only for the pages that are touched.
#include <algorithm>

#include "heddle/codegen/codegen.hpp"
#include "heddle/conformance/conformance.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

namespace heddle {
namespace large_operands {

constexpr int64_t k4GiB = int64_t{1} << 32;

const OpEntry& op_of(std::string_view id) {
  static const Registry registry = builtin_ops();
  return registry.find(id);
}

HostTensor random(const std::string& type) { return HostTensor::random(parse_type(type), 7); }
HostTensor numbers(const std::string& type, const std::vector<double>& values) {
  return HostTensor::from_values(parse_type(type), values);
}

template <class Tensors>
Named<TensorType> types_of(const Tensors& tensors) {
  Named<TensorType> types;
  for (const auto& [name, tensor] : tensors) types.emplace(name, tensor.type());
  return types;
}

void write(const Device& device, const Tensor& to, const HostTensor& values) {
  for (size_t i = 0; i < to.planes().size(); ++i) {
    const auto& [buffer, view] = to.planes()[i];
    const Bytes& bytes = values.planes()[i];
    const uint64_t size = size_of(view.type);
    const int64_t row = view.shape.empty() ? 1 : view.shape.back();
    for (int64_t at = 0; at < view.count(); at += row) {
      device.write(buffer.view(view.place_of(at) * size, row * size),
                   bytes.slice(at * size, row * size).span());
    }
  }
}

HostTensor read(const Device& device, const Tensor& from) {
  std::vector<Bytes> planes;
  for (const auto& [buffer, view] : from.planes()) {
    const uint64_t size = size_of(view.type);
    const int64_t row = view.shape.empty() ? 1 : view.shape.back();
    std::vector<std::byte> bytes(view.count() * size);
    for (int64_t at = 0; at < view.count(); at += row) {
      device.read(buffer.view(view.place_of(at) * size, row * size),
                  std::span(bytes).subspan(at * size, row * size));
    }
    planes.emplace_back(std::move(bytes));
  }
  return {from.type(), planes};
}

/// The last `count` entries of the first axis.
Tensor tail(const Tensor& whole, int64_t count) {
  TensorType type = whole.type();
  const int64_t length = std::exchange(type.shape[0], count).size;
  std::vector<Tensor::PlaneView> planes = whole.planes();
  for (Tensor::PlaneView& plane : planes) plane.view = plane.view.slice(0, length - count, length);
  return {type, planes};
}

/// A tensor whose first axis has `length` entries, and ends in these.
Tensor ending_in(const Device& device, const HostTensor& end, int64_t length) {
  TensorType type = end.type();
  type.shape[0] = length;
  Tensor whole = Tensor::allocate(device, type);
  write(device, tail(whole, end.type().dim(0).size), end);
  return whole;
}

/// Runs an op on `large`, and on the other operands in `small`. With `names`, the first axis of
/// each large one is a name with no bound.
Tensor run(const Device& device, const OpEntry& op, const Named<HostTensor>& small,
           Named<Tensor> large, bool names) {
  Named<TensorType> types = types_of(large);
  for (auto& [name, type] : types) {
    if (names && type.element != i64) type.shape[0] = Dim::named("length");
  }
  for (const auto& [name, tensor] : small) {
    if (types.emplace(name, tensor.type()).second)
      large.emplace(name, Tensor::upload(device, tensor));
  }
  return CompiledOp(device, op, op.resolve(types, {}))(large)[0];
}

void check_result(const HostTensor& result, const OpEntry& op, const Named<HostTensor>& inputs) {
  INFO(op.id);
  CHECK(
      compare(result, expected_outputs(op, op.resolve(types_of(inputs), {}), inputs)[0]).passed());
}

/// Each op gives at the end of an operand of over `bytes` what it would on that end alone.
void check_far_ends(const Device& device, int64_t bytes, bool names) {
  const auto length_for = [&](const HostTensor& end) {
    return bytes / int64_t(end.planes()[0].size() / end.type().dim(0).size) + 5;
  };
  const auto moved = [&](const HostTensor& indices, int64_t by) {
    std::vector<double> values = indices.values();
    for (double& value : values) value += double(by);
    return Tensor::upload(device, HostTensor::from_values(indices.type(), values));
  };
  const auto check = [&](const char* id, const Named<HostTensor>& small,
                         const std::vector<std::string>& tables, const std::string& indices,
                         int64_t step = 1) {
    const int64_t length = length_for(small.at(tables[0]));
    Named<Tensor> large = {{indices, moved(small.at(indices), (length - 2) * step)}};
    for (const std::string& name : tables)
      large.emplace(name, ending_in(device, small.at(name), length));
    const Tensor y = run(device, op_of(id), small, large, names);
    check_result(read(device, y.type().dim(0).is(length) ? tail(y, 2) : y), op_of(id), small);
  };
  check("nn.embedding", {{"table", random("q4_0[2,96]")}, {"ids", numbers("i64[3]", {1, 2, 0})}},
        {"table"}, "ids");
  check("nn.expert_linear",
        {{"x", random("f32[1,256]")},
         {"w", random("q4_k[2,8,256]")},
         {"ids", numbers("i64[1,2]", {1, 0})}},
        {"w"}, "ids");
  check("nn.cache_write",
        {{"cache", random("f16[2,4,2,32]")},
         {"x", random("f32[2,2,32]")},
         {"slots", numbers("i64[2]", {7, 2})}},
        {"cache"}, "slots", 4);
  check("nn.paged_attention",
        {{"q", random("f16[2,2,32]")},
         {"k", random("f16[2,16,2,32]")},
         {"v", numbers("f16[2,16,2,32]", random("f32[2048]").values())},
         {"page_table", numbers("i64[1,2]", {1, 0})},
         {"kv_len", numbers("i64[1]", {27})},
         {"q_start", numbers("i64[2]", {0, 2})}},
        {"k", "v"}, "page_table");
}

/// Lays planes out in one buffer, each with its rows spread over more than 4 GiB.
class Spreader {
 public:
  explicit Spreader(const Buffer& buffer) : buffer_(buffer) {}

  static constexpr int64_t kSlot = 1 << 18, kPeriod = 16 * kSlot, kBytes = 3 * k4GiB / 2;

  Tensor place(const TensorType& type) {
    std::vector<Tensor::PlaneView> planes;
    for (View view : contiguous_planes(type)) {
      const int64_t size = size_of(view.type);
      const auto is_long = [](int64_t length) { return length > 1; };
      const auto axis = size_t(std::ranges::find_if(view.shape, is_long) - view.shape.begin());
      const bool spreads = axis + 1 < view.shape.size() && view.shape[axis] <= 512;
      fits &= slots_ < 16 && (spreads ? view.strides[axis] : view.count()) * size <= kSlot;
      if (spreads)
        view.strides[axis] = (k4GiB / (view.shape[axis] - 1) / kPeriod + 1) * kPeriod / size;
      view.offset = slots_++ * kSlot / size;
      planes.push_back({buffer_, view});
    }
    return {type, planes};
  }

  bool fits = true;

 private:
  Buffer buffer_;
  int64_t slots_ = 0;
};

/// Gives false if the case is too large to be laid out.
bool check_spread(const Device& device, const Buffer& buffer, const OpEntry& op,
                  const Case& given) {
  Named<HostTensor> host;
  Named<TensorType> declared;
  for (const auto& [name, type, data] : given.inputs)
    host.emplace(name, make_input(name, declared[name] = parse_type(type), data, given.sizes, 1));
  const OpCall named = op.resolve(declared, given.attributes);
  const OpCall call = op.resolve(types_of(host), op.with_sizes(named.attributes, given.sizes));
  Spreader spreader(buffer);
  Named<Tensor> inputs;
  for (const auto& [name, tensor] : host) inputs.emplace(name, spreader.place(tensor.type()));
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < call.outputs.size(); ++i)
    outputs.push_back(i < op.outputs.size() && call.has(op.outputs[i])
                          ? inputs.at(op.outputs[i])
                          : spreader.place(call.outputs[i]));
  if (!spreader.fits) return false;
  for (const auto& [name, tensor] : host) write(device, inputs.at(name), tensor);
  device.submit(CompiledOp(device, op, named).bind(inputs, outputs).commands).wait();
  const std::vector<Expected> expected = expected_outputs(op, call, host);
  INFO(op.id << ", " << given.name << " on " << device.info().id);
  for (size_t i = 0; i < outputs.size(); ++i)
    CHECK(compare(read(device, outputs[i]), expected[i]).passed());
  return true;
}

/// Of each op, every `step`-th case from its second.
void check_spread_cases(const std::string& id, size_t step) {
  const std::optional<Device> device = testing::try_open(id);
  if (!device) return;
  const Buffer buffer = device->allocate(Spreader::kBytes);
  const Registry registry = builtin_ops();
  for (const auto& [name, op] : registry.ops()) {
    const std::vector<Case> cases = op.cases();
    size_t checked = 0;
    for (size_t i = 1; i < cases.size(); i += step)
      checked += check_spread(*device, buffer, op, cases[i]) ? 1 : 0;
    INFO(name);
    CHECK(checked > 0);
  }
}

TEST_CASE("published models' experts compile", "[large]") {
  const OpEntry& op = op_of("nn.expert_linear");
  for (const std::string w : {"q4_k[384,2048,7168]", "bf16[256,2048,7168]"}) {
    const OpCall call = op.resolve(
        {{"x", parse_type("bf16[1,7168]")}, {"w", parse_type(w)}, {"ids", parse_type("i64[1,8]")}},
        {});
    for (const Target& target : {find_target("sm_90a"), find_target("rdna3")}) {
      const LegalProgram legal = legalise(build_programs(op, call, target).back(), target);
      const auto weights = std::ranges::find(legal.program.buffers, "w", &BufferDecl::name);
      CHECK(legal.reach(weights->binding) >=
            uint64_t(contiguous_planes(parse_type(w))[0].count()) * size_of(weights->type));
      if (target.api == Api::vulkan) {
        CHECK_FALSE(compile_glsl(to_source(legal)).empty());
      } else if (testing::try_open("cuda-sim")) {
        CHECK_FALSE(compile_cuda(to_source(legal), target.cuda_arch).cubin.empty());
      }
    }
  }
}

TEST_CASE("an operand of over 4 GiB is right at its far end", "[large]") {
  for (const std::string id : {"reference", "cuda-sim"}) {
    const std::optional<Device> device = testing::try_open(id);
    for (const bool names : {false, true}) {
      INFO(id << (names ? ", with names" : ""));
      if (device) check_far_ends(*device, k4GiB, names);
    }
  }
}

TEST_CASE("an operand past a descriptor's range is split", "[large]") {
  for (const std::string id : {"reference:portable", "vulkan:portable"}) {
    const std::optional<Device> device = testing::try_open(id);
    for (const bool names : {false, true}) {
      INFO(id << (names ? ", with names" : ""));
      if (device) check_far_ends(*device, int64_t(device->target().max_buffer_bytes), names);
    }
  }
}

TEST_CASE("every op takes views that span over 4 GiB", "[large]") {
  check_spread_cases("reference", 1000);
}

TEST_CASE("every case is right on views that span over 4 GiB", "[large][.full]") {
  check_spread_cases("reference", 1);
  check_spread_cases("cuda-sim", 3);
}

TEST_CASE("scratch may pass 4 GiB", "[large]") {
  const Device device = Device::open("reference");
  const OpEntry& op = op_of("nn.attention");
  const auto compiled_as = [&](const std::string& text) {
    const TensorType type = parse_type(text);
    return CompiledOp(device, op, op.resolve({{"q", type}, {"k", type}, {"v", type}}, {}));
  };
  const HostTensor x = random("f32[1,2,9,8]");
  const Tensor few = Tensor::upload(device, x);
  check_result(
      compiled_as("f32[1,2,n<=24000,8]")({{"q", few}, {"k", few}, {"v", few}})[0].download(device),
      op, {{"q", x}, {"k", x}, {"v", x}});
  // It would take too long to run.
  const Tensor many = Tensor::allocate(device, parse_type("f32[1,2,24000,8]"));
  const BoundOp bound = compiled_as("f32[1,2,n,8]").bind({{"q", many}, {"k", many}, {"v", many}});
  CHECK(bound.peak_bytes >= uint64_t{8} * 24000 * 24000);
}

TEST_CASE("names with no bound may stand for over 2^32 values", "[large]") {
  const Device device = Device::open("reference");
  const OpEntry& op = op_of("math.relu");
  const CompiledOp relu(device, op, op.resolve({{"x", parse_type("i8[m,n]")}}, {}));
  const Tensor x = Tensor::allocate(device, parse_type("i8[65536,65537]"));
  CHECK(relu.bind({{"x", x}}).outputs[0].type() == x.type());
}

TEST_CASE("kernels for bounds past 2^32 values are right at small sizes", "[large]") {
  const std::vector<std::pair<std::string, Case>> calls = {
      {"math.add", {"rows", {{"a", "f16[m<=2000000000,3,10]"}, {"b", "f16[10]"}}}},
      {"math.cast", {"one long row", {{"x", "f32[m<=2000000000]"}}, {{"dtype", "i64"}}}},
      {"tensor.reshape", {"regrouped", {{"x", "i64[m<=2000000000,6]"}}, {{"shape", "6x-1"}}}},
      {"quant.quantize", {"one scale", {{"x", "f32[m<=400000,16400]"}}, {{"format", "q8s"}}}},
      {"nn.linear", {"weights", {{"x", "f16[1,96]"}, {"w", "q4_0[m<=2000000000,96]"}}}},
  };
  testing::on_each_device([&](const Device& device) {
    for (auto [id, given] : calls) {
      given.sizes = {{"m", 5}};
      OpEntry op = op_of(id);
      op.cases = [all = std::vector{given}] { return all; };
      Registry registry;
      registry.add(op);
      CHECK(run_conformance(registry, {device}));
    }
  });
}

}  // namespace large_operands
}  // namespace heddle
