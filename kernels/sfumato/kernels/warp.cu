// Align, warp and normalise a batch of uint8 frames. With a black border, the detector's resize.
#include "sampling.cuh"

struct View {
  const unsigned char* frame;
  int frame_width;
  Blocks blocks;
};

struct Warp {
  float* out;
  int width, height, black_border;
  View views[64];
};

KERNEL(warp, Warp) {
  const int x = thread_x(), y = thread_y();
  if (x >= a.width || y >= a.height) return;
  const View& view = a.views[blockIdx.z];
  const Colour colour = sample(view.blocks, x, y, a.black_border, [&](int column, int row) {
    const unsigned char* pixel = view.frame + 3 * (size_t(row) * view.frame_width + column);
    return Colour{float(pixel[0]), float(pixel[1]), float(pixel[2])};
  });
  const size_t plane = size_t(a.width) * a.height;
  float* out = a.out + 3 * plane * blockIdx.z + size_t(y) * a.width + x;
  out[0] = colour.r * (1 / 127.5f) - 1;
  out[plane] = colour.g * (1 / 127.5f) - 1;
  out[2 * plane] = colour.b * (1 / 127.5f) - 1;
}
