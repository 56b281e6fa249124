// An elementwise op. It gives only `value`, so its kernel is derived and it fuses into others.
#include "golden.hpp"
#include "library.hpp"

namespace example {

using namespace heddle;

OpEntry squared_relu_op() {
  OpEntry op;
  op.id = "example.squared_relu";
  op.category = "example";
  op.summary = "max(x, 0) squared";
  op.inputs = {{"x", "floats, or any format"}};

  op.infer = [](const OpCall& call) {
    const TensorType& x = call.input("x");
    if (!is_float(x.element.scalar()))
      throw Error(ErrorKind::input, "'x' is " + to_string(x) + ", and must hold floats");
    return std::vector<TensorType>{{x.element.scalar(), x.shape}};
  };

  op.value = [](const Named<Source>& inputs, const Attributes&) {
    return inputs.at("x").as(f32).map(
        f32, [](Expr x, const Coords&) { return select(x < 0, 0, x * x); });
  };

  op.reference = [](const OpCall&, const Named<HostTensor>& inputs) {
    Expected y;
    for (const double x : inputs.at("x").values()) y.values.push_back(x < 0 ? 0 : Estimate(x) * x);
    return std::vector{y};
  };

  op.cases = [] {
    return std::vector<Case>{
        {.name = "golden",
         .inputs = {{"x", "f32[16]", golden::input(0)}},
         .golden = {golden::squared_relu()}},
        {.name = "named and strided",
         .inputs = {{"x", "f16[m,37]", data::uniform(-8, 8)}},
         .sizes = {{"m", 5}},
         .strided = true},
    };
  };
  return op;
}

}  // namespace example
