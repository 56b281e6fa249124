// With HEDDLE_EXPLAIN set, ggml's log gets what is not supported, and what each graph becomes.
#pragma once

#include <fmt/format.h>

#include <cstdlib>

#include "ggml-impl.h"

namespace heddle::llama {

inline bool explains() { return std::getenv("HEDDLE_EXPLAIN") != nullptr; }

template <class... Values>
void explain(fmt::format_string<Values...> format, Values&&... values) {
  if (explains())
    GGML_LOG_WARN("heddle: %s\n", fmt::format(format, std::forward<Values>(values)...).c_str());
}

}  // namespace heddle::llama
