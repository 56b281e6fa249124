// What conformance cannot show of the math and tensor ops: errors, derived dimensions, views,
// and what they promise to the kernels that they are fused into.
#include "heddle/conformance/conformance.hpp"
#include "heddle/graph/compiled_op.hpp"
#include "heddle/graph/detail/steps.hpp"
#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

using namespace heddle;

namespace {

const OpEntry& op_of(std::string_view id) {
  static const Registry registry = builtin_ops();
  return registry.find(id);
}

/// Operands go by position.
OpCall call_of(std::string_view id, const std::vector<TensorType>& types,
               const Attributes& attributes = {}) {
  Named<TensorType> inputs;
  for (size_t i = 0; i < types.size(); ++i) inputs.emplace(op_of(id).inputs[i].name, types[i]);
  return op_of(id).resolve(inputs, attributes);
}

void check_refused(std::string_view id, const std::vector<std::string>& operands,
                   const Attributes& attributes, const std::vector<std::string>& parts) {
  std::vector<TensorType> types;
  for (const std::string& type : operands) types.push_back(parse_type(type));
  testing::check_error([&] { call_of(id, types, attributes); }, parts);
}

TensorType reshaped(const TensorType& x, const std::string& shape) {
  return call_of("tensor.reshape", {x}, {{"shape", shape}}).outputs[0];
}

std::optional<View> view_of(std::string_view id, const View& x, const Attributes& attributes) {
  const TensorType type{x.type, {x.shape.begin(), x.shape.end()}};
  return detail::view_through(op_of(id), call_of(id, {type}, attributes), x);
}

Source stored(Builder& builder, const std::string& name, std::string_view text) {
  const TensorType type = parse_type(text);
  std::vector<PlaneMemory> planes;
  for (const View& view : contiguous_planes(type)) {
    planes.push_back({builder.input(name + std::to_string(planes.size()), view.type, view.count()),
                      {view.strides.begin(), view.strides.end()}});
  }
  return Source::stored(type.element, extents_of(builder, type.shape), planes);
}

void check_conforms(OpEntry op) {
  Registry registry;
  registry.add(std::move(op));
  const ConformanceReport report = run_conformance(registry, {Device::open("reference")});
  REQUIRE(!report.results.empty());
  for (const CaseResult& result : report.results) {
    INFO(result.op << ", " << result.name << ": " << result.message);
    CHECK(result.status == CaseResult::Status::passed);
  }
}

}  // namespace

TEST_CASE("math and tensor ops name what does not fit") {
  check_refused("math.add", {"f32[2,3]", "f32[2]"}, {}, {"'b' is f32[2]", "broadcast with [2,3]"});
  check_refused("math.add", {"u32[2]", "i32[2]"}, {}, {"'b' is i32[2]", "unsigned", "math.cast"});
  check_refused("math.mul", {"i8[2]", "f32[2]"}, {}, {"'a' is i8", "dtype"});
  check_refused("math.mul", {"bool[2]", "bool[2]"}, {}, {"'a' is bool[2]", "dtype"});
  check_refused("math.where", {"f32[2]", "f32[2]", "f32[2]"}, {}, {"'cond'", "bool"});
  check_refused("math.exp", {"i32[2]"}, {}, {"'x' is i32[2]", "f32"});
  check_refused("tensor.reshape", {"f32[2,3]"}, {{"shape", "4x-1"}}, {"f32[2,3]", "4x-1"});
  check_refused("tensor.reshape", {"f32[2,3]"}, {{"shape", "-1x-1"}}, {"only one"});
  check_refused("tensor.reshape", {"f32[0,3]"}, {{"shape", "0x-1"}}, {"any size"});
  check_refused("tensor.reshape", {"f32[2,3]"}, {{"shape", "2,3"}}, {"4x-1x32"});
  check_refused("tensor.reshape", {"f32[b,s,4]"}, {{"shape", "bxtx4"}}, {"no dimension 't'"});
  check_refused("tensor.transpose", {"f32[2,3]"}, {{"order", "0x0"}}, {"each of the 2 axes"});
  check_refused("tensor.slice", {"f32[2,3]"}, {{"step", "0"}}, {"step cannot be 0"});
  check_refused("tensor.slice", {"f32[]"}, {}, {"at least one axis"});
  check_refused("tensor.concat", {"f32[2,3]", "f32[2,4]"}, {}, {"'b'", "every axis but 0"});
  check_refused("tensor.concat", {"i32[2]", "f32[2]"}, {}, {"'b' is f32[2]", "i32"});
  check_refused("math.mean", {"i32[2]"}, {}, {"'x' is i32[2]", "f32"});
  check_refused("math.top_k", {"f32[2,3]"}, {{"k", "4"}}, {"k is 4", "f32[2,3]"});
  check_refused("nn.rms_norm", {"f32[2,3]", "f32[2]"}, {}, {"'weight' is f32[2]", "[3]"});
  check_refused("nn.layer_norm", {"f32[3]", "f32[3]"}, {{"eps", "-1"}}, {"eps is -1"});
}

TEST_CASE("a derived dimension has one name for one size, and a bound") {
  const TensorType heads = reshaped(parse_type("f32[m<=512,576]"), "-1x64");
  CHECK(to_string(heads) == "f32[m*9<=4608,64]");
  CHECK(to_string(reshaped(heads, "-1x576")) == "f32[m<=512,576]");
  CHECK(to_string(reshaped(heads, "1xmx576")) == "f32[1,m<=512,576]");
  CHECK(reshaped(parse_type("f32[s,b,8]"), "-1x8") == reshaped(parse_type("f32[b,8,s]"), "-1x8"));
  CHECK(to_string(reshaped(parse_type("f32[max_n,s,6]"), "_xsx2x3")) == "f32[max_n,s,2,3]");
  CHECK(to_string(reshaped(parse_type("f32[m<=10,2]"), "-1x8")) == "f32[m/4<=2,8]");
  const TensorType tokens = parse_type("f32[b,s,8]");
  CHECK(reshaped(reshaped(tokens, "-1x8"), "bxsx8") == tokens);
  CHECK(reshaped(reshaped(tokens, "-1x8"), "bx-1x8") == tokens);
  CHECK(reshaped(parse_type("f32[m,24]"), "-1").dim(0).multiple_of == 8);

  const auto joined = [](const TensorType& a, const TensorType& b) {
    return call_of("tensor.concat", {a, b}).outputs[0];
  };
  const TensorType m = parse_type("f32[m<=8]");
  const TensorType sum = joined(joined(parse_type("f32[n<=4]"), parse_type("f32[3]")), m);
  CHECK(to_string(sum) == "f32[(m+n+3)<=15]");
  CHECK(reshaped(joined(m, m), "-1x2").dim(0) == m.dim(0));
  CHECK(to_string(call_of("tensor.slice", {m}, {{"start", "-1"}}).outputs[0]) ==
        "f32[min(m,1)<=1]");
  CHECK(call_of("tensor.slice", {m}, {{"start", "0"}}).outputs[0] == m);
}

TEST_CASE("tensor ops are views where no copy is needed") {
  const View rows{f32, {4, 6, 8}, {96, 16, 1}, 5};
  CHECK(view_of("tensor.reshape", rows, {{"shape", "3x8x2x4"}}) ==
        View{f32, {3, 8, 2, 4}, {128, 16, 4, 1}, 5});
  CHECK(!view_of("tensor.reshape", rows, {{"shape", "4x48"}}));
  CHECK(!view_of("tensor.reshape", rows, {{"shape", "24x8"}, {"dtype", "f16"}}));
  CHECK(view_of("tensor.transpose", rows, {{"order", "1x0x2"}}) ==
        View{f32, {6, 4, 8}, {16, 96, 1}, 5});
  CHECK(!view_of("tensor.transpose", rows, {{"order", "0x2x1"}}));
  CHECK(view_of("tensor.slice", rows, {{"axis", "1"}, {"start", "-5"}, {"step", "2"}}) ==
        View{f32, {4, 3, 8}, {96, 32, 1}, 21});
  CHECK(!view_of("tensor.slice", rows, {{"axis", "2"}, {"step", "2"}}));
  CHECK(!view_of("tensor.slice", rows, {{"step", "-1"}}));
}

TEST_CASE("reshape and transpose give the same by scattering") {
  for (const char* id : {"tensor.reshape", "tensor.transpose"}) {
    OpEntry op = op_of(id);
    op.value = {};
    op.build = [id](const BuildContext& context) {
      Builder builder(id);
      const Source x = context.source(builder, "x");
      copy(x, op_of(id).scatter(context.sink(builder), x.shape(), context.call.attributes));
      return std::vector{builder.finish()};
    };
    check_conforms(op);
  }
}

TEST_CASE("a scale a group stays apart from its codes, through reshapes") {
  Builder builder("weights");
  const Source groups =
      op_of("tensor.reshape")
          .apply({{"x", stored(builder, "codes", "q4s/none[8,128]")}}, {{"shape", "8x-1x32"}});
  const Source scaled =
      op_of("math.mul").apply({{"a", groups}, {"b", stored(builder, "scales", "f16[8,4,1]")}});
  const Source weights = op_of("tensor.reshape").apply({{"x", scaled}}, {{"shape", "8x128"}});
  const std::vector<Codes> pieces = weights.load_codes({3, 64}, 64);
  REQUIRE(pieces.size() == 2);
  CHECK(!pieces[0].scale.empty());
  CHECK(weights.as(f16).load({3, 64}, 8)[0].type() == f16);
}

TEST_CASE("views of plain memory can still be copied whole, and pass kept coordinates on") {
  Builder builder("views");
  const Source x = stored(builder, "x", "f16[6,64]");
  const auto columns_from = [&](const std::string& start) {
    return op_of("tensor.slice")
        .value({{"x", x}}, {{"axis", "1"}, {"start", start}, {"step", "1"}});
  };
  CHECK(op_of("tensor.reshape").value({{"x", x}}, {{"shape", "2x3x4x16"}}).is_plain());
  CHECK(columns_from("8").is_plain());
  CHECK(columns_from("6").longest_run() == 2);

  Coords seen;
  const Source spy = Source::computed(builder, f32, extents_of(builder, {Dim::named("m"), 5, 12}),
                                      [&](const Coords& at) {
                                        seen = at;
                                        return builder.constant(f32, 0);
                                      });
  const Coords at = {builder.group_id(0), builder.group_id(1), builder.group_id(2), 1};
  op_of("tensor.reshape").apply({{"x", spy}}, {{"shape", "mx5x3x4"}}).at(at);
  CHECK((seen[0].id() == at[0].id() && seen[1].id() == at[1].id()));
}

TEST_CASE("a norm reads each value of x, in one invocation only") {
  // It stores what it loads, so the interpreter sees a race or the harness a value unwritten.
  class Storing final : public BuildContext {
   public:
    explicit Storing(const BuildContext& outer)
        : BuildContext(outer.call, outer.target, outer.schedule), outer_(outer) {}
    Source source(Builder& builder, std::string_view input) const override {
      Source source = outer_.source(builder, input);
      if (input != "x") return source;
      return source.map(source.type(),
                        [seen = outer_.sink(builder, "seen")](Expr value, const Coords& at) {
                          seen.store(at, {&value, 1});
                          return value;
                        });
    }
    Sink sink(Builder& builder, std::string_view output) const override {
      return outer_.sink(builder, output);
    }
    std::vector<PlaneMemory> planes(Builder&, std::string_view, Access) const override {
      return {};
    }

   private:
    const BuildContext& outer_;
  };

  for (const char* id : {"nn.rms_norm", "nn.layer_norm"}) {
    const OpEntry& norm = op_of(id);
    OpEntry op = norm;
    op.outputs.emplace_back("seen");
    op.infer = [&](const OpCall& call) { return std::vector(2, norm.infer(call)[0]); };
    op.build = [&](const BuildContext& context) { return norm.build(Storing(context)); };
    op.reference = [&](const OpCall& call, const Named<HostTensor>& inputs) {
      const std::vector<double> x = inputs.at("x").values();
      return std::vector{norm.reference(call, inputs)[0], Expected{{x.begin(), x.end()}}};
    };
    check_conforms(op);
  }
}
