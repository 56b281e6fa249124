#include "decoder.hpp"

#include <algorithm>

#include "heddle/ops/ops.hpp"

namespace llm {

using namespace heddle;

Decoder::Decoder(const Device& device, const Model& model, const Settings& settings)
    : device_(device),
      config_(model.config),
      settings_(settings),
      registry_(builtin_ops()),
      graph_(compile_network(device, registry_, model, settings)) {
  int64_t words = 0;
  for (const Graph::Input& input : graph_.graph().inputs) {
    if (input.kind == Graph::Kind::state) {
      const Tensor cache = Tensor::allocate(device, input.type);
      for (const auto& plane : cache.planes()) counters_.cache_bytes += plane.buffer.size();
      caches_.emplace(input.name, cache);
    } else if (input.kind == Graph::Kind::input) {
      std::vector<int64_t> shape;
      for (const Dim& dim : input.type.shape)
        shape.push_back(dim.is_named() ? dim.bound : dim.size);
      View& field = fields_[input.name] = View::contiguous(i32, shape);
      field.offset = words;
      // The kernels that are already compiled expect each operand at a multiple of 16 bytes.
      words += (field.count() + 3) / 4 * 4;
    }
  }
  inputs_ = device.allocate(words * sizeof(int32_t));
  const int64_t most = settings.predictions();
  outputs_.emplace("next", Tensor::allocate(device, {i32, {most, 1}}));
  if (settings.reads_logits(config_))
    outputs_.emplace("logits", Tensor::allocate(device, {f32, {most, config_.vocabulary}}));
  if (settings.cache.format() != nullptr) {
    outputs_.emplace("peaks", Tensor::allocate(device, {f32, {settings.rows, 1}}));
    cache_range_ = range_of(settings.cache, config_.head_size);
  }
  counters_.weight_bytes = graph_.constant_bytes();
  counters_.scratch_bytes = graph_.temporary_bytes();
}

const Recording& Decoder::recording_for(int64_t rows, int64_t predictions) {
  if (const auto found = recordings_.find({rows, predictions}); found != recordings_.end())
    return found->second;
  Named<Tensor> inputs = caches_, outputs;
  for (const auto& [name, view] : fields_)
    inputs.emplace(name, Tensor({i32, {view.shape.begin(), view.shape.end()}}, {{inputs_, view}}));
  for (const char* name : {"tokens", "positions", "slots"})
    inputs.at(name) = inputs.at(name).slice(0, 0, rows);
  inputs.at("picks") = inputs.at("picks").slice(0, 0, predictions);
  for (const auto& [name, tensor] : outputs_)
    outputs.emplace(name, tensor.slice(0, 0, name == "peaks" ? rows : predictions));
  const Commands commands = graph_.bind(inputs, outputs).commands;
  counters_.dispatches = std::max<uint64_t>(counters_.dispatches, commands.size());
  return recordings_.emplace(std::pair{rows, predictions}, device_.record(commands)).first->second;
}

template <class Value>
std::vector<Value> Decoder::read(const char* output, size_t count) {
  std::vector<Value> values(count);
  const auto bytes = std::as_writable_bytes(std::span(values));
  device_.read(outputs_.at(output).planes()[0].buffer.view(0, bytes.size()), bytes);
  counters_.bytes_read += bytes.size();
  return values;
}

Predictions Decoder::step(const std::vector<Chunk>& chunks) {
  Ids words(inputs_.size() / sizeof(int32_t));
  const auto field = [&](const char* name) { return words.data() + fields_.at(name).offset; };
  int32_t rows = 0, predictions = 0;
  for (int64_t i = 0; i < settings_.sequences; ++i) {
    const Chunk chunk = i < std::ssize(chunks) ? chunks[i] : Chunk{};
    int64_t position = chunk.start;
    for (const int32_t token : chunk.tokens) {
      field("tokens")[rows] = token;
      field("positions")[rows] = position;
      field("slots")[rows] =
          chunk.pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
      ++position, ++rows;
    }
    for (int32_t row = rows - chunk.predictions; row < rows; ++row)
      field("picks")[predictions++] = row;
    std::ranges::copy(chunk.pages, field("page_table") + i * settings_.pages());
    field("kv_len")[i] = position;
    field("q_start")[i + 1] = rows;
  }

  const Recording& recording = recording_for(rows, predictions);
  device_.write(inputs_, std::as_bytes(std::span(words)));
  device_.submit(recording).wait();
  ++counters_.submits;
  Predictions result{read<int32_t>("next", predictions)};
  if (outputs_.contains("peaks")) result.peaks = read<float>("peaks", rows);
  if (outputs_.contains("logits"))
    result.logits = read<float>("logits", predictions * config_.vocabulary);
  return result;
}

void Decoder::check(const Predictions& predictions) const {
  const std::string cache = to_string(settings_.cache);
  for (const float peak : predictions.peaks)
    if (!(peak <= cache_range_))
      reject("a key or a value is {}, which --cache {} cannot hold", peak, cache);
  if (std::ranges::count(predictions.ids, -1) > 0) {
    reject("the logits are not finite: a weight is NaN or infinite, or a value is too large for {}",
           settings_.cache == f32 ? "its type" : "its type or for --cache " + cache);
  }
}

}  // namespace llm
