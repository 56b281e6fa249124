#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace heddle::detail::inline support {

/// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  /// False if the one it held could not be closed, which may be how a failed write shows.
  bool reset(int number = -1);
  int operator*() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// A file that takes the place of `path` when it is committed, and otherwise never appears. Where
/// the file system allows, it has no name until then, so a killed writer leaves nothing behind.
class PendingFile {
 public:
  /// `mode` is narrowed by the umask. Errors speak of `name`.
  PendingFile(std::filesystem::path path, mode_t mode, std::string name);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  int descriptor() const { return *file_; }
  void append(std::string_view piece);
  /// Waits for the disk, so that a power cut after `commit` leaves the old file or all of this one.
  void flush() const;
  void commit();

  /// Whether a file of this name is one that was not committed.
  static bool is_temporary(const std::string& file_name);

 private:
  void check(bool done) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::string name_;
  Descriptor file_;
  uint64_t room_;  ///< Under the process's limit on a file's size.
  bool has_name_ = false;
};

/// False, with `errno` set, unless all of it was written.
bool write_all(int descriptor, std::string_view bytes);
/// Says why by `errno`.
[[noreturn]] void reject_write(std::string_view name);

}  // namespace heddle::detail::inline support
