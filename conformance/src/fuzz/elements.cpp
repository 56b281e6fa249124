#include "generators.hpp"

#include <string>

namespace heddle::detail::inline conformance {

Element random_scheme(Random& random) {
  std::string name = random.pick({"q8f", "q8s", "q8s", "q8a", "q4f", "q4s", "q4a", "q2f", "q2s",
                                  "q2a", "e4m3", "e5m2", "e2m1"});
  const bool is_affine = name.ends_with('a');
  const bool is_byte = name.starts_with("q8") || name == "e4m3" || name == "e5m2";
  const bool is_nibble = name == "e2m1";
  const std::string level = random.pick({"tensor", "row",  "row",   "row",  "col",  "none",  "b1",
                                         "b3",     "b4",   "b8",    "b12",  "b16",  "b32",   "b32",
                                         "b64",    "b128", "b16x1", "b4x8", "b3x5", "b32x32"});
  name += "/" + (is_affine && level == "none" ? "row" : level);
  if (level != "none") name += random.pick({"", "", "/f16", "/f16", "/bf16", "/ue8m0", "/ue4m3"});
  if (is_byte && random.one_in(3)) return parse_element(name + "/native");
  if (is_nibble && random.one_in(2))
    name += "/packed:";
  else
    name += "/u32:";
  return parse_element(name + (random.one_in(5) ? "1" : "0"));
}

Element random_format(Random& random, const Formats& formats) {
  if (random.one_in(2)) return random_scheme(random);
  if (!random.one_in(6)) return random.pick(formats.named());
  return parse_element(random.pick({"awq/b16", "awq/b32", "gptq4/b16", "gptq4/b32/v2", "gptq8/b8",
                                    "gptq4/b8/g_idx", "gptq8/b32/v2/g_idx", "mlx3/b32/f16",
                                    "mlx4/b64/bf16", "mlx6/b32/f32", "nf4/b16"}));
}

}  // namespace heddle::detail::inline conformance
