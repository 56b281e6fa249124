#pragma once

#include <cstddef>
#include <functional>

namespace heddle::detail::inline support {

/// How many threads `in_parallel` uses by default.
size_t worker_count();
/// Calls `work` for each index below `count`, on this thread and others. If any call throws, those
/// not yet started are left out, and the error of the lowest index is thrown here.
void in_parallel(size_t count, const std::function<void(size_t index)>& work,
                 size_t threads = worker_count());

}  // namespace heddle::detail::inline support
