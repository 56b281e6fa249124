#include "text/lets.hpp"

#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "writer.hpp"

namespace heddle::detail::inline graph {

void Lets::define(const std::string& name, std::string_view value) {
  if (!is_identifier(name) || parse_real(name)) reject("'{}' cannot be the name of a let", name);
  if (values_.contains(name)) reject("'{}' is defined twice", name);
  if (value.empty()) reject("'{}' needs a value", name);
  const size_t minus = value.find_first_of("-/");
  if (minus != 0 && minus != value.npos && parse_integer(word(trim(value.substr(0, minus)))))
    reject("the value of '{}' may use only + and *", name);
  if (value.find_first_of("+*") == value.npos || parse_real(value)) {
    values_[name] = attribute(value);
    return;
  }
  double sum = 0;
  for (const std::string_view term : split(value, '+')) {
    double product = 1;
    for (const std::string_view factor : split(term, '*')) {
      const std::optional<int64_t> number = parse_integer(word(trim(factor)));
      if (!number) reject("in the value of '{}', '{}' is no integer", name, trim(factor));
      product *= double(*number);
    }
    sum += product;
  }
  values_[name] = fmt::format("{:.0f}", sum);
}

std::string Lets::word(std::string_view text) const {
  const auto found = values_.find(text);
  return found == values_.end() ? std::string(text) : found->second;
}

std::string Lets::type(std::string_view text) const {
  std::string made;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find_first_of("[],= \t<", start), text.size());
    made += word(text.substr(start, end - start));
    made += text.substr(end, 1);
  }
  return made;
}

std::string Lets::attribute(std::string_view text) const {
  if (!text.starts_with('[') || !text.ends_with(']')) return word(text);
  std::vector<std::string> parts;
  for (const std::string_view part : split(text.substr(1, text.size() - 2), ','))
    parts.push_back(word(trim(part)));
  return Attributes::list(parts);
}

}  // namespace heddle::detail::inline graph
