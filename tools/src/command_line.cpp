#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <new>
#include <thread>

#include "commands.hpp"
#include "heddle/ir/error.hpp"
#include "heddle/ir/version.hpp"
#include "heddle/support/parallel.hpp"

namespace heddle::tools {
namespace {

using Command = int (*)(const Options&);

class CommandLine {
 public:
  explicit CommandLine(const Registry* ops) {
    options_.ops = ops;
    options_.jobs = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
    app_.set_version_flag("--version", std::string(version()));
    app_.require_subcommand(0, 1);
    app_.footer(
        "A SUBJECT is an op id, or a .hd graph or program. Each subcommand's --help has examples.\n"
        "Exit status: 0 success, 1 a check failed, 2 bad input, 3 device or toolchain, "
        "4 a check was inconclusive.");

    add("devices", devices_command, "List devices and targets, with their capabilities",
        "heddle devices --json");
    add("ops", ops_command, "List the ops, or describe one", "heddle ops nn.linear")
        .add_option("ID", options_.subject, "An op id");
    add("formats", formats_command, "List the weight formats", "heddle formats");
    add_file_commands();

    CLI::App& emit = add("emit", emit_command, "Write a subject's code. It needs no device",
                         "heddle emit quant.int8_unpack --to glsl\nheddle emit nn.attention --to "
                         "cubin --for sm_90a -o out/");
    add_subject(emit);
    emit.add_option("--to", options_.form, "ir, glsl, spirv, spirv-asm, cuda, ptx or cubin")
        ->required();
    emit.add_option("--for", options_.target,
                    "A target or a device. By default portable, or sm_80 for CUDA");
    emit.add_option("-o", options_.path, "A file, or a folder that gets a file for each kernel");
    emit.add_flag("--legalised", options_.legalised,
                  "With --to ir: the program as lowered for the target");

    CLI::App& inspect =
        add("inspect", inspect_command,
            "Show a subject's schedule, registers, spills, occupancy and instructions",
            "heddle inspect nn.linear --in 'x=f16[512,8192]' --in 'w=q4_0[8192,8192]' --for sm_80");
    add_subject(inspect);
    inspect.add_option("--for", options_.target,
                       "A target or a device. By default portable, or sm_80 to simulate");
    inspect.add_flag("--simulate", options_.simulate,
                     "Also run it on cuda-sim, and count its memory accesses");

    CLI::App& run = add("run", run_command, "Run a subject",
                        "heddle run nn.linear --in 'x=f32[1,576]' --in w=w.npy --as w=q4_0 "
                        "--check\nheddle run nn.softmax --in x=logits.npy --out y=weights.npy\n"
                        "heddle run mlp.hd --set m=4 --pass none --check");
    add_subject(run);
    add_device(run);
    add_tuning(run);
    run.add_option(
        "--out", options_.outputs,
        "NAME=FILE: save an output, or any value of a graph, as .npy, .safetensors or .gguf");
    run.add_flag("--check", options_.check, "Compare with the host reference");

    add_conform();

    CLI::App& bench = add("bench", bench_command, "Check a subject, then time it kernel by kernel",
                          "heddle bench nn.linear --in 'x=f32[1,4096]' --in 'w=q4_0[4096,4096]'");
    add_subject(bench);
    add_device(bench);
    add_tuning(bench);
    bench.add_option("--seconds", options_.seconds, "How long to time it for. By default 1")
        ->check(CLI::Range(0.0, 3600.0));

    add_tune();
    add_opt();
    add_calibrate();
    add_export();
    add_gpu_check();
    for (CLI::App* command : app_.get_subcommands({})) finish(*command);
  }

  int run(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kSuccess : kBadInput;
    }
    if (chosen_ != nullptr) return chosen_(options_);
    static_cast<void>(std::fputs(app_.help().c_str(), stderr));
    return kBadInput;
  }

 private:
  CLI::App& add(const char* name, Command command, const char* description,
                const std::string& examples) {
    CLI::App& subcommand = *app_.add_subcommand(name, description);
    subcommand.footer("Examples:\n" + examples);
    subcommand.callback([this, command] { chosen_ = command; });
    subcommand.add_flag("--json", options_.json, "Print one JSON document");
    return subcommand;
  }

  void add_file_commands() {
    const char* file =
        "A .gguf, .safetensors or .npy file, or sharded safetensors' index or folder";
    add("tensors", tensors_command, "List a file's tensors and metadata",
        "heddle tensors model.gguf")
        .add_option("FILE", options_.subject, file)
        ->required();

    CLI::App& quantize =
        add("quantize", quantize_command, "Convert the weights of a whole model",
            "heddle quantize model.safetensors model.gguf --format q4_k --fallback q5_0\n"
            "heddle quantize model/ small.safetensors --format q4s/b32/f16");
    quantize.add_option("IN", options_.subject, file)->required();
    quantize.add_option("OUT", options_.path, "A .gguf or .safetensors file")->required();
    quantize.add_option("--format", options_.format, "A format, or a float type")->required();
    quantize.add_option("--fallback", options_.fallback,
                        "For rows that the format does not fit. By default q8_0");
    quantize.add_option("--skip", options_.skips, "GLOB: copy the tensors that match, unconverted");
    quantize.add_option("--jobs", options_.jobs, "Threads to use")->check(CLI::Range(1, 256));
  }

  void add_conform() {
    CLI::App& conform =
        add("conform", conform_command, "Prove ops against their golden vectors and references",
            "heddle conform --device all\nheddle conform 'nn.*' --device reference:sm_80 --junit "
            "report.xml\nheddle conform --fuzz 60 --device vulkan");
    conform.add_option("GLOB", options_.subject,
                       "The ops to run, by default all. Or a .hd file that --fuzz saved");
    CLI::Option* cases = conform.add_option("--case", options_.cases, "A glob over case names");
    CLI::Option* schedule = conform.add_option("--schedule", options_.schedule,
                                               "One schedule, instead of every candidate");
    conform.add_option("--seed", options_.seed, "For random data and for the sample");
    CLI::Option* sample = conform
                              .add_option("--sample", options_.sample,
                                          "The share of runs to draw. Golden vectors always run")
                              ->check(CLI::Range(0.0, 1.0));
    conform.add_option("--jobs", options_.jobs, "Cases to run at once")->check(CLI::Range(1, 256));
    conform.add_option("--junit", options_.junit, "Also write a JUnit report to this file");
    add_device(conform, ", or all");

    CLI::Option* fuzz =
        conform
            .add_option("--fuzz", options_.fuzz_seconds,
                        "SECONDS: run random programs, op cases, graphs and tile kernels instead")
            ->check(CLI::Range(0.0, 1e9))
            ->excludes(cases, schedule, sample);
    conform
        .add_option("--fuzz-kind", options_.fuzz_kinds,
                    "programs, ops, graphs or tiles. By default all, or with a GLOB only ops")
        ->check(CLI::IsMember({"programs", "ops", "graphs", "tiles"}))
        ->needs(fuzz);
    conform.add_option("--fuzz-count", options_.fuzz_count, "Stop after this many of each kind")
        ->needs(fuzz);
    conform
        .add_option("-o", options_.path,
                    "The folder for shrunk failures. By default heddle-failures")
        ->needs(fuzz);
  }

  void add_tune() {
    CLI::App& tune =
        add("tune", tune_command, "Search a subject's schedules, and remember the fastest",
            "heddle tune nn.linear --in 'x=f16[16,4096]' --in 'w=q4_0[4096,4096]'\n"
            "heddle tune mlp.hd --set m=1 --seconds 300 --tuning tuning.json");
    add_subject(tune);
    add_device(tune);
    add_tuning(tune);
    tune.add_option("--seconds", options_.tuning_seconds, "How long to search for. By default 60")
        ->check(CLI::Range(0.0, 86400.0));
  }

  void add_tuning(CLI::App& command) {
    command.add_option("--tuning", options_.tuning_file,
                       "The tuning file, or none. By default tuning.json in the cache folder");
  }

  void add_opt() {
    CLI::App& opt =
        add("opt", opt_command, "Run passes on a graph, and print it. It needs no device",
            "heddle opt mlp.hd --explain\n"
            "heddle opt mlp.hd --pass quantize:target=int4 --pass default -o small.hd");
    opt.footer(describe_passes);
    opt.add_option("GRAPH", options_.subject, "A .hd graph")->required();
    add_passes(opt);
    opt.add_option("-o", options_.path, "A file, instead of standard output");
    opt.add_flag("--explain", options_.explain, "Say why a pass left something as it was");
    opt.add_option("--to", options_.form, "hd, or dot for Graphviz. By default hd");
    opt.add_option("--for", options_.target, "A target or a device. By default portable");
  }

  void add_calibrate() {
    CLI::App& calibrate =
        add("calibrate", calibrate_command,
            "Run a graph, and add the ranges that quantize:mode=static needs to a file",
            "heddle calibrate layer.hd --in x=sample.npy --in w=w.npy -o ranges.json");
    calibrate.add_option("GRAPH", options_.subject, "A .hd graph")->required();
    add_operands(calibrate, "Every input needs one");
    add_passes(calibrate);
    add_device(calibrate);
    calibrate.add_option("-o", options_.path, "A calibration file, which need not exist")
        ->required();
  }

  void add_export() {
    CLI::App& command = add(
        "export", export_command, "Write kernels, a manifest and a C header, to run without heddle",
        "heddle export mlp.hd --for portable -o out\nheddle export nn.linear --in "
        "'x=f16[m<=512,4096]' --in 'w=q4_0[4096,4096]' --for sm_80 -o out");
    add_subject(command);
    command.add_option("--for", options_.target, "A target or a device")->required();
    command.add_option("-o", options_.path, "A folder")->required();
    command.add_option("--name", options_.name,
                       "What its files and C names start with. By default the subject's name");
  }

  void add_passes(CLI::App& command) {
    command.add_option("--pass", options_.passes,
                       "NAME[:KEY=VALUE,...], default or none: a graph's passes, in order");
  }

  void add_gpu_check() {
    CLI::App& check = add(
        "gpu-check", gpu_check_command, "Prove and time the ops on every GPU, and write a report",
        "heddle gpu-check\nheddle gpu-check nn.linear --device cuda:0 -o h100.md");
    check.add_option("GLOB", options_.subject, "The ops to run. By default all");
    check.add_option("--device", options_.device, "One device, instead of every GPU");
    check.add_option(
        "-o", options_.path,
        "The report, by default gpu-check.md. Timings go beside it, in NAME-sweep.json");
    check
        .add_option("--only", options_.parts,
                    "rows, conformance or sweep. By default all, in that order")
        ->check(CLI::IsMember({"rows", "conformance", "sweep"}));
    check
        .add_option("--seconds", options_.budget_seconds,
                    "When to start nothing more. By default 480")
        ->check(CLI::Range(0.0, 86400.0));
    check
        .add_option("--timeout", options_.timeout_seconds,
                    "SECONDS: when a step has hung. By default 20 on a card")
        ->check(CLI::Range(1.0, 86400.0));
    check.add_option("--jobs", options_.jobs, "Cases to run, and kernels to compile, at once")
        ->check(CLI::Range(1, 256));
    check.preparse_callback([this](size_t) { options_.jobs = uint32_t(detail::worker_count()); });
    check.add_flag("--reduced", options_.reduced,
                   "Small sizes and only the golden vectors. With no GPU, rehearse on software");
  }

  void finish(CLI::App& command) {
    if (command.get_name() != "devices" && command.get_name() != "gpu-check")
      command.add_option("--load", options_.libraries,
                         "LIBRARY: add the ops and formats of a shared library");
    // CLI11 would take a value such as [1,2] apart, and let one option swallow the subject.
    for (CLI::Option* option : command.get_options()) option->allow_extra_args(false);
  }

  void add_subject(CLI::App& command) {
    command.add_option("SUBJECT", options_.subject, "An op id, or a .hd graph or program")
        ->required();
    add_operands(command,
                 "With none, an op takes its first golden case. A graph's other inputs are random");
    command.add_option("--constant", options_.constants,
                       "NAME: that operand is constant weights, which may be repacked once");
    command.add_option("--schedule", options_.schedule,
                       "Such as tiled:m=64,n=64. By default the rule's choice");
    add_passes(command);
  }

  void add_operands(CLI::App& command, const std::string& about_absent) {
    command.add_option("--in", options_.inputs,
                       "NAME=FILE[:TENSOR], or NAME=TYPE for random data. " + about_absent);
    command.add_option("--weights", options_.weights,
                       "FILE: each input of a graph that has no --in is the tensor of its name");
    command.add_option("--as", options_.conversions,
                       "NAME=ELEMENT: convert or quantise that operand first");
    command.add_option("--set", options_.settings,
                       "KEY=VALUE: an attribute, a named dimension, or a graph's let");
    command.add_option("--seed", options_.seed, "For random data");
  }

  void add_device(CLI::App& command, const std::string& more = "") {
    command.add_option("--device", options_.device,
                       "cuda[:N], vulkan[:N][:portable], cuda-sim[:sm_XX] or reference[:TARGET]" +
                           more + ". By default the fastest");
  }

  CLI::App app_{"Generates, compiles, runs and proves GPU kernels.", "heddle"};
  Options options_;
  Command chosen_ = nullptr;
};

int exit_status(ErrorKind kind) {
  if (kind == ErrorKind::check) return kCheckFailed;
  return kind == ErrorKind::input || kind == ErrorKind::unsupported ? kBadInput
                                                                    : kDeviceOrToolchain;
}

int complain(const char* message, int status) {
  static_cast<void>(std::fprintf(stderr, "heddle: %s\n", message));
  return status;
}

}  // namespace

int run_command_line(int argc, const char* const* argv, const Registry* ops) {
  try {
    const int status = CommandLine(ops).run(argc, argv);
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0
               ? status
               : complain("cannot write to standard output", kBadInput);
  } catch (const Error& error) {
    return complain(error.what(), exit_status(error.kind()));
  } catch (const std::bad_alloc&) {
    return complain("the host is out of memory", kDeviceOrToolchain);
  } catch (const std::exception& error) {
    return complain(error.what(), kDeviceOrToolchain);
  }
}

}  // namespace heddle::tools
