// What the printer and the parser of the text form share.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "heddle/ir/program.hpp"

namespace heddle::detail::inline ir {

inline constexpr uint32_t kTextVersion = 1;

inline constexpr std::array<std::pair<std::string_view, uint8_t>, 3> kFlagNames = {
    {{"strict", Node::kStrict}, {"ordered", Node::kOrdered}, {"partial", Node::kPartial}}};

struct BufferKeyword {
  std::string_view word;
  Space space;
  Access access;
};

inline constexpr std::array<BufferKeyword, 6> kBufferKeywords = {{
    {"input", Space::storage, Access::read},
    {"output", Space::storage, Access::write},
    {"inout", Space::storage, Access::read_write},
    {"shared", Space::workgroup, Access::read_write},
    {"local", Space::local, Access::read_write},
    {"table", Space::table, Access::read},
}};

inline constexpr std::array<std::string_view, 3> kGroupIdNames = {"group_id.x", "group_id.y",
                                                                  "group_id.z"};

}  // namespace heddle::detail::inline ir
