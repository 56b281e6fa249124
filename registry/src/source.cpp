#include "heddle/registry/source.hpp"

#include <algorithm>

#include "heddle/ir/detail/draft.hpp"
#include "runs.hpp"

namespace heddle {

using detail::advanced;

namespace {

/// Keeps a float from being rounded before its reader asks for that.
Scalar widened(Scalar type) { return is_float(type) ? f32 : type; }

/// Whether it is no view, and each of its rows lies one u32 stride after the one before.
bool has_even_rows(const Source::Storage& storage) {
  const std::vector<Expr>& strides = storage.planes[0].strides;
  const Program& program = detail::Draft::of(strides[0].builder()).program;
  for (size_t axis = 0; axis + 2 < strides.size(); ++axis) {
    const std::array factors = {strides[axis + 1].id(), storage.shape[axis + 1].value.id()};
    if (detail::node_of(strides[axis]).op != detail::Opcode::mul ||
        !std::ranges::equal(program.operands_of(strides[axis].id()), factors))
      return false;
  }
  return storage.place.target<std::identity>() != nullptr;
}

}  // namespace

Source::Source(Builder& builder, Scalar type, Extents shape, uint32_t longest_run, Loader loader)
    : builder_(&builder),
      type_(type),
      shape_(std::move(shape)),
      longest_run_(longest_run),
      loader_(std::move(loader)) {
  if (!std::has_single_bit(longest_run))
    detail::reject("a source's longest run must be a power of two, not {}", longest_run);
}

Source Source::computed(Builder& builder, Scalar type, Extents shape,
                        std::function<Expr(const Coords&)> value) {
  return {builder, type, std::move(shape), 1,
          [value = std::move(value)](const Coords& coords, uint32_t) {
            return Codes{{value(coords)}};
          }};
}

Source Source::stored(const Element& element, Extents shape, std::vector<PlaneMemory> planes) {
  Builder& builder = planes.at(0).memory.builder();
  std::shared_ptr<const Storage> storage;
  if (detail::declaration_of(planes[0].memory).access == Access::read)
    storage = std::make_shared<Storage>(Storage{element, shape, planes, std::identity()});
  if (const Format* format = element.format()) {
    Source source(builder, f32, shape, format->longest_run(),
                  [element, planes](const Coords& coords, uint32_t count) {
                    return element.format()->load(planes, coords, count);
                  });
    source.storage_ = storage;
    if (const Scheme* scheme = format->scheme();
        scheme != nullptr && scheme->bits == 8 && scheme->axis == 0)
      source.code_bytes_ =
          std::make_shared<Source>(bytes_of(std::move(shape), std::move(planes[0])));
    return source;
  }
  const Plain plain{planes[0].memory, [plane = planes[0]](const Coords& coords) {
                      return plane.index(coords, coords.empty() ? 0 : coords.back());
                    }};
  Source source(builder, element.scalar(), std::move(shape), 16 / size_of(element.scalar()),
                [plain](const Coords& coords, uint32_t count) {
                  return Codes{unpack(plain.memory.load(plain.index(coords), count))};
                });
  if (storage) source.plain_ = plain;
  source.storage_ = storage;
  return source;
}

Source Source::bytes_of(Extents shape, PlaneMemory plane) {
  Builder& builder = plane.memory.builder();
  if (plane.memory.type() == u8) return stored(u8, std::move(shape), {std::move(plane)});
  const uint32_t size = size_of(plane.memory.type());
  const Plain plain{plane.memory, [whole = std::move(plane), size](const Coords& coords) {
                      return whole.index(coords, coords.back() / size);
                    }};
  Source source(builder, u8, std::move(shape), 16,
                [plain, size](const Coords& coords, uint32_t count) {
                  const Expr offset = plain.index(coords) * size + coords.back() % size;
                  return Codes{unpack(plain.memory.load_bytes(Type::vector(u8, count), offset, 1))};
                });
  if (detail::declaration_of(plain.memory).access == Access::read) source.plain_ = plain;
  return source;
}

void Source::copy_async(const Coords& coords, uint32_t count, Memory to, Expr index,
                        Expr keep) const {
  if (!plain_) detail::reject("only a plain source can be copied asynchronously");
  to.copy_async(index, plain_->memory,
                plain_->index(detail::checked_run(*builder_, shape_, coords, count)), count, keep);
}

std::vector<Codes> Source::load_codes(const Coords& coords, uint32_t count) const {
  const Coords start = detail::checked_run(*builder_, shape_, coords, count);
  const uint32_t length = std::min(count, longest_run_);
  std::vector<Codes> pieces;
  for (uint32_t done = 0; done < count; done += length) {
    pieces.push_back(loader_(advanced(start, done), length));
    if (pieces.back().codes.size() != length)
      detail::reject("a source gave {} values for a run of {}", pieces.back().codes.size(), length);
  }
  return pieces;
}

std::vector<Expr> Source::load(const Coords& coords, uint32_t count) const {
  std::vector<Expr> values;
  for (const Codes& piece : load_codes(coords, count)) {
    const Scalar type = piece.scale.empty() && piece.offset.empty() ? type_ : widened(type_);
    for (const Expr& code : piece.codes) {
      Expr value = code.is_literal() ? builder_->constant(type, code) : cast(type, code);
      if (!piece.scale.empty()) value = value * piece.scale;
      values.push_back(cast(type_, piece.offset.empty() ? value : value + piece.offset));
    }
  }
  return values;
}

std::vector<Expr> Source::load_if(Expr is_inside, const Coords& coords, uint32_t count) const {
  const Var run = builder_->var(pack(std::vector(count, builder_->constant(type_, 0))));
  builder_->if_(is_inside, [&] { run.set(pack(load(coords, count))); });
  return unpack(run.get());
}

std::vector<Expr> Source::load_padded(const Coords& coords, uint32_t count) const {
  const Coords start = detail::checked_run(*builder_, shape_, coords, count);
  // A piece of this length lies wholly inside or wholly outside.
  const uint32_t length = extent(-1).common_run(count);
  std::vector<Expr> values;
  for (uint32_t done = 0; done < count; done += length) {
    Coords at = advanced(start, done);
    const Expr inside = at.back() < extent(-1).value;
    // Reading the run's own start again keeps clear of what others may be writing in place.
    at.back() = select(inside, at.back(), select(start.back() < extent(-1).value, start.back(), 0));
    for (const Expr& value : load(at, length)) values.push_back(select(inside, value, 0));
  }
  return values;
}

Source Source::as(Scalar type) const {
  if (type == type_) return *this;
  if (is_float(type) && is_float(type_)) return {*builder_, type, shape_, longest_run_, loader_};
  return (is_float(type_) ? as(f32) : *this).map(type, [type](Expr value, const Coords&) {
    return detail::convert_by_value(type, value);
  });
}

Source Source::map(Scalar type, std::function<Expr(Expr, const Coords&)> function) const {
  return {*builder_, type, shape_, longest_run_,
          [inner = *this, function = std::move(function)](const Coords& coords, uint32_t count) {
            std::vector<Expr> values = inner.load(coords, count);
            for (size_t i = 0; i < values.size(); ++i)
              values[i] = function(values[i], advanced(coords, i));
            return Codes{values};
          }};
}

Source Source::view(Extents shape, IndexMap map, bool keeps_runs) const {
  Source viewed(*builder_, type_, std::move(shape), keeps_runs ? longest_run_ : 1,
                [inner = *this, map](const Coords& coords, uint32_t count) {
                  return inner.load_codes(map(coords), count)[0];
                });
  if (code_bytes_)
    viewed.code_bytes_ =
        std::make_shared<Source>(code_bytes_->view(viewed.shape_, map, keeps_runs));
  if (storage_ && keeps_runs) {
    Storage storage = *storage_;
    storage.place = [inner = *this, map](const Coords& coords) {
      return inner.storage_->place(
          detail::checked_run(inner.builder(), inner.shape_, map(coords), 1));
    };
    viewed.storage_ = std::make_shared<Storage>(std::move(storage));
  }
  if (plain_ && keeps_runs) {
    viewed.plain_ = {plain_->memory, [inner = *this, map = std::move(map)](const Coords& coords) {
                       return inner.plain_->index(
                           detail::checked_run(inner.builder(), inner.shape_, map(coords), 1));
                     }};
  }
  return viewed;
}

Source Source::broadcast(const Extents& shape) const {
  if (shape.size() < shape_.size())
    detail::reject("a tensor of {} axes does not broadcast to {}", shape_.size(), shape.size());
  const size_t added = shape.size() - shape_.size();
  const auto is_kept = [own = shape_, shape, added](size_t axis) {
    return own[axis].multiple_of != 1 || own[axis].value.id() == shape[added + axis].value.id();
  };
  const IndexMap map = [own = shape_, added, is_kept](const Coords& at) {
    Coords coords;
    // A named dimension may turn out to be 1.
    for (size_t axis = 0; axis < own.size(); ++axis)
      coords.push_back(is_kept(axis)             ? at[added + axis]
                       : own[axis].constant == 1 ? 0
                                                 : min(at[added + axis], own[axis].value - 1));
    return coords;
  };
  if (!shape_.empty() && (extent(-1).constant != 1 || is_kept(shape_.size() - 1)))
    return view(shape, map, is_kept(shape_.size() - 1));
  constexpr uint32_t kRepeats = 32;
  return {*builder_, type_, shape, kRepeats,
          [inner = *this, map](const Coords& coords, uint32_t count) {
            return Codes{std::vector(count, inner.as(widened(inner.type())).at(map(coords)))};
          }};
}

Source Source::rows() const {
  auto [shape, map] = detail::as_rows(*builder_, shape_);
  Source matrix = view(std::move(shape), std::move(map), !shape_.empty());
  if (shape_.size() <= 2 || !plain_ || !storage_ || !has_even_rows(*storage_)) return matrix;
  // It is a matrix in memory too, which a copy engine can take tiles of.
  PlaneMemory plane = storage_->planes[0];
  plane.strides.erase(plane.strides.begin(), plane.strides.end() - 2);
  plane.shape = {matrix.extent(0).value, matrix.extent(1).value};
  return stored(storage_->element, matrix.shape_, {plane});
}

}  // namespace heddle
