#include "cases.hpp"

#include <algorithm>

namespace heddle::ops {
namespace {

Case copy_of(const std::vector<Case>& cases, const std::string& name) {
  const auto first = std::ranges::find(cases, name, &Case::name);
  if (first == cases.end()) throw Error(ErrorKind::internal, "there is no case '" + name + "'");
  return *first;
}

/// Random data, times `factor` in the rows and columns that `where` picks.
CaseData enlarged(double factor, bool (*where)(size_t row, size_t col)) {
  return [=](const TensorType& type, uint64_t seed) {
    std::vector<double> values = HostTensor::random({f32, type.shape}, seed).values();
    for (size_t i = 0; i < values.size(); ++i) {
      if (where(i / type.dim(-1).size, i % type.dim(-1).size)) values[i] *= factor;
    }
    return HostTensor::from_values(type, values);
  };
}

Case::Input* random_input(Case& test, std::string_view name, std::string_view type) {
  const auto found = std::ranges::find(test.inputs, name, &Case::Input::name);
  const bool fits = found != test.inputs.end() && !found->data && found->type.starts_with(type);
  return fits ? &*found : nullptr;
}

}  // namespace

void repeat_on_random_floats(std::vector<Case>& cases) {
  for (Case again : std::vector(cases)) {
    if (again.golden.empty()) continue;
    again.name += ", on random floats";
    again.golden.clear();
    bool changed = false;
    for (Case::Input& input : again.inputs) {
      if (!input.data || !is_float(parse_type(input.type).element.scalar())) continue;
      input.data = data::uniform(-4, 4);
      changed = true;
    }
    if (changed) cases.push_back(again);
  }
}

void repeat_with_outliers(std::vector<Case>& cases, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    Case& again = cases.emplace_back(copy_of(cases, name));
    again.name += ", with outliers";
    for (Case::Input& input : again.inputs) {
      if (!input.data) input.data = enlarged(50, [](size_t, size_t col) { return col % 61 == 5; });
    }
  }
}

void repeat_at(std::vector<Case>& cases, const std::string& name, const Named<int64_t>& sizes) {
  Case& again = cases.emplace_back(copy_of(cases, name));
  again.name += ", again at";
  for (const auto& [dim, size] : sizes) again.name += fmt::format(" {}={}", dim, size);
  again.sizes = sizes;
}

void repeat_past_range(std::vector<Case>& cases) {
  const auto each_third_row = [](size_t row, size_t) { return row % 3 == 0; };
  const CaseData small = data::uniform(-0x1p-8, 0x1p-8);
  for (Case again : std::vector(cases)) {
    Case::Input* x = random_input(again, "x", "");
    Case::Input* w = random_input(again, "w", "q4_0");
    if (Case::Input* v = random_input(again, "v", "f32")) {
      v->data = data::uniform(1e38, 3e38);
    } else if (x != nullptr && w != nullptr) {
      x->data = x->type.starts_with("f16") ? small : enlarged(1e38, each_third_row);
      w->data = x->type.starts_with("f16") ? enlarged(1e5, each_third_row) : small;
    } else {
      continue;
    }
    again.name += ", past the main loop's range";
    cases.push_back(again);
  }
}

}  // namespace heddle::ops
