// A static library that has an image of its own.
#include "kernels_image.h"

const gpu_sync_image* other_image(void) { return &kernels_image; }
