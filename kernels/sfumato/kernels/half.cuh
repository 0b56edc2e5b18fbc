// fp16 as storage only. The toolkit's cuda_fp16.h would have to be installed beside NVRTC.
#pragma once
#include "common.cuh"

#ifdef __CUDA_ARCH__
struct Half {
  unsigned short bits;

  Half() = default;
  INLINE explicit Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  INLINE explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};
#else
using Half = _Float16;
#endif
