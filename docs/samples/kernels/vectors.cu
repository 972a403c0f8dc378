#include "README/example.cuh"
