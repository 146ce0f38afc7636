#include "cli/render/json/writer.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "src/base/parallel.hpp"
#include "src/base/text.hpp"

namespace numcheck::cli {

void JsonWriter::token(std::string_view text) {
  if (!after_key_ && depth_ > 0) {
    if (!first_) line_ += ',';
    if (depth_ == lined_depth_) {
      if (out_ != nullptr) {
        out_->write(line_);
        line_.clear();
      }
      line_.append(1, '\n').append(2 * depth_, ' ');
    } else if (!first_) {
      line_ += ' ';
    }
  }
  first_ = after_key_ = false;
  line_ += text;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  token("\"");
  line_.append(name).append("\": ");
  after_key_ = true;
  return *this;
}

void JsonWriter::value(std::string_view text) {
  token("\"");
  while (!text.empty()) {
    const auto* special = std::ranges::find_if(text, [](unsigned char c) {
      return c < 0x20 || c >= 0x7F || c == '"' || c == '\\' || c == '<';
    });
    line_.append(text.begin(), special);
    text = {special, text.end()};
    if (text.empty()) break;
    const auto byte = static_cast<unsigned char>(text.front());
    const std::size_t size = utf8_character_size(text);
    if (size == 0) {
      line_ += fmt::format("\\\\x{:02x}", byte);
    } else if (byte == '"' || byte == '\\') {
      line_ += {'\\', text.front()};
    } else if (const std::uint32_t code = first_character(text); code < 0xA0) {
      line_ += fmt::format("\\u{:04x}", code);
    } else {
      line_ += text.substr(0, size);
    }
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  line_ += '"';
}

void JsonWriter::value(Number number) {
  const auto rounded = static_cast<double>(number);
  if (!std::isfinite(rounded)) return null();
  std::array<char, 32> digits{};
  // In fixed notation a large float would read back as an integer that it is not.
  const char* end =
      std::abs(rounded) < 1e15
          ? std::to_chars(digits.begin(), digits.end(), rounded).ptr
          : std::to_chars(digits.begin(), digits.end(), rounded, std::chars_format::scientific).ptr;
  token({digits.data(), end});
}

void JsonWriter::whole_number(Number number) {
  if (!(std::abs(number) < 0x1p64L)) return value(number);
  token(number < 0 ? "-" : "");
  line_ += fmt::format_int(static_cast<std::uint64_t>(std::abs(number))).c_str();
}

void JsonWriter::many_records(std::size_t count, FunctionRef<void(JsonWriter&, std::size_t)> fill) {
  constexpr std::size_t kPerPart = 128;
  open('[', true);
  out_->write(std::exchange(line_, {}));
  std::vector<std::string> parts(8 * static_cast<std::size_t>(threads_));
  for (std::size_t start = 0; start < count; start += parts.size() * kPerPart) {
    const std::size_t used = std::min(parts.size(), (count - start - 1) / kPerPart + 1);
    parallel_for(used, threads_, [&](std::size_t part) {
      const std::size_t begin = start + part * kPerPart;
      JsonWriter own = *this;
      own.out_ = nullptr;
      own.first_ = begin == 0;
      own.line_ = std::move(parts[part]);
      own.line_.clear();
      for (std::size_t i = begin; i < std::min(count, begin + kPerPart); ++i) {
        own.object([&] { fill(own, i); });
      }
      parts[part] = std::move(own.line_);
    });
    for (std::size_t part = 0; part < used; ++part) out_->write(parts[part]);
  }
  first_ = count == 0;
  close(']');
}

void JsonWriter::open(char bracket, bool on_lines) {
  token({&bracket, 1});
  ++depth_;
  if (on_lines) lined_depth_ = depth_;
  first_ = true;
}

void JsonWriter::close(char bracket) {
  if (depth_-- == lined_depth_) {
    --lined_depth_;
    if (!first_) line_.append(1, '\n').append(2 * depth_, ' ');
  }
  line_ += bracket;
  first_ = false;
  if (depth_ == 0) out_->write(std::exchange(line_, {}) + '\n');
}

}  // namespace numcheck::cli
