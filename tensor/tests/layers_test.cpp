// Quantised weights as other programs save them in safetensors.
#include "file_bytes.hpp"
#include "testing/support.hpp"

using namespace heddle;
using namespace std::string_literals;
using testing::check_error;
using testing::listing;
using testing::TemporaryFolder;

namespace {

NamedTensor filled(const std::string& name, const std::string& type, double value) {
  const TensorType parsed = parse_type(type);
  return {name, HostTensor::from_values(parsed, std::vector(parsed.count(), value))};
}

/// An [8,64] layer in two groups, with the codes 0 to 7 in each word, zeros of 2 and scales of 0.5.
std::vector<NamedTensor> layer(const std::string& codes_shape) {
  return {filled("l.qweight", "i32" + codes_shape, 0x76543210),
          filled("l.qzeros", "i32[2,1]", 0x22222222), filled("l.scales", "f16[2,8]", 0.5),
          filled("l.bias", "f16[8]", 0)};
}

NamedTensor groups(bool shuffled) {
  std::vector<double> values;
  for (int column = 0; column < 64; ++column) values.push_back(shuffled ? column % 2 : column / 32);
  return {"l.g_idx", HostTensor::from_values(parse_type("i32[64]"), values)};
}

TensorFile saved(const TemporaryFolder& folder, const std::vector<NamedTensor>& tensors) {
  write_tensors(folder.path() / "m.safetensors", tensors);
  return TensorFile(folder.path() / "m.safetensors");
}

}  // namespace

TEST_CASE("8-bit floats are formats with no scale") {
  const TemporaryFolder folder;
  const TensorFile file(folder.write(
      "m.safetensors",
      testing::safetensors(
          R"({"a":{"dtype":"F8_E4M3","shape":[1,2],"data_offsets":[0,2]},"b":{"dtype":"F8_E5M2","shape":[2],"data_offsets":[2,4]}})",
          "\x38\xfe\x3c\x7b")));
  CHECK(file.read("a").type() == parse_type("e4m3/none/native[1,2]"));
  CHECK(file.read("a").values() == std::vector<double>{1, -448});
  CHECK(file.read("b").type() == parse_type("e5m2/none/native[2]"));
  CHECK(file.read("b").values() == std::vector<double>{1, 57344});
}

TEST_CASE("scales and zeros count as part of their tensor") {
  const TemporaryFolder folder;
  for (const char* type :
       {"q4a/b16/f16[3,40]", "e2m1/b32/ue8m0/packed:0[2,64]", "q8s/col/native[3,5]",
        "e4m3/none/native[4]", "mlc_q3[2,50]", "awq/b32[8,64]", "gptq8/b32/v2/g_idx[8,64]"}) {
    const HostTensor tensor = HostTensor::random(parse_type(type), 1);
    const TensorFile file = saved(folder, {{"w", tensor}});
    CHECK(testing::same_bytes(file.read(), tensor));
    CHECK(file.metadata().empty());
  }
}

TEST_CASE("an AWQ layer is one [N,K] weight") {
  const TemporaryFolder folder;
  const TensorFile file = saved(folder, layer("[64,1]"));
  CHECK(listing(file) == std::vector{"l awq/b32[8,64]"s, "l.bias f16[8]"s});
  // Nibble 4 holds column 1.
  CHECK(file.read("l").values().at(64 + 40) == (4 - 2) * 0.5);
  CHECK(to_string(file.read("l.qweight").type()) == "i32[64,1]");

  folder.write("config.json", R"({"quantization_config":{"version":"GEMV"}})");
  check_error([&] { TensorFile(folder.path()).read("l"); }, {"version GEMM"});
}

TEST_CASE("a GPTQ layer takes its version and group size from the configuration beside it") {
  const TemporaryFolder folder;
  std::vector<NamedTensor> tensors = layer("[8,8]");
  const auto open = [&] { return saved(folder, tensors); };
  CHECK(listing(open())[0] == "l gptq4/b32[8,64]");
  CHECK(open().read("l").values().at(5) == (5 - 3) * 0.5);
  CHECK(testing::occurrences(open().entry("l").note, "version 1") == 1);

  tensors.push_back(groups(false));
  folder.write("config.json", R"({"quantization_config":{"checkpoint_format":"gptq_v2"}})");
  CHECK(listing(open()) == std::vector{"l gptq4/b32/v2[8,64]"s, "l.bias f16[8]"s});
  CHECK(open().read("l").values().at(5) == (5 - 2) * 0.5);
  CHECK(open().entry("l").note.empty());

  tensors.back() = groups(true);
  folder.write("quantize_config.json", R"({"checkpoint_format":"gptq","group_size":48})");
  CHECK(listing(open())[0] == "l gptq4/b48/g_idx[8,64]");

  folder.write("quantize_config.json", R"({"checkpoint_format":"marlin"})");
  check_error([&] { open().read("l"); }, {"'marlin'"});
  folder.write("quantize_config.json", "{");
  check_error([&] { open().read("l"); }, {"quantize_config.json cannot be read"});
  CHECK(open().read("l.bias").values().size() == 8);
}

TEST_CASE("GPTQ's width is told by its zeros") {
  const TemporaryFolder folder;
  const auto open = [&](const std::string& codes, const std::string& zeros) {
    return saved(folder,
                 {filled("l.qweight", "i32" + codes, 0), filled("l.qzeros", "i32" + zeros, 0),
                  filled("l.scales", "f16[1,32]", 1)});
  };
  CHECK(listing(open("[24,32]", "[1,8]"))[0] == "l gptq8/b96[32,96]");
  check_error([&] { open("[9,32]", "[1,3]").read(); }, {"GPTQ of 3 bits"});
  check_error([&] { open("[24,32]", "[2,8]").read(); }, {"needs a tensor 'l.qzeros'"});
}
