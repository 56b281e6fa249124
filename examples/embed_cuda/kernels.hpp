// The program's own two kernels, in PTX so that building it needs no nvcc. A thread takes one
// value.
#pragma once

/// `ramp(x)` adds i / 256 to x[i]. `square(y)` squares y[i].
inline constexpr const char* kKernels = R"(
.version 7.0
.target sm_75
.address_size 64

.visible .entry ramp(.param .u64 x) {
  .reg .u32 %i;
  .reg .u64 %at;
  .reg .f32 %value, %step;
  mov.u32 %i, %tid.x;
  ld.param.u64 %at, [x];
  cvta.to.global.u64 %at, %at;
  mad.wide.u32 %at, %i, 4, %at;
  cvt.rn.f32.u32 %step, %i;
  ld.global.f32 %value, [%at];
  fma.rn.f32 %value, %step, 0f3B800000, %value;
  st.global.f32 [%at], %value;
  ret;
}

.visible .entry square(.param .u64 y) {
  .reg .u32 %i;
  .reg .u64 %at;
  .reg .f32 %value;
  mov.u32 %i, %tid.x;
  ld.param.u64 %at, [y];
  cvta.to.global.u64 %at, %at;
  mad.wide.u32 %at, %i, 4, %at;
  ld.global.f32 %value, [%at];
  mul.rn.f32 %value, %value, %value;
  st.global.f32 [%at], %value;
  ret;
}
)";
