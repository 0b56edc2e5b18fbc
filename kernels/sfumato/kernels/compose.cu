// Inverse warp, blend and quantise: from a network's output into a uint8 frame.
#include "sampling.cuh"

// fmaxf returns its other argument for NaN, which so becomes black.
INLINE float to_level(float value) { return rintf(fminf(fmaxf(value, 0.0f), 255.0f)); }

INLINE Colour read_patch(const float* patch, size_t plane, size_t index) {
  return {to_level(patch[index] * 127.5f + 127.5f),
          to_level(patch[plane + index] * 127.5f + 127.5f),
          to_level(patch[2 * plane + index] * 127.5f + 127.5f)};
}

// A box inside a frame, with a thread for each pixel.
struct Region {
  unsigned char* frame;
  int frame_width, left, top, width, height;

  INLINE bool has(int x, int y) const { return x < width && y < height; }
  INLINE unsigned char* at(int x, int y) const {
    return frame + 3 * (size_t(top + y) * frame_width + left + x);
  }
  INLINE void write(int x, int y, Colour colour) const {
    unsigned char* pixel = at(x, y);
    pixel[0] = to_level(colour.r);
    pixel[1] = to_level(colour.g);
    pixel[2] = to_level(colour.b);
  }
};

struct Quantise {
  Region region;  // The whole of the first frame. The others lie below it.
  const float* patches;
};

KERNEL(quantise, Quantise) {
  const int x = thread_x(), y = thread_y();
  if (!a.region.has(x, y)) return;
  const size_t width = a.region.width, plane = width * a.region.height;
  const Colour colour = read_patch(a.patches + 3 * plane * blockIdx.z, plane, y * width + x);
  a.region.write(x, y + a.region.height * blockIdx.z, colour);
}

struct Fill {
  Region region;
  float grey;
};

KERNEL(fill, Fill) {
  const int x = thread_x(), y = thread_y();
  if (a.region.has(x, y)) a.region.write(x, y, {a.grey, a.grey, a.grey});
}

struct Compose {
  Region region;
  const float* patch;
  const float* alpha;
  int patch_side, alpha_side;
  Blocks blocks;
  Affine to_alpha;
  float opacity;
};

KERNEL(compose, Compose) {
  const int x = thread_x(), y = thread_y();
  if (!a.region.has(x, y)) return;
  float alpha = 0;
  corners(a.to_alpha.x(x, y), a.to_alpha.y(x, y), a.alpha_side, a.alpha_side,
          [&](int column, int row, bool inside, float weight) {
            if (inside) alpha += weight * a.alpha[row * a.alpha_side + column];
          });
  alpha *= a.opacity;
  if (alpha == 0) return;
  const Colour drawn = sample(a.blocks, x, y, false, [&](int column, int row) {
    return read_patch(a.patch, a.patch_side * a.patch_side, row * a.patch_side + column);
  });
  const unsigned char* behind = a.region.at(x, y);
  Colour blended{0, 0, 0};
  blended.add(drawn, alpha);
  blended.add({float(behind[0]), float(behind[1]), float(behind[2])}, 1 - alpha);
  a.region.write(x, y, blended);
}
