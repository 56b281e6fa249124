#include <algorithm>
#include <array>

#include "builtin.hpp"
#include "quantize/kernels.hpp"

namespace heddle::ops::assemble {

/// A format's planes take these operands in turn.
constexpr std::array<std::string_view, 3> kParts = {"codes", "scales", "zeros"};

/// Files give fp8 arrays as `e4m3/none/native`, so bare codes may come as a scheme with no scales.
bool holds_bare_codes(const Element& given, size_t part, const Format& format) {
  const Scheme* bare = given.format() == nullptr ? nullptr : given.format()->scheme();
  const Scheme* wanted = format.scheme();
  if (bare == nullptr || wanted == nullptr || bare->level != Scheme::Level::none) return false;
  if (part == 1)
    return wanted->scale == Scheme::Scale::ue4m3 && to_string(given) == "e4m3/none/native";
  return part == 0 && bare->value == wanted->value && bare->bits == wanted->bits &&
         bare->store == wanted->store && bare->axis == wanted->axis;
}

void check_part(const OpCall& call, const Format& format, size_t part) {
  const std::vector<Plane> planes = format.planes();
  if (part >= planes.size()) {
    if (call.has(kParts.at(part)))
      reject("'{}' cannot be given for {}, which has none", kParts.at(part), format.name());
    return;
  }
  if (!call.has(kParts.at(part))) reject("{} needs '{}'", format.name(), kParts.at(part));
  const TensorType& given = call.input(kParts.at(part));
  const size_t rank = planes[part].single ? 1 : std::max<size_t>(call.input("codes").rank(), 1);
  require((given.element == planes[part].type || holds_bare_codes(given.element, part, format)) &&
              given.rank() == rank,
          call, kParts.at(part),
          fmt::format("{} of rank {} for {}", to_string(planes[part].type), rank, format.name()));
}

/// The longest that an axis can be, for all the parts to hold it.
Dim longest_axis(const OpCall& call, const std::vector<Plane>& planes, size_t from_last) {
  Dim longest = kMaxDim;
  for (size_t part = 0; part < planes.size(); ++part) {
    const Plane& plane = planes[part];
    const int64_t block = from_last < plane.block.size() ? plane.block[from_last] : 1;
    if (plane.single || block == Plane::kWhole) continue;
    const Dim& dim = call.input(kParts.at(part)).dim(-1 - int(from_last));
    const int64_t elements = from_last == 0 ? plane.elements_per_block : 1;
    if (dim.is_named() && block == elements) return dim;
    const Dim held = dim / elements * block;
    // Scales that are too few for any length are reported as such, against the codes.
    const int64_t step = from_last < planes[0].block.size() ? planes[0].block[from_last] : 1;
    const Dim& codes = call.input("codes").dim(-1 - int(from_last));
    if (part == 0) longest = held;
    if (!at_most(held, (codes - 1) * step).always()) longest = min(longest, held);
  }
  return longest;
}

Shape unpacked_shape(const OpCall& call, const Format& format) {
  const std::vector<Plane> planes = format.planes();
  const TensorType& codes = call.input("codes");
  Shape shape = codes.shape;
  const size_t from_last = format.scheme() != nullptr ? format.scheme()->axis : 0;
  if (from_last >= shape.size()) return shape;
  Dim& packed = shape[shape.size() - 1 - from_last];
  if (call.attributes.has("length")) {
    const int64_t length = call.attributes.integer("length");
    if (length < 0 || length > kMaxDim)
      reject("length is {}, and must be from 0 to {}", length, kMaxDim);
    packed = length;
  } else if (codes.element.format() == nullptr) {
    packed = longest_axis(call, planes, from_last);
  }
  return shape;
}

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const Element element = parse_element(call.attributes.text("format"), call.formats);
  const Format* format = element.format();
  if (format == nullptr || format->planes().size() > kParts.size())
    reject(
        "format is {}, and must be a quantised format of codes, scales and zeros, such as q4a/b32",
        to_string(element));
  if (std::ranges::any_of(format->planes(), &Plane::transposed))
    reject("{} cannot be assembled. Read the layer from its file, as FILE:NAME", format->name());
  for (size_t part = 0; part < kParts.size(); ++part) check_part(call, *format, part);
  const TensorType output{element, unpacked_shape(call, *format)};
  validate(output);
  const std::vector<Plane> planes = format->planes();
  for (size_t part = 0; part < planes.size(); ++part) {
    const TensorType& given = call.input(kParts.at(part));
    const Shape held = plane_shape(planes_of(given.element)[0], given.shape);
    const TensorType wanted{planes[part].type, plane_shape(planes[part], output.shape)};
    for (size_t axis = 0; axis < held.size(); ++axis) {
      needs.require(equal(held[axis], wanted.shape.at(axis)), kParts.at(part),
                    fmt::format("{} for {}", to_string(wanted), to_string(output)));
    }
  }
  return {output};
}

std::vector<Program> copy_parts(const BuildContext& context) {
  std::vector<Program> programs;
  for (size_t part = 0; part < context.call.inputs.size(); ++part) {
    Builder builder(fmt::format("quant.assemble.{}", kParts.at(part)));
    const TensorType& type = context.call.input(kParts.at(part));
    const Plane plane = planes_of(type.element)[0];
    const Extents shape = quantize::blocks_of(builder, plane, extents_of(builder, type.shape));
    const std::vector<PlaneMemory> from = context.planes(builder, kParts.at(part), Access::read);
    copy(Source::stored(plane.type, shape, from),
         Sink::stored(shape, context.planes(builder, "y", Access::write)[part]));
    programs.push_back(builder.finish());
  }
  return programs;
}

void add_entries(Entries& ops) {
  ops.add({
      .id = "quant.assemble",
      .summary = "Makes a quantised tensor from its parts, with no copy",
      .inputs = {{"codes", "in the shape and type of the format's store"},
                 {"scales", "in those of its scales", true},
                 {"zeros", "u8, shaped as the scales", true}},
      .attributes = {{"format", "such as q4a/b32/f16"},
                     {"length", "of the packed axis; by default the most that the parts hold"}},
      .infer = infer,
      .build = copy_parts,
      .joins_inputs = true,
  });
}

}  // namespace heddle::ops::assemble
