import os

import numpy as np

from edgeship.onboard.feed import Feed


def test_overrun_drops_whole_lines_and_accounts_for_every_one(monkeypatch):
    monkeypatch.setattr("edgeship.onboard.feed._QUEUE_BYTES", 1 << 20)
    (source, sink), (stop, _) = os.pipe(), os.pipe()
    lines = np.arange(6000, dtype=np.uint16).repeat(700).reshape(6000, 700)
    blocks = Feed(source, 1400, stop).dropping()
    with os.fdopen(sink, "wb") as pipe:
        pipe.write(lines[:100].tobytes())
        pipe.flush()
        first = next(blocks)
        pipe.write(lines[100:].tobytes())  # while nothing is taken from the queue
    line, dropped = 0, 0
    for block in (first, *blocks):
        if isinstance(block, int):
            line, dropped = line + block, dropped + block
        else:
            assert block == lines[line : line + len(block) // 1400].tobytes()
            line += len(block) // 1400
    assert line == 6000 > dropped > 2000
