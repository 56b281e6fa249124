#include <algorithm>
#include <filesystem>
#include <map>

#include "execution.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"
#include "heddle/tensor/files.hpp"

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

/// For each file, the outputs that go into it.
std::map<std::filesystem::path, std::vector<size_t>> destinations(const Options& options,
                                                                  const OpEntry& op) {
  std::map<std::filesystem::path, std::vector<size_t>> files;
  for (const std::string& argument : options.outputs) {
    const auto [name, path] = split_assignment("--out", argument);
    const auto output = std::ranges::find(op.outputs, name);
    if (output == op.outputs.end())
      detail::reject("--out: {} has no output '{}'. {}", op.id, name,
                     detail::suggest(name, op.outputs));
    files[std::filesystem::path(path).lexically_normal()].push_back(output - op.outputs.begin());
  }
  return files;
}

}  // namespace

int run_command(const Options& options) {
  Execution execution(options);
  const OpEntry& op = execution.subject.op;
  const auto files = destinations(options, op);
  execution.device.submit(execution.bound.commands).wait();
  const std::vector<HostTensor> outputs = execution.download();
  for (size_t i = 0; i < outputs.size(); ++i) {
    execution.document["outputs"][op.outputs[i]] = to_string(outputs[i].type());
    if (!options.json) execution.lines.push_back({"  " + op.outputs[i], preview(outputs[i])});
  }
  for (const auto& [path, indices] : files) {
    std::vector<NamedTensor> tensors;
    for (const size_t i : indices) tensors.push_back({op.outputs[i], outputs[i]});
    write_tensors(path, tensors);
  }
  const bool passed = !options.check || execution.check(outputs);
  execution.print(options.json);
  return passed ? kSuccess : kCheckFailed;
}

}  // namespace heddle::tools
