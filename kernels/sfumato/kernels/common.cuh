#pragma once

// Every kernel takes one struct by value, which the Python beside it packs field for field.
// __grid_constant__ lets a kernel index the struct's arrays without a copy in local memory.
#ifndef KERNEL
#define KERNEL(name, Arguments) \
  extern "C" __global__ void __launch_bounds__(256) name(const __grid_constant__ Arguments a)
#endif

#define INLINE __device__ __forceinline__

// Sixteen bytes, which a thread moves in one access.
template <typename T>
struct alignas(16) Pack {
  static constexpr int size = 16 / sizeof(T);
  T values[size];
};

INLINE bool aligned(const void* first, const void* second) {
  return ((reinterpret_cast<size_t>(first) | reinterpret_cast<size_t>(second)) & 15) == 0;
}

// NaN or infinity. It works on the bits, where no compiler can reason NaN away.
INLINE bool unsound(unsigned word) { return (word & 0x7f800000u) == 0x7f800000u; }

INLINE int thread_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE int thread_y() { return blockIdx.y * blockDim.y + threadIdx.y; }
