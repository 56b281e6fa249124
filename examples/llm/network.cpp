// The graph is written plainly, an op at a time. The default passes decide what shares a dispatch.
#include "network.hpp"

#include <fmt/ranges.h>

#include <bit>
#include <cfloat>
#include <cmath>

namespace llm {
namespace {

using namespace heddle;
using Value = GraphBuilder::Value;
using Arguments = std::vector<GraphBuilder::Argument>;

/// Rows that are not whole blocks of the format fall back on q8_0, and failing that stay as they
/// are.
HostTensor quantised(const std::string& name, const HostTensor& weight, const Element& wanted) {
  const int64_t length = weight.type().dim(-1).size;
  for (const Element& element : {wanted, parse_element("q8_0")}) {
    if (element.format() != nullptr && length % element.format()->block_length() != 0) continue;
    if (element == weight.type().element) break;
    const std::vector<double> values = weight.values();
    const double range = range_of(element, length);
    for (const double value : values)
      if (!(std::abs(value) <= range))
        reject("{} has the value {}, which {} cannot hold", name, value, to_string(element));
    return HostTensor::from_values({element, weight.type().shape}, values);
  }
  return weight;
}

class Network {
 public:
  Network(const Device& device, const Registry& registry, const Model& model,
          const Settings& settings)
      : constants(device),
        device_(device),
        model_(model),
        config_(model.config),
        settings_(settings),
        builder_(registry, "decoder") {}

  Graph build() {
    const Dim n = Dim::named("n", settings_.rows);
    const Value tokens = integers("tokens", {n});
    positions_ = integers("positions", {n});
    slots_ = integers("slots", {n});
    const Value picks = integers("picks", {Dim::named("m", settings_.predictions())});
    // A sequence that is absent has no rows, so their number needs no size classes.
    page_table_ = integers("page_table", {settings_.sequences, settings_.pages()});
    kv_len_ = integers("kv_len", {settings_.sequences});
    q_start_ = integers("q_start", {settings_.sequences + 1});
    const auto pairs = int64_t(config_.frequencies.size());
    frequencies_ = constant("frequencies",
                            upload(HostTensor::from_values({f32, {pairs}}, config_.frequencies)));

    const std::vector<Value> embeddings = table("token_embd.weight");
    Value x = embed(embeddings, tokens);
    for (int64_t i = 0; i < config_.layers; ++i) {
      const std::string layer = fmt::format("blk.{}.", i);
      x = attention(x, layer, config_.full_layers.contains(i) ? 0 : config_.window);
      x = config_.experts == 0 ? feed_forward(x, layer) : experts(x, layer);
    }
    const Value last = norm(call("nn.embedding", {x, picks}), "output_norm");
    const Value logits = unembed(last, config_.tied ? embeddings : table("output.weight"));
    std::vector<Value> outputs = {choose(logits)};
    if (settings_.reads_logits(config_)) outputs.push_back(logits);
    if (peaks_) outputs.push_back(call("math.cast", {*peaks_}, {{"dtype", "f32"}}, "peaks"));
    return builder_.finish(outputs);
  }

  Constants constants;

 private:
  /// An id outside a slice of the table gives zeros, so the slices' results add up.
  Value embed(const std::vector<Value>& slices, Value ids) {
    Value x = call("nn.embedding", {slices[0], ids}, {{"dtype", "f32"}});
    for (size_t i = 1; i < slices.size(); ++i) {
      ids = call("math.sub", {ids, double(slices[i - 1].type.dim(0).size)});
      x = call("math.add", {x, call("nn.embedding", {slices[i], ids}, {{"dtype", "f32"}})});
    }
    return x;
  }

  Value unembed(const Value& x, const std::vector<Value>& slices) {
    const auto name = [&](size_t i) { return i + 1 == slices.size() ? "logits" : ""; };
    Value y = call("nn.linear", {x, slices[0]}, {}, name(0));
    for (size_t i = 1; i < slices.size(); ++i)
      y = call("tensor.concat", {y, call("nn.linear", {x, slices[i]})}, {{"axis", "1"}}, name(i));
    return y;
  }

  Value choose(const Value& logits) {
    // To top_k, NaN is the largest value.
    const std::vector<Value> best = builder_.call_all("math.top_k", {logits}, {{"k", "1"}});
    // This is 0 only for a finite value. A driver may take a plain x - x to be 0 for any.
    const Value rest = call("math.sub", {best[0], call("math.max", {best[0], -FLT_MAX})});
    return call("math.where", {call("math.cast", {rest}, {{"dtype", "bool"}}), -1.0, best[1]},
                {{"dtype", "i32"}}, "next");
  }

  Value attention(const Value& x, const std::string& layer, int64_t window) {
    const Value h = norm(x, layer + "attn_norm");
    const auto heads = [&](const std::string& name, int64_t count) {
      Arguments operands = {h, matrix(layer + name)};
      if (config_.qkv_bias) operands.emplace_back("bias", weight(layer + name + ".bias"));
      return reshape(call("nn.linear", operands), {count, config_.head_size});
    };
    const Value q = heads("attn_q", config_.heads);
    const Value k = heads("attn_k", config_.kv_heads);
    const Value v = heads("attn_v", config_.kv_heads);
    const Value keys = cached(layer + "keys", rope(k));
    const Value values = cached(layer + "values", v);

    Attributes mask = {{"causal", "bottom_right"}};
    if (window > 0) mask.set("window", std::to_string(window));
    const Value mixed =
        call("nn.paged_attention", {rope(q), keys, values, page_table_, kv_len_, q_start_}, mask);
    return call("nn.linear", {reshape(mixed, {config_.heads * config_.head_size}),
                              matrix(layer + "attn_output"),
                              {"residual", x}});
  }

  Value feed_forward(const Value& x, const std::string& layer) {
    const Value h = norm(x, layer + "ffn_norm");
    const Value gate = call("nn.linear", {h, matrix(layer + "ffn_gate")}, {{"activation", "silu"}});
    const Value up = call("nn.linear", {h, matrix(layer + "ffn_up")});
    return call("nn.linear",
                {call("math.mul", {gate, up}), matrix(layer + "ffn_down"), {"residual", x}});
  }

  Value experts(const Value& x, const std::string& layer) {
    const Value h = norm(x, layer + "ffn_norm");
    const Value scores = call("nn.linear", {h, weight(layer + "ffn_gate_inp.weight")});
    const std::vector<Value> best =
        builder_.call_all("math.top_k", {scores}, {{"k", std::to_string(config_.experts_used)}});
    const auto linear = [&](const Value& input, const char* name) {
      return call("nn.expert_linear", {input, matrix(layer + name), best[1]});
    };
    const Value gate = call("math.silu", {linear(h, "ffn_gate_exps")});
    const Value each = linear(call("math.mul", {gate, linear(h, "ffn_up_exps")}), "ffn_down_exps");
    const Value shares = reshape(call("nn.softmax", {best[0]}), {config_.experts_used, 1});
    const Value sum = call("math.sum", {call("math.mul", {each, shares})}, {{"axis", "1"}});
    return call("math.add", {x, reshape(sum, {config_.width})});
  }

  Value norm(const Value& x, const std::string& name) {
    return call("nn.rms_norm", {x, weight(name + ".weight")},
                {{"eps", fmt::to_string(config_.epsilon)}});
  }

  Value rope(const Value& x) {
    return call("nn.rope", {x, positions_, frequencies_},
                {{"interleaved", fmt::to_string(config_.interleaved)}});
  }

  /// A new cache, with the rows of `x` written to it.
  Value cached(const std::string& name, const Value& x) {
    const TensorType type{settings_.cache,
                          {settings_.pages(), kPageTokens, config_.kv_heads, config_.head_size}};
    if (settings_.cache.format() != nullptr) {
      const Value peaks = call("math.amax", {reshape(x, {config_.kv_heads * config_.head_size})});
      peaks_ = peaks_ ? call("math.max", {*peaks_, peaks}) : peaks;
    }
    return call("nn.cache_write", {builder_.input(name, type, Graph::Kind::state), x, slots_});
  }

  /// Gives each row this shape.
  Value reshape(const Value& x, const std::vector<int64_t>& row) {
    return call("tensor.reshape", {x}, {{"shape", fmt::format("-1x{}", fmt::join(row, "x"))}});
  }

  Value call(std::string_view op, const Arguments& operands, Attributes attributes = {},
             std::string_view name = {}) {
    if (settings_.batch_invariant) attributes.set("batch_invariant", "true");
    return builder_.call(op, operands, attributes, name);
  }

  Value integers(std::string_view name, const Shape& shape) {
    return builder_.input(name, TensorType{i32, shape});
  }

  Value constant(const std::string& name, const Tensor& tensor) {
    constants.add(name, tensor);
    return builder_.input(name, tensor.type(), Graph::Kind::constant);
  }

  Tensor upload(const HostTensor& values) const {
    return repack(device_, Tensor::upload(device_, values));
  }

  HostTensor read(const std::string& name, const std::optional<Element>& element) const {
    const HostTensor values = model_.weights.at(name)();
    return element ? quantised(name, values, *element) : values;
  }

  Value weight(const std::string& name, const std::optional<Element>& element = {}) {
    return constant(name, upload(read(name, element)));
  }

  Value matrix(const std::string& name) { return weight(name + ".weight", settings_.weights); }

  /// In slices that a kernel can reach. There is only one, unless the device lacks addresses.
  std::vector<Value> table(const std::string& name) {
    const Tensor whole = upload(read(name, settings_.weights));
    const uint64_t bytes = whole.planes()[0].buffer.size(),
                   range = device_.target().max_buffer_bytes;
    if (bytes <= range) return {constant(name, whole)};
    const int64_t rows = config_.vocabulary, step = std::bit_floor(range / (bytes / rows));
    std::vector<Value> slices;
    for (int64_t row = 0; row < rows; row += step)
      slices.push_back(constant(fmt::format("{}.{}", name, row),
                                whole.slice(0, row, std::min(row + step, rows))));
    return slices;
  }

  const Device& device_;
  const Model& model_;
  const Config& config_;
  const Settings& settings_;
  GraphBuilder builder_;
  Value positions_, slots_, page_table_, kv_len_, q_start_, frequencies_;
  std::optional<Value> peaks_;
};

}  // namespace

double range_of(const Element& element, int64_t length) {
  // An infinity needs no check, since it reaches the logits.
  const std::vector<double> huge(length, 1e38);
  const double kept = HostTensor::from_values({element, {1, length}}, huge).values()[0];
  return std::isfinite(kept) && kept > 0 ? kept : FLT_MAX;
}

CompiledGraph compile_network(const Device& device, const Registry& registry, const Model& model,
                              const Settings& settings) {
  Network network(device, registry, model, settings);
  return {network.constants, registry, network.build()};
}

}  // namespace llm
