#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "heddle/codegen/codegen.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/file_guard.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/support/timing.hpp"
#include "kernels.hpp"
#include "options.hpp"
#include "output.hpp"

namespace heddle::tools {
namespace {

namespace fs = std::filesystem;
using detail::elapsed_ms;
using detail::reject;

struct Form {
  std::string_view name;
  std::string_view extension;
  std::optional<Api> api;
  bool is_binary = false;
};

constexpr std::array<Form, 7> kForms = {{
    {"ir", ".hd", std::nullopt},
    {"glsl", ".comp", Api::vulkan},
    {"spirv", ".spv", Api::vulkan, true},
    {"spirv-asm", ".spvasm", Api::vulkan},
    {"cuda", ".cu", Api::cuda},
    {"ptx", ".ptx", Api::cuda},
    {"cubin", ".cubin", Api::cuda, true},
}};

const Form& find_form(std::string_view name) {
  std::vector<std::string> names;
  for (const Form& form : kForms) {
    if (names.emplace_back(form.name) == name) return form;
  }
  reject("--to cannot be '{}'. {}", name, detail::suggest(name, names));
}

Target choose_target(const std::string& name, const Form& form) {
  Target target = target_named(!name.empty() ? name : form.api == Api::cuda ? "sm_80" : "portable");
  if (form.api && form.api != target.api) {
    std::vector<std::string> fitting;
    for (const Target& known : known_targets()) {
      if (known.api == form.api) fitting.push_back(known.name);
    }
    reject("--to {} does not apply to --for {}. It applies to {}", form.name, name,
           detail::join(fitting));
  }
  return target;
}

std::string generate(const Program& program, const Target& target, const Form& form,
                     bool legalised) {
  if (form.name != "ir") return to_source(legalise(program, target));
  return to_text(legalised ? legalise(program, target).program : simplify(program));
}

std::string compile(const std::string& source, const Target& target, const Form& form) {
  if (form.name == "ir" || form.name == "glsl" || form.name == "cuda") return source;
  if (form.api == Api::cuda) {
    const CudaBinary binary = compile_cuda(source, target.cuda_arch);
    return form.is_binary ? binary.cubin : binary.ptx;
  }
  const std::vector<uint32_t> words = compile_glsl(source);
  return form.is_binary ? std::string(reinterpret_cast<const char*>(words.data()), 4 * words.size())
                        : disassemble_spirv(words);
}

std::vector<Program> programs_of(const Options& options, const Target& target) {
  if (is_hd_file(options.subject) && has_operand_options(options) &&
      !is_graph_file(options.subject))
    reject(
        "a program is emitted as it stands, so --in, --as, --set, --schedule and --pass do not "
        "apply");
  std::vector<Program> programs;
  for (Kernels::Entry& entry : kernels_of(options, target).entries)
    programs.push_back(std::move(entry.program));
  return programs;
}

/// Numbered in the order that the kernels run. A program's name cannot lead out of the folder.
fs::path file_name(const std::vector<Program>& programs, size_t index, const Form& form) {
  std::string name = programs[index].name.substr(0, 100);
  std::ranges::replace_if(
      name, [](char c) { return !detail::is_identifier_character(c) && c != '.'; }, '_');
  return fmt::format("{}{}{}", programs.size() > 1 ? fmt::format("{}.", index) : "", name,
                     form.extension);
}

}  // namespace

int emit_command(const Options& options) {
  const Form& form = find_form(options.form);
  const Target target = choose_target(options.target, form);
  std::error_code ignored;
  const bool to_folder = options.path.ends_with('/') || fs::is_directory(options.path, ignored);
  detail::FileGuard guard;
  if (!to_folder) guard.add_output(options.path);
  std::vector<Program> programs;
  double generate_ms = elapsed_ms([&] { programs = programs_of(options, target); });
  double compile_ms = 0;
  if ((form.is_binary || !options.path.empty()) && !to_folder && programs.size() > 1)
    reject("{} has {} kernels here, so -o must name a folder, such as out/", options.subject,
           programs.size());
  if (programs.empty()) note(options.subject + " launches no kernel here");
  if (form.is_binary && options.path.empty() && (options.json || isatty(STDOUT_FILENO) != 0))
    reject("--to {} is binary, so it needs -o PATH", form.name);
  std::vector<fs::path> paths(programs.size(), options.path);
  for (size_t i = 0; to_folder && i < paths.size(); ++i)
    guard.add_output(paths[i] /= file_name(programs, i, form));

  Json kernels = Json::array();
  for (size_t i = 0; i < programs.size(); ++i) {
    std::string code;
    generate_ms +=
        elapsed_ms([&] { code = generate(programs[i], target, form, options.legalised); });
    compile_ms += elapsed_ms([&] { code = compile(code, target, form); });
    if (!options.path.empty()) {
      if (to_folder) fs::create_directories(options.path, ignored);
      detail::write_file(paths[i], {code});
      kernels.push_back({{"name", programs[i].name}, {"path", paths[i].string()}});
    } else if (options.json) {
      kernels.push_back({{"name", programs[i].name}, {"code", code}});
    } else {
      const std::string text = (i > 0 ? "\n" : "") + code;
      static_cast<void>(std::fwrite(text.data(), 1, text.size(), stdout));
    }
  }
  if (options.json) {
    print_json({{"target", target.name},
                {"form", form.name},
                {"generate_ms", generate_ms},
                {"compile_ms", compile_ms},
                {"kernels", kernels}});
  }
  return kSuccess;
}

}  // namespace heddle::tools
