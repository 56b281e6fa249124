#include <utility>

#include "heddle/ir/detail/fail.hpp"
#include "heddle/registry/op.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {

uint32_t Schedule::operator[](std::string_view name) const {
  for (const auto& [key, value] : settings) {
    if (key == name) return value;
  }
  detail::reject("schedule '{}' has no setting '{}'", to_string(*this), name);
}

std::string to_string(const Schedule& schedule) {
  std::string text = schedule.kind;
  char separator = ':';
  for (const auto& [key, value] : schedule.settings)
    text += fmt::format("{}{}={}", std::exchange(separator, ','), key, value);
  return text;
}

Schedule parse_schedule(std::string_view text) {
  const size_t colon = text.find(':');
  Schedule schedule{std::string(detail::trim(text.substr(0, colon)))};
  if (colon == text.npos) return schedule;
  for (const std::string_view setting : detail::split(text.substr(colon + 1), ',')) {
    const std::vector<std::string_view> sides = detail::split(setting, '=');
    const std::optional<int64_t> value = detail::parse_integer(detail::trim(sides.back()));
    if (sides.size() != 2 || !value || !std::in_range<uint32_t>(*value))
      detail::reject("'{}' in schedule '{}' is not NAME=NUMBER", setting, text);
    schedule.settings.emplace_back(detail::trim(sides[0]), uint32_t(*value));
  }
  return schedule;
}

}  // namespace heddle
