// A kernel's operands, and the kernel of the tile language that loads and stores them.
#include "tracing.hpp"

namespace heddle::python {
namespace {

using Place = std::variant<Expr, Coords>;
using Sizes = std::pair<uint32_t, uint32_t>;

template <class Tensor>
Coords coords_of(const Tensor& tensor, const Place& place, bool is_whole) {
  const auto* one = std::get_if<Expr>(&place);
  Coords coords = one != nullptr ? Coords{*one} : std::get<Coords>(place);
  const size_t rank = tensor.shape().size();
  if (coords.size() > rank || (is_whole && coords.size() < rank))
    reject("the operand has {} axes, and is given {} indices", rank, coords.size());
  for (Expr& coord : coords) coord = tensor.builder().constant(u32, coord);
  return coords;
}

/// Without its first axes.
template <class Tensor>
Held<Tensor> part_at(const Held<Tensor>& whole, const Coords& outer) {
  const Extents& shape = whole.value.shape();
  const IndexMap place = [outer](const Coords& inner) {
    Coords all = outer;
    all.insert(all.end(), inner.begin(), inner.end());
    return all;
  };
  return {whole.value.view({shape.begin() + std::ssize(outer), shape.end()}, place, true),
          whole.builder};
}

template <class Tensor>
nb::typed<nb::tuple, nb::any, nb::ellipsis> extents_in(const Held<Tensor>& tensor) {
  nb::list sizes;
  for (const Extent& extent : tensor.value.shape())
    sizes.append(extent.constant >= 0 ? nb::cast(extent.constant) : nb::cast(extent.value));
  return nb::tuple(sizes);
}

void bind_operands(nb::module_& module) {
  constexpr const char* kShape = "A size is an int, or an Expr if each call gives it.";
  nb::class_<Held<Source>>(module, "Source",
                           "An input of a kernel. A format is decoded as it is read.")
      .def_prop_ro("type", [](const Held<Source>& self) { return self.value.type(); })
      .def_prop_ro("shape", extents_in<Source>, kShape)
      .def(
          "astype",
          [](const Held<Source>& self, Scalar type) {
            return Held<Source>{self.value.as(type), self.builder};
          },
          "type"_a)
      .def(
          "__getitem__",
          [](const Held<Source>& self, const Place& place) -> nb::any {
            const Coords coords = coords_of(self.value, place, false);
            return nb::borrow<nb::any>(coords.size() == self.value.shape().size()
                                           ? nb::cast(self.value.at(coords))
                                           : nb::cast(part_at(self, coords)));
          },
          "One value, or with fewer indices a Source of the last axes.")
      .def("__iter__", [](nb::handle) { reject("loop over an operand's indices, not over it"); });
  nb::class_<Held<Sink>>(module, "Sink", "An output of a kernel. Values are converted to its type.")
      .def_prop_ro("shape", extents_in<Sink>, kShape)
      .def(
          "__getitem__",
          [](const Held<Sink>& self, const Place& place) {
            const Coords coords = coords_of(self.value, place, false);
            if (coords.size() == self.value.shape().size()) reject("an output cannot be read");
            return part_at(self, coords);
          },
          "A Sink of the last axes.")
      .def("__setitem__", [](const Held<Sink>& self, const Place& place, Expr value) {
        if (value.is_literal()) value = self.builder->constant(value.type().scalar, value);
        self.value.store(coords_of(self.value, place, true), {&value, 1});
      });
}

PassTile made_by(const PassKernel& kernel, Tile tile) {
  return {std::move(tile), kernel.builder()};
}

}  // namespace

void bind_tiles(nb::module_& module) {
  bind_operands(module);
  bind_loop<Expr>(module, "Loop");
  nb::class_<PassKernel>(module, "Tiles", "Loads, stores and makes the tiles of a workgroup.")
      .def(
          "load",
          [](const PassKernel& k, const Held<Source>& matrix, Sizes shape, Expr row, Expr col) {
            return made_by(
                k, k.get()->load(matrix.value, {shape.first, shape.second}, row, col, {}, {}));
          },
          "matrix"_a, "shape"_a, "row"_a, "col"_a, "Past the matrix's ends the tile is zeros.")
      .def(
          "store",
          [](const PassKernel& k, const Held<Sink>& matrix, const PassTile& tile, Expr row,
             Expr col) {
            if (matrix.value.shape().size() != 2)
              reject("a tile is stored to a matrix, not to {} axes", matrix.value.shape().size());
            k.get()->store(matrix.value, {tile.get(), {}}, row, col);
          },
          "matrix"_a, "tile"_a, "row"_a, "col"_a, "Stores what lies inside the matrix.")
      .def(
          "row_indices",
          [](const PassKernel& k, uint32_t count) {
            return made_by(k, k.get()->row_indices(count));
          },
          "count"_a)
      .def(
          "col_indices",
          [](const PassKernel& k, uint32_t count) {
            return made_by(k, k.get()->col_indices(count));
          },
          "count"_a)
      .def(
          "fill",
          [](const PassKernel& k, Sizes shape, Expr value, Scalar type) {
            return made_by(k, k.get()->fill(type, {shape.first, shape.second}, value, {}));
          },
          "shape"_a, "value"_a, "type"_a = "f32")
      .def(
          "zeros",
          [](const PassKernel& k, Sizes shape, Scalar type) {
            return made_by(k, k.get()->zeros(type, {shape.first, shape.second}, {}));
          },
          "shape"_a, "type"_a = "f32")
      .def(
          "variable",
          [](const PassKernel& k, const PassTile& initial) {
            return made_by(k, k.get()->variable({initial.get(), {}}));
          },
          "initial"_a)
      .def(
          "pipeline",
          [](const PassKernel& k, Expr start, Expr end, uint32_t step) {
            const auto run = [=](const Block::Body& body) {
              k.get()->pipeline(start, end, step, body);
            };
            return ForBlock<Expr>{std::make_shared<Block>(k.builder(), run, true)};
          },
          "start"_a, "end"_a, "step"_a,
          "A loop whose products' operands are loaded ahead. Its body is traced several times.");
}

}  // namespace heddle::python
