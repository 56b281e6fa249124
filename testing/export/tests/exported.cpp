#include "exported.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>

#include "heddle/tensor/format.hpp"

namespace heddle::testing {
namespace {

bool is_written(const heddle_buffer& buffer) {
  return buffer.role == heddle_output || buffer.role == heddle_state;
}

/// The value of each dimension comes from the manifest's shape of a plain operand.
TensorType type_of(const nlohmann::json& buffer,
                   const std::function<uint64_t(const nlohmann::json&)>& value) {
  const std::string text = buffer.at("type");
  TensorType type{parse_element(text.substr(0, text.find('[')))};
  if (type.element.format() != nullptr) return parse_type(text);
  for (const nlohmann::json& size : buffer.at("shape"))
    type.shape.emplace_back(int64_t(value(size)));
  return type;
}

/// docs/export.md's meaning of a value, for the operations that shapes use.
uint64_t evaluate(const nlohmann::json& manifest, const Named<int64_t>& sizes,
                  const nlohmann::json& value) {
  if (value.is_number()) return value;
  if (value.contains("size"))
    return sizes.at(manifest["sizes"][value["size"].get<size_t>()]["name"].get<std::string>());
  const nlohmann::json& formula = manifest["formulas"][value["formula"].get<size_t>()];
  const uint64_t a = evaluate(manifest, sizes, formula[1]),
                 b = evaluate(manifest, sizes, formula[2]);
  const Named<uint64_t> results = {{"add", a + b},
                                   {"sub", a - b},
                                   {"mul", a * b},
                                   {"div", a / std::max<uint64_t>(b, 1)},
                                   {"min", std::min(a, b)}};
  return results.at(formula[0].get<std::string>());
}

}  // namespace

bool can_run(const std::string& target) {
  static const bool has_vulkan = try_open("vulkan").has_value();
  static const bool has_simulator = try_open("cuda-sim").has_value();
  return target.starts_with("sm_") ? has_simulator : has_vulkan;
}

Exported::Exported(const Shell& shell, const std::string& arguments, const std::string& target) {
  // dlopen knows a library by its path, so each gets its own.
  static int count = 0;
  const std::filesystem::path folder = shell.path() / fmt::format("export {}", ++count);
  shell.succeeds(
      fmt::format("export {} --for {} --name it -o '{}'", arguments, target, folder.string()));
  manifest = nlohmann::json::parse(detail::read_file(folder / "it.json"));
  detail::write_file(folder / "it.c", {"#include \"it.h\"\nconst void* tables = &it_export;\n"});
  const std::string compile = fmt::format(
      "cd '{}' && '{}' -x c -std=c99 -pedantic -Wall -Wextra -Werror -fPIC -shared "
      "-nostdlib it.c -o it.so",
      folder.string(), HEDDLE_COMPILER);
  REQUIRE(std::system(compile.c_str()) == 0);  // NOLINT(bugprone-command-processor)
  void* library = dlopen((folder / "it.so").c_str(), RTLD_NOW);
  REQUIRE(library != nullptr);
  library_.reset(library, dlclose);
  tables_ = *static_cast<const heddle_export**>(dlsym(library, "tables"));
}

const char* Exported::set_sizes(const Named<int64_t>& sizes, std::vector<uint64_t>& values) const {
  std::vector<uint32_t> ordered;
  for (const heddle_size& size : std::span(tables_->sizes, tables_->size_count))
    ordered.push_back(uint32_t(sizes.at(size.name)));
  values.resize(tables_->value_count);
  return heddle_set_sizes(tables_, ordered.data(), values.data());
}

std::string Exported::refusal(const Named<int64_t>& sizes) const {
  std::vector<uint64_t> values;
  const char* why = set_sizes(sizes, values);
  return why == nullptr ? "" : why;
}

std::vector<heddle_dispatch> Exported::dispatches(const Named<int64_t>& sizes,
                                                  heddle_stage stage) const {
  std::vector<uint64_t> values;
  REQUIRE(set_sizes(sizes, values) == nullptr);
  std::vector<heddle_dispatch> all;
  for (heddle_dispatch next = {}; heddle_next(tables_, values.data(), stage, &next) != 0;)
    all.push_back(next);
  return all;
}

Named<HostTensor> Exported::run(const Named<HostTensor>& inputs,
                                const Named<int64_t>& sizes) const {
  REQUIRE(refusal(sizes).empty());
  std::vector<uint64_t> values;
  set_sizes(sizes, values);
  const nlohmann::json& buffers = manifest.at("buffers");
  Memories memories;
  Named<size_t> planes_seen;
  for (uint32_t i = 0; i < tables_->buffer_count; ++i) {
    memories.emplace_back(heddle_buffer_bytes(tables_, values.data(), i), std::byte{0xff});
    const std::string operand = buffers[i].value("operand", "");
    if (operand.empty() || tables_->buffers[i].role == heddle_output) continue;
    const Bytes& plane = inputs.at(operand).planes().at(planes_seen[operand]++);
    REQUIRE(plane.size() == values[tables_->buffers[i].bytes]);
    std::ranges::copy(plane.span(), memories.back().begin());
  }
  (manifest.at("api") == "cuda" ? run_on_simulator : run_on_vulkan)(*tables_, values.data(),
                                                                    memories);

  Named<std::pair<TensorType, std::vector<Bytes>>> parts;
  for (uint32_t i = 0; i < tables_->buffer_count; ++i) {
    if (!is_written(tables_->buffers[i])) continue;
    auto& [type, planes] = parts[buffers[i].at("operand").get<std::string>()];
    type = type_of(buffers[i], [&](const auto& value) { return evaluate(manifest, sizes, value); });
    memories[i].resize(values[tables_->buffers[i].bytes]);
    planes.emplace_back(memories[i]);
  }
  Named<HostTensor> results;
  for (const auto& [name, part] : parts) results.emplace(name, HostTensor(part.first, part.second));
  return results;
}

}  // namespace heddle::testing
