#include "heddle/support/pending_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "heddle/support/fail.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline support {
namespace {

namespace fs = std::filesystem;

uint64_t largest_file() {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

/// How a file with no name is reached, to give it one.
std::string link_to(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", *file); }

}  // namespace

bool Descriptor::reset(int number) {
  const int old = std::exchange(number_, number);
  return old < 0 || close(old) == 0;
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(size_t(written));
  }
  return true;
}

void reject_write(std::string_view name) {
  reject("cannot write {}: {}", name, std::generic_category().message(errno));
}

PendingFile::PendingFile(fs::path path, mode_t mode, std::string name)
    : path_(std::move(path)),
      temporary_(path_.parent_path() /
                 fmt::format(".heddle-{}-{:08x}.tmp", getpid(), std::random_device()())),
      name_(std::move(name)),
      file_(open((path_.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)),
      room_(largest_file()) {
  if (file_ && access(link_to(file_).c_str(), F_OK) == 0) return;
  file_.reset(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
  check(bool(file_));
  has_name_ = true;
}

PendingFile::~PendingFile() {
  if (has_name_) unlink(temporary_.c_str());
}

void PendingFile::check(bool done) const {
  if (!done) reject_write(name_);
}

void PendingFile::append(std::string_view piece) {
  // The kernel would answer with SIGXFSZ, which ends the process.
  errno = EFBIG;
  check(piece.size() <= room_ && write_all(*file_, piece));
  room_ -= piece.size();
}

void PendingFile::flush() const { check(fsync(*file_) == 0 || errno == EINVAL); }

void PendingFile::commit() {
  if (!has_name_) {
    check(linkat(AT_FDCWD, link_to(file_).c_str(), AT_FDCWD, temporary_.c_str(),
                 AT_SYMLINK_FOLLOW) == 0);
    has_name_ = true;
  }
  check(file_.reset() && std::rename(temporary_.c_str(), path_.c_str()) == 0);
  has_name_ = false;
}

bool PendingFile::is_temporary(const std::string& file_name) {
  return matches_glob(".heddle-[0-9]*-????????.tmp", file_name);
}

}  // namespace heddle::detail::inline support
