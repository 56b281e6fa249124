// Probability in fixed point. Its sums are exact, so they do not depend on the order of atomics.
#pragma once

#include "heddle/ir/builder.hpp"

namespace heddle::ops::sample {

/// So many weights of at most 1 add up within a `Mass`.
inline constexpr int64_t kMostTokens = 1 << 23;

/// In units of 2⁻⁴⁰.
struct Mass {
  Expr high, low;

  /// Rounds down.
  static Mass of(Expr weight) {
    const Expr scaled = weight * 256;
    return {cast(u32, scaled), cast(u32, (scaled - floor(scaled)) * 0x1p32)};
  }
  static Mass unpacked(Expr words) { return {words[0], words[1]}; }

  Expr packed() const { return pack(std::array{high, low}); }
  Expr weight() const { return fma(cast(f32, low), 0x1p-40, cast(f32, high) * 0x1p-8); }

  friend Mass operator+(const Mass& a, const Mass& b) {
    return {a.high + b.high + cast(u32, a.low + b.low < a.low), a.low + b.low};
  }
  friend Mass operator-(const Mass& a, const Mass& b) {
    return {a.high - b.high - cast(u32, a.low < b.low), a.low - b.low};
  }
  friend Expr operator<(const Mass& a, const Mass& b) {
    return a.high < b.high || (a.high == b.high && a.low < b.low);
  }
  Mass where(Expr condition, const Mass& otherwise) const {
    return {select(condition, high, otherwise.high), select(condition, low, otherwise.low)};
  }
};

/// Masses in workgroup memory, which a whole workgroup adds to and searches.
class Histogram {
 public:
  static constexpr uint32_t kBins = 256;

  /// The first bin at which the masses so far reach some amount.
  struct Found {
    Expr bin;
    Mass wanted;         ///< What was still wanted of it.
    Expr is_all_wanted;  ///< Or it has only one entry.
  };

  explicit Histogram(Builder& builder)
      : builder_(builder), words_(builder.shared("bins", u32, kWords * (kBins + kGroups))) {}

  /// Starts afresh, and gives the sum of all that `add_all` adds.
  Mass fill(const Builder::Body& add_all) const;
  void add(Expr bin, const Mass& mass) const;
  Found find(const Mass& wanted) const;

 private:
  /// The bins are searched as 16 groups of 16, whose sums lie after them. Each has a mass, and a
  /// count of its entries.
  static constexpr uint32_t kGroups = 16, kWords = 4;

  Mass at(Expr bin) const { return Mass::unpacked(words_.load(kWords * bin, 2)); }
  Mass sum_from(Expr first) const;
  /// Passes over 16 bins until one has what is wanted.
  Expr descend(Expr first, const Var& wanted) const;
  void share_out(uint32_t count, const Builder::IndexBody& body) const;

  Builder& builder_;
  Memory words_;
};

}  // namespace heddle::ops::sample
