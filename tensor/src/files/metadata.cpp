#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "files/safetensors.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {
namespace {

using Json = nlohmann::json;

template <class Item>
Json item_json(const Item& item) {
  if constexpr (std::is_same_v<Item, MetadataArray>) {
    Json list = Json::array();
    std::visit(
        [&]<class Inner>(const std::vector<Inner>& items) {
          for (const Inner& inner : items) list.push_back(item_json(inner));
        },
        item.items);
    return list;
  } else if constexpr (std::is_floating_point_v<Item>) {
    // The shortest digits that give the same float back. JSON has no infinity or NaN.
    const std::string digits = fmt::format("{}", item);
    return std::isfinite(item) ? Json(detail::parse_real(digits).value_or(item)) : Json(digits);
  } else {
    return item;
  }
}

}  // namespace

Json detail::json_of(const MetadataValue& value) {
  return std::visit([](const auto& item) { return item_json(item); }, value);
}

const MetadataValue* find_value(const Metadata& metadata, std::string_view key) {
  const auto found = std::ranges::find(metadata, key, &MetadataEntry::key);
  return found == metadata.end() ? nullptr : &found->value;
}

std::string to_json_text(const MetadataValue& value) {
  return detail::json_of(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace heddle
