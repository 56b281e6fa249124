// Statements.
#include "jinja/jinja.hpp"

#include "jinja/expression.hpp"
#include "model.hpp"

namespace llm::jinja {
namespace {

class Renderer {
 public:
  Renderer(std::string_view source, Value variables)
      : tags_(tags_of(source)), variables_(std::move(variables)) {
    // Templates ask whether these are defined.
    for (const char* function : {"raise_exception", "strftime_now", "namespace", "range"})
      variables_[function] = true;
  }

  std::string render() {
    run_block();
    if (at_ < tags_.size()) reject("'{}' has no start", word());
    return text_;
  }

 private:
  const std::string& word() const {
    if (at_ == tags_.size()) reject("a block has no end");
    return tags_[at_][0];
  }
  bool is_at_end_of_block() const {
    return at_ == tags_.size() || word() == "elif" || word() == "else" || word() == "endif" ||
           word() == "endfor";
  }
  Parser take_tag() { return {tags_[at_++], variables_, namespaces_}; }

  static Value rest_of(Parser tag) {
    Value value = tag.expression();
    tag.expect_end();
    return value;
  }

  void run_block() {
    if (++depth_ > kMaxDepth) reject("blocks nest too deeply");
    while (!is_at_end_of_block()) {
      if (word() == "{{")
        text_ += text_of(rest_of(take_tag()));
      else if (word() == "if")
        run_if();
      else if (word() == "for")
        run_for();
      else if (word() == "set")
        run_set();
      else if (word() == "generation" || word() == "endgeneration")  // Marks for training.
        ++at_;
      else
        reject("the statement '{}' is not supported", word());
    }
    --depth_;
  }

  void skip_block() {
    for (int open = 0; open > 0 || !is_at_end_of_block(); ++at_)
      open += int{word() == "if" || word() == "for"} - int{word() == "endif" || word() == "endfor"};
  }

  void take_end(std::string_view end) {
    if (word() != end) reject("'{}' in place of '{}' is not supported", word(), end);
    ++at_;
  }

  void run_if() {
    for (bool is_done = false; word() == "if" || word() == "elif" || word() == "else";) {
      const bool is_else = word() == "else";
      const Parser tag = take_tag();
      const bool is_taken = !is_done && (is_else || is_true(rest_of(tag)));
      is_taken ? run_block() : skip_block();
      is_done |= is_taken;
    }
    take_end("endif");
  }

  void run_for() {
    Parser tag = take_tag();
    const std::string name = tag.name();
    tag.expect("in");
    const Value items = tag.disjunction();
    tag.expect_end();
    if (!items.is_array() && items != kUndefined)
      reject("a loop over {} is not supported", items.type_name());
    const size_t body = at_, count = items.is_array() ? items.size() : 0;
    const Value outer = variables_;  // What a pass sets is its own.
    for (size_t i = 0; i < count; ++i) {
      variables_[name] = items[i];
      variables_["loop"] = {{"index0", i},
                            {"index", i + 1},
                            {"revindex0", count - i - 1},
                            {"revindex", count - i},
                            {"first", i == 0},
                            {"last", i + 1 == count},
                            {"length", count},
                            {"previtem", i > 0 ? items[i - 1] : kUndefined},
                            {"nextitem", item_of(items, i + 1)}};
      run_block();
      variables_ = outer;
      at_ = body;
    }
    skip_block();
    take_end("endfor");
  }

  void run_set() {
    Parser tag = take_tag();
    const std::string name = tag.name(), member = tag.take(".") ? tag.name() : "";
    tag.expect("=");
    const Value value = rest_of(tag), owner = item_of(variables_, name);
    if (member.empty())
      variables_[name] = value;
    else if (owner.is_binary() && owner != kUndefined)
      namespaces_[owner.get_binary().subtype()][member] = value;
    else
      reject("'{}' is not a namespace", name);
  }

  std::vector<Tokens> tags_;
  Value variables_;
  Namespaces namespaces_;
  size_t at_ = 0;
  int depth_ = 0;
  std::string text_;
};

}  // namespace

std::string render(std::string_view source, const nlohmann::json& variables) try {
  return Renderer(source, variables).render();
} catch (const std::exception& error) {
  reject("cannot run the model's chat template: {}", error.what());
}

}  // namespace llm::jinja
