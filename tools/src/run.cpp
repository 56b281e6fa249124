#include <algorithm>
#include <filesystem>

#include "execution.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/picks.hpp"
#include "heddle/support/file_guard.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/files.hpp"
#include "options.hpp"

namespace heddle::tools {
namespace {

std::string preview(const HostTensor& tensor) {
  constexpr size_t kShown = 6;
  // Enough of each axis to hold the first values, and one more.
  Picks first(tensor.type().rank());
  int64_t needed = kShown + 1;
  for (size_t axis = first.size(); axis-- > 0;) {
    const int64_t size = tensor.type().shape[axis].size;
    first[axis] = every_index(std::min(size, needed));
    needed = size == 0 ? 0 : (needed + size - 1) / size;
  }
  const std::vector<double> values = take(tensor, first).values();
  const bool whole = !is_float(tensor.type().element.scalar());
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(values.size(), kShown); ++i)
    shown.push_back(fmt::format("{:.{}g}", values[i], whole ? 10 : 5));
  if (values.size() > kShown) shown.emplace_back("...");
  return fmt::format("{} = [{}]", to_string(tensor.type()), detail::join(shown));
}

/// Where a path leads, and the extension that says what is written there.
auto place_of(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path real = weakly_canonical(absolute(path, error), error);
  return std::pair(error ? path : real, path.extension());
}

struct OutputFile {
  std::filesystem::path path;
  std::vector<std::string> names;
};

/// Outputs that are sent to one file are saved in it together, however its path is spelled.
std::vector<OutputFile> output_files(const Options& options) {
  std::vector<OutputFile> files;
  for (const std::string& argument : options.outputs) {
    const auto [name, path] = split_assignment("--out", argument);
    const auto same = std::ranges::find(files, place_of(path),
                                        [](const OutputFile& file) { return place_of(file.path); });
    (same == files.end() ? files.emplace_back(OutputFile{path}) : *same).names.push_back(name);
  }
  return files;
}

void write_outputs(const std::vector<OutputFile>& files, const std::vector<NamedTensor>& outputs) {
  for (const OutputFile& file : files) {
    std::vector<NamedTensor> tensors;
    for (const std::string& name : file.names)
      tensors.push_back(*std::ranges::find(outputs, name, &NamedTensor::name));
    write_tensors(file.path, tensors);
  }
}

}  // namespace

int run_command(const Options& options) {
  const std::vector<OutputFile> files = output_files(options);
  detail::FileGuard guard;
  for (const OutputFile& file : files) guard.add_output(file.path);
  const std::unique_ptr<Execution> execution = execute(options);
  execution->run();
  const std::vector<NamedTensor> outputs = execution->download();
  for (const auto& [name, tensor] : outputs) {
    execution->document["outputs"][name] = to_string(tensor.type());
    if (!options.json) execution->lines.push_back({"  " + name, preview(tensor)});
  }
  write_outputs(files, outputs);
  const int status = options.check ? execution->check() : kSuccess;
  execution->print(options.json);
  return status;
}

}  // namespace heddle::tools
