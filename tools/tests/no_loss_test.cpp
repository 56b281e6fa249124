// No command replaces a file that it reads, or takes a damaged one for none.
#include "heddle/tensor/files.hpp"
#include "shell.hpp"

using namespace heddle;
namespace fs = std::filesystem;

namespace {

struct ModelShell : testing::Shell {
  ModelShell() {
    fs::create_directory(path() / "m");
    write_tensors(path() / "m/a.safetensors",
                  {{"w", HostTensor::random(parse_type("f32[2,32]"), 1)}});
    write("m/m.safetensors.index.json", R"({"weight_map":{"w":"a.safetensors"}})");
    write("m/config.json", "{}");
    write("g.hd", R"(graph g(x: f32[2,32], w: const f32[2,32]) -> (y, z) {
                       y = nn.linear(x, w)
                       z = math.relu(y)
                     })");
    write("g.json",
          R"({"format":"heddle-calibration","version":1,"ranges":{"x":{"min":-1,"max":1}}})");
    write("t.json", R"({"format":"heddle-tuning","version":1,"devices":{}})");
  }

  void keeps(const std::string& file, const std::string& arguments,
             const std::string& message = "which this command reads",
             const std::string& environment = "") const {
    const std::string before = detail::read_file(path() / file);
    fails(2, arguments, message, environment);
    CHECK(detail::read_file(path() / file) == before);
  }
};

const std::string kRun = "run g.hd --device reference ";

}  // namespace

TEST_CASE("an input is not replaced by any path to it") {
  const ModelShell shell;
  const std::string model = "m/a.safetensors";
  fs::create_symlink(model, shell.path() / "soft.safetensors");
  fs::create_hard_link(shell.path() / model, shell.path() / "hard.safetensors");
  fs::create_directory_symlink("m", shell.path() / "n");
  for (const std::string output : {"m/a.safetensors", "./m/../m/a.safetensors", "soft.safetensors",
                                   "hard.safetensors", "n/a.safetensors"}) {
    shell.keeps(model, "quantize m/a.safetensors --format q8_0 " + output);
    shell.keeps(model, "quantize m --format q8_0 " + output);
    // It is refused before a device is opened.
    shell.keeps(model, "run g.hd --device vulkan --in w=soft.safetensors:w --out y=" + output,
                "which this command reads", testing::kNoDriver);
  }
}

TEST_CASE("every kind of input is kept from every kind of output") {
  const ModelShell shell;
  const std::string pass = " --pass quantize:mode=static,calibration=g.json";
  shell.keeps("g.hd", "opt g.hd -o ./g.hd");
  shell.keeps("g.json", "opt g.hd -o g.json" + pass);
  shell.keeps("g.hd", "emit g.hd --to ir -o g.hd");
  for (const std::string file : {"m/config.json", "m/m.safetensors.index.json"})
    shell.keeps(file, "emit math.relu --in x=m:w --to ir -o " + file);
  shell.keeps("t.json", "conform math.relu --device reference --junit t.json",
              "which this command reads", "HEDDLE_TUNING_FILE=t.json");
  fs::create_symlink("t.json", shell.path() / "y.npy");
  shell.keeps("t.json", kRun + "--tuning t.json --out y=y.npy");

  shell.succeeds("emit math.relu --to ir -o k/");
  const std::string kernel =
      "k/" + fs::directory_iterator(shell.path() / "k")->path().filename().string();
  shell.keeps(kernel, "emit " + kernel + " --to ir -o k");

  const size_t files = shell.files().size();
  shell.keeps("g.json", "export g.hd --for portable -o ." + pass);
  CHECK(shell.files().size() == files);
}

TEST_CASE("outputs sent to one file by two paths are both saved, or refused") {
  const ModelShell shell;
  fs::create_directory_symlink(".", shell.path() / "here");
  shell.succeeds(kRun + "--out y=o.safetensors --out z=here/o.safetensors");
  CHECK(TensorFile(shell.path() / "o.safetensors").entries().size() == 2);
  fs::create_symlink("o.safetensors", shell.path() / "o.npy");
  shell.keeps("o.safetensors", kRun + "--out y=o.safetensors --out z=o.npy", "the same file");
  fs::create_symlink("new.npy", shell.path() / "link.npy");
  shell.fails(2, kRun + "--out y=new.npy --out z=link.npy", "the same file");
}

TEST_CASE("a file that is updated must be of its kind, and a fault in it is placed") {
  const ModelShell shell;
  const std::string calibrate =
      "calibrate g.hd --device reference --in 'x=f32[2,32]' --in w=m:w -o ";
  const std::string tune = "tune math.relu --device reference --seconds 0 --tuning ";
  shell.write("comma.json", "{\n  \"version\": 1,\n}");
  shell.write("empty.json", "");
  for (const std::string& command : {calibrate, tune, kRun + "--tuning "}) {
    shell.keeps("comma.json", command + "comma.json", "line 3, column 1");
    shell.keeps("empty.json", command + "empty.json", "it is empty");
    shell.keeps("g.hd", command + "g.hd", "not JSON");
    shell.keeps("m/config.json", command + "m/config.json", "it is no ");
  }
  shell.succeeds(calibrate + "g.json");
  shell.succeeds(tune + "t.json");
}
