// gpu-check, on software devices, and on the simulator standing in for a card.
#include "shell.hpp"

using namespace heddle;
using namespace heddle::testing;
using nlohmann::json;

namespace {

json device_in(const std::string& document) { return json::parse(document).at("devices").at(0); }

/// The rows for some ops, with stand-ins for cuBLAS and for Python.
json rows_on_a_card(const std::string& ops, const std::string& settings = "") {
  const Shell shell;
  std::filesystem::create_symlink(HEDDLE_FAKE_CUBLAS, shell.path() / "libcublas.so.13");
  std::filesystem::permissions(shell.write("python3",
                                           "#!/bin/sh\nshift 2\necho a warning\n"
                                           R"(echo "[{\"name\": \"$* <b>|\", \"ms\": 2.5}]")"),
                               std::filesystem::perms::owner_all);
  const json device =
      device_in(shell.succeeds("gpu-check " + ops + " --device cuda:1 --reduced --json",
                               shell.simulator_as_driver() + " PATH=$PWD:$PATH " + settings));
  CHECK(occurrences(detail::read_file(shell.path() / "gpu-check.md"), "<b>") == 0);
  return device.at("rows");
}

}  // namespace

TEST_CASE("gpu-check on a software device says so, and times every row", "[gpu-check]") {
  const Shell shell;
  const std::string id = try_open("vulkan") ? "vulkan" : "reference";
  const json device = device_in(shell.succeeds("gpu-check --reduced --json --device " + id));
  CHECK(device.at("conformance").at("passed") > 0);
  CHECK(device.at("copy").contains("bytes_per_second"));
  CHECK(device.at("rows").size() >= 11);
  for (const json& row : device.at("rows")) CHECK(row.contains("ms"));
  CHECK(device.at("rows").at(0).at("weight_copies") > 1);

  const std::string report = detail::read_file(shell.path() / "gpu-check.md");
  CHECK(occurrences(report, "**Passed**") == 1);
  CHECK(occurrences(report, "Reduced sizes") == 1);
  CHECK(occurrences(report, "say nothing about a GPU") == (device.at("software") ? 1 : 0));
}

TEST_CASE("gpu-check counts what it had no time for, and refuses bad input", "[gpu-check]") {
  const Shell shell;
  const std::string document =
      shell.succeeds("gpu-check 'nn.*' --device reference --seconds 0 --jobs 1 --json");
  CHECK(json::parse(document).at("verdict") == "Passed what was run");
  const json device = device_in(document);
  CHECK(device.at("software"));
  CHECK(device.at("conformance").at("out_of_time") > 0);
  CHECK(device.at("rows").at(0).at("problem") == "the time was used up");

  shell.fails(2, "gpu-check nn.lineal", "nn.linear");
  shell.fails(2, "gpu-check -o missing/report.md", "missing/report.md");
  shell.fails(3, "gpu-check --device cuda", "NVIDIA's driver", kNoDriver);
}

TEST_CASE("gpu-check times cuBLAS only if its product is right", "[gpu-check]") {
  if (!try_open("cuda-sim")) return;
  for (const json& row : rows_on_a_card("linalg.matmul"))
    CHECK(row.at("rivals").at(0).contains("ms"));
  // Rows that are not square show that each size and stride is in its place.
  const json rival = rows_on_a_card("nn.linear").at(2).at("rivals").at(0);
  CHECK(rival.at("name") == "cuBLAS f16");
  CHECK(rival.contains("ms"));

  for (const auto& [mode, problem] :
       {std::pair{"wrong", "differ from the host reference"}, {"idle", "was not written"}}) {
    for (const json& row : rows_on_a_card("linalg.matmul", std::string("FAKE_CUBLAS=") + mode)) {
      CHECK(row.contains("ms"));
      CHECK(occurrences(row.at("rivals").at(0).value("problem", ""), problem) == 1);
    }
  }
}

TEST_CASE("gpu-check gives PyTorch the row's sizes, and takes its times", "[gpu-check]") {
  if (!try_open("cuda-sim")) return;
  CHECK(rows_on_a_card("nn.paged_attention").at(0).at("rivals") ==
        json::array({{{"name", "cuda:1 2 4 1 1 256 128 0 <b>|"}, {"ms", 2.5}}}));
}
