#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace heddle::detail::inline support {

/// Keeps a command from replacing a file that it reads, or one of its outputs with another. The
/// command names its outputs, and while the guard lives every reader reports to it. So a clash is
/// refused as the file is opened, however it was reached. There is one guard at a time.
class FileGuard {
 public:
  FileGuard();
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;
  ~FileGuard();

  /// An empty path is none.
  void add_output(const std::filesystem::path& path);

  // These do nothing where there is no guard.
  static void before_read(const std::filesystem::path& path);
  static void before_write(const std::filesystem::path& path);

 private:
  void check(const std::string& identity) const;

  /// Each file's path as it was given, by its identity.
  std::map<std::string, std::string> inputs_, outputs_;
};

}  // namespace heddle::detail::inline support
