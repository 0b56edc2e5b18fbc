// Bilinear sampling of block means, as `resample` in warp.py defines it.
#pragma once
#include "common.cuh"

struct Colour {
  float r, g, b;

  INLINE void add(Colour other, float weight) {
    r += weight * other.r;
    g += weight * other.g;
    b += weight * other.b;
  }
  INLINE Colour rounded() const { return {rintf(r), rintf(g), rintf(b)}; }
};

struct Affine {
  float m[6];

  INLINE float x(int column, int row) const { return m[0] * column + m[1] * row + m[2]; }
  INLINE float y(int column, int row) const { return m[3] * column + m[4] * row + m[5]; }
};

// A picture seen as a grid of blocks, and the way from the result's pixels into that grid.
struct Blocks {
  int side, columns, rows;
  Affine locate;
};

// The four cells around a position. One far outside moves to just outside, so that it fits an int.
template <typename Visit>
INLINE void corners(float x, float y, int columns, int rows, Visit visit) {
  x = fminf(fmaxf(x, -1.0f), columns);
  y = fminf(fmaxf(y, -1.0f), rows);
  const int left = floorf(x), top = floorf(y);
  for (int row = top; row <= top + 1; ++row) {
    for (int column = left; column <= left + 1; ++column) {
      const float weight = (1 - fabsf(x - column)) * (1 - fabsf(y - row));
      const bool inside = column >= 0 && column < columns && row >= 0 && row < rows;
      if (weight > 0) visit(column, row, inside, weight);
    }
  }
}

// `read(x, y)` gives a pixel in 0..255. Means and the result are rounded, as in uint8 pictures.
template <typename Read>
INLINE Colour sample(const Blocks& blocks, int x, int y, bool black_border, Read read) {
  Colour mixed{0, 0, 0};
  corners(blocks.locate.x(x, y), blocks.locate.y(x, y), blocks.columns, blocks.rows,
          [&](int column, int row, bool inside, float weight) {
            if (black_border && !inside) return;
            const int left = min(max(column, 0), blocks.columns - 1) * blocks.side;
            const int top = min(max(row, 0), blocks.rows - 1) * blocks.side;
            const float share = 1.0f / blocks.side;
            Colour mean{0, 0, 0};
            for (int down = 0; down < blocks.side; ++down) {
              Colour line{0, 0, 0};
              for (int across = 0; across < blocks.side; ++across) {
                line.add(read(left + across, top + down), 1);
              }
              mean.add(line, share * share);
            }
            mixed.add(mean.rounded(), weight);
          });
  return mixed.rounded();
}
