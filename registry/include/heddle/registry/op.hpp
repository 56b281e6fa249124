// What an op is, and the registry that holds ops by id. docs/writing-an-op.md walks through one.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "heddle/ir/target.hpp"
#include "heddle/registry/estimate.hpp"
#include "heddle/registry/inference.hpp"
#include "heddle/registry/source.hpp"

namespace heddle {

/// An op's settings, held as text.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<std::pair<const std::string, std::string>> values)
      : values_(values) {}

  void set(std::string_view name, std::string_view value) { values_[std::string(name)] = value; }
  bool has(std::string_view name) const { return values_.contains(name); }
  const Named<std::string>& all() const { return values_; }

  // These fail, naming the attribute, if it is absent or its text is not of the kind.
  const std::string& text(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;
  // A list has x between its parts, as in `2x1`.
  std::vector<std::string_view> parts(std::string_view name) const;
  static std::string list(const std::vector<std::string>& parts);
  std::vector<int64_t> integers(std::string_view name) const;

  /// The sizes that they refer to, by their text: `n`, or `n=3` for a name whose value is fixed.
  /// `OpEntry::resolve` looks them up.
  Named<Dim> dims;

 private:
  Named<std::string> values_;
};

struct AttributeSpec {
  std::string name;
  std::string help;
  std::string default_value;         ///< Empty: it may be absent.
  std::vector<std::string> choices;  ///< Empty: the op checks the value.
  /// Whether it holds sizes, which may be named: one, by any name of the graph's, or a list with x
  /// between, by the names in its operands' sizes or with `any_list` by any.
  enum class Sizes : uint8_t { none, one, list, any_list } sizes = Sizes::none;
};

/// How often an op's kernels read each value of an operand, which decides what is fused into it.
enum class Reads : uint8_t {
  many_times,  ///< Only views, and whatever decodes a format.
  few_times,   ///< Any op that has `value`.
  /// Each value is read, and by one invocation only. So an operand that has other users can be
  /// computed here too, and stored on the way.
  once,
};

struct OperandSpec {
  std::string name;
  std::string help;
  bool optional = false;
  Reads reads = Reads::many_times;
  /// If it holds indices or lengths: valid ones for a call, which stand in for random data.
  std::function<std::vector<double>(const OpCall&, uint64_t seed)> valid_indices = {};
  std::string replaced_by = {};  ///< An attribute that may be given in its place.
  /// Set by registering. A copy of a registered op may add an operand under a name that the op has.
  /// That takes the place of the op's own, and means only what the copy makes of it.
  enum class Origin : uint8_t { fresh, registered, redeclared } origin = Origin::fresh;
};

/// One point in an op's space of kernels, written `tiled:m=64,n=64,k=32`.
struct Schedule {
  std::string kind = "default";
  std::vector<std::pair<std::string, uint32_t>> settings;

  uint32_t operator[](std::string_view name) const;
  friend bool operator==(const Schedule&, const Schedule&) = default;
};

std::string to_string(const Schedule& schedule);
Schedule parse_schedule(std::string_view text);

/// One use of an op: its operands' types and its attributes, with defaults filled in.
struct OpCall {
  Named<TensorType> inputs;  ///< An operand that was not given has no entry.
  Attributes attributes;
  std::vector<TensorType> outputs;  ///< Empty during inference.
  Formats formats;
  std::vector<Constraint> constraints = {};
  std::vector<std::string> redeclared = {};  ///< The operands of that `OperandSpec::Origin`.

  bool has(std::string_view operand) const { return inputs.contains(operand); }
  const TensorType& input(std::string_view operand) const;
  Precision precision() const;
};

/// What a build function works from. It asks for each operand once in each of its programs.
class BuildContext {
 public:
  BuildContext(const OpCall& op_call, const Target& for_target, const Schedule& chosen)
      : call(op_call), target(for_target), schedule(chosen) {}
  BuildContext(const BuildContext&) = delete;
  BuildContext& operator=(const BuildContext&) = delete;
  virtual ~BuildContext() = default;

  virtual Source source(Builder& builder, std::string_view input) const = 0;
  virtual Sink sink(Builder& builder, std::string_view output = "y") const = 0;
  /// The memory behind an operand, for kernels that write a format.
  virtual std::vector<PlaneMemory> planes(Builder& builder, std::string_view operand,
                                          Access access) const = 0;

  const OpCall& call;
  const Target& target;
  const Schedule& schedule;
};

/// Makes a case's tensor, given its type and a seed.
using CaseData = std::function<HostTensor(const TensorType& type, uint64_t seed)>;

namespace data {
CaseData values(std::vector<double> values);
CaseData uniform(double low, double high);
/// From each value's place in row-major order.
CaseData by_index(std::function<double(int64_t index)> value);
/// Each plane's bytes, in hexadecimal.
CaseData hex(std::vector<std::string> planes);
}  // namespace data

/// Inputs that conformance runs an op on.
struct Case {
  struct Input {
    std::string name;
    std::string type;
    CaseData data = {};  ///< By default `HostTensor::random`.
  };

  std::string name;
  std::vector<Input> inputs;
  Attributes attributes = {};
  /// For a golden vector, each output as a specification or another implementation gives it.
  std::vector<CaseData> golden = {};
  Named<int64_t> sizes = {};  ///< The values of named dimensions.
  /// Lays every operand out with gaps between its rows, from an odd element on.
  bool strided = false;
};

/// What passes may assume of an op. They go by this, and never by its id.
struct OpTraits {
  /// The built-in ops that passes look for.
  enum class Kind : uint8_t {
    other,
    add,
    mul,
    div,
    where,
    cast,
    tanh,
    transpose,
    dequantize,
    softmax,
    matmul,
    linear,
    convolution,
    attention,
    multi_head_attention,
    expert_linear,
    slice,
    flash_attention,  ///< Or paged.
  };

  /// It has the operands, attributes and results of that op, so a pass may put another in its
  /// place.
  Kind kind = Kind::other;
  /// If it computes one of `nn.linear`'s activations of its operand `x`, which.
  std::string activation = {};
  /// The operands of its products, which the pass `quantize` covers.
  std::vector<std::string> activations = {}, weights = {};
  /// Set by registering. A copy that is registered under another id has no traits until they are
  /// assigned afresh, as it may compute something else.
  std::string declared_by = {};
  /// Weights of [E,N,K] that multiply `x`, which graphs repack and the pass `quantize` leaves.
  std::vector<std::string> experts = {};
};

/// What a schedule makes a call's main kernel do, with caches taken as full and routing as uniform,
/// and the cost model's estimate of that.
struct Workload {
  int64_t workgroups = 0;     ///< Those that have work.
  uint32_t warps = 0;         ///< Of a workgroup, those that run the main loop.
  int64_t trips = 0;          ///< Through that loop, for the busiest workgroup.
  int64_t loaded_bytes = 0;   ///< What a workgroup takes from L2 in one trip.
  uint32_t trips_ahead = 1;   ///< How far its loads run ahead.
  int64_t partial_bytes = 0;  ///< Of sums written for another workgroup to add.
  uint32_t weights = 0;       ///< That an invocation decodes in one trip.

  double seconds = 0;           ///< For all of the call's kernels.
  double roofline_seconds = 0;  ///< The least that its bytes or its products need.
  std::string limit = {};       ///< What takes longest, such as `memory` or `matrix units`.
};

struct OpEntry {
  std::string id;
  std::string category;
  std::string summary;
  std::vector<OperandSpec> inputs;
  /// An output with an input's name updates that input in place.
  std::vector<std::string> outputs = {"y"};
  /// Registering adds `dtype`, `precision` and `batch_invariant`.
  std::vector<AttributeSpec> attributes = {};

  /// Checks the operands and gives the outputs' types, before `dtype`.
  Inference infer;

  /// An elementwise or view op gives only this. Its kernel is derived, and it fuses into others.
  std::function<Source(const Named<Source>& inputs, const Attributes&)> value;
  /// Any other op gives its programs, in the order that they run. One that gives both is built
  /// only for a call whose output is in a format.
  std::function<std::vector<Program>(const BuildContext&)> build;
  /// The schedules that fit the target, the rule's choice first. Optional.
  std::function<std::vector<Schedule>(const OpCall&, const Target&)> schedules;

  /// Shares no code with the kernels. If it is absent, the reference device stands in.
  std::function<std::vector<Expected>(const OpCall&, const Named<HostTensor>& inputs)> reference;
  std::function<std::vector<Case>()> cases;

  /// The output's planes are the inputs themselves, in order. `build` copies them, and is used only
  /// for a caller who brings an output.
  bool joins_inputs = false;

  // An op with `value` that only moves the values of its one operand may give these too.
  /// Where its result lies, given where the plain operand does, if that needs no copy at any size.
  /// A function that takes a `View` serves constant sizes only.
  std::function<std::optional<DimView>(const OpCall&, const DimView& x)> view = {};
  /// The way to write its operand so that its result lands in `y`. Each value must land once.
  std::function<Sink(const Sink& y, const Extents& x, const Attributes&)> scatter = {};

  /// Tells apart builds of the op, so that what was tuned for one is not used for another.
  std::string revision = {};

  OpTraits traits = {};
  /// For `heddle inspect`. Optional.
  std::function<Workload(const OpCall&, const Target&, const Schedule&)> workload = {};

  /// They follow `outputs`. Registering adds a flag of each one's name, which asks for it.
  std::vector<std::string> optional_outputs = {};
  /// For an op of any number of operands. A graph takes more than it has in groups, and the op of
  /// this id joins their results, with the same attributes.
  std::string joined_by = {};

  /// Those that a call with these attributes gives.
  std::vector<std::string> outputs_for(const Attributes& given) const;
  /// Asks for optional outputs, until there are `count` in all.
  void ask_for_outputs(size_t count, Attributes& given) const;

  /// Checks operands and attributes, fills in defaults and infers the outputs. An attribute may
  /// name a dimension of an operand, or one of `dims`.
  OpCall resolve(Named<TensorType> operands, const Attributes& given, const Formats& formats = {},
                 const Named<Dim>& dims = {}) const;
  /// A call's attributes, with the values of those names fixed.
  Attributes with_sizes(const Attributes& given, const Named<int64_t>& sizes) const;
  /// What `build` gives, or the kernel that is derived from `value`.
  std::vector<Program> programs(const BuildContext& context) const;
  /// This op as part of another's kernel. It needs `value`.
  Source apply(const Named<Source>& operands, const Attributes& given = {}) const;
};

class Registry {
 public:
  /// Fails if the id is taken, or the entry lacks a part.
  void add(OpEntry entry);
  /// The error for an unknown id names the nearest.
  const OpEntry& find(std::string_view id) const;
  const Named<OpEntry>& ops() const { return ops_; }

  Formats formats;

 private:
  Named<OpEntry> ops_;
};

}  // namespace heddle
