// It is written from the manifest, so whatever tests the header tests that too. Users' text appears
// only in string literals, and as the letters and digits of a name.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "heddle/export/manifest.hpp"
#include "heddle/support/strings.hpp"

namespace heddle::detail::inline exporter {
namespace {

using Rows = std::vector<std::string>;

std::string literal(const std::string& text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    // Two question marks would start a trigraph.
    const bool is_plain = letter >= ' ' && letter <= '~' && !std::strchr("\"\\?", letter);
    quoted += is_plain ? std::string(1, letter) : fmt::format("\\{:03o}", uint8_t(letter));
  }
  return quoted + '"';
}

template <class Word>
Rows rows_of(std::string_view bytes) {
  Rows rows;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, bytes.data() + at, std::min(sizeof(Word), bytes.size() - at));
    if (at % (8 * sizeof(Word)) == 0) rows.emplace_back();
    rows.back() += fmt::format("{}{:#x}", rows.back().empty() ? "" : ", ", word);
  }
  return rows;
}

class Header {
 public:
  Header(const Json& manifest, const std::vector<Binary>& binaries)
      : manifest_(manifest), binaries_(binaries), name_(manifest["name"]) {}

  std::string write() {
    for (const Json& formula : manifest_["formulas"]) add_formula(formula);
    for (const char* stage : {"prepare", "run"}) {
      for (const Json& step : manifest_[stage]) add_step(stage, step);
    }
    const Rows buffers = rows("buffers", &Header::buffer_row);
    const Rows requirements = rows("requirements", &Header::requirement_row);
    const Rows kernels = rows("kernels", &Header::kernel_row);
    const Rows sizes = rows("sizes", &Header::size_row);
    const Rows fields = {
        literal(name_),
        literal(manifest_["target"]),
        names_table("features"),
        names_table("extensions"),
        manifest_["by_address"] ? "1" : "0",
        fmt::format("{{{}, {}, {}}}", manifest_["max_grid"][0].dump(),
                    manifest_["max_grid"][1].dump(), manifest_["max_grid"][2].dump()),
        fmt::format("{}, {}, {}, {}, {}, {}, {}", sizes.size(), buffers.size(), kernels.size(),
                    formulas_.size(), requirements.size(), launches_.size(), bindings_.size()),
        table("heddle_size", "sizes", sizes, "{0, 0, 0, 0, 0}"),
        table("heddle_buffer", "buffers", buffers, "{0, 0, heddle_input, 0, 0, {0, 0}}"),
        table("heddle_kernel", "kernels", kernels, "{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, {0, 0, 0}}"),
        table("heddle_formula", "formulas", formulas_, "{heddle_op_number, {0, 0, 0}}"),
        table("heddle_requirement", "requirements", requirements, "{0, 0}"),
        table("heddle_launch", "launches", launches_, "{heddle_run, 0, 0, 0, 0, {0, 0, 0}, 0, 0}"),
        table("heddle_binding", "bindings", bindings_, "{0, 0, 0}"),
        table("heddle_value", "params", params_, "0")};
    return fmt::format(R"(/* Written by heddle export. Include it in one source file. */
#ifndef {0}_EXPORT_H
#define {0}_EXPORT_H

#include "heddle_export.h"

#if HEDDLE_EXPORT_FORMAT != {1}
#error "another export has brought a different heddle_export.h"
#endif

{2}{3}/* Lengths for arrays of kernels and of values. They are never 0. */
enum {{ {0}_kernels = {4}, {0}_values = {5} }};

{6}static const heddle_export {0}_export = {{
    {7}}};

#endif
)",
                       name_, kExportFormat, indices("size"), indices("buffer"),
                       std::max<size_t>(kernels.size(), 1), std::max<size_t>(formulas_.size(), 1),
                       tables_, join(fields, ",\n    "));
  }

 private:
  Rows rows(const char* key, std::string (Header::*row)(const Json&)) {
    Rows all;
    for (const Json& entry : manifest_[key]) all.push_back((this->*row)(entry));
    return all;
  }

  /// Defines it, and gives its name. C has no empty array, so an empty one gets a spare row.
  std::string table(std::string_view type, std::string_view name, const Rows& all,
                    const std::string& spare = "0") {
    const std::string full = fmt::format("{}_table_{}", name_, name);
    tables_ += fmt::format("static const {} {}[] = {{\n    {}}};\n\n", type, full,
                           all.empty() ? spare : join(all, ",\n    "));
    return full;
  }

  std::string names_table(const char* key) {
    Rows names;
    for (const Json& name : manifest_["requires"].value(key, Json::array()))
      names.push_back(literal(name));
    names.emplace_back("0");
    return table("char* const", key, names);
  }

  /// Such as `enum { mlp_buffer_x, mlp_buffer_y, mlp_buffers };`.
  std::string indices(const std::string& kind) const {
    Rows names;
    for (const Json& entry : manifest_[kind + "s"]) {
      std::string name = fmt::format("{}_{}_{}", name_, kind, entry["name"].get<std::string>());
      std::ranges::replace_if(
          name, [](char letter) { return !is_identifier_character(letter); }, '_');
      while (std::ranges::count(names, name) != 0) name += fmt::format("_{}", names.size());
      names.push_back(name);
    }
    names.push_back(fmt::format("{}_{}s", name_, kind));
    return fmt::format("enum {{\n  {}\n}};\n\n", join(names, ",\n  "));
  }

  size_t add_row(std::string_view op, const std::array<uint64_t, 3>& operands) {
    const std::string row = fmt::format("{{heddle_op_{}, {{{}u, {}u, {}u}}}}", op, operands[0],
                                        operands[1], operands[2]);
    const auto [place, is_new] = row_places_.try_emplace(row, formulas_.size());
    if (is_new) formulas_.push_back(row);
    return place->second;
  }

  size_t value(const Json& given) {
    if (given.is_number()) return add_row("number", {given.get<uint64_t>()});
    if (given.contains("size")) return add_row("size", {given["size"].get<uint64_t>()});
    return formula_places_.at(given["formula"]);
  }

  void add_formula(const Json& formula) {
    std::array<uint64_t, 3> operands = {};
    for (size_t i = 1; i < formula.size(); ++i) operands.at(i - 1) = value(formula[i]);
    formula_places_.push_back(add_row(formula[0].get<std::string>(), operands));
  }

  void add_step(std::string_view stage, const Json& step) {
    for (const Json& launch : step["launches"]) {
      const std::array places = {value(launch["when"]), value(launch["grid"][0]),
                                 value(launch["grid"][1]), value(launch["grid"][2])};
      launches_.push_back(fmt::format(
          "{{heddle_{}, {}, {:d}, {}, {}, {{{}, {}, {}}}, {}, {}}}", stage, steps_,
          step["barrier"].get<bool>() && &launch == &step["launches"][0], launch["kernel"].dump(),
          places[0], places[1], places[2], places[3], bindings_.size(), params_.size()));
      for (const Json& binding : launch["bindings"]) {
        const std::array range = {value(binding["offset"]), value(binding["bytes"])};
        bindings_.push_back(
            fmt::format("{{{}, {}, {}}}", binding["buffer"].dump(), range[0], range[1]));
      }
      for (const Json& param : launch["params"]) params_.push_back(std::to_string(value(param)));
    }
    ++steps_;
  }

  std::string size_row(const Json& size) {
    const uint32_t least = size["least"], most = size["most"], step = size["multiple_of"];
    const std::string name = size["name"];
    const std::string otherwise =
        fmt::format("'{}' must be {}from {} to {}", name,
                    step > 1 ? fmt::format("a multiple of {} ", step) : "", least, most);
    return fmt::format("{{{}, {}u, {}u, {}u, {}}}", literal(name), least, most, step,
                       literal(otherwise));
  }

  std::string buffer_row(const Json& buffer) {
    const auto is_used = [&](const char* stage) {
      return std::ranges::count(buffer["used_in"], Json(stage));
    };
    return fmt::format("{{{}, {}, heddle_{}, {}, {}, {{{}, {}}}}}", literal(buffer["name"]),
                       literal(buffer.value("type", "")), buffer["role"].get<std::string>(),
                       value(buffer["bytes"]), buffer["alignment"].dump(), is_used("prepare"),
                       is_used("run"));
  }

  std::string requirement_row(const Json& requirement) {
    return fmt::format("{{{}, {}}}", value(requirement["holds"]),
                       literal(requirement["otherwise"]));
  }

  std::string kernel_row(const Json& kernel) {
    const size_t index = kernels_++;
    const Binary& binary = binaries_[index];
    const std::string code_name = fmt::format("code{}", index);
    // Words keep the code aligned, and are quicker to compile than bytes.
    const std::string code = binary.ptx.empty()
                                 ? table("uint32_t", code_name, rows_of<uint32_t>(binary.code))
                                 : table("uint64_t", code_name, rows_of<uint64_t>(binary.code));
    const std::string ptx = binary.ptx.empty() ? "0"
                                               : table("uint64_t", fmt::format("ptx{}", index),
                                                       rows_of<uint64_t>(binary.ptx + '\0'));
    std::array<int64_t, 3> first_group = {-1, -1, -1};
    const Json& params = kernel["params"];
    for (size_t i = 0; i < params.size(); ++i) {
      if (params[i].contains("first_group")) first_group.at(params[i]["first_group"]) = int64_t(i);
    }
    return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {{{}, {}, {}}}}}",
                       literal(kernel["name"]), literal(kernel["entry"]), code, binary.code.size(),
                       ptx, kernel["invocations"].dump(), kernel["dynamic_shared_bytes"].dump(),
                       kernel["subgroup_size"].dump(), kernel["bindings"].size(), params.size(),
                       first_group[0], first_group[1], first_group[2]);
  }

  const Json& manifest_;
  const std::vector<Binary>& binaries_;
  std::string name_, tables_;
  Rows formulas_, launches_, bindings_, params_;
  std::map<std::string, size_t> row_places_;
  std::vector<size_t> formula_places_;
  size_t steps_ = 0, kernels_ = 0;
};

}  // namespace

std::string c_header(const Json& manifest, const std::vector<Binary>& binaries) {
  return Header(manifest, binaries).write();
}

}  // namespace heddle::detail::inline exporter
