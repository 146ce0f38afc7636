#include "cli/render/html/page.hpp"

#include <array>

#include "cli/render/html/assets.hpp"

namespace numcheck::cli {

void write_page(const std::string& path, const TestSuite& suite,
                FunctionRef<void(JsonWriter&)> fields, int threads) {
  constexpr std::array<std::string_view, 6> kTones = {"plain", "heading", "faint",
                                                      "good",  "warning", "bad"};
  Output out(path);
  out.print("{}\n{}<style>\n{}</style>\n", kPageStart, kPageHtml, kPageCss);
  out.write("<script id=\"data\" type=\"application/json\">");
  JsonWriter json(out, threads);
  json.object([&] {
    json.field("command", suite.command);
    json.key("answer").records(suite.answer, [&](const Line& line) {
      json.field("text", line.text);
      json.field("tone", kTones.at(static_cast<std::size_t>(line.tone)));
    });
    json.key("errors").list(suite.errors, [&](const Diagnostic& error) {
      json.value(escape_controls(describe(error)));
    });
    json.key("notes").list(describe(suite.notes),
                           [&](const std::string& note) { json.value(escape_controls(note)); });
    fields(json);
  });
  out.print("</script>\n<script>\n{}</script>\n", kPageScript);
  out.commit();
}

}  // namespace numcheck::cli
