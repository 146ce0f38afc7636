
// Only a page of rows is ever in the document, so that 100,000 stay quick.
function drawTable(parent, columns, rows) {
  const PAGE = 100;
  const search = Object.assign(add(parent, "input"), { type: "search", placeholder: "Filter by name", ariaLabel: "Filter by name" });
  const label = add(parent, "label");
  const onlyBad = Object.assign(add(label, "input"), { type: "checkbox" });
  label.append(rows.some((row) => row.suspect) ? " only findings and suspects" : " only findings");
  const table = add(add(parent, "div", "", "scroll"), "table");
  const [head, body] = [add(add(table, "thead"), "tr"), add(table, "tbody")];
  const count = add(parent, "p", "", "faint");
  const more = add(parent, "button", "Show more");
  const shown = columns.filter((column) => rows.some((row) => (row[column.key] ?? "") !== ""));
  let sorted = rows, matching = rows;

  function extend() {
    for (const row of matching.slice(body.rows.length, body.rows.length + PAGE)) {
      const line = add(body, "tr", "", row.bad ? "bad" : row.suspect ? "suspect" : "");
      for (const { key, kind } of shown) {
        add(line, "td", kind === "real" ? scientific(row[key] ?? null) : row[key] ?? "", kind);
      }
    }
    count.textContent = `${body.rows.length} of ${matching.length} rows`;
    more.hidden = body.rows.length === matching.length;
  }

  function filter() {
    const words = search.value.toLowerCase().split(" ");
    matching = sorted.filter((row) => (row.bad || row.suspect || !onlyBad.checked) && words.every((word) => row.name.toLowerCase().includes(word)));
    body.replaceChildren();
    extend();
  }

  // Clicks go round: one way, the other, and the order of execution. Blanks stay last.
  function sortBy(cell, { key, kind }) {
    const isText = kind === "text" || kind === "prose";
    const ways = isText ? ["ascending", "descending"] : ["descending", "ascending"];
    const way = ways[ways.indexOf(cell.ariaSort) + 1] ?? null;
    for (const other of head.cells) other.ariaSort = other === cell ? way : null;
    const compare = isText ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
    const isBlank = (row) => (row[key] ?? "") === "";
    const sign = way === "ascending" ? 1 : -1;
    sorted = !way ? rows : [...rows].sort((a, b) => (isBlank(a) || isBlank(b) ? isBlank(a) - isBlank(b) : sign * compare(a[key], b[key])));
    filter();
  }

  for (const column of shown) {
    const cell = add(head, "th", "", column.kind);
    add(cell, "button", column.key.replace("_", " ")).onclick = () => sortBy(cell, column);
  }
  search.oninput = onlyBad.onchange = filter;
  more.onclick = extend;
  filter();
}
