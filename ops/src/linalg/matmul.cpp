#include <array>

#include "builtin.hpp"
#include "heddle/ops/code_product.hpp"
#include "heddle/registry/excerpt.hpp"
#include "linalg/product_reference.hpp"

namespace heddle::detail::inline ops {
namespace {

Shape batch_of(const TensorType& type) { return {type.shape.begin(), type.shape.end() - 2}; }
bool is_byte(const TensorType& type) { return type.element == i8 || type.element == u8; }

std::vector<TensorType> infer(const OpCall& call, Constraints& needs) {
  const TensorType& a = call.input("a");
  const TensorType& b = call.input("b");
  const bool transposed = call.attributes.flag("transpose_b");
  require(is_byte(a) || is_float(a.element.scalar()), call, "a",
          "floats, a quantised format, i8 or u8");
  require(is_byte(a) ? is_byte(b) : is_float(b.element.scalar()), call, "b",
          is_byte(a) ? "i8 or u8, as 'a' is" : "floats or a quantised format, as 'a' is");
  require(a.rank() >= 2, call, "a", "[...,M,K]");
  const std::string depth = to_string(a.dim(-1));
  needs.require(
      b.rank() >= 2 ? equal(b.dim(transposed ? -1 : -2), a.dim(-1)) : false, "b",
      transposed
          ? fmt::format("[...,N,{}] to fit 'a' with transpose_b=true", depth)
          : fmt::format("[...,{0},N] to fit 'a', or [...,N,{0}] with transpose_b=true", depth));
  Shape shape = broadcast_shapes(batch_of(a), batch_of(b));
  needs.require(broadcasts_to(batch_of(a), shape) && broadcasts_to(batch_of(b), shape),
                fmt::format("'b' is {}, and its batch axes must broadcast with the {} of 'a'",
                            to_string(b), to_string(batch_of(a))));
  shape.insert(shape.end(), {a.dim(-2), b.dim(transposed ? -2 : -1)});
  return {{is_byte(a) ? i32 : a.element.scalar(), shape}};
}

CodeProduct code_product(const OpCall& call) {
  return {call.input("a"), call.input("b"), call.attributes.flag("transpose_b")};
}

std::vector<Schedule> schedules(const OpCall& call, const Target& target) {
  const TensorType& a = call.input("a");
  const TensorType& b = call.input("b");
  const TensorType& y = call.outputs[0];
  const MatmulProblem problem{planned_count(batch_of(y)),
                              y.dim(-2).size,
                              y.dim(-1).size,
                              a.dim(-1).size,
                              call.attributes.flag("transpose_b"),
                              a.element,
                              b.element,
                              call.attributes.flag("batch_invariant"),
                              is_fast(call),
                              !a.dim(-1).is_named() && !b.dim(-1).is_named()};
  return code_product(call).schedules(problem, target);
}

MatmulOperands operands(const BuildContext& context, Builder& builder) {
  const Source a = context.source(builder, "a");
  const Source b = context.source(builder, "b");
  const Sink y = context.sink(builder);
  const auto batched = [&](const Source& operand) {
    Extents shape(y.shape().begin(), y.shape().end() - 2);
    shape.insert(shape.end(), {operand.extent(-2), operand.extent(-1)});
    return operand.broadcast(shape);
  };
  return {batched(a), batched(b), context.call.attributes.flag("transpose_b"), y};
}

std::vector<Program> build(const BuildContext& context) {
  return code_product(context.call)
      .multiply(
          "linalg.matmul", [&](Builder& builder) { return operands(context, builder); },
          context.schedule);
}

std::vector<Expected> reference(const OpCall& call, const Named<HostTensor>& inputs) {
  const std::vector<double> a = inputs.at("a").values();
  const std::vector<double> b = inputs.at("b").values();
  const TensorType& y = call.outputs[0];
  const int64_t rows = y.dim(-2).size;
  const int64_t cols = y.dim(-1).size;
  const int64_t depth = call.input("a").dim(-1).size;
  const bool transposed = call.attributes.flag("transpose_b");
  const bool exact = is_byte(call.input("a"));
  const HostProduct product(call, "a", "b");
  Expected expected{std::vector<Estimate>(y.count())};
  std::vector<double> column(depth);
  for (int64_t batch = 0; batch * rows * cols < y.count(); ++batch) {
    const int64_t a_start =
        broadcast_index(batch_of(call.input("a")), batch_of(y), batch) * rows * depth;
    const int64_t b_start =
        broadcast_index(batch_of(call.input("b")), batch_of(y), batch) * cols * depth;
    for (int64_t j = 0; j < cols; ++j) {
      for (int64_t k = 0; k < depth; ++k)
        column[k] = b[b_start + (transposed ? j * depth + k : k * cols + j)];
      for (int64_t i = 0; i < rows; ++i) {
        const Estimate sum = product(std::span(a).subspan(a_start + i * depth, depth), column);
        expected.values[(batch * rows + i) * cols + j] =
            exact ? Estimate(int32_t(int64_t(sum.value))) : sum;
      }
    }
  }
  return {expected};
}

Excerpt excerpt(const ExcerptRequest& request) {
  const OpCall& call = request.call;
  const std::span<const std::vector<int64_t>> wanted = request.wanted;
  const std::vector<int64_t> depth = every_index(call.input("a").dim(-1));
  Picks a = broadcast_picks(batch_of(call.input("a")), wanted.first(wanted.size() - 2));
  Picks b = broadcast_picks(batch_of(call.input("b")), wanted.first(wanted.size() - 2));
  a.insert(a.end(), {wanted[wanted.size() - 2], depth});
  b.insert(b.end(), {depth, wanted.back()});
  if (call.attributes.flag("transpose_b")) std::swap(b.back(), b[b.size() - 2]);
  return {
      .outputs = {request.wanted}, .operands = {{"a", a}, {"b", b}}, .terms = std::ssize(depth)};
}

std::vector<Case> cases() {
  const auto all = [](double value) { return data::by_index([value](int64_t) { return value; }); };
  const Attributes transposed = {{"transpose_b", "true"}};
  const auto ones_in_blocks = [](int64_t rows) {
    std::string codes;
    std::string scales;
    for (int64_t block = 0; block < rows * 3; ++block) {
      codes += "01010101010101010101010101010101";
      scales += "0000803f";
    }
    return data::hex({codes, scales});
  };
  const CaseData one_large_column =
      data::by_index([](int64_t i) { return i % 512 == 0 ? 50 : std::sin(double(i * i)); });
  return {
      {"golden",
       {{"a", "f32[2,3]", data::values({1, 2, 3, 4, 5, 6})},
        {"b", "f32[3,2]", data::values({7, 8, 9, 10, 11, 12})}},
       {},
       {data::values({58, 64, 139, 154})}},
      {"sums are not kept in f16",
       {{"a", "f16[1,32]", all(64)}, {"b", "f16[32,1]", all(64)}},
       {{"dtype", "f32"}},
       {all(131072)}},
      {"f32 is not narrowed",
       {{"a", "f32[64,64]", all(1024.5)},
        {"b", "f32[64,64]", data::by_index([](int64_t i) { return i % 65 == 0 ? 1 : 0; })}},
       {},
       {all(1024.5)}},
      {"K fits the block, not the tile: 1 row",
       {{"a", "f32[1,48]", all(1)}, {"b", "q8s/b16[64,48]", ones_in_blocks(64)}},
       transposed,
       {all(48)}},
      {"K fits the block, not the tile: 64 rows",
       {{"a", "f32[64,48]", all(1)}, {"b", "q8s/b16[64,48]", ones_in_blocks(64)}},
       transposed,
       {all(48)}},
      {"an empty sum", {{"a", "f32[2,0]"}, {"b", "f32[0,3]"}}, {}, {all(0)}},
      {"an empty output", {{"a", "f32[0,4]"}, {"b", "f32[4,3]"}}},
      {"odd sizes", {{"a", "f32[37,53]"}, {"b", "f32[53,41]"}}},
      {"odd sizes in f16", {{"a", "f16[5,131]"}, {"b", "f16[67,131]"}}, transposed},
      {"bf16 by f16", {{"a", "bf16[19,40]"}, {"b", "f16[40,72]"}}},
      {"broadcast batches", {{"a", "f32[2,1,3,16]"}, {"b", "f32[3,16,5]"}}},
      {"a named batch of one", {{"a", "f32[3,2,8]"}, {"b", "f32[c,8,4]"}}, {}, {}, {{"c", 1}}},
      {"two named batches",
       {{"a", "f32[c<=1,2,4]"}, {"b", "f32[d<=4,4,3]"}},
       {},
       {},
       {{"c", 1}, {"d", 3}}},
      {"named sizes",
       {{"a", "f32[m,k]"}, {"b", "f32[k,n]"}},
       {},
       {},
       {{"m", 18}, {"k", 21}, {"n", 35}}},
      {"strided", {{"a", "f16[2,9,24]"}, {"b", "f32[2,24,20]"}}, {}, {}, {}, true},
      {"i8 by u8",
       {{"a", "i8[17,70]", data::uniform(-128, 127)}, {"b", "u8[70,33]", data::uniform(0, 255)}}},
      {"i8 past 2^24",
       {{"a", "i8[2,2048]", data::uniform(120, 127)},
        {"b", "i8[3,2048]", data::uniform(-128, -120)}},
       transposed},
      {"q4_0 along N", {{"a", "f32[3,19]"}, {"b", "q4_0[19,96]"}}},
      {"a scheme along N", {{"a", "f32[12,19]"}, {"b", "q4s/b16/f16[19,50]"}}},
      {"a scheme packed along K", {{"a", "f16[9,43]"}, {"b", "q4a/b16x1/f16/u32:1[43,24]"}}},
      {"e2m1 along K", {{"a", "f32[3,80]"}, {"b", "e2m1/b16/ue4m3/packed:0[11,80]"}}, transposed},
      {"both quantised", {{"a", "q8s/row[10,64]"}, {"b", "q8_0[9,64]"}}, transposed},
      {"infinities stay in their column",
       {{"a", "f32[2,5]", data::uniform(1, 2)},
        {"b", "f32[5,3]", data::by_index([](int64_t i) { return i == 12 ? kInfinity : 1; })}}},
      {"f16 in whole chunks", {{"a", "f16[70,328]"}, {"b", "f16[328,88]"}}},
      {"bf16 in whole chunks", {{"a", "bf16[2,33,200]"}, {"b", "bf16[2,70,200]"}}, transposed},
      {"a long f16 sum", {{"a", "f16[17,2120]"}, {"b", "f16[24,2120]"}}, transposed},
      {"tf32", {{"a", "f32[20,100]"}, {"b", "f32[100,36]"}}, {{"precision", "fast"}}},
      {"i8 in whole chunks",
       {{"a", "i8[40,400]", data::uniform(-128, 127)},
        {"b", "i8[400,80]", data::uniform(-128, 127)}}},
      {"u8 by i8",
       {{"a", "u8[9,144]", data::uniform(0, 255)}, {"b", "i8[20,144]", data::uniform(-128, 127)}},
       transposed},
      {"f16 by q4_0 along N", {{"a", "f16[18,40]"}, {"b", "q4_0[40,96]"}}},
      {"int8 codes by int8 codes", {{"a", "q8s/row[2,18,70]"}, {"b", "q8f/col/native[70,20]"}}},
      {"fp8 codes by fp8 codes",
       {{"a", "e4m3/row/native[17,40]"}, {"b", "e5m2/none/native[19,40]"}},
       transposed},
      {"fp8 on its own units",
       {{"a", "e4m3/row/native[2,70,400]"}, {"b", "e5m2/row/f16[75,400]"}},
       {{"transpose_b", "true"}, {"precision", "fast"}}},
      {"fp8 on its own units, in rows that start anywhere",
       {{"a", "e5m2/none/native[9,k]"}, {"b", "e4m3[20,k]"}},
       {{"transpose_b", "true"}, {"precision", "fast"}},
       {},
       {{"k", 75}},
       true},
      {"fp8 with an outlier that the cards' units align to",
       {{"a", "e4m3[64,512]", one_large_column}, {"b", "e4m3[64,512]", one_large_column}},
       {{"transpose_b", "true"}, {"precision", "fast"}}},
      {"large tiles",
       {{"a", "f16[512,24]"}, {"b", "f16[260,24]"}},
       {{"transpose_b", "true"}, {"dtype", "f32"}}},
  };
}

}  // namespace

OpEntry matmul_op() {
  return {
      .id = "linalg.matmul",
      .category = "linalg",
      .summary =
          "Multiplies matrices, broadcasting batches as NumPy does. i8 and u8 give exact i32",
      .inputs = {{"a", "[...,M,K]"}, {"b", "[...,K,N]"}},
      .attributes = {{"transpose_b", "b is [...,N,K]", "false", {"false", "true"}}},
      .infer = infer,
      .build = build,
      .schedules = schedules,
      .reference = SampledReference{reference, excerpt},
      .cases = cases,
      .traits = {.kind = OpTraits::Kind::matmul, .activations = {"a", "b"}},
  };
}

}  // namespace heddle::detail::inline ops
