// As much of CUDA's runtime and cuDNN as ONNX Runtime needs to plan a session on its CUDA provider.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>

cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return device ? cudaErrorInvalidDevice : cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* all) { return *free = *all = 1UL << 36, cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  properties->major = 9, properties->warpSize = 32, properties->maxThreadsPerBlock = 1024;
  return cudaSuccess;
}
size_t standin_allocated_bytes = 0;  // On the device, in all.
cudaError_t cudaMallocHost(void** bytes, size_t size) { return *bytes = malloc(size), cudaSuccess; }
cudaError_t cudaMalloc(void** bytes, size_t size) {
  return standin_allocated_bytes += size, cudaMallocHost(bytes, size);
}
cudaError_t cudaFree(void* bytes) { return free(bytes), cudaSuccess; }
cudaError_t cudaFreeHost(void* bytes) { return cudaFree(bytes); }
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  return memcpy(to, from, size), cudaSuccess;
}
extern "C" size_t cudnnGetVersion() { return 91400; }
