#include "export/variants.hpp"

#include <algorithm>

#include "heddle/ir/detail/draft.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "op_kernels.hpp"
#include "size_classes.hpp"

namespace heddle::detail::inline graph {
namespace {

struct Chooser {
  /// Among the classes of `names[dim]` from the `first` on, and all those of the later names.
  Formula choose_from(size_t dim, size_t first) {
    if (dim == names.size()) return plan.formulas->number(variant_at_tops());
    const Dim& name = names[dim];
    const int64_t limit = kSizeClasses[first];
    const bool is_last = limit >= name.bound || limit == kSizeClasses.back();
    tops[name.name] = is_last ? name.bound : limit;
    const Formula here = choose_from(dim + 1, 0);
    if (is_last) return here;
    const Formula above = choose_from(dim, first + 1);
    return choose(at_most(dims.at(name.name), limit), here, above);
  }

  size_t variant_at_tops() {
    constexpr size_t kMostCombinations = 1 << 18;
    if (++combinations > kMostCombinations) {
      fail(ErrorKind::unsupported,
           "{}: its {} named dimensions are past the limit of {} combinations of size classes",
           step.op->id, names.size(), kMostCombinations);
    }
    const OpCall planned = plan_for(step.call, tops);
    const Schedule schedule = choose_schedule(*step.op, planned, target, wanted);
    const size_t index =
        std::ranges::find(all, to_string(schedule), &Variants::Variant::schedule) - all.begin();
    if (index == all.size()) {
      all.push_back({to_string(schedule)});
      for (const Program& program : build(*step.op, planned, target, schedule, layouts))
        add_call(all.back(), program);
    }
    for (const Variants::Call& call : all[index].calls) note_most_bytes(all[index], call.canonical);
    return index;
  }

  void add_call(Variants::Variant& variant, const Program& program) {
    LegalProgram legal = legalise(program, target);
    const size_t kernel = std::ranges::find_if(plan.kernels,
                                               [&](const ExportPlan::Kernel& known) {
                                                 return known.legal.program == legal.program;
                                               }) -
                          plan.kernels.begin();
    if (kernel == plan.kernels.size()) plan.kernels.push_back({std::move(legal), variant.schedule});
    Variants::Call call{kernel, canonicalise(program), {}};
    for (const Param& param : call.canonical.params) {
      if (!tops.contains(param.name))
        reject("parameter '{}' of '{}' is not a named dimension of any operand", param.name,
               program.name);
      call.params.push_back(dims.at(param.name));
    }
    const LaunchFormulas counts(*plan.formulas, call.canonical, call.params);
    for (const BufferDecl& buffer : call.canonical.buffers) {
      if (buffer.space != Space::storage) continue;
      const Formula bytes = counts[buffer.count] * size_of(buffer.type);
      Formula& largest = variant.bytes.try_emplace(buffer.name, bytes).first->second;
      largest = larger(largest, bytes);
    }
    variant.calls.push_back(std::move(call));
  }

  void note_most_bytes(Variants::Variant& variant, const Program& program) const {
    std::vector<uint32_t> params;
    for (const Param& param : program.params) params.push_back(uint32_t(tops.at(param.name)));
    const LaunchValues counts(program, params);
    for (const BufferDecl& buffer : program.buffers) {
      uint64_t& most = variant.most_bytes[buffer.name];
      most = std::max(most, uint64_t{counts[buffer.count]} * size_of(buffer.type));
    }
  }

  ExportPlan& plan;
  const Step& step;
  const Layouts& layouts;
  const Named<Formula>& dims;
  const Target& target;
  const std::optional<Schedule>& wanted;
  std::vector<Variants::Variant>& all;
  std::vector<Dim> names = named_dims(step.call);
  Named<int64_t> tops = {};
  size_t combinations = 0;
};

}  // namespace

Variants::Variants(ExportPlan& plan, const Step& step, const Layouts& layouts,
                   const Named<Formula>& dims, const Target& target,
                   const std::optional<Schedule>& wanted)
    : choice(Chooser{plan, step, layouts, dims, target, wanted, all}.choose_from(0, 0)) {}

}  // namespace heddle::detail::inline graph
