#include "heddle/ops/schedules.hpp"

#include "reject.hpp"

namespace heddle {

using namespace ops;

uint32_t setting(const Schedule& schedule, std::string_view name, uint32_t lowest,
                 uint32_t highest) {
  const uint32_t value = schedule[name];
  if (value < lowest || value > highest) reject("{} must be from {} to {}", name, lowest, highest);
  return value;
}

uint32_t power_of_two(const Schedule& schedule, std::string_view name, uint32_t highest) {
  const uint32_t value = setting(schedule, name, 1, highest);
  if (!std::has_single_bit(value)) reject("{} must be a power of two", name);
  return value;
}

}  // namespace heddle
