// Fused AAD on channels-last maps. All sums are fp32, and their order is fixed.
#include "half.cuh"

constexpr int LANES = 32, WARPS = 8, MOST_CHANNELS = 2048, PIXELS_PER_BLOCK = 64;

template <typename T>
struct Aad {
  const T *x, *attribute_gain, *attribute_shift;
  const float *identity_gain, *identity_shift, *mask_weight, *mask_bias;
  float* sums;  // N x slices x C x 2
  T* out;
  int pixels, channels, slices;
  int gain_step, shift_step;  // From pixel to pixel: the two are usually halves of one map.
};

// Sums of distances from the first pixel: sums of plain squares would cancel for a large mean.
template <typename T>
INLINE void moments(const Aad<T>& a) {
  __shared__ float partial[WARPS][LANES][2];
  const int channel = thread_x(), slice = blockIdx.y;
  float sum = 0, squares = 0;
  if (channel < a.channels) {
    const T* x = a.x + size_t(blockIdx.z) * a.pixels * a.channels + channel;
    const float origin = float(x[0]);
    for (int pixel = thread_y(); pixel < a.pixels; pixel += a.slices * WARPS) {
      const float distance = float(x[size_t(pixel) * a.channels]) - origin;
      sum += distance;
      squares += distance * distance;
    }
  }
  partial[threadIdx.y][threadIdx.x][0] = sum;
  partial[threadIdx.y][threadIdx.x][1] = squares;
  __syncthreads();
  if (threadIdx.y >= 2 || channel >= a.channels) return;
  float total = 0;
  for (int warp = 0; warp < WARPS; ++warp) total += partial[warp][threadIdx.x][threadIdx.y];
  a.sums[((size_t(blockIdx.z) * a.slices + slice) * a.channels + channel) * 2 + threadIdx.y] = total;
}

// A warp for each pixel, since the mask is a sum over its channels.
template <typename T>
INLINE void modulate(const Aad<T>& a) {
  __shared__ float mean[MOST_CHANNELS], scale[MOST_CHANNELS];
  const size_t row = blockIdx.z;
  for (int c = threadIdx.y * LANES + threadIdx.x; c < a.channels; c += WARPS * LANES) {
    float sum = 0, squares = 0;
    for (int slice = 0; slice < a.slices; ++slice) {
      const float* sums = a.sums + ((row * a.slices + slice) * a.channels + c) * 2;
      sum += sums[0];
      squares += sums[1];
    }
    const float offset = sum / a.pixels;
    mean[c] = float(a.x[row * a.pixels * a.channels + c]) + offset;
    scale[c] = rsqrtf(fmaxf(squares / a.pixels - offset * offset, 0.0f) + 1e-5f);
  }
  __syncthreads();
  const int first = blockIdx.x * PIXELS_PER_BLOCK, end = min(first + PIXELS_PER_BLOCK, a.pixels);
  for (int index = first + threadIdx.y; index < end; index += WARPS) {
    const size_t pixel = row * a.pixels + index;
    const T* x = a.x + pixel * a.channels;
    float logit = 0;
    for (int c = threadIdx.x; c < a.channels; c += LANES) {
      logit += (float(x[c]) - mean[c]) * scale[c] * a.mask_weight[c];
    }
    for (int lane = LANES / 2; lane; lane /= 2) logit += __shfl_xor_sync(~0u, logit, lane);
    const float mask = 1 / (1 + expf(-logit - *a.mask_bias));
    for (int c = threadIdx.x; c < a.channels; c += LANES) {
      const float normal = (float(x[c]) - mean[c]) * scale[c];
      const float by_attributes = normal * (1 + float(a.attribute_gain[pixel * a.gain_step + c])) +
                                  float(a.attribute_shift[pixel * a.shift_step + c]);
      const float by_identity = normal * (1 + a.identity_gain[row * a.channels + c]) +
                                a.identity_shift[row * a.channels + c];
      a.out[pixel * a.channels + c] = T(by_attributes + mask * (by_identity - by_attributes));
    }
  }
}

KERNEL(moments_float32, Aad<float>) { moments(a); }
KERNEL(moments_float16, Aad<Half>) { moments(a); }
KERNEL(modulate_float32, Aad<float>) { modulate(a); }
KERNEL(modulate_float16, Aad<Half>) { modulate(a); }
