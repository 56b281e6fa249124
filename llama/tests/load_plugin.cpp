// Joins a test of llama.cpp's, which expects every back end to be linked in.
#include "ggml-backend.h"

[[gnu::constructor]] static void load_plugin() { ggml_backend_load_all(); }
