#include "format_cases.hpp"

#include "heddle/graph/compiled_op.hpp"
#include "heddle/ir/detail/fail.hpp"

namespace heddle::detail::inline conformance {
namespace {

/// Attention holds a whole head in registers or workgroup memory.
constexpr int64_t kLongestHead = 256;

/// The least length of whole blocks that is at least `least`.
int64_t whole_blocks(const Element& format, int64_t least) {
  const int64_t block = format.format()->block_length();
  return (least + block - 1) / block * block;
}

/// Any other failure of the format's own `store_block` is for its case to report.
bool is_quantised_on_devices(const OpEntry& quantize, const Case& definition,
                             const Formats& formats) try {
  const OpCall call = quantize.resolve({{"x", parse_type(definition.inputs[0].type)}},
                                       definition.attributes, formats);
  build_programs(quantize, call, find_target("portable"));
  return true;
} catch (const std::exception& error) {
  return !std::string_view(error.what()).ends_with("cannot be quantised on a device");
}

}  // namespace

std::vector<Element> added_formats(const Formats& formats) {
  return {formats.added().begin(), formats.added().end()};
}

std::vector<Case> format_cases(const OpEntry& op, const Element& format, const Formats& formats) {
  const std::string element = to_string(format);
  const std::string name = "format " + element;
  // At least two blocks, and no power of two where the blocks allow that.
  const int64_t row = whole_blocks(format, std::max<int64_t>(whole_blocks(format, 1) + 1, 75));
  const int64_t head = whole_blocks(format, 16);
  const auto type = [](std::string_view of, std::string_view outer, int64_t last) {
    return fmt::format("{}[{},{}]", of, outer, last);
  };

  if (op.id == "quant.dequantize") {
    return {{name, {{"x", type(element, "2,3", row)}}},
            {name + ", named and strided",
             {{"x", element + "[n,k]"}},
             {},
             {},
             {{"n", 3}, {"k", row}},
             true}};
  }
  if (op.id == "quant.quantize") {
    const Case definition{name, {{"x", type("f32", "3", row)}}, {{"format", element}}};
    if (is_quantised_on_devices(op, definition, formats)) return {definition};
  }
  if (op.id == "nn.linear") {
    return {{name + ", one row", {{"x", type("f32", "1", row)}, {"w", type(element, "9", row)}}},
            {name + ", f16 rows", {{"x", type("f16", "10", row)}, {"w", type(element, "5", row)}}}};
  }
  if (op.id == "linalg.matmul")
    return {{name + ", along N", {{"a", "f32[2,7]"}, {"b", type(element, "7", row)}}}};
  if (op.id == "nn.embedding")
    return {{name, {{"table", type(element, "5", row)}, {"ids", "i32[7]", data::uniform(-1, 5)}}}};
  if (op.id == "nn.flash_attention" && head <= kLongestHead) {
    const std::string cache = type(element, "1,1,9", head);
    return {{name, {{"q", type("f32", "1,2,1", head)}, {"k", cache}, {"v", cache}}}};
  }
  return {};
}

void require_random_data(const Element& format) try {
  HostTensor::random({format, {1, whole_blocks(format, 1)}}, 0);
} catch (const Error& error) {
  if (!std::string_view(error.what()).ends_with("can be read but not written")) throw;
  fail(ErrorKind::unsupported, "{} has no `encode` to make this case's data with",
       to_string(format));
}

}  // namespace heddle::detail::inline conformance
