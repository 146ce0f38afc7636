"""The page, in headless Chromium."""

import html
import json
import re
import subprocess

import numpy as np

from tests.support import FINE, HOSTILE, NAN, ROOT, run, write_manifest

# Runs after the page's own script, and leaves its result in the document.
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const column = (title) => all("th").findIndex((cell) => cell.textContent === title);
const cells = (title) => all("tbody tr").map((row) => row.cells[column(title)].textContent);
const sortBy = (title) => all("th button")[column(title)].click();
const search = (text) =>
  Object.assign(all("input")[0], {value: text}).dispatchEvent(new Event("input"));
const redShare = (id) => {
  const canvas = all(`#${id} canvas`)[0];
  const chart = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height - 92);
  const pixels = new Uint32Array(chart.data.buffer);
  return pixels.filter((pixel) => pixel === 0xff2c20d3).length / pixels.length;
};
const result = (() => { STEPS })();
document.body.replaceChildren(document.createElement("pre"));
document.body.firstChild.textContent = JSON.stringify(result);
</script>"""
CHROMIUM = [
    "chromium",
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def browse(tmp_path, arguments, steps):
    page = tmp_path / "page.html"
    run(*arguments, "--html", page, "-q")
    text = page.read_text()
    assert "default-src 'none'" in text and not re.search("https?:", text)
    page.write_text(text + PROBE.replace("STEPS", steps))
    command = [
        *CHROMIUM,
        f"--user-data-dir={tmp_path}/profile",
        "--enable-logging=stderr",
        "--dump-dom",
        page.as_uri(),
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert ":CONSOLE" not in result.stderr
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", result.stdout)[1]))


def test_scan(tmp_path):
    sections, answer, heat, inside, largest, filtered = browse(
        tmp_path,
        ["scan", ROOT / "samples/overflow"],
        """const seen = [all("main > [id]").map((e) => e.id), all("#answer .bad")[0].textContent];
        seen.push(redShare("heat"), redShare("map"));
        sortBy("abs max"); seen.push(cells("abs max").map(Number));
        search("h.1.mlp.c_proj OUTPUT"); all("input")[1].click();
        return [...seen, cells("name")];""",
    )
    assert sections == ["answer", "heat", "map", "tensors"]
    assert answer.startswith("first abnormal: h.1.mlp.c_proj.output in batch 3")
    assert 0 < heat < 0.25 and 0 < inside < 0.25
    assert largest == sorted(largest, reverse=True)
    assert filtered == ["h.1.mlp.c_proj.output"]


def test_diff(tmp_path):
    sections, diverged = browse(
        tmp_path,
        ["diff", ROOT / "samples/healthy", ROOT / "samples/ported"],
        'return [all("main > [id]").map((e) => e.id), redShare("depth")];',
    )
    assert (sections, diverged > 0) == (["answer", "heat", "depth", "map", "tensors"], True)


def test_names_stay_text(tmp_path):
    np.savez(tmp_path / "a.npz", **{HOSTILE: NAN, "__proto__": FINE})
    images, shown = browse(
        tmp_path, ["scan", tmp_path / "a.npz"], 'return [all("img").length, cells("name")];'
    )
    assert (images, shown[0][:40], shown[1]) == (0, HOSTILE[:40], "__proto__")


def test_a_failure_replaces_an_earlier_page(tmp_path):
    run("scan", ROOT / "samples/healthy", "--html", tmp_path / "page.html")
    assert "--threads" in browse(
        tmp_path, ["scan", ".", "--threads", "x"], 'return all("#answer")[0].textContent;'
    )


def test_100000_tensors_keep_the_document_small(tmp_path):
    (tmp_path / "dump").mkdir()
    lines = [
        {
            "name": f"h.{i}.output",
            "batch": batch,
            "stats": {"nan": 0, "max": 1, "abs_max": i * batch},
        }
        for batch in range(100)
        for i in range(1000)
    ]
    write_manifest(tmp_path / "dump", lines)
    elements, first, count = browse(
        tmp_path,
        ["scan", tmp_path / "dump"],
        """sortBy("abs max");
        return [all("*").length, cells("name")[0], all("#tensors p")[0].textContent];""",
    )
    assert (elements < 2000, first, count) == (True, "h.999.output", "100 of 100000 rows")


def test_a_spike_is_plotted_and_shown_in_its_row(tmp_path):
    (tmp_path / "dump").mkdir()
    lines = [
        {"name": "h", "batch": batch, "stats": {"nan": 0, "abs_max": 500 if batch == 1500 else 2}}
        for batch in range(2000)
    ]
    write_manifest(tmp_path / "dump", lines)
    title, readout, batches, suspects = browse(
        tmp_path,
        ["scan", tmp_path / "dump"],
        """const canvas = all("#plot0 canvas")[0];
        canvas.onpointermove({offsetX: canvas.clientWidth * (64 + 988 * 0.751) / 1052, offsetY: 9});
        all("input")[1].click();
        const text = (selector) => all(selector)[0].textContent;
        return [text("#plot0 h2"), text("#plot0 .readout"), cells("batch"), cells("suspect")];""",
    )
    assert (title, readout) == ("Abs max of h, by batch", "batches 1500-1503: 5.00e+2")
    assert batches == ["1500"] and suspects[0].startswith("spike: its abs max rose from 2 to 500")
