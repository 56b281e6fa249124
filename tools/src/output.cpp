#include "output.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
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

std::string printable(std::string_view text) {
  std::string shown;
  for (const unsigned char byte : text) {
    if (byte < 0x20 || byte == 0x7f)
      shown += fmt::format("\\x{:02x}", byte);
    else
      shown += char(byte);
  }
  return shown;
}

std::string size_text(uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  const int power = bytes < 1'000'000 ? 0 : bytes < 1'000'000'000 ? 1 : 2;
  return fmt::format("{:.1f} {}B", double(bytes) / std::pow(1000.0, power + 1), "kMG"[power]);
}

void Progress::show(std::string_view text) {
  const double now = detail::seconds_now();
  if (isatty(STDERR_FILENO) != 0) {
    fmt::print(stderr, "\r\033[K{}", text.substr(0, 78));
    shown_ = true;
  } else if (now - last_ > 10) {
    fmt::print(stderr, "{}\n", text);
    last_ = now;
  }
}

void Progress::clear() {
  if (shown_) static_cast<void>(std::fputs("\r\033[K", stderr));
  shown_ = false;
}

}  // namespace heddle::tools
