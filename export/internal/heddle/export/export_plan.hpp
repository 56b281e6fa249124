// All that a call does, at any sizes, written down for a program that has no heddle.
// docs/export.md gives the meaning of each part.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "heddle/codegen/codegen.hpp"
#include "heddle/export/formulas.hpp"
#include "heddle/graph/graph.hpp"

namespace heddle::detail::inline exporter {

struct ExportPlan {
  /// `prepare` is the work on constants, which is done once.
  enum class Stage : uint8_t { prepare, run };
  enum class Role : uint8_t { input, output, state, constant, prepared, scratch };

  /// A named dimension, or a program's parameter.
  struct Size {
    std::string name;
    Scalar type = u32;
    uint32_t least = 0, most = 0, multiple_of = 1;
  };

  /// One plane of an operand, or memory that the caller only allocates.
  struct Buffer {
    std::string name;
    Role role;
    Formula bytes;
    uint32_t alignment;
    Scalar element = u8;
    std::vector<Formula> shape = {};
    std::string operand = {}, type = {};
    std::array<bool, 2> used_in = {};  ///< By stage.
  };

  struct Kernel {
    LegalProgram legal;
    std::string schedule;
  };

  /// Whole words, and never empty. Any misalignment is included.
  struct Binding {
    size_t buffer;
    Formula offset, bytes;
  };

  struct Launch {
    size_t kernel;
    Formula when;
    std::array<Formula, 3> grid = {};
    std::vector<Binding> bindings = {};
    std::vector<Formula> params = {};  ///< With the implicit ones, for the grid's first piece.
  };

  /// An op, fused or not. Each of its launches waits for the one before.
  struct Step {
    std::string op;
    std::vector<std::string> values;
    bool barrier = false;  ///< It waits for the steps before it.
    std::vector<Launch> launches = {};
  };

  std::unique_ptr<Formulas> formulas = std::make_unique<Formulas>();
  std::vector<Size> sizes;
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  std::array<std::vector<Step>, 2> stages;
};

/// For contiguous operands, and a graph whose passes have run. `schedule` is for its steps that are
/// not `const`.
ExportPlan plan_export(const Graph& graph, const Registry& registry, const Target& target,
                       const std::optional<Schedule>& schedule = {});
/// One launch, whose parameters are the sizes.
ExportPlan plan_export(const Program& program, const Target& target);

}  // namespace heddle::detail::inline exporter
