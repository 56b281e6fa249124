#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>

#include "heddle/runtime/detail/cuda_driver.hpp"

namespace heddle::sim {

using detail::CUresult;
using enum detail::CUresult;

/// Becomes a driver function's result, and the text of `heddleSimFault`.
struct Fault : std::runtime_error {
  Fault(CUresult error, const std::string& text, uint32_t at_lane)
      : std::runtime_error(text), code(error), lane(at_lane) {}

  CUresult code;
  uint32_t lane;  ///< Only for a fault in a running kernel.
};

template <class... Arguments>
[[noreturn, gnu::noinline, gnu::cold]] void fail_lane(uint32_t lane, CUresult code,
                                                      fmt::format_string<Arguments...> text,
                                                      Arguments... arguments) {
  throw Fault(code, fmt::format(text, std::move(arguments)...), lane);
}

template <class... Arguments>
[[noreturn]] void fail(CUresult code, fmt::format_string<Arguments...> text,
                       Arguments... arguments) {
  fail_lane<Arguments...>(0, code, text, std::move(arguments)...);
}

/// For PTX that is malformed or not modelled. The caller that knows the line adds it.
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> text, Arguments... arguments) {
  fail_lane<Arguments...>(0, CUDA_ERROR_INVALID_PTX, text, std::move(arguments)...);
}

}  // namespace heddle::sim
