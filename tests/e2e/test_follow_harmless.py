"""--follow holds a finding back while the job may yet show that it is harmless."""

import time

from tests.e2e.test_follow import finish, follow  # noqa: F401
from tests.e2e.test_scan_padding import RIGHT, padded, spoiled
from tests.e2e.test_scan_skipped_steps import dump, train
from tests.support import save


def test_it_waits_for_the_weights_after_a_bad_gradient(tmp_path, follow):  # noqa: F811
    batches = train("ssuuxu")
    dump(tmp_path, batches[:1])
    job = follow(tmp_path, "--fail-fast")
    time.sleep(0.7)
    assert job.poll() is None
    dump(tmp_path, batches)
    status, report = finish(job)
    assert (status, report["first_abnormal"]["batch"]) == (1, 4)


def test_it_waits_for_the_mask_of_a_batch(tmp_path, follow):  # noqa: F811
    first = {"step0/0_fc.output": padded(), "step0/1_attention_mask": RIGHT}
    save(tmp_path, first | {"step1/0_fc.output": padded()})
    job = follow(tmp_path, "--fail-fast")
    time.sleep(0.7)
    assert job.poll() is None
    leak = {"step2/0_fc.output": spoiled(padded(), 0, 0, 0), "step2/1_attention_mask": RIGHT}
    save(tmp_path, {"step1/1_attention_mask": RIGHT} | leak)
    status, report = finish(job)
    assert (status, report["first_abnormal"]["batch"]) == (1, 2)
