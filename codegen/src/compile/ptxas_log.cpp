#include "heddle/codegen/detail/toolchain.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline codegen {

std::optional<uint32_t> ptxas_figure(std::string_view log, std::string_view words) {
  const std::string ending = " " + std::string(words);
  std::optional<uint32_t> largest;
  for (size_t end = log.find(ending); end != log.npos; end = log.find(ending, end + 1)) {
    const size_t start = log.find_last_not_of("0123456789", end - 1) + 1;
    const std::optional<int64_t> number = parse_integer(log.substr(start, end - start));
    if (number > largest) largest = uint32_t(*number);
  }
  return largest;
}

}  // namespace heddle::detail::inline codegen
