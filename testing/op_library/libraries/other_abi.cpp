// It is built in libstdc++'s debug mode, whose containers have another layout.
#include <cstdlib>

#include "heddle/registry/op_library.hpp"

const heddle::OpLibrary heddle_op_library{[](heddle::Registry&) { std::abort(); }};
