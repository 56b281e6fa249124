// Each kind of file that heddle writes: on a full disk, with no permission, and when it is killed.
#include <fcntl.h>

#include <algorithm>

#include "child.hpp"
#include "heddle/graph/calibration.hpp"
#include "heddle/runtime/detail/tuning_table.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/pending_file.hpp"
#include "heddle/tensor/files.hpp"

using namespace heddle;
using namespace heddle::detail;
using namespace heddle::testing;
namespace fs = std::filesystem;

namespace {

struct Kind {
  std::string name;
  /// Each round writes other contents, of more than 200 bytes.
  std::function<void(const fs::path&, int round)> write;
  /// Whether its reader takes the file, and finds what one of the rounds wrote.
  std::function<bool(const fs::path&)> is_whole;
};

TuningTable table_at(const fs::path& path) { return {{}, {}, {.tuning_file = path}, ""}; }

std::vector<Kind> kinds() {
  static const std::string long_name(300, 'n');
  std::vector<Kind> all = {
      {"tuning.json",
       [](const fs::path& path, int round) {
         table_at(path).remember(std::to_string(round), TuningTable::Entry{long_name});
       },
       [](const fs::path& path) { return table_at(path).find("0") == long_name; }},
      {"ranges.json",
       [](const fs::path& path, int round) {
         add_calibration(path, {{long_name, {-1, float(round)}}});
       },
       [](const fs::path& path) { return read_calibration(path).at(long_name).min == -1; }}};
  for (const char* name : {"y.npy", "y.safetensors", "y.gguf"}) {
    all.push_back({name,
                   [](const fs::path& path, int round) {
                     const std::vector<double> values(20000, round);
                     write_tensors(
                         path, {{"y", HostTensor::from_values(parse_type("f32[20000]"), values)}});
                   },
                   [](const fs::path& path) {
                     const std::vector<double> values = TensorFile(path).read().values();
                     return std::ranges::count(values, values.at(0)) == 20000;
                   }});
  }
  return all;
}

bool is_refused(const Kind& kind, const fs::path& path, std::string_view why) try {
  kind.write(path, 1);
  return false;
} catch (const Error& error) {
  return error.kind() == ErrorKind::input && occurrences(error.what(), kind.name) > 0 &&
         occurrences(error.what(), why) > 0;
}

}  // namespace

TEST_CASE("a file that cannot be written is named with the cause, and the earlier one stays") {
  for (const Kind& kind : kinds()) {
    INFO(kind.name);
    const TemporaryFolder folder;
    const fs::path path = folder.path() / kind.name;
    const auto is_refused_when_full = [&] {
      return limit_file_size(200) && is_refused(kind, path, "too large");
    };
    CHECK(holds_in_child(is_refused_when_full));
    CHECK(folder.files().empty());
    kind.write(path, 0);
    const std::string before = read_file(path);
    CHECK(holds_in_child(is_refused_when_full));
    for (const fs::path& locked : {folder.path(), path}) {
      if (!modes_can_bind()) break;
      fs::permissions(locked, fs::perms(0500));
      CHECK(holds_in_child([&] {
        return become_plain_owner(folder.path()) && is_refused(kind, path, "Permission denied");
      }));
      fs::permissions(locked, fs::perms(0700));
    }
    CHECK((read_file(path) == before));
    CHECK(folder.files().size() == 1);
  }
  check_error([] { write_file("/dev/full", {"x"}); }, {"/dev/full", "No space left"});
}

TEST_CASE("a writer that is killed leaves a whole file, and holds up no later one") {
  for (const Kind& kind : kinds()) {
    INFO(kind.name);
    const TemporaryFolder folder;
    const fs::path path = folder.path() / kind.name;
    for (useconds_t delay = 0; delay < 4000; delay += 500) {
      kill_while_writing([&](int round) { kind.write(path, round); }, delay);
      CHECK(kind.is_whole(path));
    }
  }
}

TEST_CASE("a writer that is killed half way leaves nothing of its own") {
  const TemporaryFolder folder;
  const fs::path path = folder.write("out", "earlier");
  const pid_t child = start_child([&] {
    stream_file(path, [](const Append& append) {
      append(std::string(1 << 20, 'x'));
      static_cast<void>(raise(SIGKILL));
    });
    return false;
  });
  CHECK(status_of(child) == SIGKILL);
  CHECK(read_file(path) == "earlier");
  if (!Descriptor(open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600)))
    return skip("this file system has no files without names");
  CHECK(folder.files().size() == 1);
}

TEST_CASE("a file that is replaced keeps its mode") {
  const TemporaryFolder folder;
  const fs::path path = folder.write("out", "earlier");
  for (const auto mode : {fs::perms(0600), fs::perms(0666)}) {
    fs::permissions(path, mode);
    write_file(path, {"later"});
    CHECK(fs::status(path).permissions() == mode);
  }
}
