/* The tables that `heddle export` writes, and how to read them. C99 or C++, with no library. */
#ifndef HEDDLE_EXPORT_H
#define HEDDLE_EXPORT_H

#include <stddef.h>
#include <stdint.h>

#define HEDDLE_EXPORT_FORMAT 1
/* No kernel has more buffers, or more parameters. */
#define HEDDLE_MOST_ARGUMENTS 256

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */

/* `prepare` works on the constants, and is run once before the first `run`. */
typedef enum { heddle_prepare, heddle_run } heddle_stage;

typedef enum {
  heddle_input,
  heddle_output,
  heddle_state,
  heddle_constant,
  heddle_prepared, /* Written by `prepare`, and kept for `run`. */
  heddle_scratch
} heddle_role;

/* An index among the values that `heddle_set_sizes` computes. */
typedef uint32_t heddle_value;

typedef struct {
  const char* name;
  uint32_t least, most, multiple_of;
  const char* otherwise;
} heddle_size;

/* One plane of an operand, or memory that the caller only allocates. */
typedef struct {
  const char* name;
  const char* type; /* Of the whole operand. */
  heddle_role role;
  heddle_value bytes;
  uint32_t alignment;
  uint8_t used_in[2]; /* By stage. */
} heddle_buffer;

typedef struct {
  const char* name;
  const char* entry;
  const void* code; /* SPIR-V, or a cubin. */
  size_t code_bytes;
  const void* ptx;
  uint32_t invocations, dynamic_shared_bytes;
  uint32_t subgroup_size; /* If not 0, it needs full subgroups of this size. */
  uint32_t binding_count, param_count;
  int32_t first_group[3]; /* The parameter that offsets each axis of the grid, or -1. */
} heddle_kernel;

/* clang-format off */
typedef enum {
  heddle_op_number, heddle_op_size, heddle_op_add, heddle_op_sub, heddle_op_mul, heddle_op_div,
  heddle_op_rem, heddle_op_min, heddle_op_max, heddle_op_and, heddle_op_or, heddle_op_xor,
  heddle_op_shl, heddle_op_shr, heddle_op_eq, heddle_op_le, heddle_op_select
} heddle_op;
/* clang-format on */

typedef struct {
  heddle_op op;
  uint64_t operands[3]; /* A number, the index of a size, or earlier values. */
} heddle_formula;

typedef struct {
  heddle_value holds;
  const char* otherwise;
} heddle_requirement;

typedef struct {
  uint32_t buffer;
  heddle_value offset, bytes;
} heddle_binding;

typedef struct {
  heddle_stage stage;
  uint32_t step, follows_barrier, kernel;
  heddle_value when, grid[3];
  uint32_t first_binding, first_param;
} heddle_launch;

typedef struct {
  const char* name;
  const char* target;
  /* What a Vulkan device must have enabled. Each list ends with a null. */
  const char* const* features;
  const char* const* extensions;
  uint32_t by_address; /* Buffers reach kernels as addresses, not through descriptors. */
  uint32_t max_grid[3];
  uint32_t size_count, buffer_count, kernel_count, value_count, requirement_count, launch_count,
      binding_count;
  const heddle_size* sizes;
  const heddle_buffer* buffers;
  const heddle_kernel* kernels;
  const heddle_formula* formulas;
  const heddle_requirement* requirements;
  const heddle_launch* launches;
  const heddle_binding* bindings;
  const heddle_value* params;
} heddle_export;

static inline uint64_t heddle_compute(const heddle_formula* formula, const uint32_t* sizes,
                                      const uint64_t* values) {
  if (formula->op == heddle_op_number) return formula->operands[0];
  if (formula->op == heddle_op_size) return sizes[formula->operands[0]];
  const uint64_t a = values[formula->operands[0]], b = values[formula->operands[1]];
  switch (formula->op) {
    case heddle_op_add: return a + b;
    case heddle_op_sub: return a - b;
    case heddle_op_mul: return a * b;
    case heddle_op_div: return a / b;
    case heddle_op_rem: return a % b;
    case heddle_op_min: return a < b ? a : b;
    case heddle_op_max: return a < b ? b : a;
    case heddle_op_and: return a & b;
    case heddle_op_or: return a | b;
    case heddle_op_xor: return a ^ b;
    case heddle_op_shl: return a << b;
    case heddle_op_shr: return a >> b;
    case heddle_op_eq: return a == b;
    case heddle_op_le: return a <= b;
    default: return a != 0 ? b : values[formula->operands[2]];
  }
}

/* Fills `values`, which has `value_count` places, for one call's named dimensions. Gives null, or
 * why these sizes are refused, and then `values` must not be used. */
static inline const char* heddle_set_sizes(const heddle_export* exported, const uint32_t* sizes,
                                           uint64_t* values) {
  for (uint32_t i = 0; i < exported->size_count; ++i) {
    const heddle_size* size = &exported->sizes[i];
    if (sizes[i] < size->least || sizes[i] > size->most || sizes[i] % size->multiple_of != 0)
      return size->otherwise;
  }
  for (uint32_t i = 0; i < exported->value_count; ++i)
    values[i] = heddle_compute(&exported->formulas[i], sizes, values);
  for (uint32_t i = 0; i < exported->requirement_count; ++i) {
    if (values[exported->requirements[i].holds] == 0) return exported->requirements[i].otherwise;
  }
  return NULL;
}

/* What to allocate: kernels work in whole words, and need one even of an empty operand. */
static inline uint64_t heddle_buffer_bytes(const heddle_export* exported, const uint64_t* values,
                                           uint32_t buffer) {
  const uint64_t bytes = values[exported->buffers[buffer].bytes];
  return bytes == 0 ? 4 : (bytes + 3) / 4 * 4;
}

/* One dispatch, and the place in a stage that it has reached. */
typedef struct {
  uint32_t kernel;
  uint32_t follows_barrier; /* It must see all that earlier dispatches wrote. */
  uint32_t is_first_piece;  /* If not, its kernel and bindings are those of the one before. */
  uint32_t groups[3];
  const heddle_binding* bindings;
  uint32_t params[HEDDLE_MOST_ARGUMENTS];

  const heddle_launch* launch;
  uint64_t first[3];
} heddle_dispatch;

static inline int heddle_next_piece(const heddle_export* exported, const uint64_t* values,
                                    heddle_dispatch* dispatch) {
  for (int axis = 0; axis < 3; ++axis) {
    dispatch->first[axis] += exported->max_grid[axis];
    if (dispatch->first[axis] < values[dispatch->launch->grid[axis]]) return 1;
    dispatch->first[axis] = 0;
  }
  return 0;
}

static inline int heddle_next_launch(const heddle_export* exported, const uint64_t* values,
                                     heddle_stage stage, heddle_dispatch* dispatch) {
  const heddle_launch* last = dispatch->launch;
  const heddle_launch* end = exported->launches + exported->launch_count;
  for (const heddle_launch* launch = last ? last + 1 : exported->launches; launch != end;
       ++launch) {
    if (launch->stage != stage) continue;
    /* The barrier of a step that has nothing to do passes to the next. */
    dispatch->follows_barrier |= last && launch->follows_barrier;
    if (values[launch->when] == 0 || values[launch->grid[0]] == 0 || values[launch->grid[1]] == 0 ||
        values[launch->grid[2]] == 0)
      continue;
    dispatch->follows_barrier |= last && last->step == launch->step;
    dispatch->launch = launch;
    return 1;
  }
  return 0;
}

/* Steps through a stage. Start with `dispatch->launch` null, and stop when this gives 0. A grid
 * that is past the target's limits comes in pieces. */
static inline int heddle_next(const heddle_export* exported, const uint64_t* values,
                              heddle_stage stage, heddle_dispatch* dispatch) {
  dispatch->follows_barrier = 0;
  dispatch->is_first_piece = !dispatch->launch || !heddle_next_piece(exported, values, dispatch);
  if (dispatch->is_first_piece && !heddle_next_launch(exported, values, stage, dispatch)) return 0;
  const heddle_launch* launch = dispatch->launch;
  const heddle_kernel* kernel = &exported->kernels[launch->kernel];
  dispatch->kernel = launch->kernel;
  dispatch->bindings = exported->bindings + launch->first_binding;
  for (uint32_t i = 0; i < kernel->param_count; ++i)
    dispatch->params[i] = (uint32_t)values[exported->params[launch->first_param + i]];
  for (int axis = 0; axis < 3; ++axis) {
    if (dispatch->is_first_piece) dispatch->first[axis] = 0;
    const uint64_t left = values[launch->grid[axis]] - dispatch->first[axis];
    dispatch->groups[axis] =
        left < exported->max_grid[axis] ? (uint32_t)left : exported->max_grid[axis];
    if (kernel->first_group[axis] >= 0)
      dispatch->params[kernel->first_group[axis]] = (uint32_t)dispatch->first[axis];
  }
  return 1;
}

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */
#endif
