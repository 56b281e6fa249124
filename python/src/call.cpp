// If an operand is another library's array on a card, the call runs on that library's current
// stream, in memory that the library allocates. Otherwise it runs on the device's own queue.
#include "call.hpp"

#include <algorithm>
#include <bit>

#include "heddle/runtime/cuda.hpp"

namespace heddle::python {
namespace {

nb::object empty_like(const Call::Operand& like, const TensorType& type) {
  nb::list shape;
  for (const Dim& dim : type.shape) shape.append(dim.size);
  return like.library.attr("empty")(shape, to_string(type.element), like.array);
}

void read_into(const Device& device, const Tensor& tensor, const Borrowed& array) {
  const std::span bytes = array.host_bytes();
  if (bytes.empty()) return;
  const auto& [buffer, view] = tensor.planes()[0];
  without_gil(
      [&] { device.read(buffer.view(view.offset * size_of(view.type), bytes.size()), bytes); });
}

}  // namespace

/// An output, and the library's array for it unless it is to be heddle's.
struct Call::Result {
  const Launcher::Output& output;
  nb::object array = {};
  std::optional<Borrowed> memory = {};

  bool is_on_card() const { return memory && memory->device() != nullptr; }
};

const TensorType& Call::Operand::type() const {
  return own != nullptr ? own->type() : borrowed ? borrowed->type() : number.value().type();
}

const Device* Call::Operand::device() const {
  return own != nullptr ? own->device() : borrowed ? borrowed->device() : nullptr;
}

void Call::add(const std::string& name, nb::handle given, bool is_updated) {
  Operand operand{name, nb::borrow(given), nb::borrow(given), {}, is_updated};
  try {
    take(operand);
  } catch (const Error& error) {
    detail::fail(error.kind(), "{}: '{}': {}", subject_, name, error.what());
  }
  operands_.push_back(std::move(operand));
}

void Call::take(Operand& operand) {
  const bool is_packed = nb::isinstance<nb::tuple>(operand.given) && nb::len(operand.given) == 2 &&
                         !library_of(operand.given[0]).is_none();
  if (is_packed) operand.array = operand.given[0];
  if (nb::isinstance<Array>(operand.array)) {
    operand.own = nb::inst_ptr<Array>(operand.array);
  } else if (nb::isinstance<nb::int_>(operand.array) || nb::isinstance<nb::float_>(operand.array)) {
    operand.is_number = true;
  } else if (operand.library = library_of(operand.array); !operand.library.is_none()) {
    operand.borrowed.emplace(operand.library, operand.array, operand.is_updated);
    if (is_packed)
      operand.borrowed->unpack_as(
          parse_type(nb::str(operand.given[1]).c_str(), current_registry()->formats));
    return;
  } else {
    operand.array = nb::cast(array_of(operand.array));
    operand.own = nb::inst_ptr<Array>(operand.array);
  }
  if (operand.is_updated && operand.device() == nullptr)
    reject(
        "it is updated in place, so give an array, or a heddle.Tensor that `to` has put on a "
        "device");
}

/// As in a graph, a whole number beside integers has their type, and any other is an f32.
void Call::type_number(Operand& operand) const {
  const auto other = std::ranges::find_if(
      operands_, [](const Operand& it) { return !it.is_number && it.type().element != boolean; });
  const Scalar beside = other != operands_.end() ? other->type().element.scalar() : f32;
  const bool is_whole = is_integer(beside) && nb::isinstance<nb::int_>(operand.given);
  int64_t whole = 0;
  if (is_whole && !(nb::try_cast(operand.given, whole) &&
                    (beside == i64 || rounded_to(beside, double(whole)) == double(whole))))
    reject("{}: '{}' is {}, which does not fit {}", subject_, operand.name,
           nb::str(operand.given).c_str(), to_string(beside));
  if (const Operand* foreign = foreign_operand()) {
    operand.library = foreign->library;
    operand.array =
        operand.library.attr("number")(operand.given, is_whole ? beside : f32, foreign->array);
    operand.borrowed.emplace(operand.library, operand.array);
  } else if (is_whole) {
    const std::span bytes = std::as_bytes(std::span(&whole, 1)).first(size_of(beside));
    operand.number = HostTensor({beside}, {std::vector(bytes.begin(), bytes.end())});
  } else {
    operand.number = HostTensor::from_values({f32}, std::array{nb::cast<double>(operand.given)});
  }
}

const Call::Operand* Call::first_array() const {
  const auto found =
      std::ranges::find_if(operands_, [](const Operand& it) { return !it.is_number; });
  return found == operands_.end() ? nullptr : &*found;
}

const Call::Operand* Call::foreign_operand() const {
  const auto found = std::ranges::find_if(
      operands_, [](const Operand& it) { return it.borrowed && it.device() != nullptr; });
  return found == operands_.end() ? nullptr : &*found;
}

const Device& Call::settle(const DeviceChoice& choice) {
  for (Operand& operand : operands_) {
    if (operand.is_number) type_number(operand);
  }
  const Device* found = choice ? &device_of(choice) : nullptr;
  for (const Operand& operand : operands_) {
    const Device* own = operand.device();
    if (found == nullptr) found = own;
    if (own != nullptr && own != found)
      reject("{}: '{}' is on {}, and the call on {}", subject_, operand.name, own->info().id,
             found->info().id);
  }
  const Device& device = found != nullptr ? *found : device_of({});
  require_usable(device);
  return device;
}

Call::Result Call::make_result(const Launcher::Output& output, const Operand* like) const {
  Result result{output};
  if (!output.operand.empty()) {
    result.array = std::ranges::find(operands_, output.operand, &Operand::name)->given;
  } else if (like != nullptr && like->borrowed && output.type.element.format() == nullptr) {
    result.array = empty_like(*like, output.type);
    result.memory.emplace(like->library, result.array);
  }
  return result;
}

Launcher::Tensors Call::place(const Device& device, const Launcher& launcher, bool is_lent) {
  Launcher::Tensors inputs;
  for (Operand& operand : operands_) {
    if (operand.own != nullptr) {
      const auto repacked = launcher.repacked.find(operand.name);
      inputs.emplace(operand.name, operand.own->on(device, repacked != launcher.repacked.end()
                                                               ? repacked->second
                                                               : operand.type().element));
      if (is_lent) operand.own->loan().lend(device);
      if (!is_lent && operand.device() != nullptr) operand.own->loan().recall();
    } else if (operand.device() != nullptr) {
      inputs.emplace(operand.name, operand.borrowed.value().placed());
    } else {
      inputs.emplace(operand.name,
                     Tensor::upload(device, operand.number ? *operand.number
                                                           : operand.borrowed.value().host()));
    }
  }
  return inputs;
}

nb::object Call::finish(const Device& device, Result& result, const Tensor& tensor) const {
  const auto own = [&] { return nb::cast(std::make_shared<Array>(device, tensor)); };
  if (!result.array.is_valid()) return own();
  if (result.memory && result.memory->device() == nullptr) {
    read_into(device, tensor, *result.memory);
  } else if (result.output.has_memory) {
    first_array()->library.attr("assign")(result.array, own());
  }
  return result.array;
}

void Call::write_back(const Device& device, const Launcher::Tensors& inputs) const {
  for (const Operand& operand : operands_) {
    if (!operand.is_updated || operand.device() != nullptr) continue;
    HostTensor updated = without_gil([&] { return inputs.at(operand.name).download(device); });
    if (!operand.array.is(operand.given)) updated = packed(updated);
    operand.library.attr("assign")(operand.array, std::make_shared<Array>(updated));
  }
}

Launcher::Tensors Call::place(const Device& device, const std::vector<Result>& results) {
  Launcher::Tensors outputs;
  for (const Result& result : results) {
    const Launcher::Output& output = result.output;
    if (!output.operand.empty() || output.has_memory) continue;
    outputs.emplace(output.name, result.is_on_card() ? result.memory.value().placed()
                                                     : Tensor::allocate(device, output.type));
  }
  return outputs;
}

void Call::submit(const Device& device, const Launcher& launcher, const Launcher::Tensors& inputs,
                  Launcher::Tensors& outputs) const {
  const uint64_t bytes = launcher.scratch_bytes(inputs, outputs);
  const Event done =
      device.submit(launcher.bind(inputs, outputs, bytes == 0 ? Buffer() : device.allocate(bytes)));
  const auto is_shared = [](const Operand& it) {
    return it.own != nullptr && it.own->loan().is_shared();
  };
  if (std::ranges::any_of(operands_, is_shared)) done.wait();
}

void Call::launch_beside(const Operand& foreign, const Launcher& launcher,
                         const Launcher::Tensors& inputs, Launcher::Tensors& outputs) {
  // An axis holds less than the largest scratch.
  const auto rows =
      int64_t((without_gil([&] { return launcher.scratch_bytes(inputs, outputs); }) + 1023) / 1024);
  std::optional<Borrowed> scratch;
  if (rows != 0) scratch.emplace(foreign.library, empty_like(foreign, {u8, {rows, 1024}}));
  const auto stream = nb::cast<uintptr_t>(foreign.library.attr("stream")(foreign.array));
  const WithoutGil released;
  const Commands commands =
      launcher.bind(inputs, outputs, scratch ? scratch->placed().planes()[0].buffer : Buffer());
  launcher.loan->lend(*foreign.device());
  launch_cuda(*foreign.device(), commands, std::bit_cast<CUstream_st*>(stream));
}

nb::object Call::run(const Device& device, const Launcher& launcher) {
  const Operand* foreign = foreign_operand();
  std::vector<Result> results;
  for (const Launcher::Output& output : launcher.outputs)
    results.push_back(make_result(output, first_array()));
  const auto is_uploaded = [](const Operand& it) {
    return it.own == nullptr && it.device() == nullptr;
  };
  const auto is_allocated = [](const Result& it) {
    return it.output.operand.empty() && !it.is_on_card();
  };

  Launcher::Tensors inputs, outputs;
  {
    // It waits until the other stream is done with what is allocated for this call alone.
    Loan temporaries;
    without_gil([&] {
      inputs = place(device, launcher, foreign != nullptr);
      outputs = place(device, results);
      if (foreign == nullptr) return submit(device, launcher, inputs, outputs);
      if (std::ranges::any_of(operands_, is_uploaded) || std::ranges::any_of(results, is_allocated))
        temporaries.lend(device);
    });
    if (foreign != nullptr) launch_beside(*foreign, launcher, inputs, outputs);
  }

  write_back(device, inputs);
  nb::list all;
  for (Result& result : results)
    all.append(result.output.operand.empty()
                   ? finish(device, result, outputs.at(result.output.name))
                   : result.array);
  return all.size() == 1 ? nb::object(all[0]) : nb::tuple(all);
}

}  // namespace heddle::python
