#include "heddle/support/json_file.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "heddle/support/fail.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/json.hpp"
#include "heddle/support/pending_file.hpp"

namespace heddle::detail::inline support {
namespace {

using Json = nlohmann::json;

Json parse_or_reject(const std::string& text) try {
  return parse_json(text);
} catch (const Json::exception& error) {
  // After the library's own tag, it gives the line and column.
  const std::string_view cause = error.what();
  reject("it is not JSON:{}", cause.substr(cause.find(']') + 1));
}

Json parse(const std::string& text, const JsonFile& file) {
  if (text.empty()) reject("it is empty, so it is no {} file. Remove it to start anew", file.kind);
  Json document = parse_or_reject(text);
  if (!document.contains("format") || document["format"] != "heddle-" + file.kind)
    reject("it is no {0} file, whose 'format' is \"heddle-{0}\"", file.kind);
  if (!document.contains("version") || !document["version"].is_number_unsigned())
    reject("it needs a 'version' that is a whole number");
  if (const auto version = document["version"].get<uint64_t>(); version != file.version)
    reject("it is of version {}, and this heddle reads version {}", version, file.version);
  return document;
}

}  // namespace

bool JsonFile::exists() const {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent);
}

void JsonFile::read(const std::function<void(const Json&)>& use) const {
  const std::string text = read_file(path);
  try {
    use(parse(text, *this));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path.string(), error.what());
  }
}

void JsonFile::update(const std::function<void(Json&)>& edit) const {
  std::error_code absent;
  const std::filesystem::path linked = std::filesystem::canonical(path, absent);
  // The file itself is replaced, so it is its folder that is locked. Not every file system can.
  const std::filesystem::path folder = (absent ? path : linked).parent_path() / ".";
  const Descriptor lock(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (lock) flock(*lock, LOCK_EX);
  Json document;
  if (exists()) {
    read([&](const Json& old) { edit(document = old); });
  } else {
    edit(document);
  }
  document.update({{"format", "heddle-" + kind}, {"version", version}});
  write_file(path, {document.dump(2, ' ', false, Json::error_handler_t::replace), "\n"});
}

}  // namespace heddle::detail::inline support
