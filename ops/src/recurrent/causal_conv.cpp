// A lane slides a window over some channels of a part of one sequence. Only the first part's
// windows reach back into the state, so that part also replaces it.
#include "heddle/ir/profile.hpp"
#include "heddle/ops/schedules.hpp"
#include "recurrent/ragged.hpp"

namespace heddle::ops::recurrent {

constexpr int64_t kMostTaps = 16;

std::vector<TensorType> infer_conv(const OpCall& call, Constraints& needs) {
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  const TensorType& state = call.input("state");
  for (const char* operand : {"x", "w", "state"}) require_floats(call, operand);
  require(x.rank() == 2, call, "x", "[n,C]");
  const std::string taps = fmt::format("[{0},W] or [{0},1,W], with a constant W from 1 to {1}",
                                       to_string(x.dim(1)), kMostTaps);
  require((w.rank() == 2 || (w.rank() == 3 && w.dim(1).is(1))) && !w.dim(-1).is_named() &&
              w.dim(-1).size >= 1 && w.dim(-1).size <= kMostTaps,
          call, "w", taps);
  needs.require(equal(w.dim(0), x.dim(1)), "w", taps);
  const std::string kept = fmt::format("plain floats of [slots,{},{}], the last inputs",
                                       to_string(x.dim(1)), w.dim(-1).size - 1);
  require(state.element.format() == nullptr, call, "state", kept);
  needs.require_shape("state", {{}, x.dim(1), w.dim(-1).size - 1}, kept);
  if (call.has("bias")) {
    require_floats(call, "bias");
    needs.require_shape("bias", {x.dim(1)},
                        fmt::format("[{}], a value for each channel", to_string(x.dim(1))));
  }
  require_batch(needs);
  return {{x.element.scalar(), x.shape}, state};
}

class CausalConvolution {
 public:
  CausalConvolution(const BuildContext& context, Builder& builder)
      : context_(context),
        builder_(builder),
        x_(context.source(builder, "x").as(f32)),
        y_(context.sink(builder)),
        to_state_(context.sink(builder, "state")),
        state_(context.source(builder, "state").as(f32)),
        sequence_(context, builder, x_.extent(0).value),
        past_(uint32_t(context.call.input("w").dim(-1).size - 1)),
        run_(x_.extent(1).common_run(power_of_two(context.schedule, "run", 8))),
        channel_(builder.global_id(0) * run_) {}

  void run() const {
    const uint32_t splits = setting(context_.schedule, "splits", 1, 4096);
    builder_.grid(ceil_div(x_.extent(1).value / run_, builder_.workgroup().size()), splits);
    const Expr each = max(ceil_div(sequence_.length, splits), past_);
    const Expr start = builder_.group_id(1) * each;
    const Source w = context_.source(builder_, "w").as(f32).rows();
    const std::optional<Source> bias = optional_source(context_, builder_, "bias");
    builder_.if_(channel_ < x_.extent(1).value, [&] {
      builder_.if_(start < sequence_.length,
                   [&] { slide(w, bias, start, min(start + each, sequence_.length)); });
      builder_.if_(builder_.group_id(1) == 0, [&] {
        builder_.if_(sequence_.has_slot, [&] { replace_state(); });
        sequence_.each_idle_row([&](Expr row) { y_.store({row, channel_}, unpack(zeros())); });
      });
    });
  }

 private:
  Expr zeros() const { return pack(std::vector(run_, builder_.constant(f32, 0))); }

  Expr of_each_channel(const std::function<Expr(Expr channel)>& value) const {
    std::vector<Expr> all;
    for (uint32_t i = 0; i < run_; ++i) all.push_back(value(channel_ + i));
    return pack(all);
  }

  /// The state's inputs, and then the sequence's.
  Expr history(Expr index) const {
    const Var values = builder_.var(zeros(), "history");
    builder_.if_(
        index >= past_,
        [&] { values.set(pack(x_.load({sequence_.first + index - past_, channel_}, run_))); },
        [&] {
          builder_.if_(sequence_.has_slot, [&] {
            values.set(of_each_channel(
                [&](Expr channel) { return state_.at({sequence_.slot, channel, index}); }));
          });
        });
    return values.get();
  }

  void slide(const Source& w, const std::optional<Source>& bias, Expr start, Expr end) const {
    std::vector<Var> window;
    std::vector<Expr> taps;
    for (uint32_t tap = 0; tap <= past_; ++tap) {
      taps.push_back(of_each_channel([&](Expr channel) { return w.at({channel, tap}); }));
      window.push_back(builder_.var(tap < past_ ? history(start + tap) : zeros(), "window"));
    }
    const Expr offset = bias ? pack(bias->as(f32).load({channel_}, run_)) : zeros();
    builder_.loop(sequence_.first + start, sequence_.first + end, 1, [&](Expr row) {
      window.back().set(pack(x_.load({row, channel_}, run_)));
      Expr sum = offset;
      for (uint32_t tap = 0; tap <= past_; ++tap) sum = fma(window[tap].get(), taps[tap], sum);
      for (uint32_t tap = 0; tap < past_; ++tap) window[tap].set(window[tap + 1].get());
      y_.store({row, channel_}, unpack(activate(context_.call.attributes.text("activation"), sum)));
    });
  }

  void replace_state() const {
    for (uint32_t tap = 0; tap < past_; ++tap) {
      const std::vector<Expr> values = unpack(history(sequence_.length + tap));
      for (uint32_t i = 0; i < run_; ++i)
        to_state_.store({sequence_.slot, channel_ + i, tap}, {&values[i], 1});
    }
  }

  const BuildContext& context_;
  Builder& builder_;
  Source x_;
  Sink y_, to_state_;
  Source state_;
  RaggedSequence sequence_;
  uint32_t past_, run_;
  Expr channel_;
};

std::vector<Schedule> conv_schedules(const OpCall& call, const Target& target) {
  // A shorter part would spend much of its time on filling its window.
  constexpr int64_t kShortestPart = 16;
  // The rows of a longer one would leave the cache before the neighbouring channels had read them.
  constexpr int64_t kLongestPart = 32;
  const TensorType& x = call.input("x");
  const Profile profile = profile_of(target);
  const auto schedule = [&](int64_t splits) {
    return Schedule{
        "window", {{"threads", profile.workgroup_size}, {"run", 4}, {"splits", uint32_t(splits)}}};
  };
  const auto [sequences, tokens] = planned_sequences(call, x.dim(0));
  const int64_t workgroups =
      sequences * divide_up(std::max<int64_t>(x.dim(1).size, 1), 4 * profile.workgroup_size);
  const int64_t splits =
      std::clamp<int64_t>(std::clamp(divide_up(16 * target.compute_units, workgroups),
                                     tokens / kLongestPart, tokens / kShortestPart),
                          1, 4096);
  return {schedule(std::bit_floor(uint64_t(splits))), schedule(3)};
}

void add_convolution(Entries& ops) {
  OpEntry op{
      .id = "nn.causal_conv1d",
      .summary =
          "Convolves each channel of ragged sequences with its own taps, carrying on from a state",
      .inputs = {{"x", "[n,C]", false, Reads::few_times},
                 {"w", "[C,W] or [C,1,W]; the last tap meets the newest token"},
                 {"state", "[slots,C,W-1], the last inputs, oldest first"}},
      .outputs = {"y", "state"},
      .attributes = {{"activation", "applied after the bias", "none", {"none", "silu"}}},
      .infer = infer_conv,
      .build =
          [](const BuildContext& context) {
            Builder builder("nn.causal_conv1d", {power_of_two(context.schedule, "threads", 1024)});
            CausalConvolution(context, builder).run();
            return std::vector{builder.finish()};
          },
      .schedules = conv_schedules,
  };
  std::ranges::copy(batch_operands(), std::back_inserter(op.inputs));
  op.inputs.push_back({"bias", "[C]", true});
  ops.add(op);
}

}  // namespace heddle::ops::recurrent
