"""A frame's time is that of its acquisition, or unknown."""

from datetime import UTC, datetime

import pytest

from support import read, write_copy, write_raster

SAVED = {"TIFFTAG_DATETIME": "2024:05:06 07:08:09"}
TAKEN = "2024-03-01 18:09:01"
CASES = [
    ("20240301_180901_101d_3B_Visual.tif", SAVED, TAKEN),
    ("2024-03-01T180901_RE3_1B_band1.tif", {}, TAKEN),
    ("1056417_2024-03-01_RE3_3A_Visual.tif", {"TIFFTAG_DATETIME": "2024:03:01 18:09:01"}, TAKEN),
    ("1056417_2024-03-01_RE3_3A_Visual.tif", SAVED, None),
    ("24MAR01180901-M2AS_R1C1-012345678901_01_P001.TIF", SAVED, TAKEN),
    ("IMG_SPOT7_MS_202403011809012_ORT_1_R1C1.TIF", SAVED, TAKEN),
    ("SkySat_Harbour_s03_20240301T180901Z.tif", {}, TAKEN),
    ("a_2024-03-01T18-09-01Z.tif", {}, TAKEN),
    ("a_20240302T000000Z_20240301T180901Z.tif", {}, TAKEN),
    ("a_processed_20240506T070809Z.tif", {}, None),
    ("S2A_MSIL1C_20240301T180901_N0301_R133_T46RER_20240301T220248.tif", {}, TAKEN),
    ("a.tif", {"ACQUISITION_TIME": "2024-03-01T20:09:01+02:00"}, TAKEN),
    ("a.tif", {"NITF_IDATIM": "01180901ZMAR24"}, TAKEN),
    ("a.tif", SAVED, None),
    ("m_3700001_sw_10_060_20240301.tif", SAVED, None),
    ("a.tif", {"acquired": "2024-03-01"}, None),
    ("20241399_180901_101d.tif", {}, None),
    ("IMG_20240301_180901.tif", {}, None),
]


def utc(text):
    return text and datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(("name", "tags", "expected"), CASES)
def test_time_comes_from_tags_or_a_vendors_name(tmp_path, name, tags, expected):
    path = write_raster(tmp_path / name, edit=lambda dataset: dataset.update_tags(**tags))
    assert read(path)[1].time == utc(expected)


@pytest.mark.parametrize(
    ("options", "expected"), [({"idatim": "20240301180901"}, TAKEN), ({}, None)]
)
def test_nitf_has_its_time_unless_that_is_gdals_placeholder(tmp_path, options, expected):
    assert read(write_copy(tmp_path / "a.ntf", "NITF", icords="N", **options))[1].time == utc(
        expected
    )


def test_maxar_tile_has_the_time_of_its_scenes_metadata(tmp_path):
    path = write_raster(tmp_path / "port_R1C1-01_P001.TIF", edit=lambda d: d.update_tags(**SAVED))
    (tmp_path / "port-01_P001.IMD").write_text(
        "generationTime = 2024-05-06T07:08:09.000000Z;\n"
        "firstLineTime = 2024-03-01T18:09:01.000000Z;\n"
    )
    assert read(path)[1].time == utc(TAKEN)
