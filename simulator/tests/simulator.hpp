// Runs PTX that a test writes, through the exported functions alone.
#pragma once

#include <fmt/format.h>

#include "driver/exports.hpp"
#include "testing/support.hpp"

namespace heddle::testing {

using namespace heddle::detail;

/// A module whose kernel `k` runs `body`. There %t is the thread, %buffer the kernel's argument,
/// and %mine the address of word %t of it. %tile is the start of dynamic shared memory, and %slot
/// word %t of that. %r0, %h0, %w0 and %p0 onward have 32, 16, 64 bits and one.
std::string module_text(const std::string& body, const std::string& target = "sm_80",
                        const std::string& declarations = "");

struct Shape {
  unsigned threads = 32;
  unsigned blocks = 1;
  unsigned shared_bytes = 4096;
};

struct Outcome {
  CUresult result = CUDA_SUCCESS;
  std::string fault;
  Words words;
  HeddleSimCounters counters;
};

/// A device whose context is current while this lives.
class Simulator {
 public:
  explicit Simulator(std::string target = "sm_80");
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;
  ~Simulator();

  CUdeviceptr upload(const Words& words) const;
  Words download(CUdeviceptr address, size_t count) const;
  CUfunction load(const std::string& text) const;

  /// Loads a module and launches `k` on a buffer. Either step may fail.
  Outcome attempt_module(const std::string& text, const Words& words, Shape shape = {}) const;
  Outcome attempt(const std::string& body, const Words& words = Words(1024),
                  Shape shape = {}) const;
  /// The same, and it must succeed.
  Outcome run(const std::string& body, const Words& words = Words(1024), Shape shape = {}) const;

 private:
  std::string target_;
  CUdevice device_;
};

void require_success(CUresult result);
/// Checks the result, and that `heddleSimFault` holds each of the parts.
void check_fault(CUresult result, CUresult expected, const std::vector<std::string>& parts = {});
void check_fault(const Outcome& outcome, CUresult expected, const std::vector<std::string>& parts);

Words words_from(size_t count, const std::function<uint32_t(uint32_t)>& word);

}  // namespace heddle::testing
