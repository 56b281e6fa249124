#include <algorithm>
#include <charconv>
#include <utility>

#include "fault.hpp"
#include "ptx/body.hpp"

namespace heddle::sim {
namespace {

constexpr size_t kMaxInstructions = 1U << 22;
constexpr size_t kMaxCallDepth = 32;
constexpr uint32_t kMaxSpaceBytes = 512 * 1024;

struct Scope {
  Scope* outer = nullptr;
  std::unordered_map<std::string_view, Operand> names;
  /// What is declared here and gets its register or its address when it is first used.
  std::unordered_map<std::string_view, const Variable*> declared;
};

/// Whether `name` is one of the registers that `family` declares, as %r7 is of %r<8>.
bool is_member(std::string_view name, const Variable& family) {
  uint64_t number = 0;
  const char* const end = std::to_address(name.end());
  const auto result = std::from_chars(&name[family.name.size()], end, number);
  return result.ec == std::errc() && number < family.numbered;
}

uint32_t reserve(uint32_t& used, uint64_t bytes, uint64_t alignment) {
  const uint64_t offset = (used + alignment - 1) / alignment * alignment;
  if (offset + bytes > kMaxSpaceBytes) refuse("variables take over {} bytes", kMaxSpaceBytes);
  used = uint32_t(offset + bytes);
  return uint32_t(offset);
}

class Flattener {
 public:
  Flattener(const Syntax& syntax, const GlobalAddresses& globals)
      : syntax_(syntax), globals_(globals) {
    for (const std::string_view name : kSpecialRegisters) module_.names[name] = new_register(32);
    module_.names["WARP_SZ"] = {.kind = Operand::integer, .value = 32};
    for (const Variable& variable : syntax.variables) module_.declared[variable.name] = &variable;
  }

  Body run(const Function& entry) {
    try {
      Scope scope{.outer = &module_};
      Layout& layout = body_.layout;
      for (const Variable& parameter : entry.parameters) {
        line_ = parameter.line;
        const uint32_t at = reserve(layout.parameter_bytes, parameter.bytes, parameter.alignment);
        layout.parameters.push_back({at, uint32_t(parameter.bytes)});
        scope.names[parameter.name] = address(Space::param, at);
      }
      block(entry.body, scope);
      body_.code.push_back({.line = line_, .name = "exit"});
      reserve(layout.shared_bytes, 0, dynamic_alignment_);
    } catch (const Fault& fault) {
      refuse("{}: {}", quote_line(syntax_.text, line_), fault.what());
    }
    return std::move(body_);
  }

 private:
  static Operand address(Space space, uint64_t value) {
    return {.kind = Operand::integer, .space = space, .value = value};
  }

  Operand new_register(uint32_t bits) {
    body_.register_bits.push_back(bits);
    return {.kind = Operand::reg, .value = body_.register_bits.size() - 1};
  }

  Operand new_label() {
    body_.labels.push_back(0);
    return {.kind = Operand::label, .value = body_.labels.size() - 1};
  }

  Operand place(const Variable& variable) {
    Layout& layout = body_.layout;
    switch (variable.space) {
      case Space::reg: return new_register(variable.type.bits);
      case Space::shared:
        if (variable.is_extern) {
          dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
          return {.kind = Operand::dynamic_shared, .space = Space::shared};
        }
        return address(Space::shared, kSharedStart + reserve(layout.shared_bytes, variable.bytes,
                                                             variable.alignment));
      case Space::local:
      case Space::param:
        return address(Space::local,
                       reserve(layout.local_bytes, variable.bytes, variable.alignment));
      default:
        if (!globals_.contains(variable.name))
          refuse("'{}' is not defined at the top of this module", variable.name);
        return address(variable.space, globals_.at(variable.name));
    }
  }

  const Operand& look_up(std::string_view name, Scope& innermost) {
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto known = scope->names.find(name); known != scope->names.end())
        return known->second;
      auto found = scope->declared.find(name);
      if (found != scope->declared.end() && found->second->numbered == 0)
        return scope->names[name] = place(*found->second);
      found = scope->declared.find(stem);
      if (found != scope->declared.end() && stem != name && is_member(name, *found->second))
        return scope->names[name] = place(*found->second);
    }
    refuse("'{}' is not declared", name);
  }

  void resolve(Operand& operand, Scope& scope) {
    for (Operand& item : operand.items) resolve(item, scope);
    if (operand.kind != Operand::symbol) return;
    const Operand& meaning = look_up(operand.name, scope);
    if (operand.value != 0 && meaning.space == Space::generic)
      refuse("'{}' takes no offset here", operand.name);
    operand.kind = meaning.kind;
    operand.space = meaning.space;
    operand.value += meaning.value;
  }

  void block(const Statement& source, Scope& outer) {
    Scope scope{.outer = &outer};
    for (const Variable& variable : source.variables) scope.declared[variable.name] = &variable;
    for (const Statement& statement : source.statements) {
      line_ = statement.line;
      if (statement.kind == Statement::label &&
          !scope.names.emplace(statement.name, new_label()).second)
        refuse("the label '{}' is defined twice", statement.name);
    }
    for (const Statement& statement : source.statements) {
      line_ = statement.line;
      switch (statement.kind) {
        case Statement::block: block(statement, scope); break;
        case Statement::label: mark(scope.names.at(statement.name)); break;
        case Statement::instruction: instruction(statement, scope); break;
      }
    }
  }

  void mark(const Operand& label) { body_.labels[label.value] = body_.code.size(); }

  void instruction(Statement statement, Scope& scope) {
    if (++instructions_ > kMaxInstructions) refuse("over {} instructions", kMaxInstructions);
    if (statement.guard) resolve(*statement.guard, scope);
    if (statement.name == "call" || statement.name == "call.uni") return call(statement, scope);
    for (Operand& operand : statement.operands) resolve(operand, scope);
    if (!returns_.empty() && (statement.name == "ret" || statement.name == "ret.uni")) {
      statement.name = "bra";
      statement.operands.push_back(returns_.back());
    }
    body_.code.push_back(std::move(statement));
  }

  void call(Statement& statement, Scope& scope) {
    std::string_view name;
    std::vector<Operand> passed;  // The results, then the arguments.
    for (Operand& operand : statement.operands) {
      if (operand.kind != Operand::list) name = operand.name;
      for (Operand& item : operand.items) {
        resolve(item, scope);
        if (item.space != Space::local) refuse("a call passes only .param variables");
        passed.push_back(item);
      }
    }
    if (name == "vprintf") {
      statement.name = name;
      statement.operands = passed;
      return body_.code.push_back(statement);
    }
    const auto callee = std::ranges::find(syntax_.functions, name, &Function::name);
    if (callee == syntax_.functions.end() || callee->is_entry)
      refuse("there is no function '{}' to call", name);
    inline_call(statement, *callee, passed);
  }

  void inline_call(Statement& statement, const Function& callee,
                   const std::vector<Operand>& passed) {
    if (returns_.size() == kMaxCallDepth)
      refuse("calls nest over {} deep; recursion is not modelled", kMaxCallDepth);
    if (passed.size() != callee.results.size() + callee.parameters.size())
      refuse("the call does not match the parameters of '{}'", callee.name);
    Scope scope{.outer = &module_};
    auto next = passed.begin();
    for (const Variable& result : callee.results) scope.names[result.name] = *next++;
    for (const Variable& parameter : callee.parameters) scope.names[parameter.name] = *next++;
    returns_.push_back(new_label());
    if (statement.guard) {
      statement.guard->negated = !statement.guard->negated;
      statement.name = "bra";
      statement.operands = {returns_.back()};
      body_.code.push_back(statement);
    }
    block(callee.body, scope);
    mark(returns_.back());
    returns_.pop_back();
  }

  const Syntax& syntax_;
  const GlobalAddresses& globals_;
  Scope module_;
  Body body_;
  std::vector<Operand> returns_;  ///< The label after each call that is being inlined.
  uint64_t dynamic_alignment_ = 1;
  size_t instructions_ = 0;
  uint32_t line_ = 0;
};

}  // namespace

Body flatten(const Syntax& syntax, const Function& entry, const GlobalAddresses& globals) {
  return Flattener(syntax, globals).run(entry);
}

}  // namespace heddle::sim
