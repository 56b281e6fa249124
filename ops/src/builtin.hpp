// Each op, or family of ops, has a folder and a namespace. One of its files adds the entries, and
// others give those their references and their cases.
#pragma once

#include "heddle/ops/arithmetic.hpp"
#include "heddle/ops/operands.hpp"
#include "reject.hpp"

namespace heddle::ops {

inline Scalar dtype_or(Scalar otherwise, const Attributes& attributes) {
  return attributes.has("dtype") ? parse_element(attributes.text("dtype")).scalar() : otherwise;
}

/// The ops so far, before they are registered.
class Entries {
 public:
  void add(const OpEntry& op) { (all_[op.id] = op).category = op.id.substr(0, op.id.find('.')); }
  OpEntry& operator[](const std::string& id) { return all_.at(id); }
  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }

 private:
  Named<OpEntry> all_;
};

/// With neither references nor cases.
Entries all_entries();
Registry registered(Entries ops);

using Adder = void(Entries& ops);

// clang-format off
namespace assemble { Adder add_entries, add_references, add_cases; }
namespace attention {
Adder add_entries, add_multi_head, add_paged;
Adder add_references, add_cases, add_paged_reference, add_paged_cases;
}
namespace binary { Adder add_entries, add_references, add_cases; }
namespace cache_write { Adder add_entries, add_references, add_cases; }
namespace convolution {
Adder add_entries, add_references, add_cases;
Adder add_pooling, add_pooling_references, add_pooling_cases;
}
namespace embedding { Adder add_entries, add_references, add_cases; }
namespace expert_linear { Adder add_entries, add_references, add_cases; }
namespace gather { Adder add_entries, add_scatters, add_references, add_cases; }
namespace int8 { Adder add_entries, add_references, add_cases; }
namespace linear { Adder add_entries, add_references, add_cases, add_siblings; }
namespace matmul { Adder add_entries, add_references, add_cases; }
namespace mixture { Adder add_router, add_experts, add_references, add_cases; }
namespace norm { Adder add_entries, add_references, add_cases; }
namespace quantize {
Adder add_entries;
Adder add_references, add_cases, add_scheme_cases, add_named_cases;
}
namespace recurrent { Adder add_entries, add_convolution, add_references, add_cases; }
namespace reduce { Adder add_entries, add_scans, add_references, add_cases; }
namespace rope { Adder add_entries, add_references, add_cases; }
namespace sample { Adder add_entries, add_references, add_cases; }
namespace softmax { Adder add_entries, add_references, add_cases; }
namespace sort { Adder add_entries, add_references, add_cases; }
namespace top_k { Adder add_entries, add_references, add_cases; }
namespace unary { Adder add_entries, add_references, add_cases; }
namespace views {
Adder add_reshape, add_transpose, add_slice, add_concat, add_fills;
Adder add_references, add_cases;
}
// clang-format on

}  // namespace heddle::ops
