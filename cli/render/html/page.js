
const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const isDiff = data.command === "diff";

function addSection(id, title, help) {
  const section = Object.assign(add(main, "section"), { id });
  add(section, "h2", title);
  if (help) add(section, "p", help, "faint");
  return section;
}

function drawAnswer() {
  const MOST = 20;
  add(main, "h1", `numcheck ${data.command}`);
  const box = Object.assign(add(main, "div"), { id: "answer" });
  for (const line of data.answer) add(box, "p", line.text, line.tone);
  for (const [texts, word, tone] of [[data.errors, "error", "bad"], [data.notes, "note", "warning"]]) {
    let parent = box;
    texts.forEach((text, i) => {
      if (i === MOST) add((parent = add(box, "details")), "summary", `${texts.length - MOST} more`);
      add(parent, "p", `${word}: ${text}`, tone);
    });
  }
  const lead = data.answer.find((line) => line.tone === "bad" || line.tone === "good");
  document.title = lead?.text ?? `numcheck ${data.command}`;
}

// Numbers the distinct keys in order, with neighbours sharing a number if there are too many.
function bucket(keys, most) {
  const distinct = [...new Set(keys)];
  const size = Math.ceil(distinct.length / most);
  const places = new Map(distinct.map((key, i) => [key, Math.floor(i / size)]));
  return { count: Math.ceil(distinct.length / size), of: (key) => places.get(key), first: (i) => distinct[i * size] };
}

function drawLayersByBatches(rows) {
  const results = rows.filter((row) => row.charted);
  if (!results.length) return;
  const layers = bucket(results.map((row) => row.layer), 480);
  const batches = bucket(results.map((row) => row.batch), 128);
  const cells = new Array(layers.count * batches.count).fill(undefined);
  for (const row of results) {
    const place = batches.of(row.batch) * layers.count + layers.of(row.layer);
    const [old, size] = [cells[place], (isDiff ? row.rel_l2 : row.abs_max) ?? 0];
    if (!old || (!old.bad && (row.bad || size > old.size))) cells[place] = { size, bad: row.bad, row };
  }
  const title = `${isDiff ? "Error" : "Abs max"} by layer and batch`;
  drawHeatMap(addSection("heat", title, "Layers run from left to right, and batches down. Point at a cell to read it."), {
    title,
    cells,
    width: layers.count,
    badLabel: isDiff ? "diverged" : "abnormal",
    rowLabel: (row) => `${batches.first(row) ?? ""}`,
    columnLabel: (column) => layers.first(column) || "(root)",
    describe: ({ row, size }) => `${row.name}${row.batch === undefined ? "" : ` in batch ${row.batch}`}: ${scientific(size)} ${row.findings ?? row.verdict}`,
  });
}

function drawDepth(rows) {
  const batch = (rows.find((row) => row.bad) ?? rows.at(-1)).batch;
  const points = rows
    .filter((row) => row.batch === batch)
    .map((row) => ({ label: row.name, error: row.rel_l2 ?? null, allowed: row.allowed ?? null, bad: row.bad }));
  const title = `Error by depth${batch === undefined ? "" : ` in batch ${batch}`}`;
  drawErrors(addSection("depth", title, "Each tensor's relative L2 error, in the order of execution. An exact one is on the floor."), points);
}

function drawMap(map) {
  const title = `${isDiff ? "The difference in" : "Inside"} ${map.name} [${map.shape.join(", ")}]`;
  const where = map.where ? ` Bad values lie ${map.where}.` : "";
  drawHeatMap(addSection("map", title, `The last axis runs across, and all the others down.${where}`), {
    title,
    width: map.width,
    cells: map.bad.map((bad, i) => ({ bad, size: map.abs_max[i] })),
    badLabel: "NaN or Inf",
    rowLabel: (row) => `${row * map.rows_per_cell}`,
    columnLabel: (column) => `${column * map.columns_per_cell}`,
    describe: (cell, row, column) => `row ${row * map.rows_per_cell}, column ${column * map.columns_per_cell}: abs max ${scientific(cell.size)}, ${cell.bad} bad`,
  });
}

const KINDS = { batch: "count", rank: "count", name: "text" };
Object.assign(KINDS, isDiff
  ? { rel_l2: "real", allowed: "real", max_abs: "real", verdict: "text", reason: "text", finding: "text" }
  : { dtype: "text", shape: "text", min: "real", max: "real", abs_max: "real", std: "real", findings: "text", suspect: "prose" });

drawAnswer();
(data.plots ?? []).forEach((plot, i) => {
  drawSeries(addSection(`plot${i}`, plot.title.replace("abs", "Abs"), plot.evidence), plot);
});
if (data.rows.length) {
  drawLayersByBatches(data.rows);
  if (isDiff) drawDepth(data.rows);
  if (data.map?.width) drawMap(data.map);
}
const listed = data.rows.concat(data.unpaired ?? []);
if (listed.length) drawTable(addSection("tensors", "Tensors"), Object.entries(KINDS).map(([key, kind]) => ({ key, kind })), listed);
