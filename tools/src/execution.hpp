#pragma once

#include <memory>

#include "heddle/conformance/check_graph.hpp"
#include "heddle/graph/tensor.hpp"
#include "heddle/tensor/files.hpp"
#include "output.hpp"
#include "subject.hpp"

namespace heddle::tools {

/// That of `--device` and `--tuning`.
Device open_device(const Options& options);

/// A subject compiled and bound on a device, as `run` and `bench` both need it.
class Execution {
 public:
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  virtual ~Execution() = default;

  void run() const { device.submit(commands).wait(); }
  /// After a run: the outputs, and the other values that `--out` names.
  virtual std::vector<NamedTensor> download() const = 0;
  /// After the first run: compares with the reference, adds the verdict to the report, and gives
  /// the exit status.
  virtual int check() = 0;
  /// The report as JSON, or as lines of text.
  void print(bool as_json) const;

  Device device;
  Commands commands;
  Json document;
  std::vector<std::vector<std::string>> lines;

 protected:
  Execution(const Options& options, const Subject& subject);
  /// `memory` says what the bytes are.
  void report_launches(uint64_t peak_bytes, std::string_view memory);
  /// `what` was compared, with its verb, such as `y matches`. Gives the exit status.
  int report(const GraphCheck& check, const std::string& what,
             std::string_view against = "host reference");

 private:
  std::string signature_;
};

std::unique_ptr<Execution> execute_op(const Options& options);
std::unique_ptr<Execution> execute_graph(const Options& options);
/// Whichever of those the subject needs.
std::unique_ptr<Execution> execute(const Options& options);

}  // namespace heddle::tools
