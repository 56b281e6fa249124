// A kernel's body is traced several times. A survey finds how each load is used, which settles its
// route to the lanes. A pass that fills does nothing but start the loads of one iteration. Only the
// pass that computes makes tiles' values.
#pragma once

#include <deque>
#include <optional>

#include "heddle/ir/detail/copy_engine.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/ir/detail/fragment.hpp"
#include "heddle/tiles/kernel.hpp"

namespace heddle::detail::inline tiles {

enum class Trace : uint8_t { survey, fill, compute };

/// How the values of an operand reach the lanes that multiply them.
enum class Route : uint8_t {
  unstaged,   ///< Each lane loads its own.
  held,       ///< The same, once, before the loop that uses them.
  converted,  ///< Through registers into workgroup memory.
  copied,     ///< Asynchronously into workgroup memory, and converted as they leave it.
  encoded,    ///< A format's bytes are copied, and then decoded into workgroup memory.
  units,      ///< Repacked weights are copied, and each lane decodes its own share.
};

/// The invocations that fill a tile together.
struct Crew {
  Expr index;
  uint32_t size;
};

/// One load or one conversion of a layout, as all the passes know it.
struct Usage {
  static constexpr int kOutside = -1;

  std::string_view name;
  TileShape shape;
  /// The pipeline that it is in. Those of different ones are never alive together.
  int pipeline = kOutside;
  bool is_staged_ahead = false;

  Scalar operand_type = Scalar::none;  ///< If it is an operand of `dot`.
  bool is_b = false, is_part = false;
  uint32_t piece = 0;  ///< Warpgroups read it from multiples of so many columns on.

  Route route = Route::unstaged;
  Scalar type = Scalar::none;  ///< Of `tile`, if it has one.
  Scalar raw_type = Scalar::none;
  TileShape raw_shape = {};
  std::optional<SharedTile> tile = {}, raw = {};
};

/// The stage that producers fill next, or that consumers take next.
struct Ring {
  Mbarriers full, empty;
  Var stage, phase;
  bool has_plain_writes = false;  ///< Beside those of the copy engine.
};

struct TileContext {
  Builder& builder;
  TileSchedule schedule;
  Trace trace = Trace::survey;
  bool is_producer = false, is_in_effects = false;
  int pipeline = Usage::kOutside, pipelines = 0;
  size_t pipeline_body = 0;  ///< Its first node, in the survey.
  Expr stage = {};           ///< Of the iteration that is being filled or computed.
  std::deque<Usage> usages = {};
  size_t next_usage = 0;
  std::optional<Ring> ring = {};

  bool computes() const { return trace == Trace::compute; }
  /// The same one in each pass.
  Usage& take_usage(std::string_view name, TileShape shape);
  void require_together(std::string_view what) const;
  bool fits(uint32_t stages);
  /// Gives each usage its workgroup memory, once the survey is done.
  void allocate();

  void barrier() const;
  Crew crew() const;
  // Which of the warps this invocation's is.
  Expr warp_down() const;
  Expr warp_across() const;
  Expr layer() const;
  /// A warp's part of a tile.
  Type fragment_of(Scalar type, TileShape shape) const;
};

/// Of an operand in workgroup memory. With a `piece`, warpgroups multiply straight from it.
TileLayout layout_for(const TileSchedule& schedule, Scalar type, uint32_t cols, uint32_t piece);

/// The largest power of two, up to 2¹⁶, that a u32 or an i64 is certainly a multiple of.
uint32_t known_multiple(Expr value);

bool is_always(Expr condition);

/// Calls `body`, and puts the caller's file and line before any error.
template <class Body>
auto located(const std::source_location& where, const Body& body) try {
  return body();
} catch (const Error& error) {
  if (where.line() == 0) throw;
  const std::string_view path = where.file_name();
  fail(error.kind(), "{}:{}: {}", path.substr(path.rfind('/') + 1), where.line(), error.what());
}

}  // namespace heddle::detail::inline tiles
