#include "subject.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "heddle/conformance/conformance.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/files.hpp"
#include "heddle/tensor/format.hpp"
#include "output.hpp"
#include "quantize/convert.hpp"

namespace heddle::tools {
namespace {

using detail::reject;

/// `FILE[:TENSOR]`, split after the longest prefix that is a file. Both may hold colons.
std::optional<std::pair<std::string, std::string>> find_file(const std::string& text) {
  for (size_t end = text.size(); end != 0 && end != std::string::npos;
       end = text.rfind(':', end - 1)) {
    std::error_code ignored;
    if (std::filesystem::exists(text.substr(0, end), ignored))
      return std::pair(text.substr(0, end), text.substr(std::min(end + 1, text.size())));
  }
  return std::nullopt;
}

/// A GPTQ layer's bytes do not tell its version, so `--as` may. They do tell all the rest.
std::string with_gptq_version(const std::string& held, const std::string& asked) {
  const auto has = [](const std::string& name, const char* part) {
    return name.find(part) != name.npos;
  };
  const auto stem = [](const std::string& name) {
    return name.substr(0, std::min(name.find("/v2"), name.find("/g_idx")));
  };
  if (stem(held) != stem(asked))
    reject("--as cannot make {0} of a {1} layer. It can say that it is {1} or {1}/v2", asked,
           stem(held));
  return stem(held) + (has(asked, "/v2") ? "/v2" : "") + (has(held, "/g_idx") ? "/g_idx" : "");
}

HostTensor convert_as(const std::string& name, const HostTensor& tensor,
                      const Element& element) try {
  return convert_checked(tensor, element);
} catch (const Error& error) {
  detail::fail(error.kind(), "--as {}: {}", name, error.what());
}

/// Before its data is made, since the system may promise memory that it lacks.
void check_fits_host(const std::string& name, const TensorType& type) {
  const int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  int64_t bytes = 0;
  for (const View& plane : contiguous_planes(type)) bytes += plane.count() * size_of(plane.type);
  if (bytes <= memory) return;
  detail::fail(ErrorKind::out_of_memory, "'{}' is {}, which takes {} bytes, and the host has {}",
               name, to_string(type), bytes, memory);
}

}  // namespace

void Subject::Input::flatten_kernel() {
  const TensorType whole = type;
  if (whole.rank() < 3 || whole.has_names()) return;
  std::vector<std::string> lengths;
  int64_t rest = whole.dim(1).size;
  for (const Dim& dim : std::span(whole.shape).subspan(2)) {
    lengths.push_back(to_string(dim));
    rest *= dim.size;
  }
  kernel = detail::join(lengths, "x");
  type.shape = {whole.dim(0), rest};
  if (!data) return;
  type.element = f32;
  data = [whole, read = data](const TensorType& flat, uint64_t seed) {
    return HostTensor::from_values(flat, read(whole, seed).values());
  };
}

Subject::Input Subject::from_file(const TensorFile& file, const std::string& tensor,
                                  const std::string& text) {
  const TensorFile::Entry& entry = file.entry(tensor);
  // Reading it says why it cannot be read.
  const Element element = entry.element ? *entry.element : file.read(tensor).type().element;
  // A GPTQ layer may be relabelled before the data is asked for. Its zeros are then the file's.
  const auto data = [file, layer = entry.name, element](const TensorType& type, uint64_t) {
    std::vector<Bytes> planes = file.read(layer).planes();
    if (type.element != element) planes[1] = file.read(layer + ".qzeros").planes()[0];
    return HostTensor(type, planes);
  };
  return {{element, entry.shape}, data, {}, entry.note.empty() ? "" : text + ": " + entry.note};
}

Subject::Input Subject::read_input(const std::string& text, bool is_kernel) const {
  if (const auto found = find_file(text))
    return from_file(TensorFile(found->first, registry.formats), found->second, text);
  const size_t open = text.find('[');
  if (open == std::string::npos)
    reject("'{}' is neither a file nor a type such as f32[1,576]", text);
  if (!is_kernel) return {parse_type(text, registry.formats)};
  // Its blocks need not fit its last axis, so the element and the shape are read apart.
  Input weights{{parse_element(text.substr(0, open), registry.formats),
                 parse_type("f32" + text.substr(open)).shape}};
  if (weights.type.element.format() != nullptr) weights.flatten_kernel();
  validate(weights.type);
  return weights;
}

void Subject::take_inputs(const std::vector<std::string>& arguments, std::string_view kernel) {
  for (const std::string& argument : arguments) {
    const auto [name, text] = split_assignment("--in", argument);
    if (inputs.contains(name)) reject("--in {} is given twice", name);
    try {
      inputs.emplace(name, read_input(text, name == kernel));
    } catch (const Error& error) {
      detail::fail(error.kind(), "--in {}: {}", name, error.what());
    }
  }
}

void Subject::check_given(const std::string& option, const std::string& name) const {
  if (inputs.contains(name)) return;
  std::vector<std::string> names;
  for (const auto& input : inputs) names.push_back(input.first);
  reject("{}: there is no --in {}. {}", option, name, detail::suggest(name, names));
}

void Subject::take_conversions(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    const auto [name, text] = split_assignment("--as", argument);
    check_given("--as " + argument, name);
    Input& input = inputs.at(name);
    const Element element = parse_element(text, registry.formats);
    const std::string held = to_string(input.type.element);
    if (held.starts_with("gptq") && to_string(element).starts_with("gptq")) {
      input.type.element =
          parse_element(with_gptq_version(held, to_string(element)), registry.formats);
      input.note.clear();
    } else {
      input.convert_to = element;
    }
  }
  for (const auto& [name, input] : inputs) {
    if (!input.note.empty()) note(input.note);
  }
}

void Subject::take_size(std::string_view argument) {
  const auto [name, text] = split_assignment("--set", argument);
  const std::optional<int64_t> size = detail::parse_integer(text);
  if (!size || *size < 0 || *size > kMaxDim)
    reject("--set {}: a dimension is a number from 0 to {}", argument, kMaxDim);
  sizes[name] = *size;
}

void Subject::check_bounds(const Shape& shape) const {
  for (const Dim& dim : shape) {
    if (sizes.contains(dim.name) && sizes.at(dim.name) > dim.bound)
      reject("the dimension {} cannot be {}", to_string(dim), sizes.at(dim.name));
  }
}

void Subject::declare(const std::string& name, const std::vector<Graph::Input>& declared) {
  std::vector<std::string> parts;
  for (const Graph::Input& input : declared)
    parts.push_back(fmt::format("{}: {}", input.name, to_string(input.type)));
  id = name;
  signature = fmt::format("{}({})", id, detail::join(parts));
}

Named<TensorType> Subject::sized_types() const {
  Named<TensorType> types;
  for (const auto& [name, input] : inputs) {
    TensorType& sized = types[name] = input.converted_type();
    for (Dim& dim : sized.shape) {
      if (!dim.is_named()) continue;
      if (!sizes.contains(dim.name))
        reject("'{0}' has the dimension '{1}'. Give it a value with --set {1}=N", name, dim.name);
      dim = sizes.at(dim.name);
    }
    if (!input.data) check_fits_host(name, sized);
  }
  return types;
}

Named<HostTensor> Subject::load() const {
  const Named<std::vector<double>> indices = valid_indices();
  Named<HostTensor> tensors;
  for (const auto& [name, input] : inputs) {
    const CaseData made =
        input.data || !indices.contains(name) ? input.data : data::values(indices.at(name));
    const HostTensor tensor = make_input(name, input.type, made, sizes, seed_);
    tensors.emplace(name, input.convert_to ? convert_as(name, tensor, *input.convert_to) : tensor);
  }
  return tensors;
}

}  // namespace heddle::tools
