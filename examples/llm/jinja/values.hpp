// What Jinja does with values, which are JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace llm::jinja {

using Value = nlohmann::json;
using Values = Value::array_t;

/// JSON has no such value, and templates have no other use for its binary ones.
inline const Value kUndefined = Value::binary({});

bool is_true(const Value& value);
std::string text_of(const Value& value);
Value item_of(const Value& whole, const Value& key);
/// Either end may be null.
Value slice_of(const Value& list, const Value& start, const Value& stop);
Value apply_operator(const std::string& name, const Value& a, const Value& b);
bool apply_test(const std::string& name, const Value& value);
Value apply_filter(const std::string& name, const Value& value, const Values& arguments);
Value call_method(const std::string& name, const Value& value, const Values& arguments);
Value call_function(const std::string& name, const Values& arguments);

}  // namespace llm::jinja
