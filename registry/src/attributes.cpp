#include <cmath>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/op.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {

using detail::reject;

const std::string& Attributes::text(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) reject("attribute '{}' is needed", name);
  return found->second;
}

int64_t Attributes::integer(std::string_view name) const {
  const std::optional<int64_t> value = detail::parse_integer(text(name));
  if (!value) reject("attribute '{}' is '{}', and must be a whole number", name, text(name));
  return *value;
}

std::vector<std::string_view> Attributes::parts(std::string_view name) const {
  const std::string_view list = text(name);
  if (list.empty()) return {};
  // A graph's text ends each entry with a comma, if one has an x of its own.
  return list.ends_with(',') ? detail::split(list.substr(0, list.size() - 1), ',')
                             : detail::split(list, 'x');
}

std::string Attributes::list(const std::vector<std::string>& parts) {
  const std::string listed = detail::join(parts, ",") + ",";
  return listed.find('x') != listed.npos ? listed : detail::join(parts, "x");
}

std::vector<int64_t> Attributes::integers(std::string_view name) const {
  std::vector<int64_t> values;
  for (const std::string_view part : parts(name)) {
    const std::optional<int64_t> value = detail::parse_integer(part);
    if (!value)
      reject("attribute '{}' is '{}', and must be whole numbers with x between", name, text(name));
    values.push_back(*value);
  }
  return values;
}

double Attributes::real(std::string_view name) const {
  const std::optional<double> value = detail::parse_real(text(name));
  if (!value || !std::isfinite(float(*value)))
    reject("attribute '{}' is '{}', and must be a finite number", name, text(name));
  return *value;
}

bool Attributes::flag(std::string_view name) const {
  const std::string& value = text(name);
  if (value != "true" && value != "false")
    reject("attribute '{}' is '{}', and must be true or false", name, value);
  return value == "true";
}

}  // namespace heddle
