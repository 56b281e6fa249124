// What the fuzzer generates, runs, shrinks and saves, whichever kind it is.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "heddle/conformance/fuzz.hpp"
#include "random.hpp"

namespace heddle::detail::inline conformance {

/// One thread at a time uses it.
class Specimen {
 public:
  /// Tries a smaller specimen. True: it still fails, and the search starts again from it.
  using Offer = std::function<bool(std::unique_ptr<Specimen> smaller)>;

  Specimen() = default;
  Specimen(const Specimen&) = delete;
  Specimen& operator=(const Specimen&) = delete;
  virtual ~Specimen() = default;

  /// What the report files it under: an op id, `program` or `graph`.
  virtual std::string subject() const = 0;
  /// What went wrong, or nothing. An `unsupported` error is a skip, and any other a failure.
  virtual std::string run(const Device& device) = 0;
  /// Offers valid, strictly smaller specimens, the boldest first, until one is taken.
  virtual void shrink(const Offer& offer) const = 0;
  /// A `.hd` file that, with the seed of its data, is all that it takes to make this again.
  virtual std::string text() const = 0;
};

// Each kind is made from a seed, and read back from `text()` and that seed. The seed also gives
// the data. `source_name` is for errors.
std::unique_ptr<Specimen> random_program(uint64_t seed);
std::unique_ptr<Specimen> saved_program(std::string_view text, std::string_view source_name,
                                        uint64_t seed);

std::unique_ptr<Specimen> random_op_case(const Registry& registry, const OpEntry& op,
                                         uint64_t seed);
std::unique_ptr<Specimen> saved_op_case(const Registry& registry, std::string_view text,
                                        std::string_view source_name, uint64_t seed);

std::unique_ptr<Specimen> random_graph(const Registry& registry, uint64_t seed);
std::unique_ptr<Specimen> saved_graph(const Registry& registry, std::string_view text,
                                      std::string_view source_name, uint64_t seed);

}  // namespace heddle::detail::inline conformance
