#pragma once

#include "vulkan/queue.hpp"

namespace heddle::detail {

/// Records the launches, with a barrier only before one that depends on another. Gives how many.
size_t record_launches(const std::shared_ptr<Context>& context, CommandBuffer& commands,
                       Launches launches, Timing timing);

}  // namespace heddle::detail
