// Moves tensors between batches, buckets and canvases.
#include "common.cuh"

struct Span {
  const unsigned* from;
  unsigned* to;  // Null: only look.
  long long words;
};

enum Guard { NONE, MARK, POISON };

struct CopyRows {
  long long* marks;  // A row is marked while its entry equals `stamp`, so nothing needs clearing.
  long long stamp;
  int source_rows;  // Rows beyond these repeat the last one.
  int guard;
  Span spans[64];
};

INLINE unsigned guarded(unsigned word, bool poisoned, bool& spoilt) {
  spoilt |= unsound(word);
  return poisoned ? 0x7fc00000u : word;
}

KERNEL(copy_rows, CopyRows) {
  const Span& span = a.spans[blockIdx.z];
  const int row = blockIdx.y;
  const unsigned* from = span.from + min(row, a.source_rows - 1) * span.words;
  unsigned* to = span.to ? span.to + row * span.words : nullptr;
  const bool poisoned = a.guard == POISON && a.marks[row] == a.stamp;
  const long long step = gridDim.x * blockDim.x;
  const long long packs = aligned(from, to) ? span.words / 4 : 0;
  bool spoilt = false;
  for (long long index = thread_x(); index < packs; index += step) {
    Pack<unsigned> pack = reinterpret_cast<const Pack<unsigned>*>(from)[index];
    for (unsigned& word : pack.values) word = guarded(word, poisoned, spoilt);
    if (to) reinterpret_cast<Pack<unsigned>*>(to)[index] = pack;
  }
  for (long long index = 4 * packs + thread_x(); index < span.words; index += step) {
    const unsigned word = guarded(from[index], poisoned, spoilt);
    if (to) to[index] = word;
  }
  if (a.guard == MARK && spoilt) a.marks[row] = a.stamp;
}

struct Planes {
  float* values;
  int height, width;

  INLINE bool has(int y, int x) const { return y < height && x < width; }
  INLINE float& at(int y, int x) const {
    return values[(size_t(blockIdx.z) * height + y) * width + x];
  }
};

struct Paste {
  Planes from, to;
};

KERNEL(paste, Paste) {
  const int x = thread_x(), y = thread_y();
  if (a.to.has(y, x)) a.to.at(y, x) = a.from.has(y, x) ? a.from.at(y, x) : 0;
}
