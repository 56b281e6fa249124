// The ops that move values: copies, rows by index, joins and paddings.
#include <fmt/format.h>

#include <algorithm>

#include "ops/rules.hpp"

namespace heddle::llama {
namespace {

/// Each coordinate is changed by itself.
Source by_axis(const Site& site, const std::function<Expr(Expr place, size_t axis)>& change) {
  const auto is_kept = [site](size_t axis) {
    return site[0].shape()[axis].value.id() == site.shape[axis].value.id();
  };
  const auto map = [=](Coords at) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (!is_kept(axis)) at[axis] = change(at[axis], axis);
    }
    return at;
  };
  return site[0].view(site.shape, map, is_kept(site.shape.size() - 1));
}

Source repeat(const Site& site) {
  return by_axis(site, [site](Expr at, size_t axis) { return at % site[0].shape()[axis].value; });
}

Source stretch(const Site& site) {
  return by_axis(site, [site](Expr at, size_t axis) {
    return at / (site.shape[axis].value / site[0].shape()[axis].value);
  });
}

Value grown(Translator& t, const char* formula, const Value& x, const Sizes& shape) {
  const Sizes own = t.shape_of(x);
  Sizes wanted(shape.end() - std::ssize(own), shape.end());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == 1) wanted[axis] = 1;
  }
  return wanted == own ? x : t.formula(formula, {x}, wanted);
}

/// A table of [B,C,V,K], and ids of [B,C,n].
Source get_rows(const Site& site) {
  return {site.builder, site[0].type(), site.shape, std::min(site[0].longest_run(), 32U),
          [site](Coords at, uint32_t count) {
            at[2] = bitcast(u32, site[1].at({at[0], at[1], at[2]}));
            return Codes{site[0].load_if(at[2] < site[0].extent(2).value, at, count)};
          }};
}

void store_rows(const BuildContext& context, Builder& builder, const std::string& suffix) {
  const TensorType& type = context.call.input("rows" + suffix);
  const Format* format = type.element.format();
  const Source x = context.source(builder, "x" + suffix).as(f32);
  const Source ids = context.source(builder, "ids" + suffix).as(i32);
  const std::vector<PlaneMemory> planes =
      context.planes(builder, "rows" + suffix, Access::read_write);
  const Extents shape = extents_of(builder, type.shape);
  const uint32_t run = format != nullptr ? format->block_length() : x.extent(-1).common_run(4);
  for_each_run(builder, x.shape(), run, [&](const Coords& at) {
    Coords to = at;
    to[2] = bitcast(u32, ids.at({at[0] % ids.extent(0).value, at[1] % ids.extent(1).value, at[2]}));
    builder.if_(to[2] < shape[2].value, [&] {
      if (format != nullptr) return format->store_block(planes, to, x.load(at, run));
      Sink::stored(shape, planes[0]).store(to, x.load(at, run));
    });
  });
}

/// Has the operands `rows`, `x` and `ids` with each suffix.
OpEntry set_rows_op(std::string id, const std::vector<std::string>& suffixes) {
  OpEntry op{.id = std::move(id), .outputs = {}};
  for (const std::string& suffix : suffixes) {
    op.inputs.insert(
        op.inputs.end(),
        {{"rows" + suffix}, {.name = "x" + suffix, .reads = Reads::few_times}, {"ids" + suffix}});
    op.outputs.push_back("rows" + suffix);
  }
  op.infer = [outputs = op.outputs](const OpCall& call, Constraints&) {
    std::vector<TensorType> types;
    for (const std::string& name : outputs) types.push_back(call.input(name));
    return types;
  };
  op.build = [suffixes](const BuildContext& context) {
    Builder builder("ggml.set_rows");
    for (const std::string& suffix : suffixes) store_rows(context, builder, suffix);
    return std::vector{builder.finish()};
  };
  return op;
}

Result set_rows(Translator& t) {
  const std::optional<Element> element = element_of(t.node().type);
  need(element && is_float(element->scalar()) && can_write(*element), "way to write such rows");
  need(&root_of(t.source(0)) != &root_of(t.node()), "way to set rows from their own tensor");
  const Value x = t.read(0);
  t.set_rows(x, t.read(1, Window(t.source(1)).last(3)));
  return std::vector<Value>();
}

Result rows_by_id(Translator& t) {
  const Value table = t.read(0);
  const Value ids = t.read(1, Window(t.source(1)).last(3));
  return t.formula("get_rows", {table, ids}, sizes_of(t.node()));
}

Result add_id(Translator& t) {
  const Value x = t.read(0);
  const Value table = t.read(1, Window(t.source(1)).last(2));
  const Value ids = t.read(2, Window(t.source(2)).last(2));
  return t.call("math.add", {x, t.call("nn.embedding", {table, ids})});
}

Result concat(Translator& t) {
  need(!ggml_is_quantized(t.node().type), "join in a format");
  const Value first = t.read(0);
  return t.call("tensor.concat", {first, t.read(1)}, {{"axis", std::to_string(3 - t.integer(0))}});
}

Value padded(Translator& t, const Sizes& before, const Sizes& after, const char* mode) {
  return t.call("tensor.pad", {t.read(0)},
                {{"before", list_of(before)}, {"after", list_of(after)}, {"mode", mode}});
}

Result pad(Translator& t) {
  const Sizes p = t.params(9);
  return padded(t, {p[6], p[4], p[2], p[0]}, {p[7], p[5], p[3], p[1]},
                p[8] != 0 ? "wrap" : "constant");
}

Expr roll(const Site& site, Coords at) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const Expr size = site.shape[axis].value;
    const int64_t shift = site.params[3 - axis];
    at[axis] = (shift < 0 ? at[axis] + -shift : at[axis] + size - shift) % size;
  }
  return site[0].at(at);
}

Expr triangle(const Site& site, const Coords& at) {
  const std::array is_kept = {at[3] >= at[2], at[3] > at[2], at[3] <= at[2], at[3] < at[2]};
  return select(is_kept.at(site.params[0]), site[0].at(at), 0);
}

Expr diagonal(const Site& site, const Coords& at) {
  return select(at[2] == at[3], site[0].at({at[0], at[1], 0, at[3]}), 0);
}

Expr hide_future(const Site& site, const Coords& at) {
  return select(at[3] > at[2] + site.params[0], -INFINITY, site[0].at(at));
}

/// The second operand lies in the first, by three strides and an offset. It is added or put there.
Expr overlay(const Site& site, const Coords& at) {
  Expr index = at[0];
  for (size_t axis = 1; axis < at.size(); ++axis) index = index * site.shape[axis].value + at[axis];
  Expr is_inside = index >= site.params[3];
  index = index - site.params[3];
  Coords there;
  for (const int64_t stride : {site.params[0], site.params[1], site.params[2], int64_t{1}}) {
    there.push_back(stride == 0 ? index * 0 : index / stride);
    is_inside = is_inside && there.back() < site[1].shape()[there.size() - 1].value;
    if (stride != 0) index = index % stride;
  }
  const Expr over = site[1].load_if(is_inside, there, 1)[0];
  return site.params[4] != 0 ? site[0].at(at) + over : select(is_inside, over, site[0].at(at));
}

Result overlaid(Translator& t) {
  const Sizes sizes = sizes_of(t.source(1));
  const auto element = int64_t(ggml_type_size(t.node().type));
  Sizes params = {0, 0, 0, t.integer(3) / element, t.node().op == GGML_OP_ACC ? 1 : 0};
  for (int64_t axis = 2, span = sizes[3]; axis >= 0; --axis) {
    if (sizes[axis] == 1) continue;
    params[axis] = t.integer(int(2 - axis)) / element;
    need(params[axis] >= span, "view whose rows interleave");
    span += (sizes[axis] - 1) * params[axis];
  }
  need(ggml_nelements(&t.node()) <= UINT32_MAX && ggml_is_contiguous(&t.node()), "such view");
  const Value under = t.read(0);
  return t.formula("overlay", {under, t.read(1)}, sizes_of(t.node()), params);
}

Result arange(Translator& t) {
  return t.call(
      "tensor.arange", {t.real(0)},
      {{"length", std::to_string(t.node().ne[0])}, {"step", fmt::format("{}", t.real(2))}});
}

/// A formula of one source, and of the node's first so many parameters.
Rule by_formula(const char* name, int params) {
  return {1, params, [=](Translator& t) {
            return t.formula(name, {t.read(0)}, sizes_of(t.node()), t.params(params));
          }};
}

}  // namespace

bool can_write(const Element& element) try {
  const Format* format = element.format();
  if (format == nullptr) return true;
  Builder builder("probe");
  const std::vector<Expr> block(format->block_length(), builder.constant(f32, 0));
  const std::vector<PlaneMemory> planes = {{builder.output("y", format->planes()[0].type, 1), {1}}};
  format->store_block(planes, {builder.constant(u32, 0)}, block);
  return true;
} catch (const Error&) {
  return false;
}

Value repeated(Translator& t, const Value& x, const Sizes& shape) {
  return grown(t, "repeat", x, shape);
}

Value stretched(Translator& t, const Value& x, const Sizes& shape) {
  return grown(t, "stretch", x, shape);
}

void add_indexing(Rules& rules) {
  rules.formula("repeat", repeat);
  rules.formula("stretch", stretch);
  rules.formula("get_rows", get_rows);
  rules.formula("roll", roll);
  rules.formula("triangle", triangle);
  rules.formula("diagonal", diagonal);
  rules.formula("hide_future", hide_future);
  rules.formula("overlay", overlay);
  rules.registry.add(set_rows_op("ggml.set_rows", {""}));
  rules.registry.add(set_rows_op("ggml.set_rows_pair", {"", "2"}));
  const auto copy = [](Translator& t) { return t.read(0); };
  const auto reflect = [](Translator& t) {
    return padded(t, {t.integer(0)}, {t.integer(1)}, "reflect");
  };
  rules.by_name.insert({
      {"CPY", {2, 0, copy}},
      {"CONT", {1, 0, copy}},
      {"DUP", {1, 0, copy}},
      {"REPEAT", by_formula("repeat", 0)},
      {"GET_ROWS", {2, 0, rows_by_id}},
      {"SET_ROWS", {3, 0, set_rows}},
      {"ADD_ID", {3, 0, add_id}},
      {"CONCAT", {2, 1, concat}},
      {"PAD", {1, 9, pad}},
      {"PAD_REFLECT_1D", {1, 2, reflect}},
      {"ROLL", by_formula("roll", 4)},
      {"TRI", by_formula("triangle", 1)},
      {"DIAG", by_formula("diagonal", 0)},
      {"DIAG_MASK_INF", by_formula("hide_future", 1)},
      {"ACC", {2, 5, overlaid}},
      {"SET", {2, 5, overlaid}},
      {"ARANGE", {0, 3, arange}},
  });
}

}  // namespace heddle::llama
