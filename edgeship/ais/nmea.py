"""Decodes a log of NMEA sentences into the rows of a table."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC
from typing import TextIO

from pyais.exceptions import AISBaseException
from pyais.messages import AISSentence, GatehouseSentence, TagBlock

from edgeship.ais.columns import Columns
from edgeship.errors import InputError

# Each column of the table, with the field of a pyais message that fills it.
_FIELDS = {
    "mmsi": "mmsi",
    "message": "msg_type",
    "lat": "lat",
    "lon": "lon",
    "sog": "speed",
    "cog": "course",
    "name": "shipname",
    "type": "ship_type",
    "imo": "imo",
    "bow": "to_bow",
    "stern": "to_stern",
}
COLUMNS = Columns(tuple((column, index) for index, column in enumerate(["time", *_FIELDS])))

# The message types with a position or static data, and the bits up to the last field that is read.
_BITS = {1: 128, 2: 128, 3: 128, 4: 134, 5: 258, 9: 128, 11: 134, 18: 124, 19: 289, 21: 219}
_BITS |= {24: 150, 27: 94}
_LONG_RANGE, _NO_LONG_RANGE_SPEED = 27, 63

_START = re.compile(r"[!$][A-Z]{2}VD[MO],")
_SENTENCE = re.compile(_START.pattern + r"[^*]*\*[0-9A-Fa-f]{2}")
_GATEHOUSE = re.compile(r"\$PGHP,1,[^*]*\*[0-9A-Fa-f]{2}")
_TAG_BLOCK = re.compile(r"\\([^\\]*:[^\\]*)\\")
_OTHER_LINE = re.compile(r"\s*($|#)|.*[!$][A-Z]{4,},")  # empty, a comment, or GPS and the like
_EPOCH = re.compile(r"(?<![\w.])[1-4]\d{9}(\d{3}|\.\d+)?(?![\w.])")
_DATE_AND_TIME = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4})[T ,;\t]+"
    r"(\d\d?:\d\d:\d\d(?:\.\d+)?(?: ?[AP]M| ?[+-]\d\d:?\d\d| ?[A-Z]{1,3}[SDE]T\b)?)"
    r"|(?<!\d)(20\d{6})[T_ -]?(\d{6})(?!\d)"
)


def is_nmea(start: str) -> bool:
    """Tells whether the first lines of a file hold an AIS sentence."""
    return bool(_START.search(start))


def write_rows(lines: Iterable[str], table: TextIO, source: str) -> tuple[int, Counter[str]]:
    """Writes a row in `COLUMNS` for each position and each static message.

    Returns the number of rows, and of the lines that were left out for each reason.
    """
    writer = csv.writer(table, lineterminator="\n")
    log = _LogReader()
    rows = 0
    for time, sentence in log.messages(lines):
        if sentence.ais_id not in _BITS:
            continue
        if values := _decode(sentence):
            writer.writerow([time, *values])
            rows += 1
        else:
            log.left_out["that cannot be decoded"] += sentence.frag_cnt
    if not log.has_time:
        raise InputError(
            f"{source} has no NMEA sentence with a time, and AIS messages do not carry their own. "
            "Give a log with tag blocks, Gatehouse $PGHP lines, or a timestamp on each line."
        )
    return rows, log.left_out


def _decode(sentence: AISSentence) -> list[object] | None:
    """Returns the values of `_FIELDS` in a message, or None if it cannot be decoded."""
    if len(sentence.bv) < _BITS[sentence.ais_id]:
        return None
    try:
        message = sentence.decode()
    except AISBaseException:
        return None
    values = {column: getattr(message, name, None) for column, name in _FIELDS.items()}
    if sentence.ais_id == _LONG_RANGE and values["sog"] == _NO_LONG_RANGE_SPEED:
        values["sog"] = None
    return list(values.values())


@dataclass
class _Fragments:
    """The sentences of one AIS message that have arrived so far, and its time."""

    time: str | None = None
    parts: list[AISSentence] = field(default_factory=list)


class _LogReader:
    """Gives sentences their times, and joins the parts of long messages."""

    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self.has_time = False
        self._open: dict[object, _Fragments] = {}
        self._group_times: dict[int, str] = {}
        self._gatehouse_time: str | None = None

    def messages(self, lines: Iterable[str]) -> Iterator[tuple[str | None, AISSentence]]:
        """Yields each whole message with its time, if it has one."""
        for line in lines:
            try:
                message = self._read(line)
            except (AISBaseException, UnicodeError):
                self.left_out["that cannot be decoded"] += 1
                continue
            if message:
                self.has_time |= bool(message.time)
                yield message.time, AISSentence.assemble_from_iterable(message.parts)
        for key in list(self._open):
            self._abandon(key)

    def _read(self, line: str) -> _Fragments | None:
        """Reads one line, and returns the message that it completes, if any."""
        earlier_time = self._gatehouse_time
        self._gatehouse_time = None
        time, group = self._tags(line)
        if stamp := _GATEHOUSE.search(line):
            gatehouse = GatehouseSentence(stamp[0].encode())
            if gatehouse.is_valid:
                self._gatehouse_time = str(gatehouse.timestamp.replace(tzinfo=UTC).timestamp())
                earlier_time = self._gatehouse_time
        texts = _SENTENCE.findall(line)
        if not texts:
            if not line.strip():
                self._gatehouse_time = earlier_time
            elif is_nmea(line) or not _OTHER_LINE.match(_TAG_BLOCK.sub("", line)):
                self.left_out["that cannot be decoded"] += 1
            return None
        if len(texts) > 1:  # a line end was lost, so the time may belong to either
            self.left_out["that cannot be decoded"] += 1
            return None
        sentence = AISSentence(texts[0].encode())
        if not sentence.is_valid:
            self.left_out["with a bad checksum"] += 1
            return None
        time = time or earlier_time or _time_in(_TAG_BLOCK.sub(" ", line.replace(texts[0], " ")))
        return self._join(sentence, time, group)

    def _tags(self, line: str) -> tuple[str | None, int | None]:
        """Returns the time and the group in a line's tag blocks. A group shares one time."""
        time, group = None, None
        for text in _TAG_BLOCK.findall(line):
            tags = TagBlock(text.encode(errors="replace"))
            tags.init()
            if tags.is_valid:
                time = time or _time_in(tags.receiver_timestamp or "")
                group = group or tags.group
        if not group:
            return time, None
        shared = self._group_times.pop(group.group_id, None)
        if group.sentence_num > 1:
            time = time or shared
        if time and group.sentence_num < group.sentence_tot:
            self._group_times[group.group_id] = time
        return time, group.group_id

    def _join(
        self, sentence: AISSentence, time: str | None, group: int | None
    ) -> _Fragments | None:
        """Adds a sentence to its message, and returns that message if it is now whole."""
        if sentence.frag_cnt == 1:
            return _Fragments(time, [sentence])
        key = group, sentence.seq_id, sentence.channel, sentence.frag_cnt
        if sentence.frag_num == 1:
            self._abandon(key)
        message = self._open.setdefault(key, _Fragments())
        message.time = message.time or time
        message.parts.append(sentence)
        if sentence.frag_num != len(message.parts):
            self._abandon(key)
        elif sentence.frag_num == sentence.frag_cnt:
            return self._open.pop(key)
        return None

    def _abandon(self, key: object) -> None:
        if message := self._open.pop(key, None):
            self.left_out["from a message with a part missing"] += len(message.parts)


def _time_in(text: str) -> str | None:
    """Returns the timestamp in the text, spelled so that the tables' parser reads it."""
    if match := _EPOCH.search(text):
        return match[0]
    if match := _DATE_AND_TIME.search(text):
        return " ".join(filter(None, match.groups()))
    return None
