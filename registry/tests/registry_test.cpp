#include <cmath>
#include <random>

#include "heddle/ops/ops.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::check_error;

TEST_CASE("the registry refuses a taken id and an incomplete entry") {
  Registry registry = builtin_ops();
  check_error([&] { registry.add(registry.find("nn.linear")); }, {"already is an op 'nn.linear'"});
  check_error([&] { registry.add({.id = "mine"}); }, {"'mine' needs", "infer"});
  check_error([&] { registry.find("nn.linaer"); }, {"The nearest is 'nn.linear'"});
  check_error([&] { registry.formats.add(registry.formats.named()[0]); }, {"already is a format"});
}

TEST_CASE("a copy of an entry registers under another id, with the common attributes once") {
  Registry registry = builtin_ops();
  OpEntry copy = registry.find("nn.softmax");
  copy.id = "mine.softmax";
  registry.add(copy);
  CHECK(registry.find("mine.softmax").attributes.size() == 4);
}

TEST_CASE("resolving fills in defaults, applies dtype and ties names together") {
  const OpEntry op = builtin_ops().find("nn.linear");
  const OpCall call = op.resolve({{"x", parse_type("f16[m<=8,k]")}, {"w", parse_type("q4_0[5,k]")}},
                                 {{"dtype", "bf16"}});
  CHECK(to_string(call.outputs[0]) == "bf16[m<=8,5]");
  CHECK(call.attributes.text("activation") == "none");
  CHECK(call.input("x").dim(1).multiple_of == 32);

  const Named<TensorType> operands = {{"x", parse_type("f32[4]")}, {"w", parse_type("f32[2,4]")}};
  check_error([&] { op.resolve({{"x", parse_type("f32[4]")}}, {}); }, {"nn.linear: operand 'w'"});
  check_error([&] { op.resolve({{"weight", parse_type("f32[4]")}}, {}); },
              {"no operand 'weight'", "x, w, bias, residual"});
  check_error([&] { op.resolve(operands, {{"activaton", "relu"}}); },
              {"Did you mean 'activation'"});
  check_error([&] { op.resolve(operands, {{"activation", "swish"}}); },
              {"cannot be 'swish'", "silu"});
}

TEST_CASE("attributes and schedules parse whole, or say why not") {
  const Attributes attributes = {{"a", "12"}, {"b", "1e-5"}, {"c", "12x"}, {"d", "inf"}};
  CHECK(attributes.integer("a") == 12);
  CHECK(attributes.real("b") == 1e-5);
  check_error([&] { attributes.integer("c"); }, {"'c' is '12x'"});
  check_error([&] { attributes.real("d"); }, {"finite"});
  check_error([&] { attributes.flag("a"); }, {"true or false"});
  CHECK(to_string(parse_schedule("tiled: m=64, n=8")) == "tiled:m=64,n=8");
  check_error([] { parse_schedule("tiled:m"); }, {"NAME=NUMBER"});
}

TEST_CASE("a bound holds f32 sums in either order, and not sums kept in f16") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::vector<double> a(300);
  std::vector<double> b(300);
  for (double& value : a) value = float(random()) * 0x1p-32F;
  for (double& value : b) value = float(random()) * 0x1p-32F;
  float forward = 0;
  float backward = 0;
  double in_f16 = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    forward += float(a[i]) * float(b[i]);
    backward += float(a[299 - i]) * float(b[299 - i]);
    in_f16 = from_bits(f16, to_bits(f16, in_f16 + a[i] * b[i]));
  }
  const Estimate sum = dot(a, b);
  CHECK(std::abs(forward - sum.value) <= sum.error);
  CHECK(std::abs(backward - sum.value) <= sum.error);
  CHECK(std::abs(in_f16 - sum.value) > sum.error);
}

TEST_CASE("a bound allows only the rounding that a weight would really undergo") {
  CHECK(rounding_loss(f16, 2049) == 1);
  CHECK(rounding_loss(f16, -0x1.4p-24) == 0x1p-26);
  CHECK(rounding_loss(bf16, 259) == 1);
  CHECK(rounding_loss(f32, 0.1) == 0);
  const std::vector<double> held(100, 1.5);
  CHECK(dot(held, held, bf16).error == dot(held, held).error);
}
