// The matrices that are small, and whose errors spread to a whole model. They are those that
// llama.cpp leaves alone, under its names for them and under Hugging Face's.
#include "kept.hpp"

#include <algorithm>
#include <vector>

#include "heddle/support/strings.hpp"

namespace heddle::tools {
namespace {

/// Each glob is matched from the start of one part of a name to the end of the same or a later one.
using Globs = std::vector<std::string>;

struct KeptKind {
  std::string_view what;
  Globs globs;
  Globs exceptions = {};
};

const std::vector<KeptKind> kKinds = {
    {"a router",
     {"ffn_gate_inp*", "ffn_gate_tid2eid", "gate", "gate_weight", "*router*", "shared_expert_gate"},
     {"attention.gate", "self_attn.gate", "experts.gate", "shared_expert.gate"}},
    {"positions or token types",
     {"*position_emb*", "*positional_emb*", "pos_emb*", "wpe", "embed_positions", "rel_pos*",
      "*attn_rel_b*", "relative_attention_bias", "rel_logits_proj", "token_types", "*type_emb*",
      "audio_embedding.embedding"}},
    {"a norm", {"*norm.weight", "*norm[0-9].weight"}},
    {"a small convolution",
     {"*conv1d*", "shortconv.conv", "conv.conv", "*conv2d_spatial", "*conv_dw*", "depthwise_conv*",
      "depth_conv"},
     {"lconv1d.linear_*"}},
    {"a recurrence's coefficients",
     {"ssm_[ad]", "A_log", "time_mix_first", "time_mix_[wva][012]", "time_mix_g[12]",
      "time_mix_decay_w[12]", "time_mix_lerp_fused", "time_faaaa", "time_maa_*", "time_decay*",
      "attention.[wvag][012]"}},
    {"a small mixer",
     {"*altup*", "*laurel*", "per_layer_model_proj*", "*engram_gate", "indexer.[kq]_proj",
      "index_[kq]_proj", "indexer.proj", "indexer.weights_proj"}},
    {"an encoder's input or output",
     {"patch_emb*", "patch_conv", "patch_projection", "patch_generator", "patch_dense",
      "vision_model.conv1", "patch_merger", "visual.downsample", "sam.neck", "sam.net_*",
      "sam_model.neck", "sam_model.net_*", "a.rvq.codebook*", "mm.a.code_embd", "a.gen.wav.quant"}},
};

struct Architecture {
  std::string glob;
  Globs globs;
};

/// Names that other architectures give to ordinary weights.
const std::vector<Architecture> kArchitectures = {
    {"limite", {"attn_gate", "attn_ve_gate", "*mudd_*"}},
    {"inkling2*", {"*_conv", "*_clip", "*_res_query", "loop_*"}},
    {"zaya1", {"cca_conv_grp*"}},
    {"metis16",
     {"depth_mem_*", "cont_*", "*stream_embd*", "attn_pass_lora*", "ffn_exp_embd*", "*hc_*"}},
    {"kimi-k31", {"indexer.attn_q_b", "indexer.attn_k*"}},
    {"glm5-next",
     {"*hc_*", "indexer.attn_q_b", "indexer.attn_k*", "indexer_compressor_gate",
      "indexer_compressor_ape", "ssm_[fg]_[ab]", "ssm_beta", "attn_kv_a_mqa", "attn_[kv]_b"}},
    {"xing4_0", {"*hc_*"}},
    {"vllm-decision2", {"decision"}},
};

bool matches_any(const Globs& globs, const std::string& name) {
  return std::ranges::any_of(globs, [dotted = "." + name + "."](const std::string& glob) {
    return detail::matches_glob("*." + glob + ".*", dotted);
  });
}

}  // namespace

std::string_view sensitive_kind(const std::string& name, const Shape& shape,
                                const std::string& architecture) {
  for (const KeptKind& kind : kKinds) {
    if (matches_any(kind.globs, name) && !matches_any(kind.exceptions, name)) return kind.what;
  }
  for (const Architecture& known : kArchitectures) {
    if (detail::matches_glob(known.glob, architecture) && matches_any(known.globs, name))
      return "a small mixer";
  }
  // In a model, only `weight` is multiplied by, and ggml takes [1,K] for a vector. Hugging Face
  // also has stacks of experts under other names.
  if (name.find('.') == name.npos) return "";
  const bool is_vector = TensorType{f32, shape}.count() == shape.back().size;
  const bool is_weight = name.ends_with("weight");
  const bool is_parameter =
      architecture.empty() ? is_vector && !is_weight : is_vector || !is_weight;
  return is_parameter ? "not a weight" : "";
}

}  // namespace heddle::tools
