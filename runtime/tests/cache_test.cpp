// The kernel cache's limit, its privacy, and the folders in which it cannot work.
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "child.hpp"
#include "disk_cache.hpp"
#include "heddle/runtime/detail/tuning_table.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/strings.hpp"

using namespace heddle;
using namespace heddle::detail;
using namespace heddle::testing;
namespace fs = std::filesystem;

namespace {

/// With its header, this makes an entry of 1000 bytes.
const std::string kCode(918, 'c');

fs::path entry_of(const DiskCache& cache, std::string_view key) {
  return cache.folder() / (digest(key) + ".kernel");
}

void make_older(const fs::path& file, int minutes) {
  fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::minutes(minutes));
}

uint64_t bytes_in(const TemporaryFolder& folder) {
  uint64_t total = 0;
  for (const fs::path& file : folder.files()) total += fs::file_size(file);
  return total;
}

}  // namespace

TEST_CASE("past the cache's limit, the least recently used entries go") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path(), 8000);
  int age = 20;
  for (const char* key : {"a", "b", "c", "d", "e", "f", "g", "h"}) {
    cache.store(key, kCode);
    make_older(entry_of(cache, key), --age);
  }
  REQUIRE(bytes_in(folder) == 8000);
  CHECK(cache.find("a") == kCode);
  cache.store("i", kCode);
  std::string kept;
  for (const char key : std::string("abcdefghi")) {
    if (cache.find({&key, 1})) kept += key;
  }
  CHECK(kept == "adefghi");

  cache.store("too large", std::string(8000, 'c'));
  CHECK(bytes_in(folder) == 7000);
}

TEST_CASE("caches that share a folder keep near its limit together") {
  const TemporaryFolder folder;
  const std::array<DiskCache, 2> caches = {DiskCache(folder.path(), 64000),
                                           DiskCache(folder.path(), 64000)};
  uint64_t most = 0;
  for (size_t i = 0; i < 200; ++i) {
    caches[i % 2].store(std::to_string(i), kCode);
    most = std::max(most, bytes_in(folder));
  }
  CHECK(most >= 60000);
  CHECK(most <= 64000 + 2 * 4000);
}

TEST_CASE("the cache clears what killed writers left, and nothing that is not its own") {
  const TemporaryFolder folder;
  const std::string large(5000, 'x');
  fs::create_directory(folder.path() / (digest("a folder") + ".kernel"));
  for (const std::string& name : std::vector<std::string>{
           "tuning.json", "my.kernel", digest("") + ".kernel.bak", digest(""), ".heddle-notes.tmp"})
    make_older(folder.write(name, large), 600);
  fs::create_symlink("my.kernel", folder.path() / (digest("a link") + ".kernel"));
  folder.write(".heddle-12-0123abcd.tmp", large);  // Its writer may be at work.
  const std::vector<fs::path> others = folder.files();
  make_older(folder.write(".heddle-34-0123abcd.tmp", large), 61);

  const DiskCache cache(folder.path(), 1500);
  cache.store("a", kCode);
  make_older(entry_of(cache, "a"), 1);
  cache.store("b", kCode);
  CHECK(fs::remove(entry_of(cache, "b")));
  CHECK(folder.files() == others);
}

TEST_CASE("HEDDLE_CACHE_SIZE is a size, or is named in an error") {
  const auto limit = [](const char* text) {
    setenv("HEDDLE_CACHE_SIZE", text, 1);
    return DiskCache::size_limit();
  };
  CHECK(limit("0") == 0);
  CHECK(limit("1234") == 1234);
  CHECK(limit("3k") == 3072);
  CHECK(limit("500M") == 524288000);
  CHECK(limit(" 8 G") == 8589934592);
  for (const char* text : {"lots", "-1", "G", "1.5G", "9999999999999G"}) {
    check_error([&] { limit(text); }, {"HEDDLE_CACHE_SIZE", text});
    check_error([] { Device::open("reference"); }, {"HEDDLE_CACHE_SIZE", text});
  }
  CHECK(limit("") == 536870912);
}

TEST_CASE("the cache is private whatever the umask") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path() / "new" / "cache" / "");
  const mode_t before = umask(0);
  cache.store("a", kCode);
  umask(before);
  CHECK(fs::status(cache.folder()).permissions() == fs::perms(0700));
  CHECK(fs::status(entry_of(cache, "a")).permissions() == fs::perms(0600));
}

TEST_CASE(
    "an entry that is damaged, or that others could have written, is a miss and is replaced") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path());
  const fs::path entry = entry_of(cache, "a");
  const auto is_replaced_after = [&](const std::function<void()>& spoil) {
    cache.store("a", kCode);
    spoil();
    const bool missed = !cache.find("a");
    cache.store("a", "new");
    return missed && cache.find("a") == "new";
  };
  CHECK_FALSE(is_replaced_after([] {}));
  CHECK(is_replaced_after([&] { fs::permissions(entry, fs::perms(0620)); }));
  CHECK(is_replaced_after([&] { fs::permissions(entry, fs::perms(0602)); }));
  CHECK(is_replaced_after([&] { fs::resize_file(entry, 0); }));
  CHECK(is_replaced_after([&] { fs::resize_file(entry, uint64_t{1} << 30); }));
  for (const size_t at : {0, 14, 20, 60, 81, 82, 999}) {
    CHECK(is_replaced_after([&] {
      std::string bytes = read_file(entry);
      bytes[at] ^= 1;
      write_file(entry, {bytes});
    }));
  }
  CHECK(is_replaced_after([&] {
    cache.store("b", kCode);
    fs::rename(entry_of(cache, "b"), entry);
  }));
  CHECK(
      is_replaced_after([&] { REQUIRE((fs::remove(entry) && mkfifo(entry.c_str(), 0600) == 0)); }));
  CHECK(is_replaced_after([&] {
    fs::rename(entry, folder.path() / "elsewhere");
    fs::create_symlink("elsewhere", entry);
  }));
  CHECK(read_file(folder.path() / "elsewhere").ends_with(kCode));

  if (geteuid() != 0 || !modes_can_bind()) return skip("only root can give a file away");
  CHECK(is_replaced_after([&] { REQUIRE(chown(entry.c_str(), kNobody, kNobody) == 0); }));
}

TEST_CASE("in a folder that others can write, each user has a private part") {
  const TemporaryFolder folder;
  const DiskCache before(folder.path());
  before.store("a", kCode);
  fs::permissions(folder.path(), fs::perms(01777));
  CHECK_FALSE(before.find("a"));

  const fs::path own = folder.path() / ("user-" + std::to_string(geteuid()));
  const DiskCache cache(folder.path());
  CHECK_FALSE(cache.find("a"));
  cache.store("a", "mine");
  CHECK(fs::status(own).permissions() == fs::perms(0700));
  CHECK(tuning_of(Device::open("reference", {.cache_dir = folder.path()})).path() ==
        own / "tuning.json");
  if (geteuid() == 0 && modes_can_bind()) {
    CHECK(holds_in_child([&] {
      if (setuid(kNobody) != 0) return false;
      const DiskCache other(folder.path());
      const bool missed = !other.find("a");
      other.store("a", "theirs");
      return missed && other.find("a") == "theirs";
    }));
  } else {
    skip("only root can be two users");
  }
  CHECK(DiskCache(folder.path()).find("a") == "mine");

  fs::permissions(own, fs::perms(0770));
  CHECK(DiskCache(folder.path()).folder().empty());
  CHECK_FALSE(cache.find("a"));
}

TEST_CASE("a full or read-only cache stores nothing, and still gives what it has") {
  const TemporaryFolder folder;
  DiskCache(folder.path()).store("a", kCode);
  const auto only_reads = [&] {
    const DiskCache cache(folder.path());
    cache.store("a", kCode + "more");
    cache.store("b", kCode);
    return cache.find("a") == kCode && !cache.find("b");
  };
  CHECK(holds_in_child([&] { return limit_file_size(500) && only_reads(); }));
  if (modes_can_bind()) {
    fs::permissions(folder.path(), fs::perms(0500));
    CHECK(holds_in_child([&] { return become_plain_owner(folder.path()) && only_reads(); }));
    fs::permissions(folder.path(), fs::perms(0700));
  }
  CHECK(folder.files().size() == 1);
}

TEST_CASE("a writer that is killed leaves a whole entry") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path());
  const std::array codes = {std::string(1 << 20, 'x'), std::string(1 << 19, 'y')};
  for (useconds_t delay = 0; delay < 5000; delay += 500) {
    kill_while_writing([&](int round) { cache.store("a", codes[round % 2]); }, delay);
    const std::optional<std::string> found = cache.find("a");
    CHECK((found == codes[0] || found == codes[1]));
  }
}
