// vprintf, which writes to standard output as the driver does.
#include <cstdio>
#include <cstring>

#include "instructions/decoder.hpp"
#include "machine/access.hpp"

namespace heddle::sim {
namespace {

template <class T>
std::string formatted(const std::string& specifier, T value) {
  std::string text(std::max(std::snprintf(nullptr, 0, specifier.c_str(), value), 0), ' ');
  std::snprintf(text.data(), text.size() + 1, specifier.c_str(), value);
  return text;
}

/// One call by one lane.
class Printer {
 public:
  Printer(Warp& warp, const Instruction& instruction, uint32_t lane)
      : warp_(warp), location_(instruction.location), lane_(lane) {}

  /// The host's copy of the bytes at a generic address.
  uint8_t* locate(uint64_t address, uint32_t bytes) {
    Access access(warp_, location_, 1U << lane_, bytes);
    access.addresses[lane_] = address;
    access.locate(warp_, Use::load);
    return access.places[lane_];
  }

  template <class T>
  T read(uint64_t address) {
    T value;
    std::memcpy(&value, locate(address, sizeof(T)), sizeof(T));
    return value;
  }

  /// Gives the number of values that it used.
  uint32_t print(uint64_t format_address, uint64_t values_address) {
    const std::string format = read_string(format_address);
    next_value_ = values_address;
    std::string text;
    for (size_t at = 0; at < format.size(); ++at) {
      if (format[at] != '%') {
        text += format[at];
        continue;
      }
      const size_t end = format.find_first_not_of("#0- +.123456789hl", at + 1);
      text += convert(format.substr(at, end == std::string::npos ? end : end - at + 1));
      at = std::min(end, format.size());
    }
    std::fwrite(text.data(), 1, text.size(), stdout);
    return values_used_;
  }

 private:
  std::string read_string(uint64_t address) {
    std::string text;
    while (const char c = read<char>(address++)) text += c;
    return text;
  }

  template <class T>
  T next_value() {
    const uint64_t address = (next_value_ + sizeof(T) - 1) / sizeof(T) * sizeof(T);
    next_value_ = address + sizeof(T);
    ++values_used_;
    return read<T>(address);
  }

  std::string convert(const std::string& specifier) {
    const auto ends_in = [&](std::string_view letters) {
      return specifier.size() > 1 && letters.find(specifier.back()) != std::string_view::npos;
    };
    const bool is_long = specifier.find('l') != std::string::npos;
    if (specifier == "%%") return "%";
    if (ends_in("s") && !is_long)
      return formatted(specifier, read_string(next_value<uint64_t>()).c_str());
    if (ends_in("fFeEgGaA")) return formatted(specifier, next_value<double>());
    if (!ends_in("cdiouxX"))
      fail_lane(lane_, CUDA_ERROR_NOT_SUPPORTED, "printf's '{}' is not modelled", specifier);
    return is_long ? formatted(specifier, next_value<int64_t>())
                   : formatted(specifier, next_value<int32_t>());
  }

  Warp& warp_;
  Location location_;
  uint32_t lane_;
  uint64_t next_value_ = 0;
  uint32_t values_used_ = 0;
};

/// The inputs are the local addresses of the result, and of the two arguments.
void print(Warp& warp, const Instruction& instruction) {
  for (const uint32_t lane : EachLane{warp.active}) {
    const auto parameter = [&](size_t i) {
      return kLocalWindow + warp.operand(instruction, i)[lane];
    };
    Printer printer(warp, instruction, lane);
    const uint32_t count =
        printer.print(printer.read<uint64_t>(parameter(1)), printer.read<uint64_t>(parameter(2)));
    std::memcpy(printer.locate(parameter(0), sizeof(count)), &count, sizeof(count));
  }
  std::fflush(stdout);
}

}  // namespace

bool decode_print(Decoder& in) {
  if (in.opcode() != "vprintf") return false;
  for (int i = 0; i < 3; ++i) in.input(kB32);
  in.out.run = print;
  return true;
}

}  // namespace heddle::sim
