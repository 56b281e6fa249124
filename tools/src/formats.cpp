#include <fmt/format.h>

#include "commands.hpp"
#include "heddle/support/strings.hpp"
#include "heddle/tensor/format.hpp"
#include "options.hpp"
#include "output.hpp"
#include "quantize/convert.hpp"

namespace heddle::tools {
namespace {

/// Of the formats that are made from their names.
constexpr std::string_view kExamples =
    "awq/b128 gptq4/b128 gptq8/b128 q8f q8s q8a q4f q4s q4a q2f q2s q2a e4m3 e5m2 e2m1 q8s/row "
    "q4s/b32/f16 q4s/b128/f16 q4a/b64/f16 e4m3/b128x128/native e2m1/b32/ue8m0/packed:0 "
    "e2m1/b16/ue4m3/packed:0";

double bits_a_weight(const Element& element) {
  const int64_t block = element.format()->block_length();
  const TensorType type{element, {4096, (4096 + block - 1) / block * block}};
  return 8 * double(bytes_of(type)) / double(type.count());
}

std::string describe_codes(const Scheme& scheme) {
  return fmt::format("{}{} to {}{}", scheme.is_float() ? "floats, " : "", scheme.lowest_code(),
                     scheme.highest_code(), scheme.is_affine() ? ", less a zero" : "");
}

}  // namespace

int formats_command(const Options& options) {
  const Formats formats = registry_of(options).formats;
  std::vector<Element> elements(formats.named().begin(), formats.named().end());
  for (const std::string_view name : detail::split(kExamples, ' '))
    elements.push_back(parse_element(name));

  Json list = Json::array();
  std::vector<std::vector<std::string>> rows = {{"format", "bits a weight", "last axis", "codes"}};
  for (const Element& element : elements) {
    const Format& format = *element.format();
    const Scheme* scheme = format.scheme();
    list.push_back({{"name", format.name()},
                    {"bits_per_weight", bits_a_weight(element)},
                    {"block_length", format.block_length()},
                    {"is_scheme", scheme != nullptr}});
    rows.push_back(
        {format.name(), fmt::format("{:.4g}", bits_a_weight(element)),
         format.block_length() == 1 ? "any" : fmt::format("blocks of {}", format.block_length()),
         scheme != nullptr ? describe_codes(*scheme) : "its owner's"});
  }
  if (options.json) {
    print_json({{"formats", list}});
    return kSuccess;
  }
  print_table(rows);
  fmt::print(
      "\nBits count the scales of a 4096 x 4096 weight. A scheme is "
      "VALUE[/LEVEL][/SCALE][/STORE]:\n"
      "  VALUE  q8f q4f q2f (full range), q8s q4s q2s (symmetric), q8a q4a q2a (affine), e4m3 e5m2 "
      "e2m1\n"
      "  LEVEL  tensor (default), row, col, bN, bRxC, or none (not for affine values)\n"
      "  SCALE  f32 (default), f16, bf16, ue8m0 or ue4m3\n"
      "  STORE  u32:A (default u32:0), native (8-bit values) or packed:A (e2m1), along axis A from "
      "the innermost\n");
  return kSuccess;
}

}  // namespace heddle::tools
