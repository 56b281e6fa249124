#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/op_table.hpp"
#include "print/dialect.hpp"

namespace heddle::detail::inline codegen {
namespace {

class Glsl final : public Dialect {
 public:
  Glsl(const LegalProgram& legal, const Names& names) : Dialect(legal, names) {
    for (Id id = 0; id < program_.nodes.size(); ++id) survey(id);
  }

  std::string prologue() const override {
    std::string text = "#version 450\n" + extensions();
    if (has_matrices()) text += "#pragma use_vulkan_memory_model\n";
    text += "\n" + float_controls();
    text += fmt::format("layout(local_size_x = {}) in;\n\n", program_.workgroup.size());
    text += (legal_.target.device_addresses ? reference_types() : descriptors()) + push_constants();
    // glslang copies a constant array for each lookup, and lavapipe takes minutes over the copies.
    text += arrays(Space::workgroup, "shared ") +
            arrays(Space::table, legal_.target.cpu_class ? "" : "const ") + helpers();
    return text + "\nvoid main() {\n" + arrays(Space::local, "  ");
  }

  std::string vector_type(Type type) const override {
    if (type.is_fragment()) {
      const std::string element = type.scalar == f16    ? "float16_t"
                                  : type.scalar == bf16 ? "bfloat16_t"
                                  : type.scalar == i8   ? "int8_t"
                                                        : element_type(type.scalar);
      return fmt::format("coopmat<{}, gl_ScopeSubgroup, {}, {}, gl_MatrixUse{}>", element,
                         type.rows, type.cols,
                         type.role == Role::a   ? "A"
                         : type.role == Role::b ? "B"
                                                : "Accumulator");
    }
    return fmt::format("{}vec{}",
                       type.scalar == f32   ? ""
                       : type.scalar == i32 ? "i"
                                            : "u",
                       type.cols);
  }
  std::string make_vector(Type type, const std::string& elements) const override {
    return fmt::format("{}({})", vector_type(type), elements);
  }
  std::string float_from_bits(uint32_t bits) const override {
    return fmt::format("uintBitsToFloat(0x{:08x}u)", bits);
  }

  std::string builtin(const Node& node) const override {
    if (node.op == Opcode::group_id)
      return fmt::format("gl_WorkGroupID.{}", "xyz"[node.immediates[0]]);
    // Vulkan does not promise that a subgroup's invocations have consecutive indices.
    if (!legal_.uses_subgroups) return "gl_LocalInvocationIndex";
    if (program_.workgroup.size() == legal_.target.subgroup_size) return "gl_SubgroupInvocationID";
    return fmt::format("(gl_SubgroupID * {}u + gl_SubgroupInvocationID)",
                       legal_.target.subgroup_size);
  }

  std::string place(const Node& node, Type type, const Code& position) const override {
    const uint32_t buffer = node.immediates[0];
    if (program_.buffers[buffer].space != Space::storage) return array_element(node, position);
    const bool by_index = node.op == Opcode::load || node.op == Opcode::store;
    if (!legal_.target.device_addresses) {
      const std::string index =
          by_index ? position.text : fmt::format("{} / {}u", position.tight(), bytes_of(type));
      return fmt::format("{}{}.at[{}]", names_.buffers[buffer], type, index);
    }
    const std::string reference = reference_name(buffer, to_string(type));
    if (by_index)
      return fmt::format("{}({}).at[{}]", reference, names_.buffers[buffer], position.text);
    return fmt::format("{}({}{}).at[0]", reference, names_.buffers[buffer],
                       byte_terms(node, position));
  }

  std::string convert_narrow(Scalar to, const std::string& value) const override {
    return fmt::format("{}({})", element_type(to), value);
  }

  std::string atomic(Opcode op, const std::string& place,
                     const std::string& values) const override {
    constexpr std::array kNames = {"Add", "Min", "Max", "And", "Or", "Xor", "Exchange", "CompSwap"};
    return fmt::format("atomic{}({}, {})", kNames[size_t(op) - size_t(Opcode::atomic_add)], place,
                       values);
  }

  std::string shuffle(const Node& node, std::span<const Code> operands) const override {
    if (node.op == Opcode::shuffle_xor)
      return fmt::format("subgroupShuffleXor({}, {}u)", operands[0].text, node.immediates[1]);
    const uint32_t width = node.immediates[0];
    const std::string first = width == legal_.target.subgroup_size
                                  ? ""
                                  : fmt::format("(gl_SubgroupInvocationID & ~{}u) + ", width - 1);
    return fmt::format("subgroupShuffle({}, {}({} & {}u))", operands[0].text, first,
                       operands[1].tight(), width - 1);
  }

  std::string instruction(Id id, std::span<const Code> operands) const override {
    const Node& node = program_.nodes[id];
    switch (node.op) {
      case Opcode::mma: return fmt::format("coopMatMulAdd({})", list(operands));
      case Opcode::matrix_fill: return make_vector(node.type, operands[0].text);
      case Opcode::matrix_scale: return fmt::format("{} * {}", operands[0].text, operands[1].text);
      case Opcode::subgroup_barrier:
        return "controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, "
               "gl_SemanticsAcquireRelease)";
      default:
        return fmt::format("coopMat{}({}, {}, {} >> 2, {}u, gl_CooperativeMatrixLayout{}Major)",
                           node.op == Opcode::matrix_load ? "Load" : "Store", operands[1].text,
                           names_.buffers[node.immediates[0]], operands[0].tight(),
                           node.immediates[1] / 4, node.immediates[2] != 0 ? "Column" : "Row");
    }
  }

  std::string barrier() const override {
    return shares_storage() ? "memoryBarrierBuffer(); barrier();" : "barrier();";
  }
  std::string_view loop_hint(bool unroll) const override {
    return unroll ? "[[unroll]]" : "[[dont_unroll]]";
  }
  std::string_view print_function() const override { return "debugPrintfEXT"; }
  std::string_view wide_suffix() const override { return "ul"; }

 private:
  static uint32_t bytes_of(Type type) { return size_of(type.scalar) * type.cols; }
  bool uses(Opcode op) const { return ops_.contains(op); }
  bool converts_f16() const { return uses(Opcode::pack_f16) || uses(Opcode::unpack_f16); }
  bool has_matrices() const { return !matrix_elements_.empty(); }
  bool accesses(Scalar type) const { return view_types_.contains(to_string(type)); }

  std::string element_type(Type type) const {
    return type == u8 ? "uint8_t" : type == u16 ? "uint16_t" : type_name(type);
  }

  /// Whether a barrier also has to order storage memory.
  bool shares_storage() const {
    return uses(Opcode::barrier) &&
           std::ranges::any_of(program_.buffers, [](const BufferDecl& buffer) {
             return buffer.space == Space::storage && buffer.access == Access::read_write;
           });
  }

  void survey(Id id) {
    const Node& node = program_.nodes[id];
    if ((node.op != Opcode::min && node.op != Opcode::max) || node.type == f32)
      ops_.insert(node.op);
    if (node.type.is_fragment()) matrix_elements_.insert(node.type.scalar);
    if (node.op == Opcode::for_ && node.immediates[1] != 0) has_loop_hints_ = true;
    if (!is_load(node.op) && !is_store(node.op) && !is_atomic(node.op)) return;
    if (program_.buffers[node.immediates[0]].space != Space::storage) return;
    const Type type =
        is_store(node.op) ? program_.nodes[program_.operands_of(id)[1]].type : node.type;
    view_types_.emplace(to_string(type), type);
    views_.emplace(node.immediates[0], to_string(type));
  }

  std::string extensions() const {
    const bool addresses = legal_.target.device_addresses;
    const std::initializer_list<std::pair<bool, std::string_view>> all = {
        {true, "GL_EXT_spirv_intrinsics"},
        {addresses, "GL_EXT_buffer_reference"},
        {addresses, "GL_EXT_shader_explicit_arithmetic_types_int64"},
        {converts_f16() || matrix_elements_.contains(f16),
         "GL_EXT_shader_explicit_arithmetic_types_float16"},
        {matrix_elements_.contains(bf16), "GL_EXT_bfloat16"},
        {matrix_elements_.contains(i32), "GL_EXT_shader_explicit_arithmetic_types_int8"},
        {has_matrices(), "GL_KHR_memory_scope_semantics"},
        {has_matrices(), "GL_KHR_cooperative_matrix"},
        {accesses(u8), "GL_EXT_shader_8bit_storage"},
        {accesses(u16), "GL_EXT_shader_16bit_storage"},
        {legal_.uses_subgroups, "GL_KHR_shader_subgroup_shuffle"},
        {has_loop_hints_, "GL_EXT_control_flow_attributes"},
        {uses(Opcode::print), "GL_EXT_debug_printf"},
    };
    std::string text;
    for (const auto& [needed, name] : all) {
      if (needed) text += fmt::format("#extension {} : require\n", name);
    }
    return text;
  }

  std::string float_controls() const {
    std::string text;
    const auto ask = [&](bool offered, std::string_view name, int capability, int mode, int width) {
      if (!offered) return;
      text += fmt::format(
          "spirv_execution_mode(extensions = [\"SPV_KHR_float_controls\"], capabilities = [{}], "
          "{}, {});  // {}\n",
          capability, mode, width, name);
    };
    const Target& target = legal_.target;
    ask(target.f32_keeps_specials, "SignedZeroInfNanPreserve", 4466, 4461, 32);
    ask(target.f32_round_to_even, "RoundingModeRTE", 4467, 4462, 32);
    const bool halves = converts_f16() || matrix_elements_.contains(f16);
    ask(halves && target.f32_keeps_specials, "SignedZeroInfNanPreserve", 4466, 4461, 16);
    ask(halves && target.f16_round_to_even, "RoundingModeRTE", 4467, 4462, 16);
    ask(halves && target.f16_keeps_subnormals, "DenormPreserve", 4464, 4459, 16);
    return text;
  }

  /// Unless it is told that nothing writes a buffer, a driver may load it past the nearest cache.
  std::string_view memory_qualifier(uint32_t buffer) const {
    if (program_.buffers[buffer].access == Access::read) return "readonly ";
    return shares_storage() ? "coherent " : "";
  }

  std::string reference_name(uint32_t buffer, std::string_view type) const {
    return fmt::format("{}{}s", program_.buffers[buffer].access == Access::read ? "const_" : "",
                       type);
  }

  std::string reference_types() const {
    std::set<std::string> declarations;
    for (const auto& [buffer, name] : views_) {
      const Type type = view_types_.at(name);
      declarations.insert(fmt::format(
          "layout(buffer_reference, std430, buffer_reference_align = {}) {}buffer {} {{ {} at[]; "
          "}};\n",
          bytes_of(type), memory_qualifier(buffer), reference_name(buffer, name),
          element_type(type)));
    }
    return fmt::format("{}", fmt::join(declarations, ""));
  }

  /// A buffer is declared once for each type that it is accessed as.
  std::string descriptors() const {
    std::string text;
    for (const auto& [index, type] : views_) {
      const BufferDecl& buffer = program_.buffers[index];
      std::string qualifier(memory_qualifier(index));
      // Unless they are decorated Aliased, a driver may reorder accesses through different views.
      const bool has_other_views =
          std::ranges::count(views_, index, [](const auto& view) { return view.first; }) > 1;
      if (buffer.access != Access::read && has_other_views) qualifier += "spirv_decorate(20) ";
      text += fmt::format(
          "layout(std430, binding = {0}) {1}buffer {2}{3}_block {{ {4} at[]; }} {2}{3};\n",
          buffer.binding, qualifier, names_.buffers[index], type,
          element_type(view_types_.at(type)));
    }
    return text;
  }

  std::string push_constants() const {
    std::string members;
    for (size_t i = 0; i < program_.buffers.size(); ++i) {
      if (legal_.target.device_addresses && program_.buffers[i].space == Space::storage)
        members += fmt::format("  uint64_t {};\n", names_.buffers[i]);
    }
    for (size_t i = 0; i < program_.params.size(); ++i)
      members += fmt::format("  {} {};\n", type_name(program_.params[i].type), names_.params[i]);
    return members.empty() ? "" : "layout(push_constant) uniform Arguments {\n" + members + "};\n";
  }

  std::string arrays(Space space, std::string_view prefix) const {
    std::string text;
    for (size_t i = 0; i < program_.buffers.size(); ++i) {
      if (program_.buffers[i].space == space)
        text += fmt::format("{}{}\n", prefix, array_declaration(i));
    }
    return text;
  }

  std::string helpers() const {
    std::string text;
    // NMin and NMax, which unlike min and max are defined for NaN.
    if (uses(Opcode::min))
      text += "spirv_instruction(set = \"GLSL.std.450\", id = 79) float nmin(float a, float b);\n";
    if (uses(Opcode::max))
      text += "spirv_instruction(set = \"GLSL.std.450\", id = 80) float nmax(float a, float b);\n";
    if (uses(Opcode::mul_high))
      text +=
          "uint mul_high(uint a, uint b) { uint high, low; umulExtended(a, b, high, low); return "
          "high; }\n";
    // Older compilers lack GLSL's own names for these. The last argument, 0, says four bytes a
    // word.
    const auto dot = [&](int opcode, std::string_view signature) {
      text += fmt::format(
          "spirv_instruction(extensions = [\"SPV_KHR_integer_dot_product\"], capabilities = [6018, "
          "6019], id = {})\n{}, spirv_literal int format);\n",
          opcode, signature);
    };
    if (uses(Opcode::dot4)) dot(4450, "int dot4_signed(int a, int b");
    if (uses(Opcode::dot4)) dot(4451, "uint dot4_unsigned(uint a, uint b");
    if (uses(Opcode::dot4_mixed)) dot(4452, "int dot4_mixed(int a, uint b");
    return text;
  }

  std::set<Opcode> ops_;  ///< `min` and `max` count only on floats.
  bool has_loop_hints_ = false;
  std::set<Scalar> matrix_elements_;
  std::map<std::string, Type> view_types_;
  std::set<std::pair<uint32_t, std::string>> views_;
};

}  // namespace

std::unique_ptr<Dialect> glsl_dialect(const LegalProgram& legal, const Names& names) {
  return std::make_unique<Glsl>(legal, names);
}

}  // namespace heddle::detail::inline codegen
