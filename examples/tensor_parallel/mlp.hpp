#pragma once

#include <vector>

#include "heddle/tensor/host_tensor.hpp"

/// y = (silu(x · gateᵀ) * (x · upᵀ)) · downᵀ
struct Mlp {
  heddle::HostTensor gate, up, down;
};

/// Compares the ranks' sum with what one rank gives alone and with the host, and prints the result.
bool check_answer(const Mlp& mlp, const heddle::HostTensor& x, const std::vector<float>& together,
                  const std::vector<float>& alone);
