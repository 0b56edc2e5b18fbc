// Decodes the cells of one detector map that may hold a face, and appends them to a table.
#include "common.cuh"

struct Entry {
  int picture, cell;  // Entries arrive in any order; these restore it.
  float score, box[4], landmarks[10];
};

struct Table {
  int count;  // Goes on past the room that there is.
  int unsound;
  Entry entries[1];
};

struct Pick {
  const float* map;
  Table* table;
  int room, first_picture, first_cell, height, width, stride;
  float least_score;
};

KERNEL(pick, Pick) {
  const int cell = thread_x(), cells = a.height * a.width;
  if (cell >= cells) return;
  const float* map = a.map + size_t(blockIdx.z) * 16 * cells + cell;
  float values[16];
  for (int channel = 0; channel < 16; ++channel) {
    values[channel] = map[channel * cells];
    if (unsound(__float_as_uint(values[channel]))) a.table->unsound = 1;
  }
  const float score = rsqrtf((1 + expf(-values[0])) * (1 + expf(-values[1])));
  if (!(score >= a.least_score)) return;
  const int place = atomicAdd(&a.table->count, 1);
  if (place >= a.room) return;
  Entry& entry = *(a.table->entries + place);
  entry.picture = a.first_picture + blockIdx.z;
  entry.cell = a.first_cell + cell;
  entry.score = score;
  for (int axis = 0; axis < 2; ++axis) {
    const int origin = axis ? cell / a.width : cell % a.width;
    const float size = expf(values[4 + axis]) * a.stride;
    entry.box[axis] = (origin + values[2 + axis]) * a.stride - size / 2;
    entry.box[2 + axis] = size;
    for (int point = axis; point < 10; point += 2) {
      entry.landmarks[point] = (origin + values[6 + point]) * a.stride;
    }
  }
}
