#include <cmath>

#include "heddle/tensor/format.hpp"
#include "testing/support.hpp"

using namespace heddle;
using testing::check_error;

namespace {

std::vector<std::vector<int64_t>> plane_shapes(std::string_view type) {
  std::vector<std::vector<int64_t>> shapes;
  for (const View& view : contiguous_planes(parse_type(type))) shapes.push_back(view.shape);
  return shapes;
}

}  // namespace

TEST_CASE("types print as they parse, with a scheme's defaults left out") {
  for (const char* text : {"f16[1,4096]", "q4_0[4096,4096]", "q4s/b32/f16[1536,576]", "f32[m,576]",
                           "bool[m<=512,0]", "f32[]", "q8f/row[3]", "q2s/f16[2]"}) {
    CHECK(to_string(parse_type(text)) == text);
  }
  CHECK(to_string(parse_type(" q8s/tensor/f32/u32:0 [ 2 , m <= 4 ]")) == "q8s[2,m<=4]");
}

TEST_CASE("a wrong type says what would fit") {
  check_error([] { parse_type("f32"); }, {"ELEMENT[DIMS]"});
  check_error([] { parse_type("q4_2[32]"); }, {"'q4_2'", "q4_0"});
  check_error([] { parse_type("q4_0[2,40]"); }, {"multiple of 32", "q4s/b32"});
  check_error([] { parse_type("q4s/native[8]"); }, {"'native'", "u32:A"});
  check_error([] { parse_type("q4s/b0[8]"); }, {"'b0'", "bN"});
  check_error([] { parse_type("f32[-1]"); }, {"'-1'", "m<=512"});
  check_error([] { parse_type("f32[2,,3]"); }, {"not a dimension"});
  check_error([] { parse_type("f32[2147483647,2147483647]"); }, {"2^48"});
  check_error([] { parse_type("f32[1,1,1,1,1,1,1,1,1]"); }, {"the limit is 8"});
  check_error([] { parse_type("q8s[]"); }, {"at least one axis"});
}

TEST_CASE("planes have the shapes that the formats define") {
  using Shapes = std::vector<std::vector<int64_t>>;
  CHECK(plane_shapes("q4s[2,3,13]") == Shapes{{2, 3, 2}, {1}});
  CHECK(plane_shapes("q8f/row[2,3,13]") == Shapes{{2, 3, 4}, {2, 3, 1}});
  CHECK(plane_shapes("q2s/b5[3,17]") == Shapes{{3, 2}, {3, 4}});
  CHECK(plane_shapes("q4_0[3,64]") == Shapes{{3, 36}});
  CHECK(plane_shapes("q8_0[64]") == Shapes{{68}});
}

TEST_CASE("views slice and permute without moving an element") {
  const View view = View::contiguous(f32, {2, 3, 4}).slice(1, 1, 3).permute({1, 0, 2});
  CHECK(view == View{f32, {2, 2, 4}, {4, 12, 1}, 4});
  CHECK(view.place_of(5) == 17);
  CHECK(view.extent() == 20);
  CHECK_FALSE(view.is_contiguous());
  CHECK(View::contiguous(f32, {2, 3, 4}).slice(0, 1, 2).is_contiguous());
  check_error([&] { view.slice(0, 1, 3); }, {"1:3"});
  check_error([&] { view.permute({0, 0, 2}); }, {"each of the 3 axes once"});
}

TEST_CASE("a scale stays within its type, and is never zero for a block that is not") {
  const auto scale_of = [](const char* type, double amax) {
    const HostTensor tensor = HostTensor::from_values(parse_type(type), std::vector{amax});
    return tensor.planes()[1].at(planes_of(tensor.type().element)[1].type, 0);
  };
  CHECK(scale_of("q8s/f16[1]", 1e30) == 65504);
  CHECK(scale_of("q8s/f16[1]", 1e-30) == 0x1p-24);
  CHECK(scale_of("q8s[1]", 1e-44) == 0x1p-126);
  CHECK(scale_of("q8f[1]", 255) == 2);
  CHECK(scale_of("q2f[1]", -3) == 2);
  CHECK(scale_of("q4s[1]", HUGE_VAL) == 0);
}

TEST_CASE("NaN decodes to zero and infinity saturates") {
  const std::vector<double> values = {7, NAN, HUGE_VAL, -HUGE_VAL, 2.5, 3.5};
  CHECK(HostTensor::from_values(parse_type("q4s[6]"), values).values() ==
        std::vector<double>{7, 0, 7, -7, 2, 4});
}
