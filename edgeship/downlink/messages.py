"""Encodes reports as messages within a budget of bytes, and decodes them again."""

import math
import struct
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from edgeship.downlink import packets
from edgeship.downlink.packets import CLOCK, OVERHEAD, PIXEL_SIZE, RANK, SHIP_BYTES, SUMMARY, Packet
from edgeship.errors import UsageError
from edgeship.frames.reading import ASSUMED_SIZE, TRACK, UNSTATED_SIZE, Reading
from edgeship.geometry import Box
from edgeship.reports.records import Coverage, Detection, Provenance, Reception, Report

SMALLEST_BYTES = OVERHEAD + CLOCK.size + SUMMARY.size
MAX_BUDGET_BYTES = 1_000_000
# From this budget on, a pixel size is worth the two least confident ships, as all lengths need it.
_ROOMY_BYTES = 512
_SIZE_SOURCES = ("--gsd", ASSUMED_SIZE, TRACK)  # by their codes
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class ByteBudget:
    """The most bytes that a downlink may take in all, and in one packet."""

    total_bytes: int
    packet_bytes: int = 256

    def __post_init__(self) -> None:
        if not SMALLEST_BYTES <= self.total_bytes <= MAX_BUDGET_BYTES:
            raise UsageError(
                f"--budget-bytes is from {SMALLEST_BYTES}, which the summary takes, "
                f"to {MAX_BUDGET_BYTES}."
            )
        if not SMALLEST_BYTES <= self.packet_bytes < 2**16:
            raise UsageError(f"--packet-bytes is from {SMALLEST_BYTES} to {2**16 - 1}.")

    @property
    def most_ships(self) -> int:
        """An upper bound on the number of ships that fit, which ignores all overhead."""
        return self.total_bytes // SHIP_BYTES

    def require_room(self, messages: int) -> None:
        """Raises `UsageError` unless the summaries of this many messages fit."""
        if self.total_bytes < messages * SMALLEST_BYTES:
            raise UsageError(
                f"The summaries of {messages} frames take {messages * SMALLEST_BYTES} bytes. "
                "Raise --budget-bytes."
            )


@dataclass(frozen=True)
class Message:
    """What is sent of one frame or pass.

    `found` counts all its detections, and `ships` need only hold the best of them. Only a pass has
    a `width_px`, which is that of its lines, and can have `ended_early`.
    """

    ships: Sequence[Detection]
    found: int
    coverage: Coverage
    provenance: Provenance
    time: datetime | None = None
    line_period_s: float = 0.0
    part: tuple[int, int] = (1, 1)  # its number among the frames of one run, and their count
    pixel_size: tuple[float, str] | None = None  # metres and their source, if no georeference
    width_px: int | None = None
    ended_early: bool = False

    @classmethod
    def of(cls, report: Report) -> "Message":
        ships, reading = report.detections, report.reading
        size = None if reading.position_from else (reading.pixel_size_m[0], reading.pixel_size_from)
        return cls(
            ships, len(ships), report.coverage, report.provenance, report.time, pixel_size=size
        )


def encode(messages: Sequence[Message], budget: ByteBudget) -> bytes:
    """Returns the messages' packets, within the budget.

    Every summary is sent. Then come, as room allows: the most confident ships, pixel sizes, areas
    of cloud, and chips.
    """
    budget.require_room(len(messages))
    ranked = [(n, ship) for n, message in enumerate(messages) for ship in message.ships]
    ranked.sort(key=lambda pair: -pair[1].score)

    def bodies(count: int) -> list[list[tuple[int, bytes]]]:
        chosen: list[list[Detection]] = [[] for _ in messages]
        for n, ship in ranked[:count]:
            chosen[n].append(ship)
        return [
            _ship_bodies(*pair, budget.packet_bytes) for pair in zip(messages, chosen, strict=True)
        ]

    def size(count: int) -> int:
        return sum(OVERHEAD + len(body) for message in bodies(count) for _, body in message)

    room = budget.total_bytes
    if room >= _ROOMY_BYTES and len(messages) == 1 and messages[0].pixel_size:
        room -= OVERHEAD + PIXEL_SIZE.size
    count = bisect_right(range(len(ranked) + 1), room, key=size) - 1
    parts = bodies(count)
    left = budget.total_bytes - size(count)
    for message, part in zip(messages, parts, strict=True):
        if message.pixel_size and left >= OVERHEAD + PIXEL_SIZE.size:
            size_m, source = message.pixel_size
            body = PIXEL_SIZE.pack(_time_ms(message), size_m, _SIZE_SOURCES.index(source))
            part.append((packets.SIZE, body))
            left -= OVERHEAD + len(body)
    for message, part in zip(messages, parts, strict=True):
        if message.coverage.cloud_km2 and left >= OVERHEAD + packets.CLOUD_AREA.size:
            body = packets.CLOUD_AREA.pack(_time_ms(message), message.coverage.cloud_km2, 0)
            part.append((packets.CLOUD, body))
            left -= OVERHEAD + len(body)
    if count == len(ranked):  # chips go only if every ship did
        ranks = [0] * len(messages)
        for n, ship in ranked:
            ranks[n] += 1
            room = min(left, budget.packet_bytes) - OVERHEAD - RANK.size
            if room > 0 and (jpeg := packets.pack_chip(ship, room)):
                parts[n].append((packets.CHIP, RANK.pack(ranks[n]) + jpeg))
                left -= OVERHEAD + RANK.size + len(jpeg)

    data = []
    for n, part in enumerate(parts):
        # The id follows from the content, so packets of two different messages never mix.
        identity = zlib.crc32(b"".join(body for _, body in part), n)
        data += [Packet(identity, i, len(part), *each).to_bytes() for i, each in enumerate(part)]
    return b"".join(data)


def _time_ms(message: Message) -> int:
    return max(0, round(message.time.timestamp() * 1000)) if message.time else 0


def _ship_bodies(
    message: Message, ships: list[Detection], packet_bytes: int
) -> list[tuple[int, bytes]]:
    """Returns the kind and body of each packet for a message's summary and these ships."""
    time_ms = _time_ms(message)
    model = bytes.fromhex(message.provenance.model_sha256)
    threshold = round(200 * message.provenance.threshold)
    coverage = message.coverage  # cloud goes as masked, which is true for a decoder of any age
    areas = coverage.scanned_km2, coverage.masked_km2 + coverage.cloud_km2, coverage.unreadable_km2
    part = message.part
    if message.width_px:
        width_px = message.width_px if message.width_px < 2**16 else 0
        part = (width_px, packets.PASS)
        areas = *areas[:2], packets.with_flag(areas[2], message.ended_early)
    summary = SUMMARY.pack(*part, message.found, len(ships), *areas, model, threshold)
    bodies: list[tuple[int, bytes]] = []
    done = 0
    while summary or done < len(ships):
        count = (packet_bytes - OVERHEAD - CLOCK.size - len(summary)) // SHIP_BYTES
        records = b"".join(map(packets.pack_ship, ships[done : done + count]))
        body = CLOCK.pack(time_ms, message.line_period_s, done + 1) + summary + records
        bodies.append((packets.FIRST if summary else packets.SHIPS, body))
        summary = b""
        done += count
    return bodies


def decode(data: bytes) -> tuple[list[Report], list[str]]:
    """Returns a report for each message of which any packet arrived, and a line for each loss."""
    intact, damaged = packets.find_packets(data)
    losses = [f"Bytes {gap.start} to {gap.stop - 1} are damaged or cut short." for gap in damaged]
    messages: dict[int, dict[int, Packet]] = defaultdict(dict)
    for packet in intact:
        messages[packet.message][packet.sequence] = packet
    reports = []
    for identity, received in messages.items():
        name = f"message {identity:08x}"
        total = max(packet.total for packet in received.values())
        lost = sorted(set(range(total)) - received.keys())
        try:
            reports.append(
                _decode_report(name, [received[n] for n in sorted(received)], tuple(lost))
            )
        except (struct.error, IndexError, ValueError, TypeError, OverflowError):
            losses.append(f"{name.capitalize()} has a valid CRC but is malformed.")
        if lost:
            numbers = ", ".join(map(str, lost))
            losses.append(
                f"Of the {total} packets of {name}, these are lost or damaged: {numbers}."
            )
    return reports, losses + _missing_frames(reports)


def _missing_frames(reports: Sequence[Report]) -> list[str]:
    """Returns a line that names the frames without a summary, if there are any."""
    receptions = [report.downlink for report in reports if report.downlink]
    count = max((reception.frames or 0 for reception in receptions), default=0)
    missing = set(range(1, count + 1)) - {reception.frame_number for reception in receptions}
    if not missing:
        return []
    numbers = ", ".join(map(str, sorted(missing)))
    return [f"Of {count} frames, these failed or their summary is lost: {numbers}."]


def _decode_report(name: str, received: list[Packet], lost: tuple[int, ...]) -> Report:
    report = Report(name, downlink=Reception(lost))
    cloud_km2 = None
    ships: dict[int, Detection] = {}
    for packet in received:
        if packet.kind == packets.CLOUD:
            _, cloud_km2, _ = packets.CLOUD_AREA.unpack(packet.body)
        elif packet.kind == packets.CHIP:
            (rank,) = RANK.unpack_from(packet.body)
            if rank in ships:
                chip = packets.unpack_chip(packet.body[RANK.size :])
                ships[rank] = replace(ships[rank], chip=chip)
        elif packet.kind == packets.SIZE:
            _, size_m, code = PIXEL_SIZE.unpack(packet.body)
            size_m = _float32_digits(size_m)
            reading = Reading(pixel_size_m=(size_m, size_m), pixel_size_from=_SIZE_SOURCES[code])
            report = replace(report, reading=reading)
        else:
            time_ms, period_s, rank = CLOCK.unpack_from(packet.body)
            start = _EPOCH + timedelta(milliseconds=time_ms) if time_ms else None
            report = replace(report, time=start)
            records = packet.body[CLOCK.size :]
            if packet.kind == packets.FIRST:
                report = _with_summary(report, records, lost)
                records = records[SUMMARY.size :]
            ships |= {ship.id: ship for ship in _decode_ships(records, rank, start, period_s)}
    if not report.reading and any(ship.lon is None and ship.length_m for ship in ships.values()):
        report = replace(report, reading=Reading(pixel_size_from=UNSTATED_SIZE))
    coverage = report.coverage
    reception = report.downlink or Reception()
    if coverage and cloud_km2 is not None:  # the summary counts cloud as masked
        masked_km2 = _float32_digits(max(0.0, coverage.masked_km2 - _float32_digits(cloud_km2)))
        coverage = replace(coverage, masked_km2=masked_km2, cloud_km2=_float32_digits(cloud_km2))
    elif lost and coverage.masked_km2 > 0:
        coverage = replace(coverage, cloud_km2=math.nan)
    return replace(
        report,
        detections=tuple(ships.values()),
        coverage=coverage,
        is_cut_short=len(ships) != reception.ships_sent or bool(reception.ended_early),
    )


def _with_summary(report: Report, summary: bytes, lost: tuple[int, ...]) -> Report:
    number, count, found, sent, *areas, model, threshold = SUMMARY.unpack_from(summary)
    reception = Reception(lost, number, count, found, sent, found - sent)
    if count == packets.PASS:
        areas[2], ended_early = packets.without_flag(areas[2])
        reception = Reception(lost, 1, 1, found, sent, found - sent, number or None, ended_early)
    provenance = Provenance(model_sha256=model.hex(), threshold=threshold / 200)
    coverage = Coverage(*map(_float32_digits, areas))
    return replace(report, coverage=coverage, provenance=provenance, downlink=reception)


def _decode_ships(
    records: bytes, first_rank: int, start: datetime | None, period_s: float
) -> Iterator[Detection]:
    for rank, (record,) in enumerate(struct.iter_unpack(f"{SHIP_BYTES}s", records), first_rank):
        values = packets.unpack_ship(record)
        time = start and start + timedelta(milliseconds=round(1e3 * period_s * values["y_px"]))
        yield Detection(rank, **values, time=time, box=Box(float(values["x_px"]), values["y_px"]))


def _float32_digits(value: float) -> float:
    """Rounds a value to the digits that a packet's 32-bit float holds."""
    return float(f"{value:.7g}")
