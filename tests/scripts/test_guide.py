"""The guide "My loss is NaN" and the README, on their example."""

import html
import re
import shlex
import shutil

from tests import support
from tests.scripts.running import run


def without_sizes(text):
    """The operands' last digit may differ between processors."""
    return re.sub(r"reach \d+ and \d+", "reach", text)


def test_the_answer_is_the_quoted_one_now_and_later(tmp_path):
    shutil.copy(support.ROOT / "examples/train.py", tmp_path)
    guide = (support.ROOT / "docs/my-loss-is-nan.md").read_text()
    quoted = re.search(r"```\n(loss is NaN.*?)```", guide, re.S)[1]
    assert quoted in (support.ROOT / "README.md").read_text()

    result = run("train.py", tmp_path)
    assert result.returncode == 1
    assert without_sizes(result.stdout).endswith(without_sizes(quoted))

    answer = result.stdout.splitlines()[-4:]
    commands = re.findall(r"^\$ numcheck (.*)", guide, re.M)
    outputs = [support.run(*shlex.split(each), cwd=tmp_path).stdout for each in commands]
    assert len(outputs) == 3
    for output in (*outputs, html.unescape((tmp_path / "report.html").read_text())):
        assert all(line in output for line in answer)


def test_a_rerun_keeps_the_last_dump(tmp_path):
    for _ in range(2):
        run(support.ROOT / "examples/train.py", tmp_path, flags=["--out", "dump"])
    for folder in ("dump", "dump.1"):
        assert support.scan(tmp_path / folder, status=1)["first_abnormal"]["op"] == "bmm"


def test_a_script_cannot_catch_the_stop(tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch\n"
        "try:\n"
        "    torch.zeros((), requires_grad=True).log().backward()\n"
        "except BaseException:\n"
        "    pass\n"
    )
    result = run("job.py", tmp_path)
    assert result.returncode == 1
    assert "made by  log at job.py:3" in result.stdout


def test_training_in_a_thread(tmp_path):
    (tmp_path / "job.py").write_text(
        "import threading, torch\n"
        "def train():\n"
        "    torch.zeros((), requires_grad=True).rsqrt().backward()\n"
        "threading.Thread(target=train).start()\n"
    )
    result = run("job.py", tmp_path)
    assert result.returncode == 1
    assert "made by  rsqrt at job.py:3" in result.stdout
