#include "print/ptx.hpp"

#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/strings.hpp"

namespace heddle::detail {
namespace {

constexpr std::string_view kSharedAddress = "\"r\"(uint(__cvta_generic_to_shared(array)) + offset)";

PtxFunction function(std::string_view result, std::string_view name, std::string_view parameters,
                     std::string_view body) {
  return {std::string(name),
          fmt::format("\nstatic __device__ __forceinline__ {} {}({}) {{\n  {}\n}}\n", result, name,
                      parameters, body)};
}

/// One instruction whose result is `%0`.
PtxFunction simple(std::string_view result, std::string_view name, std::string_view parameters,
                   std::string_view instruction, std::string_view inputs) {
  const char kind = result == "float" ? 'f' : result == "ushort" ? 'h' : 'r';
  return function(result, name, parameters,
                  fmt::format("{} d;\n  asm(\"{};\" : \"={}\"(d) : {});\n  return d;", result,
                              instruction, kind, inputs));
}

std::string c_type(Type type) {
  const char* scalar = type.scalar == f32 ? "float" : type.scalar == i32 ? "int" : "uint";
  return type.is_vector() ? fmt::format("{}{}", scalar, type.cols) : scalar;
}

/// Numbers an instruction's operands, and keeps the constraints that go with them.
class Operands {
 public:
  std::string add(Type type, std::string_view name, std::string_view prefix = "",
                  std::string_view through = "") {
    std::vector<std::string> numbers;
    for (uint32_t i = 0; i < type.cols; ++i) {
      std::string value =
          type.is_vector() ? fmt::format("{}.{}", name, "xyzw"[i]) : std::string(name);
      if (!through.empty()) value = fmt::format("{}({})", through, value);
      numbers.push_back(fmt::format("%{}", count_++));
      (prefix.empty() ? inputs : outputs)
          .push_back(fmt::format("\"{}{}\"({})", prefix, type.scalar == f32 ? 'f' : 'r', value));
    }
    return "{" + join(numbers) + "}";
  }

  std::vector<std::string> outputs, inputs;

 private:
  uint32_t count_ = 0;
};

std::string_view ptx_type(Scalar type) {
  return type == f16    ? "f16"
         : type == bf16 ? "bf16"
         : type == f32  ? "tf32"
         : type == i8   ? "s8"
                        : "u8";
}

PtxFunction mma(const Node& node, Type a, Type b) {
  const auto element = Scalar(node.immediates[0]);
  const std::string_view sum = node.type.scalar == f32 ? "f32" : "s32";
  const std::string_view left = ptx_type(element);
  const std::string_view right = ptx_type(Scalar(node.immediates[1]));
  const std::string shape =
      fmt::format("m{}n8k{}", 4 * node.type.cols, 16 * b.cols / size_of(element));
  const std::string_view rounding = element == f32 ? "to_tf32" : "";
  Operands operands;
  const std::string sums = operands.add(node.type, "c", "+");
  const std::string lefts = operands.add(a, "a", "", rounding);
  const std::string rights = operands.add(b, "b", "", rounding);
  PtxFunction made =
      function(c_type(node.type), fmt::format("mma_{}_{}_{}", shape, left, right),
               fmt::format("{} a, {} b, {} c", c_type(a), c_type(b), c_type(node.type)),
               fmt::format("asm volatile(\"mma.sync.aligned.{0}.row.col.{1}.{2}.{3}.{1} {4}, {5}, "
                           "{6}, {4};\"\n      : {7}\n      : {8});\n  return c;",
                           shape, sum, left, right, sums, lefts, rights, join(operands.outputs),
                           join(operands.inputs)));
  if (element == f32)
    made.definition.insert(0, simple("uint", rounding, "uint a", "cvt.rna.tf32.f32 %0, %1",
                                     "\"f\"(__uint_as_float(a))")
                                  .definition);
  return made;
}

PtxFunction load_matrices(const Node& node) {
  const bool transposed = node.immediates[1] != 0;
  Operands operands;
  const std::string registers = operands.add(node.type, "d", "=");
  return function(
      c_type(node.type), fmt::format("ldmatrix_x{}{}", node.type.cols, transposed ? "_trans" : ""),
      "const void* array, uint offset",
      fmt::format("{0} d;\n  asm volatile(\"ldmatrix.sync.aligned.m8n8.x{1}{2}.shared.b16 {3}, "
                  "[%{1}];\"\n      : {4}\n      : {5} : \"memory\");\n  return d;",
                  c_type(node.type), node.type.cols, transposed ? ".trans" : "", registers,
                  join(operands.outputs), kSharedAddress));
}

PtxFunction copy_async(uint32_t bytes) {
  return function(
      "void", fmt::format("copy_async_{}", bytes),
      "void* array, uint offset, const void* from, uint from_offset, bool keep, uint plus",
      fmt::format("asm volatile(\"cp.async.{0}.shared.global [%0], [%1], {1}, %2;\"\n  "
                  "    :: {2},\n         \"l\"(__cvta_generic_to_global((const "
                  "char*)from + from_offset + plus)), \"r\"(keep ? {1} : 0) : \"memory\");",
                  bytes == 16 ? "cg" : "ca", bytes, kSharedAddress));
}

}  // namespace

std::optional<PtxFunction> ptx_function(const Program& program, Id id) {
  constexpr std::string_view kWords = "uint a, uint b, uint c";
  constexpr std::string_view kWordInputs = R"("r"(a), "r"(b), "r"(c))";
  constexpr std::string_view kFloats = "float a, float b";
  constexpr std::string_view kFloatInputs = R"("f"(a), "f"(b))";
  const Node& node = program.nodes[id];
  const auto operand = [&](size_t index) {
    return program.nodes[program.operands_of(id)[index]].type;
  };
  switch (node.op) {
    case Opcode::unpack_f16:
      return simple("float", "unpack_f16", "uint a", "cvt.f32.f16 %0, %1", "\"h\"(ushort(a))");
    case Opcode::pack_f16:
      return simple("ushort", "pack_f16", "float a", "cvt.rn.f16.f32 %0, %1", "\"f\"(a)");
    case Opcode::pack_f16x2:
      return simple("uint", "pack_f16x2", kFloats, "cvt.rn.f16x2.f32 %0, %2, %1", kFloatInputs);
    case Opcode::pack_bf16x2:
      return simple("uint", "pack_bf16x2", kFloats, "cvt.rn.bf16x2.f32 %0, %2, %1", kFloatInputs);
    case Opcode::fma_f16x2:
      return simple("uint", "fma_f16x2", kWords, "fma.rn.f16x2 %0, %1, %2, %3", kWordInputs);
    case Opcode::mask_and_flip:
      return simple("uint", "mask_and_flip", kWords, "lop3.b32 %0, %1, %2, %3, 0x6a", kWordInputs);
    // The library's own takes three more instructions, to keep subnormal results.
    case Opcode::exp:
    case Opcode::exp2:
      return simple("float", "exp2_ftz", "float a", "ex2.approx.ftz.f32 %0, %1", "\"f\"(a)");
    case Opcode::dot4_mixed:
      return simple("int", "dot4_mixed", "int a, uint b, int c", "dp4a.s32.u32 %0, %1, %2, %3",
                    kWordInputs);
    case Opcode::mma: return mma(node, operand(0), operand(1));
    case Opcode::load_matrices: return load_matrices(node);
    case Opcode::copy_bytes_async: return copy_async(node.immediates[2]);
    default: return std::nullopt;
  }
}

}  // namespace heddle::detail
