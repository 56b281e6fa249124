#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "heddle/codegen/codegen.hpp"
#include "print/names.hpp"

namespace heddle::detail::inline codegen {

/// A printed expression.
struct Code {
  std::string text;
  bool compound = false;  ///< It needs parentheses to be an operator's operand.
  uint32_t depth = 0;

  std::string tight() const { return compound ? "(" + text + ")" : text; }
};

/// How GLSL and CUDA C differ, beyond the table of operators. A dialect only spells: whatever
/// needs a decision was settled by legalisation.
class Dialect {
 public:
  Dialect(const LegalProgram& legal, const Names& names)
      : legal_(legal), program_(legal.program), names_(names) {}
  Dialect(const Dialect&) = delete;
  Dialect& operator=(const Dialect&) = delete;
  virtual ~Dialect() = default;

  /// All that stands before the first statement.
  virtual std::string prologue() const = 0;
  /// Of a vector or a cooperative matrix.
  virtual std::string vector_type(Type type) const = 0;
  virtual std::string make_vector(Type type, const std::string& elements) const = 0;
  virtual std::string float_from_bits(uint32_t bits) const = 0;
  /// A `local_index` or a `group_id`.
  virtual std::string builtin(const Node& node) const = 0;
  /// The memory that a load, store or atomic of `type` touches, as an lvalue.
  virtual std::string place(const Node& node, Type type, const Code& position) const = 0;
  /// Converts between a narrow element in memory and the word that carries it.
  virtual std::string convert_narrow(Scalar to, const std::string& value) const = 0;
  virtual std::string atomic(Opcode op, const std::string& place,
                             const std::string& values) const = 0;
  virtual std::string shuffle(const Node& node, std::span<const Code> operands) const = 0;
  virtual std::string barrier() const = 0;
  /// A matrix or copy instruction, without its semicolon. A `matrix_load` has one more operand: the
  /// variable that it fills.
  virtual std::string instruction(Id id, std::span<const Code> operands) const = 0;
  /// What stands on the line before a loop with this `Unroll` hint.
  virtual std::string_view loop_hint(bool unroll) const = 0;
  virtual std::string_view print_function() const = 0;
  /// What makes a literal an unsigned one of 64 bits.
  virtual std::string_view wide_suffix() const = 0;

  /// Narrow types, which only pass to and from memory, are held as `uint`.
  std::string type_name(Type type) const;
  Code literal(Scalar type, uint32_t bits) const;

 protected:
  /// `type name[count]`, and for a table its values.
  std::string array_declaration(size_t buffer) const;
  /// An element of a workgroup, local or table array.
  std::string array_element(const Node& node, const Code& position) const;
  /// ` + offset + displacement`, leaving out what is zero.
  static std::string byte_terms(const Node& node, const Code& position);

  const LegalProgram& legal_;
  const Program& program_;
  const Names& names_;
};

std::unique_ptr<Dialect> glsl_dialect(const LegalProgram& legal, const Names& names);
std::unique_ptr<Dialect> cuda_dialect(const LegalProgram& legal, const Names& names);

/// With commas between.
std::string list(std::span<const Code> codes);

/// An arithmetic node whose first operand is an `operand`.
Code spell(Api api, const Node& node, Scalar operand, std::span<const Code> operands);

}  // namespace heddle::detail::inline codegen
