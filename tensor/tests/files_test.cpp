#include "heddle/tensor/files.hpp"

#include <fstream>

#include "file_bytes.hpp"
#include "heddle/support/files.hpp"
#include "testing/support.hpp"

using namespace heddle;
using namespace std::string_literals;
using testing::check_error;
using testing::safetensors;
using testing::same_bytes;
using testing::TemporaryFolder;

namespace {

std::string npy(const std::string& description, const std::string& order, const std::string& shape,
                const std::string& data) {
  const std::string header = "{'descr': '" + description + "', 'fortran_order': " + order +
                             ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\x01\x00"s + char(header.size()) + '\0' + header + data;
}

}  // namespace

TEST_CASE("npy files, in either order and either byte order") {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& contents) {
    return TensorFile(folder.write("a.npy", contents)).read();
  };
  CHECK(read(npy("|u1", "False", "(2, 3)", "\1\2\3\4\5\6")).values() ==
        std::vector<double>{1, 2, 3, 4, 5, 6});
  CHECK(read(npy("|u1", "True", "(2, 3)", "\1\2\3\4\5\6")).values() ==
        std::vector<double>{1, 3, 5, 2, 4, 6});
  CHECK(read(npy(">f2", "False", "(2,)", "\x3c\x00\xc0\x00"s)).values() ==
        std::vector<double>{1, -2});
  CHECK(to_string(read(npy("<f4", "False", "()", "\0\0\x80\x3f"s)).type()) == "f32[]");

  const TensorFile wide(
      folder.write("wide.npy", npy("<f8", "False", "(1,)", "\0\0\0\0\0\0\xf8\x3f"s)));
  CHECK(wide.entry().note == "f64 is read as f32");
  CHECK(wide.read("wide").values() == std::vector{1.5});
  CHECK(read(npy("<i8", "False", "(1,)", std::string(8, '\xff'))).values() == std::vector{-1.0});
  CHECK(read(npy("<i8", "False", "(1,)", "\0\0\0\0\1\0\0\0"s)).values() == std::vector{0x1p32});
}

TEST_CASE("files keep every bit of an i64") {
  const TemporaryFolder folder;
  const std::array<int64_t, 2> ids = {INT64_MAX - 2, INT64_MIN + 1};
  const HostTensor tensor(parse_type("int64[2]"), {Bytes(std::as_bytes(std::span(ids)), nullptr)});
  for (const char* name : {"ids.npy", "ids.safetensors", "ids.gguf"}) {
    write_tensors(folder.path() / name, {{"ids", tensor}});
    const HostTensor read = TensorFile(folder.path() / name).read();
    CHECK(to_string(read.type()) == "i64[2]");
    CHECK(std::ranges::equal(read.planes()[0].span(), tensor.planes()[0].span()));
  }
}

TEST_CASE("npy headers of versions 2 and 3 have a longer length") {
  const TemporaryFolder folder;
  const std::string header = "{'descr': '>i4', 'fortran_order': True, 'shape': (2, 1, 2)}" +
                             std::string(70000, ' ') + "\n";
  const auto read = [&](char version) {
    const std::string start =
        "\x93NUMPY"s + version + '\0' + testing::bytes_of(uint32_t(header.size()));
    return TensorFile(folder.write("a.npy", start + header + "\0\0\0\1\0\0\0\2\0\0\0\3\0\0\1\0"s))
        .read()
        .values();
  };
  CHECK(read(2) == std::vector<double>{1, 3, 2, 256});
  CHECK(read(3) == std::vector<double>{1, 3, 2, 256});
  check_error([&] { read(4); }, {"version 4"});
}

// Version 1 of the convention. Files like this must always open.
TEST_CASE("a quantised tensor in safetensors is one entry") {
  const TemporaryFolder folder;
  const std::string header =
      R"({"__metadata__":{"w.type":"q4s/row/f16[1,3]"},"w":{"dtype":"U32","shape":[1,1],"data_offsets":[0,4]},)"
      R"("w.scales":{"dtype":"F16","shape":[1,1],"data_offsets":[4,6]}})";
  const TensorFile file(folder.write("w.safetensors", safetensors(header, "\xf1\x07\0\0\0\x38"s)));
  CHECK(file.entries().size() == 1);
  const std::string foreign =
      R"({"__metadata__":{"t.type":"weight"},"t":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
  CHECK(TensorFile(folder.write("t.safetensors", safetensors(foreign, "\7"))).read().values() ==
        std::vector{7.0});
  CHECK(file.read().values() == std::vector{0.5, -0.5, 3.5});
  CHECK(file.read("w.scales").values() == std::vector{0.5});
  CHECK(file.entry().bytes == 6);
  CHECK(file.metadata().empty());
}

TEST_CASE("what is written reads back the same") {
  const TemporaryFolder folder;
  std::vector<NamedTensor> tensors;
  for (const char* type : {"q4s/b32/f16[3,70]", "u8[3]", "f32[2,3]", "bf16[5]", "q4_0[2,64]",
                           "bool[0,2]", "q8s[5]", "i32[]"}) {
    tensors.push_back({"größe \""s + type, HostTensor::random(parse_type(type), 1)});
  }
  write_tensors(folder.path() / "all.safetensors", tensors);
  const TensorFile file(folder.path() / "all.safetensors");
  CHECK(file.entries().size() == tensors.size());
  for (const NamedTensor& named : tensors) CHECK(same_bytes(file.read(named.name), named.tensor));
  check_error([&] { file.read(); }, {"holds 8 tensors", "all.safetensors:"});
  check_error([&] { file.read("größe \"u8[4]"); }, {"Did you mean 'größe \"u8[3]'"});

  write_tensors(folder.path() / "one.npy", {tensors[2]});
  CHECK(same_bytes(TensorFile(folder.path() / "one.npy").read(), tensors[2].tensor));
}

TEST_CASE("what a file cannot hold is an error that leaves the old file whole") {
  const TemporaryFolder folder;
  const auto path = folder.write("y.npy", "old");
  const auto named = [](const char* type) {
    return NamedTensor{"y", HostTensor::random(parse_type(type), 1)};
  };
  check_error([&] { write_tensors(path, {named("q4_0[32]")}); },
              {"cannot hold q4_0", ".safetensors"});
  check_error([&] { write_tensors(path, {named("bf16[2]")}); }, {"cannot hold bf16"});
  check_error([&] { write_tensors(path, {named("f32[1]"), named("f32[1]")}); },
              {"one tensor, not 2"});
  check_error([&] { write_tensors(folder.path() / "y.txt", {named("f32[1]")}); },
              {".npy or .safetensors"});
  check_error([&] { write_tensors(folder.path() / "no" / "y.npy", {named("f32[1]")}); },
              {"No such file"});
  CHECK(detail::read_file(path) == "old");
  CHECK(folder.files().size() == 1);
}

TEST_CASE("tensors are streamed one at a time, and a failure leaves no file") {
  const TemporaryFolder folder;
  const TensorType type = parse_type("u8[1]");
  std::weak_ptr<const std::byte> last;
  const auto make = [&] {
    CHECK(last.expired());
    const auto byte = std::make_shared<const std::byte>();
    last = byte;
    return HostTensor(type, {Bytes({byte.get(), 1}, byte)});
  };
  const auto path = folder.path() / "y.safetensors";
  const auto fail = []() -> HostTensor { throw Error(ErrorKind::input, "gave up"); };
  check_error([&] { stream_tensors(path, {{"a", type, make}, {"b", type, fail}}); }, {"gave up"});
  check_error([&] { stream_tensors(path, {{"a", parse_type("u8[2]"), make}}); },
              {"planned as u8[2]"});
  check_error([&] { stream_tensors(path, {{"a", type, fail}, {"a", type, fail}}); },
              {"'a' is taken"});
  CHECK(folder.files().empty());

  stream_tensors(path, {{"b", type, make}, {"a", type, make}},
                 {{"k", "v"s}, {"n", MetadataArray{std::vector{0.1F, 2.0F}}}});
  const TensorFile file(path);
  CHECK(testing::listing(file) == std::vector{"b u8[1]"s, "a u8[1]"s});
  CHECK(std::get<std::string>(*find_value(file.metadata(), "k")) == "v");
  CHECK(std::get<std::string>(*find_value(file.metadata(), "n")) == "[0.1,2.0]");
}

TEST_CASE("a mapped tensor outlives its file, and another that shares its pages") {
  const TemporaryFolder folder;
  const HostTensor tensor = HostTensor::random(parse_type("f32[3000]"), 1);
  write_tensors(folder.path() / "m.gguf", {{"a", tensor}, {"b", tensor}});
  const HostTensor kept = [&] {
    const TensorFile file(folder.path() / "m.gguf");
    const HostTensor dropped = file.read("a");
    CHECK(same_bytes(file.read("b"), dropped));
    return file.read("b");
  }();
  CHECK(same_bytes(kept, tensor));
}

TEST_CASE("an open file that is written over is an error, and one that is replaced is as it was") {
  const TemporaryFolder folder;
  const auto path = folder.write("a.npy", npy("|u1", "False", "(2,)", "\1\2"));
  const TensorFile replaced(path);
  write_tensors(path, {{"a", HostTensor::random(parse_type("f32[3000]"), 1)}});
  const TensorFile overwritten(path);
  std::ofstream(path) << npy("|u1", "False", "(1,)", "\3");
  CHECK(replaced.read().values() == std::vector<double>{1, 2});
  check_error([&] { overwritten.read(); }, {"a.npy has changed"});
}

TEST_CASE("sharded safetensors open by their index or their folder") {
  const TemporaryFolder folder;
  folder.write(
      "m-1.safetensors",
      safetensors(
          R"({"__metadata__":{"format":"pt","w.type":"q4s/row/f16[1,3]"},"z":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
          R"("w":{"dtype":"U32","shape":[1,1],"data_offsets":[1,5]}})",
          "\7\xf1\x07\0\0"s));
  const std::string second = safetensors(
      R"({"w.scales":{"dtype":"F16","shape":[1,1],"data_offsets":[0,2]},"a":{"dtype":"I8","shape":[],"data_offsets":[2,3]}})",
      "\0\x38\xff"s);
  folder.write("m-2.safetensors", second);
  const auto index = [&](const std::string& last) {
    return folder.write(
        "m.safetensors.index.json",
        R"({"metadata":{"total_size":8},"weight_map":{"w":"m-1.safetensors","z":"m-1.safetensors","w.scales":"m-2.safetensors",)" +
            last);
  };
  const auto whole = R"("a":"m-2.safetensors"}})"s;
  for (const auto& path : {index(whole), folder.path()}) {
    const TensorFile file(path);
    CHECK(testing::listing(file) == std::vector{"z u8[1]"s, "w q4s/row/f16[1,3]"s, "a i8[]"s});
    CHECK(file.read("w").values() == std::vector{0.5, -0.5, 3.5});
    CHECK(file.read("a").values() == std::vector{-1.0});
    CHECK(file.metadata().size() == 1);
  }
  const auto fails = [&](const std::string& last, const std::vector<std::string>& parts) {
    check_error([&] { TensorFile(index(last)).entries(); }, parts);
  };
  fails(R"("a":"m-3.safetensors"}})", {"shard m-3.safetensors", "No such file"});
  fails(R"("a":"m-1.safetensors"}})", {"shard m-1.safetensors", "no tensor 'a'"});
  fails(R"("a":"../m-2.safetensors"}})", {"outside the index's folder"});
  fails(R"("a":3}})", {"not an index"});
  fails(R"("a":"m-)", {"truncated"});
  folder.write("m-2.safetensors", second.substr(0, second.size() - 1));
  fails(whole, {"shard m-2.safetensors", "truncated"});
  folder.write("m-2.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  fails(whole, {"shard m-2.safetensors", "Git LFS pointer"});
}

TEST_CASE("a broken file is named for what it is") {
  const TemporaryFolder folder;
  const auto fails = [&](const std::string& contents, const std::string& cause) {
    check_error([&] { TensorFile(folder.write("f", contents)).read(); }, {"/f: ", cause});
  };
  const auto entry = [](const std::string& fields) { return R"({"t":{)" + fields + "}}"; };
  fails("", "empty");
  fails("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer");
  fails("PK\3\4 and so on", "PyTorch pickle");
  fails("just some words", "neither a .npy nor");
  fails(npy("<f4", "False", "(1000000, 1000000)", "1234"), "truncated");
  fails(npy("<c8", "False", "(1,)", "12345678"), "'<c8'");
  fails(npy("<f4", "False", "(-1,)", ""), "outside 0 to");
  fails(safetensors("{\"t\":", ""), "not a table of tensors");
  fails(safetensors(entry(R"("dtype":"F32","shape":[2],"data_offsets":[0,8])"), "1234"),
        "truncated");
  fails(safetensors(entry(R"("dtype":"F32","shape":[3],"data_offsets":[0,4])"), "1234"),
        "needs 12 bytes");
  fails(safetensors(entry(R"("dtype":"C64","shape":[1],"data_offsets":[0,8])"), "12345678"),
        "type C64");
  fails(
      safetensors(
          R"({"__metadata__":{"t.type":"q8s[4]"},"t":{"dtype":"U32","shape":[1],"data_offsets":[0,4]}})",
          "1234"),
      "needs a tensor 't.scales' of f32[1]");
  fails(safetensors(R"({"__metadata__":{"heddle.version":"2"}})", ""), "version 2");
  fails("\x80\x04 and so on", "PyTorch pickle");
  fails(safetensors(R"({"t":)" + std::string(100000, '[') + std::string(100000, ']') + "}", ""),
        "more than 64 deep");
  check_error([&] { TensorFile(folder.path()).read(); }, {"no .safetensors file or index"});

  write_tensors(folder.path() / "whole.safetensors",
                {{"w", HostTensor::random(parse_type("q8s/row[2,4]"), 1)}});
  for (const std::string& whole : {detail::read_file(folder.path() / "whole.safetensors"),
                                   npy("<f4", "False", "(1,)", "1234")}) {
    for (size_t length = 1; length < whole.size(); ++length)
      fails(whole.substr(0, length), "truncated");
  }
}
