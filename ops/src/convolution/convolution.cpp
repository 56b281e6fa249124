// For each image and group, the weights [O,K] times the patches [K,positions]. The patches are a
// source, so they never reach memory, and neighbouring lanes read and write neighbouring positions.
#include "convolution/convolution.hpp"

#include <algorithm>
#include <numeric>

#include "heddle/ops/code_product.hpp"

namespace heddle::ops::convolution {

int64_t taps_of(const ConvolutionOptions& options) {
  return std::accumulate(options.kernel.begin(), options.kernel.end(), int64_t{1},
                         std::multiplies());
}

std::vector<TensorType> infer(const OpCall& call, Constraints& needs, size_t axes) {
  for (const auto& input : call.inputs) require_floats(call, input.first);
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  require(x.rank() == 2 + axes, call, "x", axes == 1 ? "[B,C,L]" : "[B,C,H,W]");
  const ConvolutionOptions options(call);
  const int64_t groups = options.groups;
  require(w.dim(0).size % groups == 0, call, "w",
          fmt::format("[O,...] with O a multiple of the {} groups", groups));
  const int64_t each = w.rank() == 2 ? taps_of(options) : 1;
  require(w.dim(1).size % each == 0, call, "w",
          fmt::format("[O,C/groups*{}] for this kernel", each));
  needs.require(equal(x.dim(1), w.dim(1).size / each * groups), "x",
                fmt::format("[B,{},...] to fit 'w', which is {}, with groups={}",
                            w.dim(1).size / each * groups, to_string(w), groups));
  if (call.has("bias")) {
    needs.require_shape("bias", {w.dim(0)},
                        fmt::format("[{}], a value for each output channel", w.dim(0).size));
  }
  TensorType y{x.element.scalar(), {x.dim(0), w.dim(0)}};
  for (size_t axis = 0; axis < axes; ++axis) y.shape.push_back(options.output_size(needs, axis));
  return {y};
}

/// A patch crosses the rows and columns of `x`, and the rows of a `w` that is no matrix.
CodeProduct code_product(const OpCall& call) {
  const auto has_one_scale = [](const TensorType& type) {
    const std::vector<Plane> planes = planes_of(type.element);
    return planes.size() == 1 || planes[1].single;
  };
  const TensorType& x = call.input("x");
  const TensorType& w = call.input("w");
  if (!has_one_scale(x) || (w.rank() != 2 && !has_one_scale(w))) return {};
  return {{w.element, {w.dim(0), planned_count(std::span(w.shape).subspan(1))}}, x, false};
}

std::vector<Schedule> schedules(const OpCall& call, const Target& target) {
  const TensorType& w = call.input("w");
  const Shape& y = call.outputs[0].shape;
  const int64_t groups = ConvolutionOptions(call).groups;
  const bool invariant = call.attributes.flag("batch_invariant");
  const Scalar type = call.input("x").element.scalar();
  MatmulProblem problem{(invariant ? 1 : y[0].size) * groups,
                        w.dim(0).size / groups,
                        planned_count(std::span(y).subspan(2)),
                        planned_count(std::span(w.shape).subspan(1)),
                        false,
                        type,
                        type == f16 && !weights_suit_f16(w.element) ? f32 : type,
                        false,
                        is_fast(call),
                        false};
  problem.has_wider_operand = type != f32 && w.element == f32;
  return matmul_schedules(code_product(call).apply(problem), target);
}

/// Its matrices have the batch axes [B,groups].
class AsMatmul {
 public:
  AsMatmul(const BuildContext& context, Builder& builder)
      : context_(context),
        builder_(builder),
        options_(context.call),
        codes_(code_product(context.call)),
        x_(context.source(builder, "x")) {
    const Shape& w = context.call.input("w").shape;
    const Extents y = extents_of(builder, context.call.outputs[0].shape);
    const int64_t depth = planned_count(std::span(w).subspan(1));
    batch_ = y[0];
    groups_ = Extent::of(builder, options_.groups);
    outputs_ = Extent::of(builder, w[0].size / options_.groups);
    depth_ = Extent::of(builder, depth);
    places_.assign(y.begin() + 2, y.end());
    taps_ = extents_of(builder, {depth / taps_of(options_)});
    for (const int64_t size : options_.kernel) taps_.push_back(Extent::of(builder, size));
  }

  MatmulOperands describe() const {
    const Source left = weights();
    const Source right = patches();
    return codes_.apply(
        {left, right, false, output(), {.type = codes_.applies() ? Scalar::none : x_.type()}},
        context_.schedule);
  }

 private:
  Source weights() const {
    const Source w = context_.source(builder_, "w");
    const bool flat = w.shape().size() == 2;
    return w.view(
        {batch_, groups_, outputs_, depth_},
        [flat, taps = taps_, outputs = outputs_.value](const Coords& at) {
          Coords coords = flat ? Coords{at[3]} : unflatten(at[3], taps);
          coords.insert(coords.begin(), at[1] * outputs + at[2]);
          return coords;
        },
        flat);
  }

  Source patches() const {
    const auto load = [x = x_, options = options_, taps = taps_, places = places_,
                       as_codes = codes_.applies()](const Coords& at, uint32_t) {
      const Coords tap = unflatten(at[2], taps);
      const Coords place = unflatten(at[3], places);
      Coords coords = {at[0], at[1] * taps[0].value + tap[0]};
      Expr inside = x.builder().constant(boolean, true);
      for (size_t axis = 0; axis < place.size(); ++axis) {
        // In the padding before the start, this wraps to past the end.
        const Expr index = place[axis] * options.stride[axis] +
                           tap[1 + axis] * options.dilation[axis] - options.pad[axis];
        const Expr size = x.shape()[2 + axis].value;
        inside = inside && index < size;
        coords.push_back(min(index, size - 1));
      }
      Codes run = as_codes ? x.load_codes(coords, 1)[0] : Codes{{x.at(coords)}};
      run.codes[0] = select(inside, run.codes[0], 0);
      return run;
    };
    return {builder_, x_.type(), {batch_, groups_, depth_, product(builder_, places_)}, 1, load};
  }

  Sink output() const {
    const std::optional<Source> bias = optional_source(context_, builder_, "bias");
    const Sink y = context_.sink(builder_).map([bias](Expr sum, const Coords& at) {
      return bias ? sum + cast(f32, bias->at({at[1]})) : sum;
    });
    return y.view(
        {batch_, groups_, outputs_, product(builder_, places_)},
        [places = places_, outputs = outputs_.value](const Coords& at) {
          Coords coords = unflatten(at[3], places);
          coords.insert(coords.begin(), {at[0], at[1] * outputs + at[2]});
          return coords;
        },
        places_.size() == 1);
  }

  const BuildContext& context_;
  Builder& builder_;
  ConvolutionOptions options_;
  CodeProduct codes_;
  Source x_;
  Extent batch_, groups_, outputs_, depth_;  ///< The last two are those of one group.
  Extents places_, taps_;  ///< The output's axes, and a patch's with its channels.
};

OpEntry convolution_op(size_t axes) {
  const std::string id = fmt::format("nn.conv{}d", axes);
  return {
      .id = id,
      .summary = "Convolution as a matmul whose patches never reach memory",
      .inputs = {{"x", axes == 1 ? "[B,C,L]" : "[B,C,H,W]"},
                 {"w", "[O,C/groups,...], or in any format [O, all the rest] with `kernel`"},
                 {"bias", "[O]", true}},
      .attributes =
          {{"stride", "one number, or one for each axis", "1"},
           {"pad", "zeros on each side, as for stride; or those before each axis, then those after",
            "0"},
           {"dilation", "the step between a kernel's taps", "1"},
           {"groups", "channels are convolved in this many separate sets", "1"},
           {"kernel", "the kernel's size, if w is given as a matrix"}},
      .infer = [axes](const OpCall& call, Constraints& needs) { return infer(call, needs, axes); },
      .build =
          [id](const BuildContext& context) {
            return heddle::matmul(
                id, [&](Builder& builder) { return AsMatmul(context, builder).describe(); },
                context.schedule);
          },
      .schedules = schedules,
      .traits = {.kind = OpTraits::Kind::convolution, .activations = {"x"}, .weights = {"w"}},
  };
}

ConvolutionOptions::ConvolutionOptions(const OpCall& call)
    : Window(call), groups(call.attributes.integer("groups")) {
  if (groups < 1 || groups > kMaxDim)
    reject("groups is {}, and must be from 1 to {}", groups, kMaxDim);
  const TensorType& w = call.input("w");
  const bool flat = w.rank() == 2 && call.attributes.has("kernel");
  require(!w.has_names() && (flat || w.rank() == call.input("x").rank()), call, "w",
          "[O,C/groups,...] with as many axes as 'x', or [O, all the rest] with the attribute "
          "kernel, and of constant size");
  for (size_t axis = 2; axis < w.rank(); ++axis) kernel.push_back(w.shape[axis].size);
  if (flat) kernel = per_axis(call, "kernel", 1);
  require(std::ranges::count(kernel, 0) == 0, call, "w", "a kernel with at least one tap");
  if (call.attributes.has("kernel"))
    require(kernel == per_axis(call, "kernel", 1), call, "w",
            "of the size that the attribute kernel gives");
}

void add_entries(Entries& ops) {
  ops.add(convolution_op(1));
  ops.add(convolution_op(2));
}

}  // namespace heddle::ops::convolution
