"""An outlet holds lines for a reader who stalls."""

import os

from edgeship.outlet import Outlet


def test_outlet_that_overflows_counts_what_it_loses_and_writes_whole_lines(monkeypatch):
    monkeypatch.setattr("edgeship.outlet._QUEUE_BYTES", 100_000)
    reader, writer = os.pipe()
    (outlet := Outlet(writer)).write(*["x" * 999] * 1000)
    outlet.close(lambda: True)
    unwritten, lines = outlet.unwritten, os.read(reader, 10**6).splitlines()
    assert (len(lines) + unwritten, set(lines)) == (1000, {b"x" * 999})
    assert 0 < len(lines) < 100
