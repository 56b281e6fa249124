// Results go to stdout. Notes and progress go to stderr, so that --json stays one document.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/support/timing.hpp"

namespace heddle::tools {

using Json = nlohmann::ordered_json;

void print_json(const Json& document);
/// Aligns the columns.
void print_table(const std::vector<std::vector<std::string>>& rows);
void note(std::string_view text);
/// Text from a file, with what a terminal would act on spelled out.
std::string printable(std::string_view text);
/// Such as `4.5 MB`.
std::string size_text(uint64_t bytes);

/// One line that is rewritten on a terminal. In a log it is a new line every ten seconds.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(std::string_view text);
  void clear();

 private:
  bool shown_ = false;
  double last_ = detail::seconds_now();
};

}  // namespace heddle::tools
