#if HEDDLE_CATCH_VERSION >= 3
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#endif

#include "testing/support.hpp"

int main(int argc, char** argv) {
  const int status = Catch::Session().run(argc, argv);
  heddle::testing::print_skips();
  return status;
}
