#include <algorithm>
#include <filesystem>
#include <map>

#include "execution.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"
#include "heddle/tensor/files.hpp"
#include "operands.hpp"

namespace heddle::tools {
namespace {

std::string preview(const HostTensor& tensor) {
  constexpr size_t kShown = 6;
  const std::vector<double> values = tensor.values();
  const bool whole = !is_float(tensor.type().element.scalar());
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(values.size(), kShown); ++i)
    shown.push_back(fmt::format("{:.{}g}", values[i], whole ? 10 : 5));
  if (values.size() > kShown) shown.emplace_back("...");
  return fmt::format("{} = [{}]", to_string(tensor.type()), detail::join(shown));
}

void write_outputs(const Options& options, const std::vector<NamedTensor>& outputs) {
  std::map<std::filesystem::path, std::vector<NamedTensor>> files;
  for (const std::string& argument : options.outputs) {
    const auto [name, path] = split_assignment("--out", argument);
    files[std::filesystem::path(path).lexically_normal()].push_back(
        *std::ranges::find(outputs, name, &NamedTensor::name));
  }
  for (const auto& [path, tensors] : files) write_tensors(path, tensors);
}

}  // namespace

int run_command(const Options& options) {
  const std::unique_ptr<Execution> execution = execute(options);
  execution->device.submit(execution->commands).wait();
  const std::vector<NamedTensor> outputs = execution->download();
  for (const auto& [name, tensor] : outputs) {
    execution->document["outputs"][name] = to_string(tensor.type());
    if (!options.json) execution->lines.push_back({"  " + name, preview(tensor)});
  }
  write_outputs(options, outputs);
  const bool passed = !options.check || execution->check();
  execution->print(options.json);
  return passed ? kSuccess : kCheckFailed;
}

}  // namespace heddle::tools
