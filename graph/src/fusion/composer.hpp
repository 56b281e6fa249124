#pragma once

#include "fusion/fused_op.hpp"

namespace heddle::detail::inline graph {

/// Makes a block's values into sources and sinks of one program.
class Composer {
 public:
  /// `memory` gives the block's inputs and stored values.
  Composer(const Fused& fused, const BuildContext& memory, Builder& builder);

  Source source(const Graph::Operand& operand, Scalar type);
  /// The same, but each run that is loaded is also stored.
  Source storing(const std::string& value);
  /// Takes a result of the anchor, and stores all that follows from it.
  Sink sink(const std::string& value);
  /// Writes these values, which have one shape and do not follow from the anchor, as a whole
  /// kernel.
  void write(const std::vector<std::string>& values);

 private:
  struct Memo;

  const Source& of(const std::string& value);
  Source compute(const Fused::Node& node);
  Extents extents(const std::string& value) const;

  const Fused& fused_;
  const BuildContext& memory_;
  Builder& builder_;
  Named<Source> sources_;
  std::shared_ptr<Memo> memo_;
};

}  // namespace heddle::detail::inline graph
