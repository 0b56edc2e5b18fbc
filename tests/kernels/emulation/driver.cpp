// The driver's calls that we use, defined against the toolkit's own header: a wrong name or type
// here does not compile, and the header decides which symbols carry a version.
#include <cuda.h>

#include <cstdio>
#include <cstring>

static int depth;
static char last[200];

template <typename Handle>
static Handle handle(unsigned long long tag) {
  return reinterpret_cast<Handle>(tag << 40);  // Lost if a caller passes only 32 bits.
}

extern "C" const char* last_launch() { return depth ? "a context is left pushed" : last; }

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = handle<CUcontext>(1 + device), CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  return context == handle<CUcontext>(1) && ++depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxPopCurrent(CUcontext*) { return --depth, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char** name) {
  return *name = error == CUDA_ERROR_NOT_FOUND ? "CUDA_ERROR_NOT_FOUND" : nullptr, CUDA_SUCCESS;
}
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = handle<CUmodule>(2);
  return depth && !memcmp(image, "co\0de", 5) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = handle<CUfunction>(3);
  return module == handle<CUmodule>(2) && !strcmp(name, "fill") ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void** parameters, void** extra) {
  if (!depth || function != handle<CUfunction>(3) || shared || extra) return CUDA_ERROR_INVALID_VALUE;
  const int* fields = static_cast<int*>(parameters[0]);
  snprintf(last, sizeof last, "%u %u %u, %u %u %u, %p, %d %d", gx, gy, gz, bx, by, bz,
           static_cast<void*>(stream), fields[0], fields[1]);
  return CUDA_SUCCESS;
}
