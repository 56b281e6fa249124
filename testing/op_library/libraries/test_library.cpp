// An op and a format, with the fault that TEST_LIBRARY_FAULT names.
#include <cstdlib>

#include "heddle/registry/op_library.hpp"

using namespace heddle;

namespace {

/// Unsigned bytes that count sixty-fourths.
class Fixed final : public Format {
 public:
  Fixed(std::string name, std::string fault) : name_(std::move(name)), fault_(std::move(fault)) {}

  std::string name() const override { return name_; }
  std::vector<Plane> planes() const override { return {{"", u8}}; }
  uint32_t block_length() const override { return 4; }
  uint32_t longest_run() const override { return 1; }

  Codes load(std::span<const PlaneMemory> planes, const Coords& at, uint32_t) const override {
    const Expr code = planes[0].memory.load(planes[0].index(at, at.back()));
    return {{cast(f32, code) / (fault_ == "wrong load" ? 63 : 64)}};
  }

  void store_block(std::span<const PlaneMemory> planes, const Coords& at,
                   std::span<const Expr> values) const override {
    for (uint32_t i = 0; i < values.size(); ++i) {
      planes[0].memory.store(planes[0].index(at, at.back() + i),
                             cast(u8, values[i] * (fault_ == "wrong store" ? 32 : 64)));
    }
  }

  std::vector<float> decode(const HostTensor& tensor) const override {
    std::vector<float> values;
    for (const std::byte code : tensor.planes()[0].span()) values.push_back(float(code) / 64);
    return values;
  }

  std::vector<Bytes> encode(const TensorType& type, std::span<const float> values,
                            const GivenParts& given) const override {
    if (fault_ == "read only") return Format::encode(type, values, given);
    std::vector<std::byte> codes;
    for (const float value : values) codes.push_back(std::byte(to_bits(u8, value * 64)));
    return {std::move(codes)};
  }

 private:
  std::string name_, fault_;
};

OpEntry twice_op(const std::string& id, int factor) {
  return {
      .id = id,
      .inputs = {{"x"}},
      .infer =
          [](const OpCall& call) { return std::vector<TensorType>{{f32, call.input("x").shape}}; },
      .value =
          [factor](const Named<Source>& inputs, const Attributes&) {
            return inputs.at("x").as(f32).map(
                f32, [factor](Expr x, const Coords&) { return x * factor; });
          },
      .reference =
          [](const OpCall&, const Named<HostTensor>& inputs) {
            Expected y;
            for (const double x : inputs.at("x").values()) y.values.push_back(Estimate(x) * 2);
            return std::vector{y};
          },
      .cases =
          [] {
            return std::vector<Case>{
                {"golden", {{"x", "f32[2]", data::values({0, 4})}}, {}, {data::values({0, 8})}}};
          },
  };
}

void add(Registry& registry) {
  const char* variable = std::getenv("TEST_LIBRARY_FAULT");
  const std::string fault = variable == nullptr ? "" : variable;
  registry.add(twice_op("test.twice", fault == "wrong op" ? 3 : 2));
  registry.formats.add(std::make_shared<Fixed>("fixed", fault));

  if (fault == "taken id") registry.add(twice_op("nn.linear", 2));
  if (fault == "taken name") registry.formats.add(std::make_shared<Fixed>("Q4S", fault));
  if (fault == "error") throw Error(ErrorKind::unsupported, "it needs a licence file");
  if (fault == "exception") throw std::logic_error("its table is empty");
  if (fault == "number") throw 7;
}

}  // namespace

const heddle::OpLibrary heddle_op_library{add};
