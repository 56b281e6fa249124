#include "file_bytes.hpp"
#include "heddle/support/files.hpp"
#include "testing/support.hpp"

using namespace heddle;
using namespace std::string_literals;
using testing::bytes_of;
using testing::check_error;
using testing::TemporaryFolder;

namespace {

using Strings = std::vector<std::string>;

std::string text(const std::string& bytes) { return bytes_of(uint64_t{bytes.size()}) + bytes; }
std::string key(const std::string& name, uint32_t type, const std::string& value) {
  return text(name) + bytes_of(type) + value;
}
std::string array(uint32_t type, uint64_t count, const std::string& items) {
  return bytes_of(type, count) + items;
}
std::string tensor(const std::string& name, const std::vector<uint64_t>& dims, uint32_t type,
                   uint64_t offset) {
  std::string bytes = text(name) + bytes_of(uint32_t(dims.size()));
  for (const uint64_t dim : dims) bytes += bytes_of(dim);
  return bytes + bytes_of(type, offset);
}
std::string padded(const std::string& bytes, size_t alignment = 32) {
  return bytes + std::string((alignment - bytes.size() % alignment) % alignment, '\0');
}
std::string header(const Strings& keys, const Strings& tensors, uint32_t version = 3) {
  std::string bytes = "GGUF" + bytes_of(version, uint64_t{tensors.size()}, uint64_t{keys.size()});
  for (const std::string& part : keys) bytes += part;
  for (const std::string& part : tensors) bytes += part;
  return bytes;
}

/// A q8_0 block with the scale 0.5 and the codes 2, -4, 0, ...
const std::string kBlock = "\0\x38\x02\xfc"s + std::string(30, '\0');

const Strings kEveryType = {key("u8", 0, "\xff"),
                            key("i8", 1, "\xff"),
                            key("u16", 2, "\xfe\xff"),
                            key("i16", 3, "\xfe\xff"),
                            key("u32", 4, bytes_of(4000000000U)),
                            key("i32", 5, bytes_of(-5)),
                            key("f32", 6, bytes_of(1e-5F)),
                            key("bool", 7, "\1"),
                            key("string", 8, text("größe\0."s)),
                            key("u64", 10, bytes_of(UINT64_MAX)),
                            key("i64", 11, bytes_of(INT64_MIN)),
                            key("f64", 12, bytes_of(0.1)),
                            key("none", 9, array(3, 0, "")),
                            key("nested", 9,
                                array(9, 3,
                                      array(8, 2, text("a") + text("")) + array(7, 2, "\0\1"s) +
                                          array(9, 1, array(5, 1, bytes_of(7)))))};

}  // namespace

TEST_CASE("GGUF of either version and any alignment is read, with its dimensions reversed") {
  const TemporaryFolder folder;
  for (const uint32_t alignment : {1U, 24U, 32U, 4096U}) {
    const std::string first = padded(bytes_of(1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 6.0F), alignment);
    const Strings keys =
        alignment == 32 ? Strings() : Strings{key("general.alignment", 4, bytes_of(alignment))};
    const Strings tensors = {tensor("z", {3, 2}, 0, 0), tensor("a", {32, 1}, 8, first.size())};
    const TensorFile file(folder.write(
        "m.gguf",
        padded(header(keys, tensors, alignment == 24 ? 2 : 3), alignment) + (first + kBlock)));
    CHECK(testing::listing(file) == Strings{"z f32[2,3]", "a q8_0[1,32]"});
    CHECK(file.read("z").values() == std::vector<double>{1, 2, 3, 4, 5, 6});
    std::vector<double> expected = {1, -2};
    expected.resize(32);
    CHECK(file.read("a").values() == expected);
  }
}

TEST_CASE("every type of GGUF metadata is read, and written back byte for byte") {
  const TemporaryFolder folder;
  Strings keys = kEveryType;
  keys.push_back(key("general.alignment", 4, bytes_of(64U)));
  keys.push_back(key("general.quantization_version", 4, bytes_of(2U)));
  const std::string contents =
      padded(header(keys, {tensor("w", {32, 1}, 8, 0), tensor("b", {1}, 30, 64)}), 64) +
      padded(kBlock, 64) + padded("\x80\x3f", 64);
  const TensorFile file(folder.write("in.gguf", contents));
  Strings values;
  for (const MetadataEntry& entry : file.metadata()) values.push_back(to_json_text(entry.value));
  CHECK(values == Strings{"255", "-1", "65534", "-2", "4000000000", "-5", "1e-05", "true",
                          R"("größe\u0000.")", "18446744073709551615", "-9223372036854775808",
                          "0.1", "[]", R"([["a",""],[false,true],[[7]]])", "64", "2"});
  CHECK(std::get<int16_t>(*find_value(file.metadata(), "i16")) == -2);
  CHECK(find_value(file.metadata(), "absent") == nullptr);

  // The writer adds the last key itself.
  write_tensors(folder.path() / "out.gguf", {{"w", file.read("w")}, {"b", file.read("b")}},
                Metadata(file.metadata().begin(), file.metadata().end() - 1));
  CHECK(detail::read_file(folder.path() / "out.gguf") == contents);
}

TEST_CASE("a GGUF tensor of an unknown type is listed, and the rest are usable") {
  const TemporaryFolder folder;
  const Strings tensors = {tensor("old", {32}, 9, 0), tensor("new", {5, 2}, 999, 96),
                           tensor("ids", {1}, 27, 128)};
  const TensorFile file(folder.write(
      "m.gguf", padded(header({}, tensors)) + std::string(128, '\0') + bytes_of(int64_t{-3})));
  CHECK(testing::listing(file) == Strings{"old q8_1[32]", "new ggml_999[2,5]", "ids i64[1]"});
  CHECK(!file.entry("old").element);
  CHECK(file.entry("old").bytes == 36);
  check_error([&] { file.read("old"); }, {"tensor 'old'", "q8_1 is not one that heddle reads"});
  CHECK(file.entry("ids").element == i64);
  CHECK(file.read("ids").values() == std::vector{-3.0});
}

TEST_CASE("a broken GGUF file is refused before anything is allocated") {
  const TemporaryFolder folder;
  const auto fails = [&](const std::string& contents, const std::string& cause) {
    check_error([&] { TensorFile(folder.write("f", contents)).entries(); }, {"/f: ", cause});
  };
  const auto listing = [](const Strings& tensors) { return padded(header({}, tensors)) + kBlock; };
  const uint64_t huge = uint64_t{1} << 62;
  fails(header({}, {}, 1), "version 1");
  fails(header({}, {}, 3U << 24), "big-endian");
  fails("GGUF" + bytes_of(3U, huge, uint64_t{0}), "truncated");
  fails("GGUF" + bytes_of(3U, uint64_t{0}, huge), "truncated");
  fails(header({key("k", 8, bytes_of(huge))}, {}), "truncated");
  for (const uint32_t type : {0U, 8U, 9U, 12U})
    fails(header({key("k", 9, array(type, huge, "12345678"))}, {}), "truncated");
  fails(header({key("k", 13, "1")}, {}), "type 13");
  std::string deep;
  for (int i = 0; i < 100000; ++i) deep += array(9, 1, "");
  fails(header({key("k", 9, deep)}, {}), "nested");
  fails(header({key("k", 0, "1"), key("k", 0, "1")}, {}), "'k' twice");
  fails(header({key("general.alignment", 4, bytes_of(0U))}, {}), "general.alignment");
  fails(listing({tensor("t", {1}, 0, 0), tensor("t", {1}, 0, 0)}), "'t' twice");
  fails(listing({tensor("t", {1 << 20, 1 << 20}, 0, 0)}), "truncated");
  fails(listing({tensor("t", {256}, 16, 0)}), "truncated");
  fails(listing({tensor("t", {8}, 0, UINT64_MAX - 31)}), "truncated");
  fails(listing({tensor("t", {huge, 4}, 0, 0)}), "outside 0 to");
  fails(listing({tensor("t", {16, 2}, 8, 0)}), "multiple of 32");
  fails(listing({tensor("t", std::vector<uint64_t>(9, 1), 0, 0)}), "9 axes");

  const std::string whole = padded(header(kEveryType, {tensor("t", {32}, 8, 0)})) + kBlock;
  for (size_t length = 1; length < whole.size(); ++length)
    fails(whole.substr(0, length), "truncated");
}

TEST_CASE("what GGUF cannot hold is an error, and what it can reads back") {
  const TemporaryFolder folder;
  const auto path = folder.path() / "y.gguf";
  const auto write = [&](const std::string& name, const std::string& type) {
    const HostTensor written = HostTensor::random(parse_type(type), 1);
    write_tensors(path, {{name, written}});
    CHECK(testing::same_bytes(TensorFile(path).read(), written));
  };
  check_error([&] { write("y", "q4s/b32[2,32]"); }, {"cannot hold q4s/b32", ".safetensors"});
  check_error([&] { write("y", "u8[2]"); }, {"cannot hold u8"});
  check_error([&] { write("y", "f32[1,1,1,1,1]"); }, {"5 axes"});
  check_error([&] { write(std::string(64, 'y'), "f32[1]"); }, {"63 bytes"});
  CHECK(folder.files().empty());
  write(std::string(63, 'y'), "f32[1]");
  for (const char* type :
       {"f32[]", "f16[0,3]", "bf16[1,2,3,4]", "i8[3]", "i32[2]", "q4_0[2,64]", "q8_0[32]"})
    write("y", type);
}
