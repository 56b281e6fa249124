#include <algorithm>
#include <cmath>

#include "heddle/tensor/format.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::check_error;

namespace {

/// The root mean square of the differences.
double distance(const std::vector<double>& a, const std::vector<double>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(sum / double(a.size()));
}

/// That of rounding numbers uniform in [-1, 1) to evenly spaced levels that include both ends.
double plain_rounding_error(int bits) { return 2 / (std::exp2(bits) - 1) / std::sqrt(12); }

}  // namespace

TEST_CASE("named formats have their owners' planes") {
  using Shapes = std::vector<std::vector<int64_t>>;
  const auto shapes = [](std::string_view text) {
    CHECK(to_string(parse_type(text)) == text);
    Shapes all;
    for (const View& view : contiguous_planes(parse_type(text))) all.push_back(view.shape);
    return all;
  };
  CHECK(shapes("q6_k[3,512]") == Shapes{{3, 420}});
  CHECK(shapes("mlc_q3[2,81]") == Shapes{{2, 12}, {2, 3}});
  CHECK(shapes("awq/b128[24,256]") == Shapes{{256, 3}, {2, 3}, {2, 24}});
  CHECK(shapes("gptq4/b128[24,264]") == Shapes{{33, 24}, {3, 3}, {3, 24}});
  CHECK(shapes("gptq8/b32/v2/g_idx[24,64]") == Shapes{{16, 24}, {2, 6}, {2, 24}, {1, 64}});
}

TEST_CASE("a named format says what does not suit it") {
  for (const char* name : {"awq", "awq/b0", "awq/b32/v2", "gptq4/b32/g_idx/v2", "gptq8/row"})
    check_error([&] { parse_element(name); }, {name, "gptq4/bN[/v2][/g_idx]"});
  check_error([] { parse_type("awq/b32[64]"); }, {"at least two axes"});
  check_error([] { parse_type("q4_k[2,576]"); }, {"multiple of 256"});
  check_error(
      [] { HostTensor::random(parse_type("f32[8,32]"), 1).convert(parse_element("awq/b32")); },
      {"awq/b32 can be read but not written"});
}

TEST_CASE("random data is close to the same in every named format") {
  const std::vector<double> plain = HostTensor::random(parse_type("f32[2,12,256]"), 5).values();
  for (const auto& [name, bits] : std::vector<std::pair<std::string, int>>{{"q4_1", 4},
                                                                           {"q5_0", 5},
                                                                           {"q5_1", 5},
                                                                           {"mxfp4", 3},
                                                                           {"mlc_q4", 4},
                                                                           {"mlc_q3", 3},
                                                                           {"awq/b64", 4},
                                                                           {"gptq4/b48/g_idx", 4},
                                                                           {"gptq8/b128/v2", 8},
                                                                           {"mlx3/b64/f16", 3},
                                                                           {"mlx6/b32/bf16", 6},
                                                                           {"nf4/b64", 3},
                                                                           {"nvfp4", 3},
                                                                           {"nvfp4_scaled", 3}}) {
    CAPTURE(name);
    const HostTensor tensor = HostTensor::random(parse_type(name + "[2,12,256]"), 5);
    // Some leave one code unused.
    CHECK(distance(tensor.values(), plain) < 1.2 * plain_rounding_error(bits));
  }
}

TEST_CASE("the K and IQ quantisers beat plain rounding, at any size of weight") {
  for (const auto& [name, bits] : std::vector<std::pair<std::string, int>>{{"q2_k", 2},
                                                                           {"q3_k", 3},
                                                                           {"q4_k", 4},
                                                                           {"q5_k", 5},
                                                                           {"q6_k", 6},
                                                                           {"iq4_nl", 4},
                                                                           {"iq4_xs", 4}}) {
    for (const double size : {0.02, 1000.0}) {
      CAPTURE(name, size);
      const HostTensor plain = HostTensor::random(parse_type("f32[16,256]"), 7, -size, size);
      CHECK(distance(plain.convert(parse_element(name)).values(), plain.values()) <
            size * plain_rounding_error(bits));
    }
    CAPTURE(name);
    const TensorType type = parse_type(name + "[256]");
    std::vector<double> values(256);
    CHECK(HostTensor::from_values(type, values).values() == values);
    values[40] = NAN;
    values[110] = -HUGE_VAL;
    values[100] = 1e38;
    values[200] = 1e-40;
    const std::vector<double> decoded = HostTensor::from_values(type, values).values();
    CHECK(std::ranges::all_of(decoded, [](double value) { return std::isfinite(value); }));
    CHECK(decoded[40] == 0);
    CHECK(decoded[110] < -65504);
    CHECK(decoded[100] > 65504);
  }
}

TEST_CASE("the quantisers on grids lose less than ggml's") {
  // Its error on uniform numbers, over their root mean square, with all equally important.
  for (const auto& [name, error] : std::vector<std::pair<std::string, double>>{{"iq1_s", 0.420},
                                                                               {"iq1_m", 0.519},
                                                                               {"iq2_xxs", 0.334},
                                                                               {"iq2_xs", 0.286},
                                                                               {"iq2_s", 0.242},
                                                                               {"iq3_xxs", 0.192},
                                                                               {"iq3_s", 0.142}}) {
    for (const double size : {0.02, 1000.0}) {
      CAPTURE(name, size);
      const HostTensor plain = HostTensor::random(parse_type("f32[64,256]"), 7, -size, size);
      CHECK(distance(plain.convert(parse_element(name)).values(), plain.values()) <
            error * size / std::sqrt(3));
    }
  }
}

TEST_CASE("q1_0 and q2_0 have their codes in order, from the lowest bits") {
  std::vector<std::byte> block(18);
  block[1] = std::byte{0x38};  // The scale is 0.5.
  block[2] = std::byte{0b11100100};
  const auto first_four = [&](const char* type) {
    std::vector<double> values = HostTensor(parse_type(type), {block}).values();
    values.resize(4);
    return values;
  };
  CHECK(first_four("q1_0[128]") == std::vector{-0.5, -0.5, 0.5, -0.5});
  CHECK(first_four("q2_0[64]") == std::vector{-0.5, 0.0, 0.5, 1.0});
}
