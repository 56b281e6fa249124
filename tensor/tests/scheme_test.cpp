#include <cmath>

#include "heddle/tensor/format.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::check_error;

namespace {

std::string planes_text(std::string_view type) {
  std::string text;
  for (const View& view : contiguous_planes(parse_type(type)))
    text += to_string(TensorType{view.type, {view.shape.begin(), view.shape.end()}});
  return text;
}

HostTensor encoded(const char* type, const std::vector<double>& values) {
  return HostTensor::from_values(parse_type(type), values);
}

}  // namespace

TEST_CASE("a scheme has one name") {
  for (const char* name : {"q4a/b32/f16", "e4m3/none/native", "e5m2/b128x64/bf16/u32:2", "q8s/bf16",
                           "e2m1/ue8m0/packed:0", "q2a/col/ue4m3/u32:1", "q8f/b32x1"})
    CHECK(to_string(parse_element(name)) == name);
  CHECK(to_string(parse_element("q4s/b1x32/f32/u32:0")) == "q4s/b32");
  CHECK(to_string(parse_element("e4m3/none/f32")) == "e4m3/none");
}

TEST_CASE("a pairing that cannot be names those that can") {
  check_error([] { parse_element("e2m1/native"); }, {"'native'", "u32:A or packed:A"});
  check_error([] { parse_element("q8s/packed:0"); }, {"'packed:0'", "u32:A or native"});
  check_error([] { parse_element("q4s/packed:1"); }, {"for e2m1", "q4s is stored as u32:A"});
  check_error([] { parse_element("q4a/none"); }, {"'none'", "tensor, row, col, bN or bRxC"});
  check_error([] { parse_element("q4s/none/f16"); }, {"'f16'", "no scales"});
  check_error([] { parse_type("q4s/u32:2[4,4]"); }, {"axis 2", "0 to 1"});
  for (const std::string part : {"b", "b4x", "bx4", "b0x4", "b2x2x2", "u32", "u32:-1", "u32:8",
                                 "native:0", "packed", "f64", ""})
    check_error([&] { parse_element("e4m3/" + part); }, {"'" + part + "'", "VALUE[/LEVEL]"});
  check_error([] { parse_element("q8s/f16/row"); }, {"'row'", "VALUE[/LEVEL]"});
}

TEST_CASE("a scheme's planes have the shapes and types of its level and store") {
  CHECK(planes_text("q8s/col/bf16/native[2,5,13]") == "i8[2,5,13]bf16[2,1,13]");
  CHECK(planes_text("q8a/native[2,5,13]") == "u8[2,5,13]f32[1]u8[1]");
  CHECK(planes_text("q4a/b2x4/f16/u32:1[2,9,13]") == "u32[2,2,13]f16[2,5,4]u8[2,5,4]");
  CHECK(planes_text("q2f/row/ue4m3/u32:2[17,5,13]") == "u32[2,5,13]u8[17,5,1]");
  CHECK(planes_text("e2m1/b4/ue8m0/packed:0[5,13]") == "u8[5,7]u8[5,4]");
  CHECK(planes_text("e2m1/none/packed:1[5,13]") == "u8[3,13]");
  CHECK(planes_text("e5m2/b4x4[13]") == "u32[4]f32[4]");
}

TEST_CASE("byte scales round up, and stay within their type") {
  const auto byte_of = [](const char* type, double amax) {
    return encoded(type, {amax}).planes()[1].at(u8, 0);
  };
  CHECK(byte_of("q2s/ue8m0[1]", 1) == 127);
  CHECK(byte_of("q2s/ue8m0[1]", 1.001) == 128);
  CHECK(byte_of("q2s/ue8m0[1]", 3e38) == 254);
  CHECK(byte_of("q2s/ue8m0[1]", 1e-44) == 1);
  CHECK(byte_of("q2s/ue8m0[1]", 0) == 1);
  CHECK(byte_of("q2s/ue4m3[1]", 1.001) == 0x39);
  CHECK(byte_of("q2s/ue4m3[1]", 1000) == 0x7e);
  CHECK(byte_of("q2s/ue4m3[1]", 1e-9) == 1);
  CHECK(encoded("q2s/bf16[1]", {3.4e38}).planes()[1].at(bf16, 0) == 0x1.fep127);
  const HostTensor least(parse_type("q8s/ue8m0/native[1]"),
                         {std::vector{std::byte{1}}, std::vector{std::byte{0}}});
  CHECK(least.values()[0] == 0x1p-127);
}

TEST_CASE("an affine range holds zero, which NaN decodes to") {
  CHECK(encoded("q2a[3]", {2, 6, NAN}).values() == std::vector<double>{2, 6, 0});
  CHECK(encoded("q2a[3]", {-2, -6, NAN}).values() == std::vector<double>{-2, -6, 0});
}

TEST_CASE("given scales and zeros are counted") {
  const auto encode = [](const char* text, const GivenParts& given) {
    const TensorType type = parse_type(text);
    type.element.format()->encode(type, std::vector<float>(4), given);
  };
  const std::vector<float> scales(3);
  const std::vector<uint8_t> zeros(3);
  check_error([&] { encode("q4a/b2[4]", {.zeros = zeros}); }, {"2 zeros, not 3"});
  check_error([&] { encode("q4s/b2[4]", {.zeros = zeros}); }, {"0 zeros, not 3"});
  check_error([&] { encode("e4m3/none[4]", {.scales = scales}); }, {"0 scales, not 3"});
}
