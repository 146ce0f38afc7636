#include "formats/store/lines.hpp"

#include <algorithm>

#include "formats/store/file.hpp"

namespace numcheck {

void for_each_line(const std::string& path, FunctionRef<void(std::string_view, std::size_t)> use) {
  constexpr std::uint64_t kBlock = 1 << 20;
  constexpr std::size_t kLongestLine = 16 << 20;
  const File file(path);
  const auto size = static_cast<std::uint64_t>(file.status().st_size);
  std::string pending;
  std::size_t number = 0;
  bool after_return = false;
  for (std::uint64_t offset = 0; offset < size; offset += kBlock) {
    const std::string block = file.read(offset, std::min(kBlock, size - offset));
    std::string_view rest = block;
    if (offset == 0 && (rest.starts_with("\xFF\xFE") || rest.starts_with("\xFE\xFF"))) {
      throw Error("it is saved as UTF-16; save it as UTF-8");
    }
    if (offset == 0 && rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
    while (!rest.empty()) {
      if (std::exchange(after_return, false) && rest.front() == '\n') rest.remove_prefix(1);
      const auto* end = std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; });
      pending.append(rest.begin(), end);
      if (pending.size() > kLongestLine)
        throw Error("line {} is above the limit of 16 MiB", number + 1);
      if (end == rest.end()) break;
      use(pending, ++number);
      pending.clear();
      after_return = *end == '\r';
      rest = {end + 1, rest.end()};
    }
  }
  if (!pending.empty()) use(pending, ++number);
}

}  // namespace numcheck
