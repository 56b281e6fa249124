#pragma once

#include "commands.hpp"
#include "heddle/registry/op.hpp"

namespace heddle::tools {

/// The built-in ops and formats, and those of each `--load` in turn.
Registry registry_of(const Options& options);

}  // namespace heddle::tools
