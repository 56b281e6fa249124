// What `heddle devices` and `heddle gpu-check` both say of a machine.
#pragma once

#include "heddle/runtime/device.hpp"
#include "output.hpp"

namespace heddle::tools {

/// Its `id` and `description`, whether it is `software`, and its target's limits and features.
Json facts_of(const Device& device);

/// An API's `devices`, each with its facts or the `problem` that keeps it from opening. If none is
/// a GPU, `no_card` says why.
Json survey(Api api);
/// As the APIs spell their own names.
std::string_view name_of(Api api);

}  // namespace heddle::tools
