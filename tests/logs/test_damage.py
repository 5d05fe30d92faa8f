"""Cut anywhere, a log gives part of the truth or a clear error. Garbled, it never crashes."""

import random
from contextlib import suppress

import pytest

from tests.logs import jobs, samples
from tests.logs.samples import read_text, rows
from tracker.errors import BadFileError

LOGS = {
    "epochs.txt": samples.EPOCH_TEXT,
    "mlperf.txt": samples.mlperf(),
    "megatron.out": samples.MEGATRON,
    "titan.out": jobs.generate(random.Random(2), "torchtitan")[0][:2000].rpartition("\n")[0] + "\n",
    "any.out": "step 1/9 | loss 2.5 | dt 1,200ms\nstep 2/9 | loss 1.5 | dt 900ms\n" * 2,
    "deepspeed.out": samples.DEEPSPEED,
    "keras.log": samples.KERAS,
    "trainer.log": samples.HUGGING_FACE,
    "dlio.log": samples.DLIO,
    "dtfm.log": samples.dtfm(0, closing=True),
    "own.log": samples.OWN_LOG,
    "metrics.csv": samples.LIGHTNING,
    "metrics.jsonl": samples.JSON_LINES,
    "trainer_state.json": samples.trainer_state(4),
    "per_epoch_stats.json": '{"1": {"start": "2024-01-01T00:00:00", "block1": {"start": '
    '"2024-01-01T00:00:00"}, "end": "2024-01-01T00:00:02", "duration": "2.00"}}',
    "events.out.tfevents.1": None,
}
TRIES = 60


@pytest.fixture(params=LOGS)
def log(request, tmp_path):
    name, text = request.param, LOGS[request.param]
    if text is None:
        scalars = [("loss", step, 1 / step, step) for step in range(1, 6)]
        return name, samples.write_events(tmp_path / "events", scalars).read_bytes()
    return name, text.encode()


def records(folder, name, content):
    settings = samples.OWN_FORMAT if name == "own.log" else None
    readings = read_text(folder, content, name, settings)
    if any("lacks digits" in warning for reading in readings for warning in reading.warnings):
        raise BadFileError("A table's last cell may or may not be whole, and the reader says so.")
    return {
        (index, *row)
        for index, reading in enumerate(readings)
        for row in rows(reading, "metrics", "name", "step", "epoch", "rank", "value")
        + [row for row in samples.epochs(reading) if row[1] is not None]
    }


@pytest.mark.slow
def test_a_cut_leaves_part_of_the_truth(tmp_path, log):
    name, content = log
    truth = records(tmp_path, name, content)
    assert truth
    for cut in random.Random(1).sample(range(len(content)), min(TRIES, len(content))):
        with suppress(BadFileError):
            assert records(tmp_path, name, content[:cut]) <= truth, content[:cut]


@pytest.mark.slow
def test_garbling_never_crashes_a_reader(tmp_path, log):
    """`read_file` asserts that any failure is one that the reader meant."""
    name, content = log
    chance = random.Random(2)
    noise = [b"", b"9" * 30, b"e999", b"-", b"nan", b"\n", b'"', b"\xff", b"0", b"[]", b"null"]
    for _ in range(TRIES):
        start = chance.randrange(len(content))
        garbled = content[:start] + chance.choice(noise) + content[start + chance.randrange(4) :]
        with suppress(BadFileError):
            assert len(records(tmp_path, name, garbled)) < 100, garbled
