#include "cli/html/page.hpp"

#include <array>

#include "cli/html/assets.hpp"

namespace numcheck::cli {

void write_page(const std::string& path, const Verdicts& verdicts,
                FunctionRef<void(JsonWriter&)> fields, int threads) {
  constexpr std::array<std::string_view, 6> kTones = {"plain", "heading", "faint",
                                                      "good",  "warning", "bad"};
  Output out(path);
  out.print("{}\n{}<style>\n{}</style>\n", kPageStart, kPageHtml, kPageCss);
  out.write("<script id=\"data\" type=\"application/json\">");
  JsonWriter json(out, threads);
  json.object([&] {
    json.field("command", verdicts.command);
    json.key("answer").records(verdicts.answer, [&](const Line& line) {
      json.field("text", line.text);
      json.field("tone", kTones.at(static_cast<std::size_t>(line.tone)));
    });
    json.key("errors").list(verdicts.errors,
                            [&](const Omission& error) { json.value(inert(describe(error))); });
    json.key("notes").list(verdicts.notes,
                           [&](const std::string& note) { json.value(inert(note)); });
    fields(json);
  });
  out.print("</script>\n<script>\n{}</script>\n", kPageScript);
  out.commit();
}

void write_map(JsonWriter& json, const Portrait& portrait) {
  json.field("shape", portrait.shape);
  json.field("width", portrait.width);
  json.field("rows_per_cell", portrait.rows_per_cell);
  json.field("columns_per_cell", portrait.columns_per_cell);
  json.key("where").text_or_null(portrait.locate_bad_values());
  json.key("bad").list(portrait.cells, [&](const Portrait::Cell& cell) { json.value(cell.bad); });
  json.key("abs_max").list(portrait.cells,
                           [&](const Portrait::Cell& cell) { json.value(cell.abs_max); });
}

}  // namespace numcheck::cli
