// An invocation makes one output, so neighbouring lanes read neighbouring windows.
#include "convolution/convolution.hpp"

namespace heddle::ops::convolution {

Window pooling_window(const OpCall& call) {
  require(call.input("x").rank() == 4, call, "x", "[B,C,H,W]");
  Window window(call);
  window.kernel = per_axis(call, "kernel", 1);
  return window;
}

std::vector<TensorType> infer_pooling(const OpCall& call, Constraints& needs) {
  require_floats(call, "x");
  const Window window = pooling_window(call);
  TensorType y{call.input("x").element.scalar(), call.input("x").shape};
  for (const size_t axis : {0, 1})
    y.shape[2 + axis] = window.output_size(needs, axis, call.attributes.flag("ceil_mode"));
  return {y};
}

Program pool(const BuildContext& context, bool takes_mean) {
  Builder builder(takes_mean ? "nn.avg_pool2d" : "nn.max_pool2d");
  const Window window = pooling_window(context.call);
  const bool counts_padding = takes_mean && context.call.attributes.flag("count_include_pad");
  const Source x = context.source(builder, "x").as(f32);
  const Sink y = context.sink(builder);
  for_each_run(builder, y.shape(), 1, [&](const Coords& at) {
    const Var result = builder.var(builder.constant(f32, takes_mean ? 0 : -kInfinity), "result");
    const Var count = builder.var(0.0F, "count");
    const auto take = [&](const Coords& tap) {
      Coords place = at;
      Expr is_inside = builder.constant(boolean, true);
      Expr is_counted = is_inside;
      for (const size_t axis : {0, 1}) {
        const Expr size = x.shape()[2 + axis].value;
        const Expr padded = at[2 + axis] * window.stride[axis] + tap[axis] * window.dilation[axis];
        // In the padding before the start, this wraps to past the end.
        const Expr index = padded - window.pad[axis];
        is_inside = is_inside && index < size;
        is_counted = is_counted && padded < size + (window.pad[axis] + window.pad_after[axis]);
        place[2 + axis] = min(index, size - 1);
      }
      const Expr value = x.at(place);
      const Expr next = takes_mean
                            ? result.get() + value
                            : select(value > result.get() || is_nan(value), value, result.get());
      result.set(select(is_inside, next, result.get()));
      count.set(count.get() + cast(f32, counts_padding ? is_counted : is_inside));
    };
    builder.loop(0, window.kernel[0], 1, [&](Expr row) {
      builder.loop(0, window.kernel[1], 1, [&](Expr col) { take({row, col}); });
    });
    y.store(at, std::vector{takes_mean ? result.get() / max(count.get(), 1) : result.get()});
  });
  return builder.finish();
}

OpEntry pooling_op(bool takes_mean) {
  OpEntry op{
      .id = takes_mean ? "nn.avg_pool2d" : "nn.max_pool2d",
      .summary = takes_mean ? "The mean of each window" : "The largest value of each window",
      .inputs = {{"x", "[B,C,H,W]"}},
      .attributes =
          {{"kernel", "the window's size: one number, or one for each axis"},
           {"stride", "the same; by default kernel"},
           {"pad", "on each side, as for kernel; or that before each axis, then that after", "0"},
           {"dilation", "the step between a window's taps", "1"},
           {"ceil_mode", "keep a last window that passes the padding", "false", {"false", "true"}}},
      .infer = infer_pooling,
      .build = [takes_mean](
                   const BuildContext& context) { return std::vector{pool(context, takes_mean)}; },
  };
  if (takes_mean)
    op.attributes.push_back(
        {"count_include_pad", "the padding counts, as zeros", "false", {"false", "true"}});
  return op;
}

void add_pooling(Entries& ops) {
  ops.add(pooling_op(false));
  ops.add(pooling_op(true));
}

}  // namespace heddle::ops::convolution
