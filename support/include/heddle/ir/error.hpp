// What heddle throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace heddle {

enum class ErrorKind : uint8_t {
  input,          ///< The caller's program, shapes, attributes or file are wrong.
  unsupported,    ///< The request is sound, but this target or device cannot hold it.
  check,          ///< The reference device or the validation layers caught a fault in a run.
  device,         ///< A device is missing, or its driver failed.
  device_lost,    ///< This device is gone for good. A newly opened one may work.
  out_of_memory,  ///< The device has no room for an allocation.
  toolchain,      ///< A compiler is missing, or it failed.
  internal,       ///< heddle broke a rule of its own.
};

/// Every failure in heddle is one of these. The library never aborts, exits or prints.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace heddle
