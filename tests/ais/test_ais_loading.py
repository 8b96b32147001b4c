"""Loading AIS files of every kind into the database."""

import bz2
import csv
import gzip
import io
import lzma
import os
import struct
import tarfile
import zipfile
import zlib
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import xor
from pathlib import Path
from types import SimpleNamespace

import duckdb
import inflate64
import pyais
import pytest
from compression import zstd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgeship.ais import delimited
from edgeship.ais.files import list_files
from edgeship.ais.loading import load_positions
from edgeship.errors import InputError

NOON = datetime(2024, 3, 21, 12, tzinfo=UTC)
SECOND = int(NOON.timestamp())
HEADER = "MMSI,BaseDateTime,LAT,LON,SOG,COG,VesselName"


def table(fixes, header=HEADER, time="%Y-%m-%dT%H:%M:%S"):
    lines = [
        f"{m},{t:{time}},{lat:.6f},{lon:.6f},{sog},{cog},{name}"
        for m, t, lat, lon, sog, cog, name in fixes
    ]
    return "\n".join([header, *lines]) + "\n"


ANCHORED = [
    (366000001, NOON + timedelta(seconds=s), 0, 10.000269, "", "", "ÅLESUND") for s in (-120, 180)
]
PLAIN = table(ANCHORED)


def load_paths(*paths, dates=None):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    notes = load_positions(database, paths, dates)

    def rows(name):
        relation = database.sql(f"FROM {name}")
        return [
            SimpleNamespace(**dict(zip(relation.columns, r, strict=True)))
            for r in relation.fetchall()
        ]

    return SimpleNamespace(notes=notes, positions=rows("positions"), declared=rows("declared"))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, dates=None, name="ais [1]*.csv"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_paths(Path(name), dates=dates)

    return run


def load_once(content, tmp_path_factory):
    file = tmp_path_factory.mktemp("ais") / "ais.csv"
    file.write_bytes(content.encode())
    return load_paths(file)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """What `PLAIN` loads as, which its other spellings must equal."""
    return load_once(PLAIN, tmp_path_factory)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """What `MANY_ROWS` loads as."""
    return load_once(MANY_ROWS, tmp_path_factory)


def as_zip(members):
    with io.BytesIO() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return file.getvalue()


def as_deflate64(content, checksum=None):
    deflater = inflate64.Deflater()
    packed = deflater.deflate(content) + deflater.flush()
    with io.BytesIO() as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("ais.csv", packed)
        raw = bytearray(file.getvalue())
    for method in (8, raw.rindex(b"PK\1\2") + 10):  # in the local header, and in the directory
        struct.pack_into("<H", raw, method, 9)
        sizes = checksum or zlib.crc32(content), len(packed), len(content)
        struct.pack_into("<III", raw, method + 6, *sizes)
    return bytes(raw)


def as_tar(content):
    with io.BytesIO() as file:
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            member = tarfile.TarInfo("./days/ais.csv")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        return file.getvalue()


def as_parquet(query, folder):
    duckdb.connect().execute(f"COPY ({query}) TO '{folder}/made.parquet'")
    return (folder / "made.parquet").read_bytes()


DANISH = (
    "# Timestamp,Type of mobile,MMSI,Latitude,Longitude,Navigational status,SOG,COG,Name\n"
    + "".join(
        f"{t:%d/%m/%Y %H:%M:%S},Class A,{m},{lat:.6f},{lon:.6f},At anchor,,,{name}\n"
        for m, t, lat, lon, _, _, name in ANCHORED
    )
)
SAVED = {
    "danish": DANISH,
    "noaa since 2025": table(
        ANCHORED, "mmsi,base_date_time,latitude,longitude,sog,cog,vessel_name", "%F %T"
    ),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2),
    "a lone carriage return": PLAIN.replace("\n", "\r\n", 1).replace("D\n", "D\r", 1),
    "no last line end": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "title and empty rows": "AIS export, March\n\n"
    + PLAIN.replace("\n", "\n,,,,,,\n\n \n")
    + "Total,,,,,,\n",
    "header again": PLAIN + HEADER,
    "spaces and units": table(
        ANCHORED, "MMSI,Time (UTC),Latitude [deg],Longitude [deg],a,b,Ship name"
    ).replace(",", " , "),
    "all quoted": "\n".join(
        ",".join(f'"{c}"' for c in line.split(",")) for line in PLAIN.splitlines()
    ),
    "american": table(ANCHORED, time="%m/%d/%Y %I:%M:%S %p"),
    "german": table(ANCHORED, time="%d.%m.%y %H:%M"),
    "month names": table(ANCHORED, time="%d-%b-%Y %H:%M:%S"),
    "digits alone": table(ANCHORED, time="%Y%m%d%H%M%S"),
    "time zone": table(
        [(m, t + timedelta(hours=2), *rest) for m, t, *rest in ANCHORED], time="%FT%T+02:00"
    ),
    "date and time apart": table(ANCHORED, "MMSI,Date,Time,Lat,Lon,SOG,COG,Name", "%F,%T"),
    "numbers as floats": PLAIN.replace("366000001", "366000001.0"),
    "padded names": PLAIN.replace("SUND", "SUND@@@", 1).replace("SUND\n", "SUND\0\n"),
}
PACKERS = {
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda content: as_zip({"AIS_2024_03_21.csv": content}),
    "member named like the zip": lambda content: as_zip({"/home/me/ais.csv.zip": content}),
    "gzip in a zip in a zip": lambda c: as_zip({"a.zip": as_zip({"a.gz": gzip.compress(c)})}),
    "deflate64": as_deflate64,
    "tar": as_tar,
}

MANY_ROWS = table([(366000000 + n, NOON, n / 1e5, 10, 1, 2, "SHIP") for n in range(5000)])


def test_plain_table_gives_its_positions_and_no_notes(load):
    loaded = load(PLAIN)
    nothing = dict.fromkeys(["sog", "cog", "type", "imo", "length_m"])
    ship = {"mmsi": 366000001, "lon": 10.000269, "lat": 0, "name": "ÅLESUND", "is_vessel": True}
    assert [vars(row) for row in loaded.positions] == [
        ship | nothing | {"time": SECOND + seconds} for seconds in (-120, 180)
    ]
    assert loaded.notes == loaded.declared == []


@pytest.mark.parametrize("name", SAVED)
def test_table_as_users_save_it_gives_the_same_result(load, plain, name):
    assert load(SAVED[name]) == plain


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.replace("2024-03-21T", "03/04/2024 "), "03/04/2024.*--ais-dates"),
        (PLAIN.replace("366000001", "3.66E+08"), 'MMSI "3.66E\\+08"'),
        (PLAIN.replace("2024-03-21T11:58:00", "yesterday"), 'time "yesterday"'),
        (PLAIN.replace("T11:58:00", ""), 'time "2024-03-21"'),
        (PLAIN.replace("0.000000", "0° 0' N"), "latitude"),
        (PLAIN.replace("0.000000", "103.8"), 'latitude "103.8"'),
        (PLAIN.replace("MMSI", "Ship"), "no header row"),
        (PLAIN.replace("LAT,LON", "Y,X"), "no header row"),
        (PLAIN.replace("SOG", "Lat"), "two columns called lat"),
        (PLAIN.replace("MMSI", "CRAFT_ID"), "AMSA.*export with MMSIs"),
        (PLAIN.replace("BaseDateTime", "Time (CET)"), "CET.*UTC"),
        (PLAIN.encode("cp1252"), "Line 2 .*UTF-8"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (PLAIN.replace(".", ","), "more cells than headings"),
        ("MMSI,Name\n366000001,AL\n", "no header row"),
        ("", "no header row"),
    ],
)
def test_what_is_ambiguous_or_unreadable_is_named(load, content, cause):
    with pytest.raises(InputError, match=cause):
        load(content)


def test_date_order_can_be_stated(load):
    content = PLAIN.replace("2024-03-21T", "03/04/2024 ")
    times = [load(content, dates=order).positions[0].time for order in ("dmy", "mdy")]
    assert [f"{datetime.fromtimestamp(t, UTC):%d %b}" for t in times] == ["03 Apr", "04 Mar"]


def test_header_alone_is_an_empty_table(load):
    assert load(HEADER).positions == []


def test_positions_are_stored_in_order_of_time(load, plain):
    assert load(table(ANCHORED[::-1])) == plain


def named(*names, columns="MMSI,Time,Name,Callsign,Lat,Lon"):
    rows = [f"{366000001 + n},{SECOND + n},{name},1,2" for n, name in enumerate(names)]
    return "\n".join([columns, *rows]) + "\n"


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (['"BIG AL,A', "JO,B", "MO,C"], ['"BIG AL', "JO", "MO"]),
        (['"BIG AL,A', "JO,B", 'MO",C'], ['"BIG AL', "JO", 'MO"']),
        (['"BIG AL,A', '"JO,B', '"MO,C'], ['"BIG AL', '"JO', '"MO']),
        (['"BIG AL,A', 'JO,B"'], ['"BIG AL', "JO"]),
        (['"BIG AL,A"', "JO,B"], ['"BIG AL', "JO"]),
        (['"BIG" AL,A', 'BIG "AL",B', '",C'], ['"BIG" AL', 'BIG "AL"', '"']),
        (['"BIG "AL"","A"', '""JO","B"'], ['BIG "AL"', '"JO']),
        (['"BIG AL,"A, B"', '"SEA, STAR",B'], ['"BIG AL', "SEA, STAR"]),
        (['"SEA,STAR",A', '"SAY ""HI""",B'], ["SEA,STAR", 'SAY "HI"']),
        (['"TWO\nLINES, OR\nTHREE",A', "JO,B"], ["TWO LINES, OR THREE", "JO"]),
    ],
)
def test_quote_in_a_name_loses_no_row(load, cells, names):
    loaded = load(named(*cells))
    assert [(row.name, row.lat, row.lon) for row in loaded.positions] == [(n, 1, 2) for n in names]
    assert loaded.notes == []


@settings(
    max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.lists(st.tuples(*[st.text("\"' \\A", max_size=4)] * 2), min_size=1, max_size=30))
def test_no_arrangement_of_stray_quotes_loses_or_shifts_a_row(load, rows):
    loaded = load(named(*(f"{name}X,X{sign}" for name, sign in rows)))
    assert [(row.lat, row.lon) for row in loaded.positions] == [(1, 2)] * len(rows)


def test_quotes_are_mended_across_the_blocks_of_a_large_file(load, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARS", 20_000)
    loaded = load(named(*['"BIG AL,A', '"TWO\nLINES",B', "JO,C"] * 2000))
    assert [row.name for row in loaded.positions] == ['"BIG AL', "TWO LINES", "JO"] * 2000


def test_rows_without_a_position_or_an_mmsi_are_counted(load):
    places = ["91,181", "1,181", "91,2", "0,0", ",", "1,", "nan,nan", "0,2", "-90,180", "1,350"]
    rows = [f"366000001,{SECOND + n},{place}" for n, place in enumerate(places)]
    text = "\n".join(["MMSI,Time,Lat,Lon", *rows, f",{SECOND},1,2", f"366000001;{SECOND};1;2"])
    loaded = load(text, name="a.csv")
    assert [(row.lat, row.lon) for row in loaded.positions] == [(0, 2), (-90, 180), (1, -10)]
    assert loaded.notes == [
        "Left out of a.csv: 7 rows with no valid position, 2 rows with no MMSI."
    ]


def test_position_with_a_blank_time_is_kept_and_noted(load):
    loaded = load(PLAIN.replace("2024-03-21T11:58:00", ""), name="a.csv")
    assert [row.time for row in loaded.positions] == [SECOND + 180, None]
    assert loaded.notes == ["a.csv has 1 position with no time."]


@pytest.mark.parametrize(
    ("heading", "cell", "column", "value"),
    [
        ("SOG", "102.3", "sog", None),
        ("SOG", "102.2", "sog", 102.2),
        ("Speed (km/h)", "18.52", "sog", 10),
        ("COG", "360", "cog", None),
        ("COG", "-100", "cog", 309.6),
        ("COG", "-49.6", "cog", None),
        ("Length", "0", "length_m", None),
        ("Length (ft)", "100", "length_m", 30.48),
        ("IMO", "IMO0000000", "imo", None),
        ("IMO", "Unknown", "imo", None),
        ("IMO", "IMO 9123456", "imo", "9123456"),
        ("IMO", "9123456.0", "imo", "9123456"),
        ("IMO", "912345678", "imo", None),
        ("VesselType", "0", "type", None),
        ("VesselType", "84.0", "type", "tanker"),
        ("VesselType", "1004", "type", "cargo"),
        ("VesselType", "9999", "type", None),
        ("Ship type", "Undefined", "type", None),
        ("Ship type", "Crude Oil Tanker", "type", "tanker"),
        ("Ship type", "RESEARCH_VESSEL", "type", "research vessel"),
        ("Type of mobile", "AtoN", "is_vessel", False),
        ("Type of mobile", "Base Station", "is_vessel", False),
        ("Type of mobile", "Search and Rescue Transponder", "is_vessel", False),
        ("Type of mobile", "Class B", "is_vessel", True),
        ("msg_type", "21", "is_vessel", False),
        ("msg_type", "19", "is_vessel", True),
        ("message_id", "4", "is_vessel", True),  # may be the row's own number
    ],
)
def test_value_is_given_in_plain_terms(load, heading, cell, column, value):
    (row,) = load(f"MMSI,Time,Lat,Lon,{heading}\n366000001,{SECOND},1,2,{cell}").positions
    assert getattr(row, column) == pytest.approx(value)


STATIC = {"name": "AL", "type": "tanker", "imo": "9123456", "length_m": 250}
PROVIDERS = {
    "noaa": (
        "MMSI,BaseDateTime,LAT,LON,SOG,COG,Heading,VesselName,IMO,CallSign,VesselType,Length,Cargo",
        "366000001,2024-03-21T12:00:00,1,2,12.5,90,511,AL,IMO9123456,WD1,80,250,70",
        STATIC,
    ),
    "danish": (
        "# Timestamp,Type of mobile,MMSI,Latitude,Longitude,SOG,COG,IMO,Name,Ship type,Length,"
        "A,B,C,D",
        "21/03/2024 12:00:00,Class A,366000001,1,2,12.5,90,9123456,AL,Tanker,,200,50,9,9",
        STATIC,
    ),
    "spire": (
        "created_at,timestamp,mmsi,msg_type,latitude,longitude,speed,course,imo,name,"
        "ship_and_cargo_type,length",
        "2024-03-22,2024-03-21 12:00:00.000 UTC,366000001,1,1,2,12.5,90,9123456,AL,80,250",
        STATIC,
    ),
    "exactearth": (
        "MMSI,Message_ID,Repeat_indicator,Time,SOG,Longitude,Latitude,COG,UTC_second,Longitude_1,"
        "Latitude_1",
        '"366000001","1","0","20240321_120000","12.5","2","1","90","0","",""',
        {},
    ),
    "global fishing watch": (
        "ssvid,lat,lon,timestamp,speed,course",
        "366000001,1,2,2024-03-21 12:00:00+00:00,12.5,90",
        {},
    ),
    "brest": (
        "sourcemmsi,speedoverground,courseoverground,lon,lat,t",
        f"366000001,12.5,90,2,1,{SECOND}",
        {},
    ),
    "aisstream": (
        "MMSI,ShipName,Timestamp,time_utc,latitude,longitude,Sog,Cog",
        "366000001,AL   ,59,2024-03-21 12:00:00.000000123 +0000 UTC,1,2,12.5,90",
        {"name": "AL"},
    ),
    "marinetraffic": (
        "MMSI,VESSEL TYPE,LENGTH,IMO,SHIPNAME,SPEED (KNOTSx10),LON,LAT,COURSE,TIMESTAMP UTC",
        "366000001,Oil Products Tanker,250,9123456,AL,125,2,1,90,2024-03-21 12:00:00",
        STATIC,
    ),
    "marinetraffic api": (
        "MMSI,SHIP_ID,LAT,LON,SPEED,HEADING,COURSE,STATUS,TIMESTAMP",
        "366000001,7,1,2,125,511,90,0,2024-03-21T12:00:00",
        {},
    ),
    "kystverket": (
        "mmsi;date_time_utc;lon;lat;sog;cog;true_heading;nav_status;message_nr",
        "366000001;2024-03-21 12:00:00;2;1;12.5;90;511;0;1",
        {},
    ),
    "aishub": (
        '"MMSI","TSTAMP","LATITUDE","LONGITUDE","COG","SOG","IMO","NAME","TYPE","A","B","C","D"',
        '366000001,"2024-03-21 12:00:00 GMT",1,2,90,12.5,9123456,"AL",80,200,50,9,9',
        STATIC,
    ),
    "amsa with mmsi": (
        "MMSI,LON,LAT,COURSE,SPEED,TYPE,SUBTYPE,LENGTH,TIMESTAMP",
        "366000001,2,1,90,12.5,Tanker - All,,250,21/03/2024 12:00:00 PM",
        {"type": "tanker", "length_m": 250},
    ),
    "wkt": (
        "WKT,mmsi,time,sog,cog",
        f'"POINT (2 1)",366000001,{SECOND}000,12.5,90',
        {},
    ),
}
MOVING = {"mmsi": 366000001, "time": SECOND, "lon": 2, "lat": 1, "sog": 12.5, "cog": 90}
MOVING |= dict.fromkeys(STATIC) | {"is_vessel": True}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_providers_columns_are_known(load, provider):
    header, row, static = PROVIDERS[provider]
    loaded = load(f"{header}\n{row}\n")
    assert [vars(row) for row in loaded.positions] == [MOVING | static]
    assert loaded.notes == []


def test_static_messages_are_declared_and_not_lost(load):
    loaded = load(
        "mmsi,msg_type,timestamp,lat,lon,name,imo,ship_type,to_bow,to_stern\n"
        f"366000001,5,{SECOND},,,AL,9123456,80,200,50\n"
        f"366000001,8,{SECOND},,,,,,,\n"
        f"366000001,1,{SECOND},1,2,,,,,\n"
    )
    assert [vars(row) for row in loaded.declared] == [{"mmsi": 366000001, "time": SECOND} | STATIC]
    assert (len(loaded.positions), loaded.notes) == (1, [])


def test_raw_message_with_an_impossible_position_is_counted(load):
    rows = [f"366000001,1,{SECOND},{place}" for place in ("105,2", "1,200", ",", "1,2")]
    loaded = load("\n".join(["mmsi,msg_type,time,lat,lon", *rows]), name="a.csv")
    assert len(loaded.positions) == 1
    assert loaded.notes == ["Left out of a.csv: 3 rows with no valid position."]


@pytest.mark.parametrize("packer", PACKERS)
def test_packed_table_is_known_by_its_content(load, many, packer):
    assert load(PACKERS[packer](MANY_ROWS.encode()), name="ais.dat") == many


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("kept", [0.5, 0.999])
def test_truncated_file_is_an_error(load, packer, kept):
    packed = PACKERS[packer](MANY_ROWS.encode())
    with pytest.raises(InputError, match=r"day\.dat cannot be read.*Fetch it again"):
        load(packed[: int(len(packed) * kept)], name="day.dat")


def test_deflate64_is_checked_against_its_checksum(load):
    with pytest.raises(InputError, match="damaged"):
        load(as_deflate64(PLAIN.encode(), checksum=1))


def test_every_table_in_a_zip_is_read(load, plain):
    first, second = (table([fix]) for fix in ANCHORED)
    members = {"1.csv": first, "b/2.csv": second, "__MACOSX/._1.csv": "x", "README.txt": "x"}
    loaded = load(as_zip(members | {"ports.csv": "port,lat,lon"}), name="a.zip")
    assert loaded.positions == plain.positions
    assert [note.split(",")[0] for note in loaded.notes] == ["Passed over ports.csv in a.zip"]


TYPED = (
    "SELECT 366000001 AS mmsi, {time} AS base_date_time, {place}, 12.5::FLOAT AS sog, 90 AS cog, "
    "'AL' AS vessel_name, 80 AS vessel_type, 9123456 AS imo, 250.0::DOUBLE AS length"
)
DEGREES = "1::DOUBLE AS latitude, 2::FLOAT AS longitude"


@pytest.mark.parametrize(
    ("time", "place"),
    [
        ("TIMESTAMP '2024-03-21 12:00:00'", DEGREES),
        ("TIMESTAMP_NS '2024-03-21 12:00:00'", "1.0 AS lat, '2' AS lon"),
        ("TIMESTAMPTZ '2024-03-21 14:00:00+02'", DEGREES),
        ("'2024-03-21T12:00:00Z'", DEGREES),
        (f"{SECOND}000000000", DEGREES),
        (str(SECOND), "'POINT (2 1)'::GEOMETRY AS geometry"),
        (str(SECOND), "st_aswkb('POINT Z (2 1 0)'::GEOMETRY) AS geometry"),
    ],
)
def test_parquet_is_read_whatever_its_types(load, tmp_path, time, place):
    content = as_parquet(TYPED.format(time=time, place=place), tmp_path)
    for packed in (content, as_zip({"a": content})):
        assert [vars(row) for row in load(packed).positions] == [MOVING | STATIC]


def test_parquet_rows_without_a_point_are_counted(load, tmp_path):
    place = "unnest(['POINT EMPTY', NULL, 'POINT (2 1)'])::GEOMETRY AS geometry"
    loaded = load(as_parquet(TYPED.format(time=SECOND, place=place), tmp_path), name="a")
    assert loaded.notes == ["Left out of a: 2 rows with no valid position."]


def test_truncated_parquet_is_an_error(load, tmp_path):
    content = as_parquet(TYPED.format(time=SECOND, place=DEGREES), tmp_path)
    with pytest.raises(InputError, match=r"^day\.parquet cannot be read"):
        load(content[:-20], name="day.parquet")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            Path("ais", name).parent.mkdir(parents=True, exist_ok=True)
            Path("ais", name).write_bytes(content if type(content) is bytes else content.encode())
        return Path("ais")

    return write


def test_folder_lists_each_data_file_once(folder):
    companions = [".hidden", ".git/x", "README.txt", "a.csv.sha256", "MD5SUMS", "c.zip.part"]
    top = folder(dict.fromkeys(["a.csv", "march/b.nm4", *companions], ""))
    (top / "loop").symlink_to(top.resolve())
    assert list_files([top, top.resolve() / "a.csv"]) == [top / "a.csv", top / "march/b.nm4"]


def test_folder_of_mixed_files_is_read_with_notes_for_each(folder):
    static = "sourcemmsi,imonumber,shipname,shiptype,tobow,tostern,t\n"
    loaded = load_paths(
        folder(
            {
                "1.csv": PLAIN,
                "2.csv": PLAIN.replace("0.000000", "91", 1),
                "3.csv.gz": gzip.compress(DANISH.encode()),
                "nari_static.csv": f"{static}366000001,9123456,AL,80,200,50,{SECOND}\n",
                "ports.csv": "port,lat,lon\n",
            }
        )
    )
    assert len(loaded.positions) == 5
    assert loaded.declared[-1] == SimpleNamespace(mmsi=366000001, time=SECOND, **STATIC)
    assert loaded.notes[0] == "Left out of ais/2.csv: 1 row with no valid position."
    assert [note.split(",")[0] for note in loaded.notes[1:]] == ["Passed over ais/ports.csv"]


def test_each_file_in_a_folder_has_its_own_date_order(folder):
    days = {"1.csv": "%d/%m/%Y %T", "2.csv": "%m/%d/%Y %T", "3.csv": "%FT%T"}
    loaded = load_paths(folder({name: table(ANCHORED, time=time) for name, time in days.items()}))
    assert sorted(row.time - SECOND for row in loaded.positions) == [-120] * 3 + [180] * 3


@pytest.mark.parametrize("bad", [PLAIN.replace("0.000000", "north"), PLAIN.encode("cp1252")])
def test_fault_in_a_folder_names_its_file(folder, bad):
    with pytest.raises(InputError, match=r"ais/2\.csv"):
        load_paths(folder({"1.csv": PLAIN, "2.csv": bad, "3.csv": PLAIN}))


def test_folder_without_positions_is_an_error(folder):
    with pytest.raises(InputError, match="ais holds no file of AIS positions"):
        load_paths(folder({"ports.csv": "port,lat,lon\n"}))


def test_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"none\.csv cannot be read: No such file"):
        load_paths(tmp_path / "none.csv")


def summed(text):
    return f"{text}*{reduce(xor, text.encode()):02X}"


def tagged(tags, sentence=""):
    return f"\\{summed(tags)}\\{sentence}"


def sentences(kind, mmsi=366000001, seq_id=None, **fields):
    fields |= {"msg_type": kind, "mmsi": mmsi}
    return pyais.encode_dict(fields, sentence_type="VDM", seq_id=seq_id)


def voyage(mmsi, seq_id):
    size = {"to_bow": 200, "to_stern": 50}
    return sentences(5, mmsi, seq_id, shipname="AL", ship_type=80, imo=9123456, **size)


(REPORT,) = sentences(1, lat=1, lon=2, speed=12.5, course=90)
GATEHOUSE = "$" + summed("PGHP,1,2024,3,21,12,0,0,0,338,2,,1,00")
TIMED = {
    "tag block": tagged(f"s:pier,c:{SECOND}", REPORT),
    "milliseconds": tagged(f"c:{SECOND}000", REPORT),
    "two tag blocks": tagged("s:pier") + tagged(f"c:{SECOND}", REPORT),
    "time earlier in the group": tagged(f"g:1-2-7,c:{SECOND}") + "\n" + tagged("g:2-2-7", REPORT),
    "gatehouse": f"{GATEHOUSE}\r\n{REPORT}",
    "leading seconds": f"{SECOND};{REPORT}",
    "leading date": f"2024-03-21 12:00:00 {REPORT}",
    "leading date with an offset": f"[2024-03-21T14:00:00.000+02:00] {REPORT}",
    "leading day first": f"21/03/2024,12:00:00,{REPORT}",
    "leading digits": f"20240321T120000Z {REPORT}",
    "trailing seconds": f"{REPORT},s1234,d-080,T12.3,r003669945,{SECOND}",
    "quoted in a table": f'time,nmea\n{SECOND},"{REPORT}"',
}


@pytest.mark.parametrize("name", TIMED)
def test_nmea_is_timed_in_any_usual_way(load, name):
    loaded = load(TIMED[name])
    assert [vars(row) for row in loaded.positions] == [MOVING]
    assert len(loaded.notes) == (name == "quoted in a table")


def test_parts_of_interleaved_messages_are_joined(load):
    first, second = voyage(366000001, 1), voyage(366000002, 1)
    lines = [
        tagged(f"g:1-2-7,c:{SECOND}", first[0]),
        tagged(f"g:1-2-8,c:{SECOND + 1}", second[0]),
        tagged(f"c:{SECOND}", REPORT),
        tagged("g:2-2-7", first[1]),
        tagged("g:2-2-8", second[1]),
        GATEHOUSE,
        *voyage(366000003, 2),
    ]
    loaded = load("\n".join(lines))
    assert {row.mmsi: row.time - SECOND for row in loaded.declared} == {
        366000001: 0,
        366000002: 1,
        366000003: 0,
    }
    assert all(STATIC.items() <= vars(row).items() for row in loaded.declared)
    assert loaded.notes == []


def test_each_kind_of_message_gives_what_it_holds(load):
    messages = [
        sentences(18, 366000018, lat=1, lon=2, speed=102.3, course=360),
        sentences(27, 366000027, lat=1, lon=2, speed=63, course=511),
        sentences(4, 366000004, lat=1, lon=2),
        sentences(21, 366000021, lat=1, lon=2),
        sentences(24, partno=0, shipname='"AL, JR'),
        sentences(24, partno=1, ship_type=52, to_bow=10, to_stern=12),
        sentences(8, data=b"weather"),
    ]
    loaded = load("\n".join(f"{SECOND + n} {line}" for n, m in enumerate(messages) for line in m))
    assert [(r.mmsi % 100, r.sog, r.cog, r.is_vessel) for r in loaded.positions] == [
        (kind, None, None, kind in (18, 27)) for kind in (18, 27, 4, 21)
    ]
    assert [(row.name, row.type, row.length_m) for row in loaded.declared] == [
        ('"AL, JR', None, None),
        (None, "tug", 22),
    ]
    assert loaded.notes == []


def test_faults_of_a_radio_log_are_counted(load):
    first, second = voyage(366000001, 1)
    short = "!" + summed(f"AIVDM,1,1,,A,{REPORT.split(',')[5][:17]},0")
    broken = [REPORT.replace(",1,1,", ",1,1,0"), second, first, REPORT[:25], short, "\x7fnoise"]
    others = ["", "# a comment", "$" + summed("GPGGA,120000,,,,,0")]
    nowhere = [f"{SECOND} {line}" for line in sentences(1, lat=91, lon=181)]
    lines = [GATEHOUSE, REPORT, REPORT, *broken, *others, *nowhere]
    loaded = load("\n".join(lines), name="a.nm4")
    assert [row.time for row in loaded.positions] == [SECOND, None]
    assert loaded.notes == [
        "Left out of a.nm4: 1 message with no valid position, 1 line with a bad checksum, "
        "2 lines from a message with a part missing, 3 lines that cannot be decoded.",
        "a.nm4 has 1 position with no time.",
    ]


def test_nmea_without_any_time_is_an_error(load):
    with pytest.raises(InputError, match="no NMEA sentence with a time"):
        load(f"{REPORT}\n{REPORT}\n")


def places_in(file):
    """Returns each latitude and longitude in a file, by the standard library and pyais alone."""
    if file.suffix in (".nm4", ".ais"):
        with pyais.FileReaderStream(str(file)) as stream:
            messages = [sentence.decode().asdict() for sentence in stream]
        return [(m["lat"], m["lon"]) for m in messages if "lat" in m]
    if file.suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            text = archive.read(archive.namelist()[0]).decode()
    else:
        text = file.read_text()
    rows = csv.DictReader(io.StringIO(text))
    cells = [(r.get("lat", r.get("Latitude")), r.get("lon", r.get("Longitude"))) for r in rows]
    return [(float(lat), float(lon)) for lat, lon in cells if not {lat, lon} & {"", "None"}]


@pytest.mark.data
@pytest.mark.parametrize(
    "name",
    [
        "gap_positions_gfw.csv.zip",
        "position_messages.csv.zip",
        "test_data_20210701.csv",
        "test_data_20211101.nm4",
        "test_nari_dynamic.csv",
        "timestamped.ais",
    ],
)
def test_real_file_loads_with_all_its_valid_positions(name):
    file = Path(os.environ.get("EDGESHIP_DATA", "."), "..", "faults", "files", name)
    if not file.exists():
        pytest.skip(f"needs {name}")
    valid = [p for p in places_in(file) if abs(p[0]) <= 90 and abs(p[1]) <= 180 and any(p)]
    assert sorted((row.lat, row.lon) for row in load_paths(file).positions) == sorted(valid)
