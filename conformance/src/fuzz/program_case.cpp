// A program's result on a device, with and without the simplifier, against the interpreter's on the
// program as it was written.
#include <algorithm>
#include <cstring>

#include "float_probe.hpp"
#include "fuzz_case.hpp"
#include "heddle/ir/detail/evaluate.hpp"
#include "heddle/ir/detail/fail.hpp"
#include "heddle/runtime/detail/compile_once.hpp"
#include "program_shrink.hpp"
#include "program_writer.hpp"

namespace heddle::detail::inline conformance {
namespace {

using RawBytes = std::vector<std::byte>;

/// Of the data's seed, so that the data does not repeat the writer's own draws.
constexpr uint64_t kDataStream = 0x9e3779b97f4a7c15;
/// Bytes after each buffer, which must not change either.
constexpr uint32_t kEndMargin = 16;

/// A storage buffer, and the bytes around it.
struct Contents {
  std::string name;
  uint32_t margin = 0;  ///< Bytes before it.
  uint64_t size = 0;
  RawBytes bytes;
};

std::vector<uint32_t> words_of(const Contents& buffer, const RawBytes& bytes) {
  std::vector<uint32_t> words(buffer.size / 4);
  std::memcpy(words.data(), &bytes[buffer.margin], 4 * words.size());
  return words;
}

class ProgramCase final : public FuzzCase {
 public:
  ProgramCase(Program program, uint64_t seed) : program_(std::move(program)), seed_(seed) {
    Random random(seed ^ kDataStream);
    std::vector<uint32_t> params;
    for (const Param& param : program_.params) {
      uint32_t bits = edgy_word(random);
      if (param.type == u32)
        bits = std::min(bits, param.max) / param.multiple_of * param.multiple_of;
      params.push_back(bits);
      arguments_.emplace_back(from_bits(param.type, bits));
    }
    const LaunchValues values(program_, params);
    for (const BufferDecl& buffer : program_.buffers) {
      if (buffer.space == Space::storage) add_buffer(buffer, values[buffer.count], random);
    }
  }

  std::string subject() const override { return "program"; }
  std::string text() const override { return to_text(program_); }

  std::string run(const Device& device) override {
    prepare();
    if (device.target().api == Api::reference) {
      // The interpreter does not simplify by itself, and its result without is the expected one.
      if (parse_program(text()) != program_) return "its text reads back as another program";
      const std::string wrong = judge(expected_, device.target());
      return wrong.empty() ? judge(launch(device, simplify(program_)), device.target())
                           : "without the simplifier, " + wrong;
    }
    if (std::string wrong = judge(launch(device, program_), device.target()); !wrong.empty())
      return wrong;
    const std::string wrong = judge(launch(device, program_, Simplifier::off), device.target());
    return wrong.empty() ? wrong : "without the simplifier, " + wrong;
  }

  void shrink(const Offer& offer) const override {
    offer_smaller(program_, [&](Program program) {
      auto smaller = std::make_unique<ProgramCase>(std::move(program), seed_);
      try {
        smaller->prepare();
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::check) throw;
        return false;
      }
      return offer(std::move(smaller));
    });
  }

 private:
  void add_buffer(const BufferDecl& buffer, uint32_t count, Random& random) {
    constexpr uint64_t kMostBytes = 1 << 24;
    Contents contents{buffer.name, buffer.alignment * random.below(4),
                      uint64_t{count} * size_of(buffer.type)};
    if (contents.size > kMostBytes) {
      reject("buffer '{}' has {} bytes, and a generated program's have at most {}", buffer.name,
             contents.size, kMostBytes);
    }
    contents.bytes.resize((contents.margin + contents.size + kEndMargin) / 4 * 4, std::byte{0xa5});
    for (size_t at = 0; buffer.access != Access::write && at < contents.bytes.size(); at += 4) {
      const uint32_t word = edgy_word(random);
      std::memcpy(&contents.bytes[at], &word, 4);
    }
    buffers_.push_back(std::move(contents));
  }

  void prepare() {
    if (expected_.empty()) expected_ = launch(Device::open("reference", kNoFiles), program_);
  }

  std::vector<RawBytes> launch(const Device& device, const Program& program,
                               Simplifier simplifier = Simplifier::on) const {
    std::vector<Buffer> wholes;
    std::vector<Buffer> views;
    for (const Contents& buffer : buffers_)
      views.push_back(
          wholes.emplace_back(device.upload(buffer.bytes)).view(buffer.margin, buffer.size));
    Commands commands;
    commands.launch(compile_once(device, program, simplifier), views, arguments_);
    device.submit(commands).wait();
    std::vector<RawBytes> after;
    for (const Buffer& whole : wholes) device.read(whole, after.emplace_back(whole.size()));
    return after;
  }

  std::string judge(std::vector<RawBytes> actual, const Target& target) const {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const Contents& buffer = buffers_[i];
      if (buffer.name == kProbes) {
        if (std::string wrong = judge_probes(buffer, actual[i], expected_[i], target);
            !wrong.empty())
          return wrong;
      }
      const auto differs = std::ranges::mismatch(actual[i], expected_[i]).in1;
      if (differs == actual[i].end()) continue;
      const auto at = size_t(differs - actual[i].begin());
      const size_t from = at - (at >= buffer.margin ? (at - buffer.margin) % 4 : 0);
      const auto word = [&](const RawBytes& bytes) {
        uint32_t bits = 0;
        std::memcpy(&bits, &bytes[from], std::min<size_t>(4, bytes.size() - from));
        return bits;
      };
      return fmt::format("the word at byte {} of '{}' is {:#010x}, and should be {:#010x}",
                         int64_t(from) - buffer.margin, buffer.name, word(actual[i]),
                         word(expected_[i]));
    }
    return {};
  }

  /// A result that keeps its bound is replaced by the expected one. All else must be equal.
  static std::string judge_probes(const Contents& buffer, RawBytes& actual,
                                  const RawBytes& expected, const Target& target) {
    const std::vector<uint32_t> words = words_of(buffer, actual);
    for (size_t at = 0; at + kProbeWords <= words.size(); at += kProbeWords) {
      if (words[at] >= kProbedOps.size()) continue;
      if (std::string wrong =
              judge_probe(std::span(words).subspan(at).first<kProbeWords>(), target);
          !wrong.empty())
        return wrong;
      const size_t result = buffer.margin + 4 * (at + kProbeWords - 1);
      std::memcpy(&actual[result], &expected[result], 4);
    }
    return {};
  }

  static inline const DeviceOptions kNoFiles = {.cache_dir = "", .tuning_file = ""};

  Program program_;
  uint64_t seed_;
  std::vector<Argument> arguments_;
  std::vector<Contents> buffers_;
  std::vector<RawBytes> expected_;
};

}  // namespace

std::unique_ptr<FuzzCase> random_program(uint64_t seed) {
  return std::make_unique<ProgramCase>(ProgramWriter(seed).finish(), seed);
}

std::unique_ptr<FuzzCase> saved_program(std::string_view text, std::string_view source_name,
                                        uint64_t seed) {
  return std::make_unique<ProgramCase>(parse_program(text, source_name), seed);
}

}  // namespace heddle::detail::inline conformance
