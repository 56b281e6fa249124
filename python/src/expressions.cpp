// Scalars and tiles have the same operators and functions, so each is one row of a table here.
#include "tracing.hpp"

namespace heddle::python {
namespace {

using Unary = Expr (*)(Expr);
using Binary = Expr (*)(Expr, Expr);
using ScalarClass = nb::class_<Held<Expr>>;
using TileClass = nb::class_<PassTile>;
using Operand = std::variant<PassTile, Expr>;
using Scalars = std::span<const Expr>;

/// Python reports its own line, so these have no place in C++.
TileOperand operand_of(const Operand& operand) {
  const auto* tile = std::get_if<PassTile>(&operand);
  return tile != nullptr ? TileOperand(tile->get(), {}) : TileOperand(std::get<Expr>(operand), {});
}

PassTile beside(std::span<const Operand> operands, Tile result) {
  for (const Operand& operand : operands) {
    if (const auto* tile = std::get_if<PassTile>(&operand))
      return {std::move(result), tile->builder()};
  }
  reject("none of the operands is a tile");
}

template <class... Operands>
PassTile on_tiles(const auto& function, const Operands&... operands) {
  const std::array<Operand, sizeof...(Operands)> all = {operands...};
  return beside(all, function(operand_of(operands)...));
}

bool holds_floats(Expr value) { return is_float(value.type().scalar); }
bool holds_floats(const TileOperand& value) { return is_float(value.tile.type()); }
bool holds_bools(Expr value) { return value.type() == boolean; }
bool holds_bools(const TileOperand& value) { return value.tile.type() == boolean; }

/// The tile language has no operator for these.
Tile each(Binary function, const TileOperand& a, const TileOperand& b) {
  return map(a.tile.shape() == TileShape() ? b.tile.type() : a.tile.type(), function, a, b);
}
Expr each(Binary function, Expr a, Expr b) { return function(a, b); }

class Operators {
 public:
  explicit Operators(nb::module_& module)
      : module_(module),
        scalars_(module, "Expr",
                 "A value in a kernel. A Python number takes the type of what it meets."),
        tiles_(module, "Tile",
               "A matrix that a whole workgroup computes with. Shapes broadcast as in NumPy.") {}

  ScalarClass& scalars() { return scalars_; }
  TileClass& tiles() { return tiles_; }

  using OnTiles = Tile (*)(const TileOperand&, const TileOperand&);
  void binary(const std::string& name, const std::function<Expr(Expr, Expr)>& scalar, OnTiles tile,
              bool is_comparison = false) {
    const std::string own = "__" + name + "__";
    const std::string reflected = "__r" + name + "__";
    scalars_.def(own.c_str(), [scalar](Expr a, Expr b) { return scalar(a, b); }, nb::is_operator());
    tiles_.def(
        own.c_str(), [tile](const PassTile& a, const Operand& b) { return on_tiles(tile, a, b); },
        nb::is_operator());
    if (is_comparison) return;
    scalars_.def(
        reflected.c_str(), [scalar](Expr a, Expr b) { return scalar(b, a); }, nb::is_operator());
    tiles_.def(
        reflected.c_str(), [tile](const PassTile& a, Expr b) { return on_tiles(tile, b, a); },
        nb::is_operator());
  }
  void binary(const std::string& name, auto both) { binary(name, both, both); }
  void comparison(const std::string& name, auto both) { binary(name, both, both, true); }

  using OnTile = std::function<Tile(const TileOperand&)>;
  void unary(const char* name, const std::function<Expr(Expr)>& scalar, const OnTile& tile) {
    scalars_.def(name, [scalar](Expr a) { return scalar(a); });
    tiles_.def(name, [tile](const PassTile& a) { return on_tiles(tile, a); });
  }

  /// A function that tiles lack is applied to each of their values, as an f32.
  void function(const char* name, Unary scalar, OnTile tile = {}) {
    if (!tile)
      tile = [scalar](const TileOperand& a) {
        return map(f32, [scalar](Expr x) { return scalar(cast(f32, x)); }, a);
      };
    module_.def(name, scalar, "x"_a);
    module_.def(name, [tile](const PassTile& a) { return on_tiles(tile, a); }, "x"_a);
  }
  void function(const char* name, Binary scalar, OnTiles tile) {
    module_.def(name, scalar, "a"_a, "b"_a);
    module_.def(
        name, [tile](const Operand& a, const Operand& b) { return on_tiles(tile, a, b); }, "a"_a,
        "b"_a);
  }

 private:
  nb::module_& module_;
  ScalarClass scalars_;
  TileClass tiles_;
};

void bind_operators(Operators& all) {
  all.binary("add", [](const auto& a, const auto& b) { return a + b; });
  all.binary("sub", [](const auto& a, const auto& b) { return a - b; });
  all.binary("mul", [](const auto& a, const auto& b) { return a * b; });
  all.binary("mod", [](const auto& a, const auto& b) { return a % b; });
  all.binary("truediv", [](const auto& a, const auto& b) {
    auto quotient = a / b;
    if (!holds_floats(quotient)) reject("/ divides floats. For integers, write // or convert them");
    return quotient;
  });
  all.binary("floordiv", [](const auto& a, const auto& b) {
    auto quotient = a / b;
    if (holds_floats(quotient)) reject("// divides integers. For floats, write floor(a / b)");
    return quotient;
  });
  all.binary("and", [](const auto& a, const auto& b) {
    return holds_bools(a) ? a && b : each(operator&, a, b);
  });
  all.binary("or", [](const auto& a, const auto& b) {
    return holds_bools(a) ? a || b : each(operator|, a, b);
  });
  all.binary("xor", [](const auto& a, const auto& b) {
    return holds_bools(a) ? a != b : each(operator^, a, b);
  });
  all.binary("lshift", [](const auto& a, const auto& b) { return each(operator<<, a, b); });
  all.binary("rshift", [](const auto& a, const auto& b) { return each(operator>>, a, b); });
  all.comparison("eq", [](const auto& a, const auto& b) { return a == b; });
  all.comparison("ne", [](const auto& a, const auto& b) { return a != b; });
  all.comparison("lt", [](const auto& a, const auto& b) { return a < b; });
  all.comparison("le", [](const auto& a, const auto& b) { return a <= b; });
  all.comparison("gt", [](const auto& a, const auto& b) { return a > b; });
  all.comparison("ge", [](const auto& a, const auto& b) { return a >= b; });
  const auto negate = [](const auto& a) { return -a; };
  const auto magnitude = [](const auto& a) { return abs(a); };
  const Unary invert = [](Expr a) { return holds_bools(a) ? !a : ~a; };
  all.unary("__neg__", negate, negate);
  all.unary("__abs__", magnitude, magnitude);
  const auto raised = [](const auto& base, int exponent) {
    if (exponent < 1 || exponent > 64) reject("** takes a constant from 1 to 64, not {}", exponent);
    auto result = base;
    while (--exponent > 0) result = decltype(result)(result * base);
    return result;
  };
  all.scalars().def(
      "__pow__", [raised](Expr a, int exponent) { return raised(a, exponent); }, nb::is_operator());
  all.tiles().def(
      "__pow__",
      [raised](const PassTile& a, int exponent) {
        return on_tiles([&](const TileOperand& base) { return raised(base, exponent).tile; }, a);
      },
      nb::is_operator());
  all.unary("__invert__", invert,
            [invert](const TileOperand& a) { return map(a.tile.type(), invert, a); });
  const auto refuse = [](nb::handle) -> bool {
    reject(
        "a kernel's value is not known while it is built. Branch by `with b.if_(...)`, choose by "
        "`where`, and join conditions by & and |");
  };
  all.scalars().def("__bool__", refuse);
  all.tiles().def("__bool__", refuse);
}

void bind_functions(Operators& all, nb::module_& module) {
  all.function("exp", exp, [](const TileOperand& a) { return exp(a); });
  all.function("exp2", exp2, [](const TileOperand& a) { return exp2(a); });
  const std::vector<std::pair<const char*, Unary>> of_floats = {
      {"log", log},     {"log2", log2}, {"sqrt", sqrt},   {"rsqrt", rsqrt},
      {"tanh", tanh},   {"erf", erf},   {"sin", sin},     {"cos", cos},
      {"floor", floor}, {"ceil", ceil}, {"trunc", trunc}, {"rint", round}};
  for (const auto& [name, function] : of_floats) all.function(name, function);
  all.function("minimum", min, min);
  all.function("maximum", max, max);
  const auto choose = [](const auto& condition, const auto& a, const auto& b) {
    return select(condition, a, b);
  };
  module.def(
      "where", [choose](Expr condition, Expr a, Expr b) { return choose(condition, a, b); },
      "condition"_a, "a"_a, "b"_a);
  module.def(
      "where",
      [choose](const Operand& condition, const Operand& a, const Operand& b) {
        return on_tiles(choose, condition, a, b);
      },
      "condition"_a, "a"_a, "b"_a);

  module.def(
      "ceil_div",
      [](int64_t a, int64_t b) {
        if (a < 0 || b <= 0) reject("ceil_div takes sizes, not {} and {}", a, b);
        return a / b + (a % b != 0 ? 1 : 0);
      },
      "a"_a, "b"_a);
  module.def("ceil_div", Binary(ceil_div), "a"_a, "b"_a);
  module.def("fma", static_cast<Expr (*)(Expr, Expr, Expr)>(fma), "a"_a, "b"_a, "c"_a);
  module.def("is_nan", is_nan, "x"_a);
  module.def("popcount", popcount, "x"_a);
  module.def("leading_zeros", leading_zeros, "x"_a);
  module.def("shuffle", shuffle, "x"_a, "lane"_a, "width"_a);
  module.def("shuffle_xor", shuffle_xor, "x"_a, "mask"_a, "width"_a);
  module.def("reduce_add", reduce_add, "x"_a, "width"_a);
  module.def("reduce_min", reduce_min, "x"_a, "width"_a);
  module.def("reduce_max", reduce_max, "x"_a, "width"_a);
}

void bind_tile_operations(TileClass& tiles, nb::module_& module) {
  using Pair = std::pair<uint32_t, uint32_t>;
  const auto method = [](auto function) {
    return [function](const PassTile& a) { return on_tiles(function, a); };
  };
  const auto product = [](const TileOperand& a, const TileOperand& b, const TileOperand& addend) {
    return dot(a, b, addend);
  };
  const auto along = [](auto function) {
    return [function](const PassTile& a, uint32_t axis, const Combine& combine) {
      return on_tiles([&](const TileOperand& all) { return function(all, axis, combine); }, a);
    };
  };
  tiles.def_prop_ro("type", [](const PassTile& a) { return a.get().type(); })
      .def_prop_ro(
          "shape",
          [](const PassTile& a) { return Pair(a.get().shape().rows, a.get().shape().cols); })
      .def_prop_ro("T", method(transpose))
      .def("row_sum", method(static_cast<Tile (*)(const TileOperand&)>(row_sum)))
      .def("row_max", method(static_cast<Tile (*)(const TileOperand&)>(row_max)))
      .def("reduce", along(reduce), "axis"_a, "combine"_a)
      .def("scan", along(scan), "axis"_a, "combine"_a)
      .def(
          "astype",
          [](const PassTile& a, Scalar type) {
            return on_tiles([&](const TileOperand& all) { return cast(type, all); }, a);
          },
          "type"_a)
      .def(
          "slice",
          [](const PassTile& a, Pair shape, uint32_t row, uint32_t col) {
            return on_tiles(
                [&](const TileOperand& all) {
                  return slice(all, {shape.first, shape.second}, row, col);
                },
                a);
          },
          "shape"_a, "row"_a, "col"_a)
      .def(
          "set", [](const PassTile& a, const Operand& value) { a.get().set(operand_of(value)); },
          "value"_a, "Changes a variable: a tile that zeros, fill or variable made.")
      .def(
          "__matmul__",
          [product](const PassTile& a, const PassTile& b) {
            return on_tiles(product, a, b, Expr(0));
          },
          nb::is_operator());
  module.def(
      "dot",
      [product](const PassTile& a, const PassTile& b, const Operand& addend) {
        return on_tiles(product, a, b, addend);
      },
      "a"_a, "b"_a, "addend"_a = 0, "addend + a @ b, in f32, or in i32 for integers.");
  module.def("elementwise", [](Scalar type, const std::function<Expr(std::vector<Expr>)>& function,
                               const std::vector<Operand>& operands) {
    std::vector<TileOperand> all;
    std::ranges::transform(operands, std::back_inserter(all), operand_of);
    if (all.empty()) reject("none of the operands is a tile");
    return beside(operands, map_elements(type, all, [function](Scalars values) {
                    return function({values.begin(), values.end()});
                  }));
  });
}

}  // namespace

void bind_expressions(nb::module_& module) {
  Operators all(module);
  all.scalars()
      .def_prop_ro("type", [](Expr x) { return to_string(x.type()); })
      .def(
          "astype", [](Expr x, Scalar type) { return cast(type, x); }, "type"_a)
      .def(
          "view", [](Expr x, Scalar type) { return bitcast(type, x); }, "type"_a,
          "The same bits as another type.");
  bind_operators(all);
  bind_functions(all, module);
  bind_tile_operations(all.tiles(), module);
}

}  // namespace heddle::python
