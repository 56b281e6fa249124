#include "jinja/values.hpp"

#include <algorithm>
#include <ctime>
#include <iomanip>
#include <sstream>

#include "model.hpp"
#include "unicode.hpp"

namespace llm::jinja {
namespace {

const char* kind_of(const Value& value) {
  return value == kUndefined ? "undefined" : value.type_name();
}

/// To Python, a bool is one too.
bool is_integer(const Value& value) { return value.is_number_integer() || value.is_boolean(); }
int64_t integer_of(const Value& value) {
  return value.is_boolean() ? int64_t{value.get<bool>()} : value.get<int64_t>();
}

Value calculate(const std::string& name, int64_t a, int64_t b) {
  if (std::max(std::abs(a), std::abs(b)) > INT32_MAX) reject("a number is too large");
  if (name == "+") return a + b;
  if (name == "-") return a - b;
  if (name == "*") return a * b;
  if (name == "%" && b != 0) return (a % b + b) % b;
  if (name == "==" || name == "!=") return (a == b) == (name == "==");
  if (name == "<" || name == ">=") return (a < b) == (name == "<");
  if (name == ">" || name == "<=") return (a > b) == (name == ">");
  reject("{} {} {} is not supported", a, name, b);
}

}  // namespace

bool is_true(const Value& value) {
  if (is_integer(value)) return integer_of(value) != 0;
  return value.is_string() ? !text_of(value).empty() : value != kUndefined && !value.empty();
}

std::string text_of(const Value& value) {
  if (value.is_string()) return value;
  if (value == kUndefined) return "";
  if (value.is_null()) return "None";
  if (value.is_boolean()) return is_true(value) ? "True" : "False";
  if (!value.is_number_integer()) reject("printing an {} is not supported", kind_of(value));
  return value.dump();
}

Value item_of(const Value& whole, const Value& key) {
  if (whole == kUndefined || (whole.is_string() && is_integer(key)))
    reject("cannot take '{}' of a value that is {}", text_of(key), kind_of(whole));
  if (whole.is_object() && key.is_string()) return whole.value(text_of(key), kUndefined);
  if (!whole.is_array() || !is_integer(key)) return kUndefined;
  const size_t at = integer_of(key) + (integer_of(key) < 0 ? whole.size() : 0);
  return at < whole.size() ? whole[at] : kUndefined;
}

Value slice_of(const Value& list, const Value& start, const Value& stop) {
  if (!list.is_array()) reject("a slice of {} is not supported", kind_of(list));
  const auto size = int64_t(list.size());
  const auto place = [&](const Value& end, int64_t otherwise) {
    const int64_t at = end.is_null() ? otherwise : integer_of(end);
    return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
  };
  return Values(list.begin() + place(start, 0),
                list.begin() + std::max(place(start, 0), place(stop, size)));
}

Value apply_operator(const std::string& name, const Value& a, const Value& b) {
  const bool are_strings = a.is_string() && b.is_string();
  if (name == "~" || (name == "+" && are_strings)) return text_of(a) + text_of(b);
  if (is_integer(a) && is_integer(b)) return calculate(name, integer_of(a), integer_of(b));
  if (name == "==" || name == "!=") return (a == b) == (name == "==");
  if (name == "in" && are_strings) return text_of(b).find(text_of(a)) != std::string::npos;
  if (name == "in" && b.is_array()) return std::find(b.begin(), b.end(), a) != b.end();
  if (name == "in" && (b.is_object() || b == kUndefined))
    return a.is_string() && b.contains(text_of(a));
  if (name == "+" && a.is_array() && b.is_array()) {
    Value both = a;
    both.insert(both.end(), b.begin(), b.end());
    return both;
  }
  reject("{} {} {} is not supported", kind_of(a), name, kind_of(b));
}

bool apply_test(const std::string& name, const Value& value) {
  if (name == "defined" || name == "undefined") return (value != kUndefined) == (name == "defined");
  if (name == "true" || name == "false") return value == Value(name == "true");
  if (name == "none") return value.is_null();
  if (name == "string") return value.is_string();
  if (name == "mapping") return value.is_object();
  if (name == "iterable" || name == "sequence") return !value.is_null() && !is_integer(value);
  reject("the test '{}' is not supported", name);
}

Value apply_filter(const std::string& name, const Value& value, const Values& arguments) {
  if (name == "trim") return call_method("strip", text_of(value), arguments);
  if (name == "default" && (arguments.size() == 1 || arguments.size() == 2)) {
    const bool takes_false = arguments.size() == 2 && is_true(arguments[1]);
    return value == kUndefined || (takes_false && !is_true(value)) ? arguments[0] : value;
  }
  if (name == "string") return text_of(value);
  if (name == "length" && value.is_structured()) return value.size();
  if (name == "length" && (value.is_string() || value == kUndefined))
    return std::ranges::count_if(text_of(value), [](char byte) { return (byte & 0xc0) != 0x80; });
  if (name == "first" || name == "last") return item_of(value, name == "first" ? 0 : -1);
  reject("the filter '{}' of {} is not supported", name, kind_of(value));
}

Value call_method(const std::string& name, const Value& value, const Values& arguments) {
  if (value.is_object() && name == "get" && !arguments.empty())
    return value.value(text_of(arguments[0]), arguments.size() > 1 ? arguments[1] : Value());
  if (value.is_string() && arguments.empty()) {
    if (name == "strip") return strip_left(strip_right(text_of(value)));
    if (name == "lstrip") return strip_left(text_of(value));
    if (name == "rstrip") return strip_right(text_of(value));
  }
  if (value.is_string() && arguments.size() == 1 && arguments[0].is_string()) {
    if (name == "startswith") return text_of(value).starts_with(text_of(arguments[0]));
    if (name == "endswith") return text_of(value).ends_with(text_of(arguments[0]));
  }
  reject("the method '{}' of {} is not supported", name, kind_of(value));
}

Value call_function(const std::string& name, const Values& arguments) {
  if (name == "raise_exception" && arguments.size() == 1) reject("{}", text_of(arguments[0]));
  if (name != "strftime_now" || arguments.size() != 1)
    reject("the function '{}' is not supported", name);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::ostringstream text;
  text << std::put_time(localtime_r(&now, &local), text_of(arguments[0]).c_str());
  return text.str();
}

}  // namespace llm::jinja
