// What the tokenizer and the chat template need of Unicode. Text that is not UTF-8 is an error.
#pragma once

#include <string>
#include <string_view>

namespace llm {

std::string to_nfc(std::string_view text);

/// Without the spaces at the start, or at the end, as Python's `str.isspace` knows them.
std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

}  // namespace llm
