// Bias, leaky ReLU and gain in one pass over a dense tensor, channels first or last.
#include "half.cuh"

template <typename T>
struct BiasAct {
  const T* x;
  const float* bias;
  T* out;
  long long count;
  int channels, run;  // `run` values in a row share a channel.
  float slope, gain;
};

template <typename T>
INLINE void activate(const BiasAct<T>& a) {
  constexpr int size = Pack<T>::size;
  const long long first = (size_t(blockIdx.x) * blockDim.x + threadIdx.x) * size;
  int along = first % a.run, channel = first / a.run % a.channels;
  const auto next = [&](T value) {
    const float biased = float(value) + a.bias[channel];
    if (++along == a.run) {
      along = 0;
      if (++channel == a.channels) channel = 0;
    }
    return T((biased > 0 ? biased : biased * a.slope) * a.gain);
  };
  if (first + size <= a.count && aligned(a.x, a.out)) {
    Pack<T> pack = *reinterpret_cast<const Pack<T>*>(a.x + first);
    for (T& value : pack.values) value = next(value);
    *reinterpret_cast<Pack<T>*>(a.out + first) = pack;
    return;
  }
  for (long long index = first; index < first + size && index < a.count; ++index) {
    a.out[index] = next(a.x[index]);
  }
}

KERNEL(bias_act_float32, BiasAct<float>) { activate(a); }
KERNEL(bias_act_float16, BiasAct<Half>) { activate(a); }
