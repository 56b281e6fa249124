#pragma once

#include <memory>

#include "commands.hpp"
#include "heddle/graph/tensor.hpp"
#include "heddle/tensor/files.hpp"
#include "output.hpp"

namespace heddle::tools {

/// That of `--device` and `--tuning`.
Device open_device(const Options& options);

/// A subject compiled and bound on a device, as `run` and `bench` both need it.
class Execution {
 public:
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  virtual ~Execution() = default;

  /// After a submit: the outputs, and the other values that `--out` names.
  virtual std::vector<NamedTensor> download() const = 0;
  /// After the first submit: compares with the reference, adds the verdict to the report, and gives
  /// the exit status.
  virtual int check() = 0;
  /// The report as JSON, or as lines of text.
  void print(bool as_json) const;

  Device device;
  Commands commands;
  Json document;
  std::vector<std::vector<std::string>> lines;

 protected:
  /// A comparison with the reference, of one value or of many.
  struct Verdict {
    std::string what;  ///< With its verb, such as `y matches`.
    std::string against = "host reference";
    std::string failure = {};
    std::string inconclusive = {};  ///< Why it could not have failed.
    double max_error = 0, bound_used = 0;
    bool sampled = false;
    std::vector<std::string> indistinct = {};
  };

  Execution(const Options& options, const std::string& id, std::string signature);
  /// `memory` says what the bytes are.
  void report_launches(uint64_t peak_bytes, std::string_view memory);
  /// Gives the exit status of all the verdicts so far.
  int report(const Verdict& verdict);

 private:
  std::string signature_;
  int status_ = kSuccess;
};

std::unique_ptr<Execution> execute_op(const Options& options);
std::unique_ptr<Execution> execute_graph(const Options& options);
/// Whichever of those the subject needs.
std::unique_ptr<Execution> execute(const Options& options);

}  // namespace heddle::tools
