#include "output.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace heddle::tools {

void print_json(const Json& document) {
  fmt::print("{}\n", document.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      fmt::print("{:{}}", row[i], i + 1 < row.size() ? widths[i] : 1);
    fmt::print("\n");
  }
}

void note(std::string_view text) { fmt::print(stderr, "heddle: {}\n", text); }

void Progress::show(std::string_view text) {
  const auto now = std::chrono::steady_clock::now();
  if (isatty(STDERR_FILENO) != 0) {
    fmt::print(stderr, "\r\033[K{}", text.substr(0, 78));
    shown_ = true;
  } else if (now - last_ > std::chrono::seconds(10)) {
    fmt::print(stderr, "{}\n", text);
    last_ = now;
  }
}

void Progress::clear() {
  if (shown_) static_cast<void>(std::fputs("\r\033[K", stderr));
  shown_ = false;
}

}  // namespace heddle::tools
