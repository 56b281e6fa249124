#include <algorithm>
#include <filesystem>

#include "heddle/export/manifest.hpp"
#include "heddle/graph/detail/repack.hpp"
#include "heddle/graph/detail/steps.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/file_guard.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/strings.hpp"
#include "output.hpp"
#include "subject.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

constexpr std::string_view kTablesHeader =
#include "heddle_export.h.inc"
    ;
constexpr std::string_view kVulkanHeader =
#include "heddle_export_vulkan.h.inc"
    ;
constexpr std::string_view kCudaHeader =
#include "heddle_export_cuda.h.inc"
    ;

using detail::Binary;

struct Planned {
  std::string subject;
  detail::ExportPlan plan;
};

/// The op as a graph, in which its constant weights are repacked first.
Graph graph_of(const OpSubject& subject, Registry& registry, const Target& target) {
  const OpCall repacked = subject.call_for(target);
  Graph graph{.name = "op"};
  Graph::Node node{.op = subject.op.id, .attributes = subject.call.attributes};
  for (const OperandSpec& input : subject.op.inputs) {
    const std::string& name = input.name;
    if (!subject.call.has(name)) continue;
    const bool is_state = std::ranges::count(subject.op.outputs, name) != 0;
    const bool is_constant = std::ranges::count(subject.constants, name) != 0;
    graph.inputs.push_back({name, subject.call.input(name),
                            is_state      ? Graph::Kind::state
                            : is_constant ? Graph::Kind::constant
                                          : Graph::Kind::input});
    node.operands[name] = {name};
    if (repacked.input(name) == subject.call.input(name)) continue;
    OpEntry repack = detail::repack_op(repacked.input(name).element);
    repack.id = "repack." + name;
    node.operands[name] = {name + "_repacked"};
    graph.nodes.push_back({{name + "_repacked"}, repack.id, {{"x", {name}}}, {}, true});
    registry.add(repack);
  }
  for (const std::string& output : subject.op.outputs_for(subject.call.attributes))
    node.results.push_back(subject.call.has(output) ? output + "_updated" : output);
  graph.outputs = node.results;
  graph.nodes.push_back(node);
  return detail::with_sizes(graph, registry, subject.sizes);
}

Target target_for(const Options& options) {
  const std::string& name = options.target;
  Target target = target_named(name);
  // An export's runner encodes no tensor maps. Nor can it try a kind of kernel on the card first,
  // so those that no card may have run are only for whoever names a schedule or gives a program.
  target.tensor_copies = false;
  const bool is_program = is_hd_file(options.subject) && !is_graph_file(options.subject);
  if (!is_program && !schedule_of(options)) target.warpgroup_products = target.fp8_products = false;
  if (target.api == Api::reference)
    reject("--for {} has no binaries. Name a Vulkan or a CUDA target", name);
  if (!target.cpu_class || !target.device_addresses) return target;
  // lavapipe loads past the end of a buffer that it reaches by address. Only heddle's own buffers
  // have room for that.
  const Target portable;
  target.device_addresses = false;
  target.max_buffers = portable.max_buffers;
  target.max_buffer_bytes = portable.max_buffer_bytes;
  target.binding_alignment = portable.binding_alignment;
  return target;
}

Planned plan(const Options& options, const Target& target) {
  if (is_graph_file(options.subject)) {
    const GraphSubject subject(options);
    Graph graph = detail::with_sizes(subject.graph, subject.registry, subject.sizes);
    PassManager(subject.registry, target).run(graph, passes_of(options));
    const Registry registry = detail::repack_constants(graph, subject.registry, target);
    return {graph.name, detail::plan_export(graph, registry, target)};
  }
  if (is_hd_file(options.subject)) {
    if (has_operand_options(options)) {
      reject(
          "a program is exported as it stands, so --in, --as, --set, --schedule and --pass do not "
          "apply");
    }
    const Program program = read_program(options.subject);
    return {program.name, detail::plan_export(program, target)};
  }
  const OpSubject subject(options);
  Registry registry;
  registry.formats = subject.registry.formats;
  registry.add(subject.op);
  const Graph graph = graph_of(subject, registry, target);
  return {subject.op.id, detail::plan_export(graph, registry, target, subject.schedule)};
}

constexpr size_t kLongestName = 100;

/// Names that start with `heddle` are those of the headers that come with each export.
bool can_name_an_export(const std::string& name) {
  return !name.empty() && name.size() <= kLongestName && name[0] > '9' && name[0] != '_' &&
         std::ranges::all_of(name, detail::is_identifier_character) &&
         !detail::lower_case(name).starts_with("heddle");
}

std::string default_name(const std::string& subject) {
  std::string name = subject.substr(0, kLongestName - 3);
  std::ranges::replace_if(
      name, [](char letter) { return !detail::is_identifier_character(letter); }, '_');
  return can_name_an_export(name) ? name : "op_" + name;
}

Binary compile(const LegalProgram& legal) {
  const std::string source = to_source(legal);
  if (legal.target.api == Api::cuda) {
    const CudaBinary binary = compile_cuda(source, legal.target.cuda_arch);
    return {binary.cubin, binary.ptx};
  }
  const std::vector<uint32_t> words = compile_glsl(source);
  return {{reinterpret_cast<const char*>(words.data()), 4 * words.size()}};
}

/// Gives their paths. The manifest goes last, so all that it names is there.
std::vector<std::string> write_files(const std::filesystem::path& folder, const Json& manifest,
                                     const std::vector<Binary>& binaries,
                                     detail::FileGuard& guard) {
  std::vector<std::string> paths;
  std::vector<std::string> contents;
  const auto add = [&](const std::string& name, std::string_view bytes) {
    guard.add_output(paths.emplace_back(folder / name));
    contents.emplace_back(bytes);
  };
  const bool is_cuda = manifest["api"] == "cuda";
  for (size_t i = 0; i < binaries.size(); ++i) {
    add(manifest["kernels"][i]["file"], binaries[i].code);
    if (is_cuda) add(manifest["kernels"][i]["ptx"], binaries[i].ptx);
  }
  add("heddle_export.h", kTablesHeader);
  add(is_cuda ? "heddle_export_cuda.h" : "heddle_export_vulkan.h",
      is_cuda ? kCudaHeader : kVulkanHeader);
  const std::string name = manifest["name"];
  add(name + ".h", detail::c_header(manifest, binaries));
  add(name + ".json", manifest.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) reject("cannot make the folder {}: {}", folder.string(), error.message());
  for (size_t i = 0; i < paths.size(); ++i) detail::write_file(paths[i], {contents[i]});
  return paths;
}

}  // namespace

int export_command(const Options& options) {
  if (!options.name.empty() && !can_name_an_export(options.name)) {
    reject(
        "--name cannot be '{}'. It takes up to {} letters, digits and underscores, and starts "
        "with a letter, but not with 'heddle'",
        printable(options.name), kLongestName);
  }
  detail::FileGuard guard;
  const Target target = target_for(options);
  const Planned planned = plan(options, target);
  std::vector<Binary> binaries;
  for (const detail::ExportPlan::Kernel& kernel : planned.plan.kernels)
    binaries.push_back(compile(kernel.legal));
  const std::string name = options.name.empty() ? default_name(planned.subject) : options.name;
  const std::vector<std::string> paths = write_files(
      options.path, detail::manifest_of(planned.plan, binaries, name, target), binaries, guard);
  if (options.json) {
    print_json(
        {{"name", name}, {"target", target.name}, {"kernels", binaries.size()}, {"files", paths}});
  } else {
    fmt::print("{} for {}: {} {}, in {}\n", name, target.name, binaries.size(),
               binaries.size() == 1 ? "kernel" : "kernels", paths[paths.size() - 2]);
  }
  return kSuccess;
}

}  // namespace heddle::tools
