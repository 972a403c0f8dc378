// Stands in for the toolkit's header. Kernels need only what the prelude has.
#pragma once

#include "../prelude.hpp"
