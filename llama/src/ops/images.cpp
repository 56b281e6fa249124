// Convolutions, pooling and resampling, for the encoders of images and sound.
#include <cmath>

#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

/// Of [N,C,spatial…], as [N,spatial…,C · kernel]. Each axis has four parameters.
Expr patches(const Site& site, const Coords& at) {
  Coords there(at.size(), at[0]);
  Expr index = at.back();
  Expr is_inside = site.builder.constant(boolean, true);
  for (size_t axis = at.size() - 2; axis-- > 0;) {
    const int64_t* own = &site.params[4 * axis];
    const auto [kernel, stride, pad, dilation] = std::array{own[0], own[1], own[2], own[3]};
    // A place before the start wraps, to one past the end.
    there[2 + axis] = at[1 + axis] * stride + index % kernel * dilation - pad;
    is_inside = is_inside && there[2 + axis] < site[0].shape()[2 + axis].value;
    index = index / kernel;
  }
  there[1] = index;
  return site[0].load_if(is_inside, there, 1)[0];
}

/// The node's parameters are `axes` strides, pads and dilations, of which the first `used` count.
Value patches_of(Translator& t, const Value& x, Sizes shape, int axes, int used) {
  Sizes params;
  int64_t width = t.shape_of(x)[1];
  for (int axis = used; axis-- > 0;) {
    params.insert(params.end(), {t.source(0).ne[axis], t.integer(axis), t.integer(axes + axis),
                                 t.integer(2 * axes + axis)});
    width *= t.source(0).ne[axis];
  }
  shape.push_back(width);
  return t.formula("patches", {x}, shape, params);
}

Result im2col(Translator& t) {
  const int axes = t.integer(6) != 0 ? 2 : 1;
  const Sizes shape = Window(t.node()).last(2 + axes).shape;
  const Value x = t.read(1, Window(t.source(1)).last(2 + axes));
  return patches_of(t, x, {shape.begin(), shape.end() - 1}, 2, axes);
}

/// ggml has four axes, so a volume's channels share one with its batch.
Value volumes(Translator& t) {
  const Sizes x = sizes_of(t.source(1));
  return t.reshape(t.read(1), {x[0] / t.integer(9), t.integer(9), x[1], x[2], x[3]});
}

Result im2col_3d(Translator& t) {
  const Value x = volumes(t);
  const Sizes y = sizes_of(t.node());
  const int64_t batch = t.shape_of(x)[0];
  return patches_of(t, x, {batch, y[0] / batch, y[1], y[2]}, 3, 3);
}

Result conv_3d(Translator& t) {
  const Sizes y = sizes_of(t.node());
  const Value rows = patches_of(t, volumes(t), {t.integer(10), y[1], y[2], y[3]}, 3, 3);
  const Value w = t.reshape(t.read(0), {t.integer(11), t.shape_of(rows).back()});
  return t.transpose(t.call("nn.linear", {rows, w}), {0, 4, 1, 2, 3});
}

/// Two of the node's parameters, as an attribute.
std::string pair_at(const Translator& t, int first) {
  return list_of({t.integer(first + 1), t.integer(first)});
}

Result conv_2d(Translator& t) {
  const int64_t groups = t.node().op == GGML_OP_CONV_2D_DW ? t.node().ne[2] : 1;
  // ggml also takes a kernel that is a little longer than the padded image.
  const auto pad_after = [&](int axis) {
    const int64_t reach = (t.source(0).ne[axis] - 1) * t.integer(4 + axis) + 1;
    return std::max<int64_t>(t.integer(2 + axis),
                             reach - t.source(1).ne[axis] - t.integer(2 + axis));
  };
  return t.call("nn.conv2d", {t.read(1), t.read(0)},
                {{"stride", pair_at(t, 0)},
                 {"pad", list_of({t.integer(3), t.integer(2), pad_after(1), pad_after(0)})},
                 {"dilation", pair_at(t, 4)},
                 {"groups", std::to_string(groups)}});
}

/// Of [N,C,H,W] by [C,O,KH,KW], with a stride down and one across.
Expr transposed_conv(const Site& site, const Coords& at) {
  Builder& builder = site.builder;
  const Var sum = builder.var(0.0F, "sum");
  const auto each_tap = [&](size_t axis, const std::function<void(Expr tap, Expr place)>& body) {
    const auto stride = uint32_t(site.params[axis - 2]);
    builder.loop(at[axis] % stride, site[1].shape()[axis].value, stride, [&](Expr tap) {
      const Expr place = (at[axis] - tap) / stride;
      builder.if_(tap <= at[axis] && place < site[0].shape()[axis].value,
                  [&] { body(tap, place); });
    });
  };
  each_tap(2, [&](Expr down, Expr row) {
    each_tap(3, [&](Expr across, Expr col) {
      builder.loop(0, site[0].extent(1).value, 1, [&](Expr channel) {
        sum.set(fma(site[0].at({at[0], channel, row, col}),
                    site[1].at({channel, at[1], down, across}), sum.get()));
      });
    });
  });
  return sum.get();
}

Result conv_transpose_1d(Translator& t) {
  need(t.integer(1) == 0 && t.integer(2) == 1, "padding or dilation here");
  const auto as_image = [](const Node& rows) { return Window(rows).without_axis(0).with_axis(2); };
  return t.formula("transposed_conv",
                   {t.read(1, as_image(t.source(1))), t.read(0, as_image(t.source(0)))},
                   as_image(t.node()).shape, {1, t.integer(0)});
}

Result conv_transpose_2d(Translator& t) {
  return t.formula("transposed_conv", {t.read(1), t.read(0)}, sizes_of(t.node()),
                   {t.integer(0), t.integer(0)});
}

Result pool(Translator& t) {
  const bool is_2d = t.node().op == GGML_OP_POOL_2D;
  const auto at = [&](int index, int64_t down) {
    return is_2d ? pair_at(t, 1 + 2 * index) : list_of({down, t.integer(1 + index)});
  };
  Attributes attributes{
      {"kernel", at(0, 1)}, {"stride", at(1, 1)}, {"pad", at(2, 0)}, {"dtype", "f32"}};
  if (t.integer(0) == GGML_OP_POOL_MAX) {
    // A window that is all padding gives the least f32.
    return t.call("math.max", {t.call("nn.max_pool2d", {t.read(0)}, attributes), -0x1.fffffep127});
  }
  attributes.set("count_include_pad", is_2d ? "true" : "false");
  const Value means = t.call("nn.avg_pool2d", {t.read(0)}, attributes);
  need(is_2d || t.integer(3) < t.integer(1), "mean of a window that is all padding");
  return means;
}

/// The weights that one axis of a resampled image gives to the places of the original.
struct Taps {
  Taps(int32_t flags, int64_t from, int64_t to) {
    const bool aligns = (flags & GGML_SCALE_FLAG_ALIGN_CORNERS) != 0;
    const float half = aligns ? 0 : 0.5F;
    const float ratio =
        aligns && from > 1 && to > 1 ? float(to - 1) / float(from - 1) : float(to) / float(from);
    const bool smooths = (flags & GGML_SCALE_FLAG_ANTIALIAS) != 0;
    const int32_t mode = flags & 0xff;
    const float reach = mode == GGML_SCALE_MODE_BICUBIC ? 2
                        : smooths                       ? std::max(1.0F, 1 / ratio)
                                                        : 1;
    count = mode == GGML_SCALE_MODE_NEAREST ? 1 : int64_t(2 * std::ceil(reach));
    for (int64_t i = 0; i < to; ++i) {
      const float centre =
          mode == GGML_SCALE_MODE_NEAREST ? float(i) / ratio : (float(i) + half) / ratio - half;
      const int64_t first = int64_t(std::floor(centre)) - (count - 1) / 2;
      double total = 0;
      for (int64_t place = first; place < first + count; ++place) {
        const double distance = std::abs(double(place) - centre);
        const int64_t inside = std::clamp<int64_t>(place, 0, from - 1);
        places.push_back(double(inside));
        total += weights.emplace_back(count == 1                        ? 1
                                      : mode == GGML_SCALE_MODE_BICUBIC ? cubic(distance)
                                      : smooths && inside != place
                                          ? 0
                                          : std::max(1 - distance / reach, 0.0));
      }
      for (double& weight : std::span(weights).last(count)) weight /= total;
    }
  }

  /// Keys' kernel, with the slope that PyTorch has.
  static double cubic(double x) {
    return x <= 1 ? (1.25 * x - 2.25) * x * x + 1 : -0.75 * (x - 1) * (x - 2) * (x - 2);
  }

  int64_t count;
  std::vector<double> places, weights;
};

/// Along one axis. The parameters are ggml's flags, the axis, and its old and new sizes.
Source resampled(const Site& site) {
  const Taps taps(int32_t(site.params[0]), site.params[2], site.params[3]);
  const Memory places = site.builder.table("places", u32, taps.places);
  const Memory weights = site.builder.table("weights", f32, taps.weights);
  return Source::computed(site.builder, f32, site.shape, [=, count = taps.count](Coords at) {
    const Expr first = at[site.params[1]] * count;
    const Var sum = site.builder.var(0.0F, "sum");
    site.builder.loop(first, first + count, 1, [&](Expr tap) {
      at[site.params[1]] = places.load(tap);
      sum.set(fma(site[0].at(at), weights.load(tap), sum.get()));
    });
    return sum.get();
  });
}

Result upscale(Translator& t) {
  constexpr int32_t kBoth = GGML_SCALE_FLAG_ALIGN_CORNERS | GGML_SCALE_FLAG_ANTIALIAS;
  const int32_t flags = t.integer(0);
  need((flags & ~kBoth) <= GGML_SCALE_MODE_BICUBIC && (flags & kBoth) != kBoth, "such resampling");
  Value x = t.read(0);
  for (int64_t axis = 0; axis < 4; ++axis) {
    Sizes shape = t.shape_of(x);
    const int64_t from = std::exchange(shape[axis], sizes_of(t.node())[axis]);
    need(shape[axis] <= 2048, "resampling to such a size");
    if (from != shape[axis])
      x = t.formula("resampled", {x}, shape,
                    {axis < 2 ? GGML_SCALE_MODE_NEAREST : flags, axis, from, shape[axis]});
  }
  return x;
}

Result timestep_embedding(Translator& t) {
  const int64_t half = t.integer(0) / 2;
  need(half > 0, "embedding of one value");
  const Value places =
      t.call("tensor.arange", {0.0}, {{"length", std::to_string(half)}, {"dtype", "f32"}});
  const Value frequencies =
      t.call("math.exp", {t.call("math.mul", {places, -std::log(t.integer(1)) / double(half)})});
  const Value angles =
      t.call("math.mul", {t.read(0, Window(t.source(0)).swapped(2, 3)), frequencies});
  const Value both =
      t.call("tensor.concat", {t.call("math.cos", {angles}), t.call("math.sin", {angles})},
             {{"axis", "3"}});
  return t.call("tensor.pad", {both}, {{"after", std::to_string(t.node().ne[0] - 2 * half)}});
}

}  // namespace

void add_images(Rules& rules) {
  rules.formula("patches", patches);
  rules.formula("transposed_conv", transposed_conv);
  rules.formula("resampled", resampled);
  rules.by_name.insert({
      {"IM2COL", {2, 7, im2col}},
      {"IM2COL_3D", {2, 10, im2col_3d}},
      {"CONV_2D", {2, 6, conv_2d}},
      {"CONV_2D_DW", {2, 6, conv_2d}},
      {"CONV_3D", {2, 12, conv_3d}},
      {"CONV_TRANSPOSE_1D", {2, 3, conv_transpose_1d}},
      {"CONV_TRANSPOSE_2D", {2, 1, conv_transpose_2d}},
      {"POOL_1D", {1, 4, pool}},
      {"POOL_2D", {1, 7, pool}},
      {"UPSCALE", {1, 1, upscale}},
      {"TIMESTEP_EMBEDDING", {1, 2, timestep_embedding}},
  });
}

}  // namespace heddle::llama
