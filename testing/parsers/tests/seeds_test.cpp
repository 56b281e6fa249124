#include "testing/parsers/targets.hpp"
#include "testing/support.hpp"

namespace heddle::testing {
namespace {

TEST_CASE("each fuzz target accepts its seeds, and finds no fault when they are damaged") {
  constexpr size_t kPlaces = 8;
  for (const FuzzTarget& target : fuzz_targets()) {
    const TemporaryFolder folder;
    size_t refused = 0;
    for (const std::string& seed : target.seeds(folder.path())) {
      INFO(target.name << ": " << seed);
      CHECK(target.run(seed, folder.path()));
      for (size_t i = 1; i < kPlaces; ++i) {
        const size_t place = seed.size() * i / kPlaces;
        std::string changed = seed;
        changed[place] = '\xff';
        for (const std::string& damaged : {seed.substr(0, place), changed})
          refused += target.run(damaged, folder.path()) ? 0 : 1;
      }
    }
    INFO(target.name);
    CHECK(refused > 0);
  }
}

}  // namespace
}  // namespace heddle::testing
