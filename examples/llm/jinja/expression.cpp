#include "jinja/expression.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "model.hpp"

namespace llm::jinja {
namespace {

using Names = std::vector<std::string_view>;

const Names kComparisons = {"==", "!=", "<", "<=", ">", ">=", "in", "not"};
/// From the loosest to the tightest.
const std::vector<Names> kOperators = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}};

bool is_among(std::string_view token, const Names& names) {
  return std::ranges::count(names, token) > 0;
}

}  // namespace

bool Parser::take(std::string_view token) {
  if (next() != token) return false;
  ++at_;
  return true;
}

void Parser::reject_next() const {
  if (next().empty()) reject("'{}' ends too soon", tokens_[0]);
  reject("'{}' after '{}' is not supported", next(), tokens_[at_ - 1]);
}

void Parser::expect(std::string_view token) {
  if (!take(token)) reject_next();
}

void Parser::expect_end() const {
  if (!next().empty()) reject_next();
}

std::string Parser::name() {
  if (next().empty() || (std::isalpha(uint8_t(next()[0])) == 0 && next()[0] != '_')) reject_next();
  return tokens_[at_++];
}

Value Parser::parse(Rule rule, bool needed) {
  if (++depth_ > kMaxDepth) reject("an expression nests too deeply");
  const bool before = std::exchange(evaluates_, evaluates_ && needed);
  Value value = (this->*rule)();
  evaluates_ = before;
  --depth_;
  return value;
}

Value Parser::expression() {
  // A condition comes after the value that it guards, which is therefore read twice.
  const size_t start = at_;
  parse(&Parser::disjunction, false);
  bool holds = true;
  Value value = kUndefined;
  if (take("if")) {
    holds = is_true(parse(&Parser::disjunction, true));
    if (take("else")) value = parse(&Parser::expression, !holds);
  }
  if (!holds || !evaluates_) return value;
  const size_t end = std::exchange(at_, start);
  value = disjunction();
  at_ = end;
  return value;
}

Value Parser::disjunction() {
  Value value = conjunction();
  while (take("or")) {
    const Value other = parse(&Parser::conjunction, !is_true(value));
    if (!is_true(value)) value = other;
  }
  return value;
}

Value Parser::conjunction() {
  Value value = negation();
  while (take("and")) {
    const Value other = parse(&Parser::negation, is_true(value));
    if (is_true(value)) value = other;
  }
  return value;
}

Value Parser::negation() {
  return take("not") ? Value(!is_true(parse(&Parser::negation, true))) : comparison();
}

Value Parser::comparison() {
  Value left = arithmetic(0);
  if (!is_among(next(), kComparisons)) return left;
  const bool negates = take("not");
  if (negates && next() != "in") reject_next();
  const std::string& name = tokens_[at_++];
  const Value right = arithmetic(0);
  return evaluates_ && is_true(apply_operator(name, left, right)) != negates;
}

Value Parser::arithmetic(size_t level) {
  if (level == kOperators.size()) return filtered();
  Value value = arithmetic(level + 1);
  while (is_among(next(), kOperators[level])) {
    const std::string& name = tokens_[at_++];
    const Value right = arithmetic(level + 1);
    if (evaluates_) value = apply_operator(name, value, right);
  }
  return value;
}

Value Parser::filtered() {
  const bool is_negative = take("-");
  Value value = with_suffixes(primary());
  if (is_negative && evaluates_) value = apply_operator("-", 0, value);
  while (next() == "|" || next() == "is") {
    const bool is_test = tokens_[at_++] == "is", negates = is_test && take("not");
    const std::string what = name();
    const Values arguments = take("(") ? list(")") : Values{};
    if (!evaluates_) continue;
    value =
        is_test ? Value(apply_test(what, value) != negates) : apply_filter(what, value, arguments);
  }
  return value;
}

Value Parser::with_suffixes(Value value) {
  while (next() == "." || next() == "[") {
    if (value.is_binary() && value != kUndefined) value = namespaces_[value.get_binary().subtype()];
    if (take("[")) {
      value = subscript(value);
      continue;
    }
    expect(".");
    const std::string member = name();
    const bool is_call = take("(");
    const Values arguments = is_call ? list(")") : Values{};
    if (evaluates_)
      value = is_call ? call_method(member, value, arguments) : item_of(value, member);
  }
  return value;
}

Value Parser::subscript(const Value& value) {
  const Value start = next() == ":" ? Value() : expression();
  const bool is_slice = take(":");
  const Value stop = is_slice && next() != "]" ? expression() : Value();
  expect("]");
  if (!evaluates_) return {};
  return is_slice ? slice_of(value, start, stop) : item_of(value, start);
}

Value Parser::primary() {
  if (next().starts_with('\'')) {
    std::string text;
    while (next().starts_with('\'')) text += tokens_[at_++].substr(1);
    return text;
  }
  if (const Value number = Value::parse(next(), nullptr, false); number.is_number_integer()) {
    if (next().size() > 9) reject("{} is too large", next());
    ++at_;
    return number;
  }
  if (take("[")) return list("]");
  if (take("{")) return mapping("}");
  if (take("(")) {
    Value value = expression();
    expect(")");
    return value;
  }
  const std::string word = name();
  if (is_among(word, {"true", "True", "false", "False"})) return word.size() == 4;
  if (is_among(word, {"none", "None"})) return nullptr;
  if (!take("(")) return variables_.value(word, kUndefined);
  if (word == "namespace") {
    namespaces_.push_back(mapping(")"));
    return Value::binary({}, namespaces_.size() - 1);
  }
  const Values arguments = list(")");
  return evaluates_ ? call_function(word, arguments) : Value();
}

/// `{'key': value}`, or `(key=value)`.
Value Parser::mapping(std::string_view end) {
  Value entries = Value::object();
  while (!take(end)) {
    const std::string key = end == ")" ? name() : text_of(expression());
    expect(end == ")" ? "=" : ":");
    entries[key] = expression();
    if (next() != end) expect(",");
  }
  return entries;
}

Values Parser::list(std::string_view end) {
  Values values;
  while (!take(end)) {
    values.push_back(expression());
    if (next() != end) expect(",");
  }
  return values;
}

}  // namespace llm::jinja
