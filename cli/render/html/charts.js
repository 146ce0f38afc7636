"use strict";

// Names come from strangers' files, so text only ever enters the page as text.
function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

const BAD = "#d3202c";
const SUSPECT = "#e0a030";
const WIDTH = 1052;
const MARGIN = 64;

function scientific(number) {
  return number === null ? "" : number.toExponential(2);
}

function addCanvas(parent, height, label) {
  const canvas = add(parent, "canvas");
  const scale = 2;
  Object.assign(canvas, { width: WIDTH * scale, height: height * scale, role: "img", ariaLabel: label });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  const readout = add(parent, "p", "", "faint readout");
  const onPoint = (describe) => {
    canvas.onpointermove = (event) => {
      const ratio = WIDTH / canvas.clientWidth;
      readout.textContent = describe(event.offsetX * ratio, event.offsetY * ratio) ?? "";
    };
  };
  return { pen, onPoint };
}

function write(pen, text, x, y, align = "left") {
  Object.assign(pen, { fillStyle: "#555", textAlign: align });
  pen.fillText(text, x, y);
}

// The powers of ten that the positive numbers span.
function decades(numbers, most = 16) {
  let low = Infinity, high = -Infinity;
  for (const number of numbers) {
    if (!(number > 0)) continue;
    low = Math.min(low, Math.floor(Math.log10(number)));
    high = Math.max(high, Math.floor(Math.log10(number)) + 1);
  }
  return low < high ? [Math.max(low, high - most), high] : [0, 1];
}

function shade(share) {
  const clamped = Math.min(1, Math.max(0, share));
  return `hsl(${170 + 60 * clamped} 55% ${93 - 70 * clamped}%)`;
}

// A cell is {size, bad}, or undefined where there is nothing. Red is kept for the bad ones.
function drawHeatMap(parent, { title, width, cells, rowLabel, columnLabel, describe, badLabel }) {
  const height = Math.ceil(cells.length / width);
  const [across, down] = [(WIDTH - MARGIN) / width, Math.min(26, 256 / height)];
  const bottom = height * down;
  const { pen, onPoint } = addCanvas(parent, bottom + 46, title);
  const [low, high] = decades(cells.map((cell) => cell?.size));
  cells.forEach((cell, i) => {
    if (!cell) return;
    pen.fillStyle = cell.bad ? BAD : shade((Math.log10(cell.size) - low) / (high - low));
    const gap = Math.min(across, down) > 8 ? -1 : 0.5;
    pen.fillRect(MARGIN + (i % width) * across, Math.floor(i / width) * down, across + gap, down + gap);
  });
  for (let row = 0; row < height; row += Math.ceil(18 / down)) {
    write(pen, rowLabel(row), MARGIN - 6, row * down + Math.max(7, down / 2), "right");
  }
  for (let column = 0, free = 0; column < width; ++column) {
    const [x, label] = [MARGIN + column * across, columnLabel(column).slice(-36)];
    const end = x + pen.measureText(label).width;
    if (x < free || end > WIDTH) continue;
    pen.fillStyle = "#999";
    pen.fillRect(x, bottom, 1, 5);
    write(pen, label, x, bottom + 13);
    free = end + 24;
  }
  write(pen, `1e${low}`, MARGIN - 6, bottom + 36, "right");
  for (let i = 0; i < 160; ++i) {
    pen.fillStyle = shade(i / 160);
    pen.fillRect(MARGIN + i, bottom + 31, 1.5, 10);
  }
  write(pen, `1e${high}`, MARGIN + 166, bottom + 36);
  pen.fillStyle = BAD;
  pen.fillRect(MARGIN + 230, bottom + 31, 14, 10);
  write(pen, badLabel, MARGIN + 250, bottom + 36);
  onPoint((x, y) => {
    const [row, column] = [Math.floor(y / down), Math.floor((x - MARGIN) / across)];
    const cell = column >= 0 && column < width ? cells[row * width + column] : undefined;
    return cell && describe(cell, row, column);
  });
}

// Rules and labels the powers of ten, and returns the function that gives a size's height.
function drawLogAxis(pen, [low, high], height) {
  const yOf = (size) => 8 + (height - 16) * Math.min(1, (high - Math.log10(size)) / (high - low));
  for (let decade = low; decade <= high; decade += Math.ceil((high - low) / 8)) {
    pen.fillStyle = "#e6e8eb";
    pen.fillRect(MARGIN, yOf(10 ** decade), WIDTH, 1);
    write(pen, `1e${decade}`, MARGIN - 6, yOf(10 ** decade), "right");
  }
  return yOf;
}

// A column is {first, last, size, bad, marked}, and stands for one batch or several.
function drawSeries(parent, { title, batch, columns }) {
  const height = 200;
  const { pen, onPoint } = addCanvas(parent, height + 20, title);
  const yOf = drawLogAxis(pen, decades(columns.map((column) => column.size), Infinity), height);
  const across = (WIDTH - MARGIN) / columns.length;
  const xOf = (i) => MARGIN + (i + 0.5) * across;
  for (let i = 0, free = 0; i < columns.length; ++i) {
    if (xOf(i) < free || xOf(i) > WIDTH - 30) continue;
    write(pen, `${columns[i].first}`, xOf(i), height + 8, "center");
    free = xOf(i) + 90;
  }
  pen.fillStyle = BAD;
  columns.forEach((column, i) => column.bad && pen.fillRect(MARGIN + i * across, 0, across + 0.5, 6));
  const mark = xOf(columns.findIndex((column) => column.marked));
  pen.fillStyle = SUSPECT;
  pen.fillRect(mark - 1, 0, 2, height);
  const isLeft = mark < MARGIN + 120;
  write(pen, `batch ${batch}`, mark + (isLeft ? 6 : -6), 18, isLeft ? "left" : "right");
  Object.assign(pen, { strokeStyle: "#2b6cb0", lineWidth: 1.5, lineJoin: "round" });
  pen.beginPath();
  columns.forEach((column, i) => column.size > 0 && pen.lineTo(xOf(i), yOf(column.size)));
  pen.stroke();
  onPoint((x) => {
    const column = columns[Math.floor((x - MARGIN) / across)];
    if (!column) return "";
    const batches = column.first === column.last ? `batch ${column.first}` : `batches ${column.first}-${column.last}`;
    return `${batches}: ${scientific(column.size)}${column.bad ? ", with NaN or Inf" : ""}`;
  });
}

// A point is {label, error, allowed, bad}.
function drawErrors(parent, points) {
  const height = 240;
  const { pen, onPoint } = addCanvas(parent, height + 30, "Error by depth");
  const yOf = drawLogAxis(pen, decades(points.flatMap((point) => [point.error, point.allowed])), height);
  const across = (WIDTH - MARGIN) / points.length;
  const dot = (x, y, color) => {
    pen.fillStyle = color;
    pen.beginPath();
    pen.arc(x, y, points.length > 300 ? 1.8 : 3.2, 0, 7);
    pen.fill();
  };
  points.forEach((point, i) => {
    pen.fillStyle = "#e0a030";
    if (point.allowed > 0) pen.fillRect(MARGIN + i * across, yOf(point.allowed) - 1, Math.max(1, across), 2);
  });
  // The bad ones go on top. One without an error to measure, such as a wrong shape, is at the ceiling.
  for (const bad of [false, true]) {
    points.forEach((point, i) => {
      const y = bad && !point.error ? 8 : yOf(point.error);
      if (point.bad === bad) dot(MARGIN + (i + 0.5) * across, y, bad ? BAD : "#2b6cb0");
    });
  }
  [["#2b6cb0", "within rounding"], [BAD, "diverged"], ["#e0a030", "allowed"]].forEach(([color, text], i) => {
    dot(MARGIN + 4 + 140 * i, height + 18, color);
    write(pen, text, MARGIN + 14 + 140 * i, height + 18);
  });
  onPoint((x) => {
    const point = points[Math.floor((x - MARGIN) / across)];
    return point && `${point.label}: ${scientific(point.error)}, allowed ${scientific(point.allowed)}`;
  });
}
