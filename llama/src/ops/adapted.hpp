// Lets one of heddle's ops be built with operands that ggml's lacks.
#pragma once

#include "heddle/registry/op.hpp"

namespace heddle::llama {

class Adapted final : public BuildContext {
 public:
  /// `whole` is the call as heddle's op takes it, and must outlive this.
  Adapted(const BuildContext& given, const OpCall& whole)
      : BuildContext(whole, given.target, given.schedule), given_(given) {}

  Source source(Builder& builder, std::string_view input) const override {
    const auto own = supplied.find(input);
    return own != supplied.end() ? own->second(builder) : given_.source(builder, input);
  }
  Sink sink(Builder& builder, std::string_view output) const override {
    const auto other = renamed.find(output);
    return given_.sink(builder, other != renamed.end() ? other->second : output);
  }
  std::vector<PlaneMemory> planes(Builder& builder, std::string_view operand,
                                  Access access) const override {
    return given_.planes(builder, operand, access);
  }

  Named<std::function<Source(Builder&)>> supplied;
  Named<std::string> renamed;  ///< Outputs.

 private:
  const BuildContext& given_;
};

}  // namespace heddle::llama
