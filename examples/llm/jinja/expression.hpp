// Evaluates a tag's tokens as it parses them.
#pragma once

#include "jinja/lexer.hpp"
#include "jinja/values.hpp"

namespace llm::jinja {

/// The most that blocks, or brackets, may nest.
inline constexpr int kMaxDepth = 64;

/// A variable that is a namespace holds a binary value, whose subtype is its place among these.
using Namespaces = std::vector<Value>;

class Parser {
 public:
  /// It starts after the tag's first token.
  Parser(const Tokens& tokens, const Value& variables, Namespaces& namespaces)
      : tokens_(tokens), variables_(variables), namespaces_(namespaces) {}

  bool take(std::string_view token);
  void expect(std::string_view token);
  void expect_end() const;
  std::string name();
  Value expression();
  /// An expression that stops before any `if`.
  Value disjunction();

 private:
  using Rule = Value (Parser::*)();

  std::string_view next() const { return at_ < tokens_.size() ? tokens_[at_] : std::string_view(); }
  [[noreturn]] void reject_next() const;
  /// Only reads past it, unless it is `needed`.
  Value parse(Rule rule, bool needed);
  Value conjunction();
  Value negation();
  Value comparison();
  Value arithmetic(size_t level);
  Value filtered();
  Value with_suffixes(Value value);
  Value subscript(const Value& value);
  Value primary();
  Value mapping(std::string_view end);
  Values list(std::string_view end);

  const Tokens& tokens_;
  const Value& variables_;
  Namespaces& namespaces_;
  size_t at_ = 1;
  int depth_ = 0;
  bool evaluates_ = true;
};

}  // namespace llm::jinja
