// Upsample, filter and downsample channels-last maps, skipping the taps that would meet a zero.
#include "half.cuh"

template <typename T>
struct UpFirDn {
  const T* x;
  const float* taps;
  T* out;
  int channels, height, width, out_height, out_width, tap_rows, tap_columns, up, down, pad;
};

// The first input sample at or after an upsampled position.
INLINE int first_sample(int position, int up) { return (max(position, 0) + up - 1) / up; }

template <typename T>
INLINE void resample(const UpFirDn<T>& a) {
  const int index = thread_x(), line = a.out_width * a.channels;
  if (index >= line) return;
  const int top = int(blockIdx.y) * a.down - a.pad, left = index / a.channels * a.down - a.pad;
  const int bottom = top + a.tap_rows - 1, right = left + a.tap_columns - 1;
  const T* x = a.x + size_t(blockIdx.z) * a.height * a.width * a.channels + index % a.channels;
  const int first_column = first_sample(left, a.up);
  float sum = 0;
  for (int row = first_sample(top, a.up); row < a.height && row * a.up <= bottom; ++row) {
    const float* taps = a.taps + (bottom - row * a.up) * a.tap_columns;
    for (int column = first_column; column < a.width && column * a.up <= right; ++column) {
      sum += taps[right - column * a.up] * float(x[(size_t(row) * a.width + column) * a.channels]);
    }
  }
  a.out[(size_t(blockIdx.z) * a.out_height + blockIdx.y) * line + index] = T(sum);
}

KERNEL(upfirdn_float32, UpFirDn<float>) { resample(a); }
KERNEL(upfirdn_float16, UpFirDn<Half>) { resample(a); }
