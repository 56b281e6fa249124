#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "files/readers.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/files.hpp"
#include "heddle/support/strings.hpp"

namespace heddle {

using detail::reject;

namespace {

namespace fs = std::filesystem;

/// The index in a model's folder, or else its only safetensors file.
fs::path model_in(const fs::path& folder) {
  std::error_code error;
  if (const fs::directory_iterator listing(folder, error); error)
    reject("{}: {}", folder.string(), error.message());
  for (const std::string_view ending : {detail::kIndexEnding, std::string_view(".safetensors")}) {
    std::vector<std::string> names;
    for (const fs::path& file : detail::files_ending_in(folder, ending))
      names.push_back(file.filename());
    if (names.size() == 1) return folder / names[0];
    if (!names.empty())
      reject("{} is a folder with {}, so name one", folder.string(), detail::join(names));
  }
  reject("{} is a folder with no .safetensors file or index", folder.string());
}

detail::Contents read_contents(const fs::path& path, const Formats& formats) try {
  const Bytes file = detail::map_file(path);
  switch (detail::kind_of(file)) {
    case detail::FileKind::npy: return detail::read_npy(file, path.stem().string());
    case detail::FileKind::gguf: {
      detail::Contents contents = detail::read_gguf(file, formats);
      detail::add_later_parts(contents, path, formats);
      return contents;
    }
    case detail::FileKind::json:
      return detail::read_safetensors_index(file, path.parent_path(), formats);
    default: return detail::read_safetensors(file, path, formats);
  }
} catch (const Error& error) {
  reject("{}: {}", path.string(), error.what());
}

detail::Header header_for(const fs::path& path, const std::vector<PlannedTensor>& tensors,
                          const Metadata& metadata) try {
  for (const PlannedTensor& tensor : tensors) {
    if (tensor.make_wide && tensor.type.element != f32)
      reject("'{}' is {}, and only f32 is written wide", tensor.name, to_string(tensor.type));
  }
  if (path.extension() == ".npy") return detail::npy_header(tensors, metadata);
  if (path.extension() == ".gguf") return detail::gguf_header(tensors, metadata);
  if (path.extension() == ".safetensors") return detail::safetensors_header(tensors, metadata);
  reject("its name must end in .gguf, .npy or .safetensors");
} catch (const Error& error) {
  reject("cannot write {}: {}", path.string(), error.what());
}

std::vector<Bytes> make_planes(const fs::path& path, const PlannedTensor& planned) {
  if (planned.make_wide) {
    const Bytes bytes = planned.make_wide();
    if (bytes.size() != 8 * uint64_t(planned.type.count())) {
      reject("cannot write {}: '{}' has {} elements of 8 bytes, and was made as {} bytes",
             path.string(), planned.name, planned.type.count(), bytes.size());
    }
    return {bytes};
  }
  const HostTensor tensor = planned.make();
  if (tensor.type() != planned.type) {
    reject("cannot write {}: '{}' was planned as {}, and made as {}", path.string(), planned.name,
           to_string(planned.type), to_string(tensor.type()));
  }
  return tensor.planes();
}

}  // namespace

HostTensor detail::StoredArray::read() const {
  if (!wide) return {type, {bytes}};
  std::vector<double> values(type.count());
  for (size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&values[i], &bytes.span()[8 * i], 8);
    if (std::isfinite(values[i]) && std::isinf(rounded_to(f32, values[i])))
      reject("element {} is {}, which does not fit f32", i, values[i]);
  }
  return HostTensor::from_values(type, values);
}

TensorFile::Entry detail::StoredArray::entry(const std::string& name) const {
  return {
      .name = name,
      .note = wide ? "f64 is read as f32" : "",
      .read = [*this] { return StoredArray{type, borrow_pages(bytes), wide}.read(); },
      .element = type.element,
      .element_name = to_string(type.element),
      .shape = type.shape,
      .bytes = bytes.size(),
      .read_wide = wide ? std::function([held = bytes] { return borrow_pages(held); }) : nullptr};
}

TensorFile::Entry detail::unreadable(const std::string& name, const std::string& element,
                                     const Shape& shape, uint64_t bytes, const std::string& why) {
  return {name, why, [why]() -> HostTensor { reject("{}", why); }, {}, element, shape, bytes};
}

TensorFile::TensorFile(const fs::path& path, const Formats& formats) : path_(path) {
  std::error_code ignored;
  detail::Contents contents =
      read_contents(fs::is_directory(path, ignored) ? model_in(path) : path, formats);
  std::ranges::move(detail::stacks_of_experts(contents), std::back_inserter(contents.parts));
  entries_ = std::move(contents.entries);
  parts_ = std::move(contents.parts);

  metadata_ = std::move(contents.metadata);
}

const TensorFile::Entry* TensorFile::find(std::string_view name) const {
  for (const std::vector<Entry>* list : {&entries_, &parts_}) {
    if (const auto found = std::ranges::find(*list, name, &Entry::name); found != list->end())
      return &*found;
  }
  return nullptr;
}

const TensorFile::Entry& TensorFile::entry(std::string_view name) const {
  if (name.empty() && entries_.size() == 1) return entries_[0];
  if (const Entry* found = find(name)) return *found;
  std::vector<std::string> names;
  for (const Entry& candidate : entries_) names.push_back(candidate.name);
  if (name.empty() && !names.empty())
    reject("{0} holds {1} tensors, so name one, as in {0}:{2}", path_.string(), names.size(),
           names[0]);
  reject("{} has no tensor '{}'. {}", path_.string(), name, detail::suggest(name, names));
}

HostTensor TensorFile::read(std::string_view name) const {
  const Entry& found = entry(name);
  try {
    return found.read();
  } catch (const Error& error) {
    reject("{}: tensor '{}': {}", path_.string(), found.name, error.what());
  }
}

void stream_tensors(const fs::path& path, const std::vector<PlannedTensor>& tensors,
                    const Metadata& metadata) {
  const detail::Header header = header_for(path, tensors, metadata);
  detail::stream_file(path, [&](const detail::Append& append) {
    uint64_t written = 0;
    const auto write = [&](std::string_view piece) {
      append(piece);
      written += piece.size();
    };
    const auto pad = [&] {
      const uint64_t end = detail::round_up(written, header.alignment);
      while (written < end) write(std::string(std::min<uint64_t>(end - written, 4096), '\0'));
    };
    write(header.bytes);
    pad();
    for (const PlannedTensor& planned : tensors) {
      for (const Bytes& plane : make_planes(path, planned)) write(detail::as_text(plane));
      pad();
    }
  });
}

void write_tensors(const fs::path& path, const std::vector<NamedTensor>& tensors,
                   const Metadata& metadata) {
  std::vector<PlannedTensor> planned;
  for (const NamedTensor& named : tensors)
    planned.push_back({named.name, named.tensor.type(), [&named] { return named.tensor; }});
  stream_tensors(path, planned, metadata);
}

}  // namespace heddle
