// Enough of CUDA to run the kernels' own source on the host, one thread after another.
// Threads that meet at a barrier or a shuffle run as coroutines.
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define __device__
#define __forceinline__ inline
#define __shared__ static

using std::max;
using std::min;

struct Index {
  unsigned x, y, z;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline int atomicAdd(int* counter, int amount) { return (*counter += amount) - amount; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

namespace emulation {

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Thread {
  ucontext_t context;
  State state;
  float offered, received;
  int partner;
  char stack[1 << 14];
};

inline std::vector<Thread> threads(256);
inline ucontext_t scheduler;
inline unsigned running;
inline std::function<void()> body;

inline void select(unsigned thread) {
  running = thread;
  threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
}

inline void wait(State state) {
  threads[running].state = state;
  swapcontext(&threads[running].context, &scheduler);
}

// False if a barrier or a shuffle is reached by only some of the threads that it needs.
inline bool run_together(unsigned count) {
  for (unsigned index = 0; index < count; ++index) {
    Thread& thread = threads[index];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    makecontext(&thread.context, +[] { body(), wait(DONE); }, 0);
    thread.state = READY;
  }
  const auto all = [](unsigned first, unsigned size, State state) {
    return std::all_of(&threads[first], &threads[first] + size,
                       [=](const Thread& thread) { return thread.state == state; });
  };
  while (true) {
    // Each warp runs on to the barrier alone, which exposes a barrier that is missing.
    for (unsigned warp = 0; warp < count; warp += 32) {
      while (true) {
        for (unsigned index = warp; index < warp + 32; ++index) {
          select(index);
          swapcontext(&scheduler, &threads[index].context);
        }
        if (!all(warp, 32, AT_SHUFFLE)) break;
        for (unsigned index = warp; index < warp + 32; ++index) {
          threads[index].received = threads[threads[index].partner].offered;
        }
      }
    }
    if (!all(0, count, AT_BARRIER)) return all(0, count, DONE);
  }
}

template <typename Arguments>
int launch(void (*kernel)(const Arguments&), const unsigned* shape, const char* bytes, size_t size,
           bool together) {
  if (size != sizeof(Arguments)) return 1;
  Arguments arguments;
  std::memcpy(static_cast<void*>(&arguments), bytes, size);
  gridDim = {shape[0], shape[1], shape[2]};
  blockDim = {shape[3], shape[4], shape[5]};
  const unsigned count = blockDim.x * blockDim.y;
  body = [&] { kernel(arguments); };
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        if (together && !run_together(count)) return 2;
        for (unsigned index = 0; !together && index < count; ++index) {
          select(index);
          kernel(arguments);
        }
      }
    }
  }
  return 0;
}

}  // namespace emulation

inline void __syncthreads() { emulation::wait(emulation::AT_BARRIER); }

inline float __shfl_xor_sync(unsigned, float value, int lanes) {
  emulation::Thread& thread = emulation::threads[emulation::running];
  thread.offered = value;
  thread.partner = emulation::running ^ lanes;
  emulation::wait(emulation::AT_SHUFFLE);
  return thread.received;
}

#define KERNEL(name, Arguments)                                                               \
  static void name##_body(const Arguments& a);                                                \
  extern "C" const size_t name##_size = sizeof(Arguments);                                    \
  extern "C" int name(const unsigned* shape, const char* bytes, size_t size, bool together) { \
    return emulation::launch(name##_body, shape, bytes, size, together);                      \
  }                                                                                           \
  static void name##_body(const Arguments& a)
