// A library for another heddle. It includes none of this one's headers, so it also holds the entry
// point to the layout that every version must share.
#include <cstdint>
#include <cstdlib>

struct EntryPoint {
  void (*add)();
  uint32_t major, minor, patch;
  const char* abi;
};

extern "C" const EntryPoint heddle_op_library{std::abort, 0, 0, 7, "libstdc++"};
