// A stand-in for libcuda over host memory, which holds its callers to the real driver's rules.
//
// - A call that needs a current context fails without one.
// - Work on a stream runs only when something waits for it, and fresh memory holds NaN.
// - A copy must lie inside one live allocation. A kernel that touches freed memory, or runs off
//   the end of an allocation, faults.
// - An asynchronous copy needs pinned memory, which must not change until the copy has run.
// - After a fault, all further work fails.
//
// Modules must be real machine code that holds the kernel; what runs is its source, built by g++.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// What tests read and set.
struct Panel {
  long long synchronisations, launches, modules, allocations, held, memory = 1LL << 36;
  int fault, devices = 1;
  char name[32] = "Stand-in H1";
} standin;

namespace {

constexpr size_t PAGE = 4096, FENCE = 1 << 20;

struct Kernel {
  int (*run)(const unsigned* shape, const char* bytes, size_t size, bool together);
  size_t size;
};
using Ranges = std::map<size_t, size_t>;

// Never destroyed, since libraries still call the driver while the process exits.
struct State {
  std::mutex lock;
  Ranges device, pinned;
  std::set<CUstream> streams;
  std::deque<std::function<void()>> queue;
  int retained = 0;
}& state = *new State;

// Beyond 32 bits, so that a caller who passes a handle as an int is found out.
const auto PRIMARY = reinterpret_cast<CUcontext>(1ULL << 40);
thread_local int depth;
thread_local sigjmp_buf escape;

size_t rounded(size_t size, size_t step) { return (size + step - 1) / step * step; }

bool inside(const Ranges& ranges, size_t start, size_t size) {
  auto found = ranges.upper_bound(start);
  return found != ranges.begin() && (--found, start + size <= found->first + found->second);
}

void fail(CUresult fault, const char* cause) {
  fprintf(stderr, "stand-in driver: %s\n", cause);
  standin.fault = fault;
}

// Other threads' calls go on meanwhile.
CUresult drain() {
  while (!state.queue.empty()) {
    const auto work = std::move(state.queue.front());
    state.queue.pop_front();
    state.lock.unlock();
    if (!standin.fault) work();
    state.lock.lock();
  }
  return CUresult(standin.fault);
}

CUresult enqueue(CUstream stream, std::function<void()> work) {
  if (!state.streams.count(stream)) return CUDA_ERROR_INVALID_HANDLE;
  state.queue.push_back(std::move(work));
  return CUDA_SUCCESS;
}

// Ends at an unreadable fence, as nearly as its alignment allows.
size_t map(Ranges& ranges, size_t size) {
  const size_t pages = rounded(size, PAGE);
  void* start = mmap(nullptr, pages + FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start, pages, PROT_READ | PROT_WRITE);
  const size_t address = size_t(start) + pages - rounded(size, 256);
  ranges[address] = size;
  return address;
}

// Waits, as the real one does. The addresses are never given out again.
CUresult unmap(Ranges& ranges, size_t address) {
  if (!ranges.count(address)) return CUDA_ERROR_INVALID_VALUE;
  ++standin.synchronisations;
  drain();
  mmap(reinterpret_cast<void*>(address / PAGE * PAGE), rounded(ranges[address], PAGE), PROT_NONE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  ranges.erase(address);
  return CUDA_SUCCESS;
}

void run(const Kernel& kernel, const unsigned* shape, const std::string& arguments) {
  struct sigaction ours = {}, theirs;
  ours.sa_handler = [](int) { siglongjmp(escape, 1); };
  sigaction(SIGSEGV, &ours, &theirs);
  if (sigsetjmp(escape, 1)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel touched memory that is not allocated");
  } else {
    kernel.run(shape, arguments.data(), kernel.size, false);  // Only torch's kernels have barriers.
  }
  sigaction(SIGSEGV, &theirs, nullptr);
}

size_t digest(const void* bytes, size_t size) {
  return std::hash<std::string_view>()({static_cast<const char*>(bytes), size});
}

}  // namespace

#define IN_CONTEXT                                \
  const std::lock_guard guard(state.lock);        \
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;  \
  if (standin.fault) return CUresult(standin.fault)
#define REQUIRE(condition) \
  if (!(condition)) return CUDA_ERROR_INVALID_VALUE

extern "C" int standin_depth() { return depth; }
extern "C" int standin_allocated(size_t start, size_t size) {
  return inside(state.device, start, size);
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAME(code) {CUDA_ERROR_##code, "CUDA_ERROR_" #code}
  static const std::map<int, const char*> names = {
      NAME(INVALID_VALUE), NAME(INVALID_CONTEXT), NAME(INVALID_HANDLE), NAME(INVALID_IMAGE),
      NAME(OUT_OF_MEMORY), NAME(ILLEGAL_ADDRESS), NAME(ILLEGAL_STATE),
      NAME(NO_DEVICE),     NAME(NOT_FOUND),       NAME(NOT_SUPPORTED)};
  return *name = names.count(error) ? names.at(error) : "CUDA_ERROR_UNKNOWN", CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuInit(unsigned) { return standin.devices ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  REQUIRE(ordinal == 0);
  return *device = 0, CUDA_SUCCESS;
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  return snprintf(name, size, "%s", standin.name), CUDA_SUCCESS;
}
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) {
  return *major = 9, *minor = 0, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return ++state.retained, *context = PRIMARY, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return --state.retained, CUDA_SUCCESS; }
CUresult cuCtxDetach(CUcontext) { return --depth, --state.retained, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) {
  return *context = depth ? PRIMARY : nullptr, CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != PRIMARY || !state.retained) return CUDA_ERROR_INVALID_CONTEXT;
  return ++depth, CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
  return --depth, *context = PRIMARY, CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  IN_CONTEXT;
  static size_t made;
  state.streams.insert(*stream = reinterpret_cast<CUstream>(++made << 41));
  return CUDA_SUCCESS;
}
CUresult cuStreamDestroy(CUstream stream) {
  IN_CONTEXT;
  return state.streams.erase(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}
CUresult cuStreamSynchronize(CUstream stream) {
  IN_CONTEXT;
  ++standin.synchronisations;
  return state.streams.count(stream) ? drain() : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return *total = standin.memory, *free = standin.memory - standin.held, CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  IN_CONTEXT;
  REQUIRE(size);
  if (standin.held + size > size_t(standin.memory)) return CUDA_ERROR_OUT_OF_MEMORY;
  ++standin.allocations, standin.held += size;
  memset(reinterpret_cast<void*>(*address = map(state.device, size)), 0xFF, size);
  return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) {
  IN_CONTEXT;
  if (state.device.count(address)) standin.held -= state.device[address];
  return unmap(state.device, address);
}
CUresult cuMemHostAlloc(void** bytes, size_t size, unsigned) {
  IN_CONTEXT;
  return *bytes = reinterpret_cast<void*>(map(state.pinned, size)), CUDA_SUCCESS;
}
CUresult cuMemFreeHost(void* bytes) {
  IN_CONTEXT;
  return unmap(state.pinned, size_t(bytes));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  IN_CONTEXT;
  REQUIRE(inside(state.device, to, size) && inside(state.pinned, size_t(from), size));
  return enqueue(stream, [=, before = digest(from, size)] {
    if (digest(from, size) != before) fail(CUDA_ERROR_ILLEGAL_STATE, "pinned memory was reused");
    memcpy(reinterpret_cast<void*>(to), from, size);
  });
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  IN_CONTEXT;
  REQUIRE(inside(state.device, from, size) && inside(state.pinned, size_t(to), size));
  memset(to, 0xFF, size);
  return enqueue(stream, [=, before = digest(to, size)] {
    if (digest(to, size) != before) fail(CUDA_ERROR_ILLEGAL_STATE, "pinned memory was reused");
    memcpy(to, reinterpret_cast<void*>(from), size);
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  IN_CONTEXT;
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  if (memcmp(image, ELFMAG, SELFMAG) || header->e_machine != EM_CUDA) {
    return CUDA_ERROR_INVALID_IMAGE;
  }
  ++standin.modules;
  const auto* code = new std::string(static_cast<const char*>(image), header->e_shoff);
  return *module = CUmodule(code), CUDA_SUCCESS;
}
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}
CUresult cuModuleUnload(CUmodule) {
  IN_CONTEXT;
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  IN_CONTEXT;
  const auto& code = *reinterpret_cast<std::string*>(module);
  const std::string kernel = name;
  if (code.find(".text." + kernel + '\0') == code.npos) return CUDA_ERROR_NOT_FOUND;
  void* library = dlopen("libkernels.so", RTLD_NOW);
  *function = CUfunction(new Kernel{
      reinterpret_cast<decltype(Kernel::run)>(dlsym(library, name)),
      *static_cast<size_t*>(dlsym(library, (kernel + "_size").c_str())),
  });
  return CUDA_SUCCESS;
}
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void** parameters, void** extra) {
  IN_CONTEXT;
  REQUIRE(gx && gy && gz && gy < 65536 && gz < 65536 && bx * by * bz <= 256 && !shared);
  const Kernel& kernel = *reinterpret_cast<Kernel*>(function);
  const std::string arguments(static_cast<char*>(parameters ? parameters[0] : extra[1]), kernel.size);
  const std::array shape{gx, gy, gz, bx, by, bz};
  ++standin.launches;
  return enqueue(stream, [=] { run(kernel, shape.data(), arguments); });
}
// The doubles of the networks' arithmetic join the stream through this.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  IN_CONTEXT;
  return enqueue(stream, [=] { function(data); });
}
