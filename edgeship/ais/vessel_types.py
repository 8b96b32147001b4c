"""Turns a vessel's AIS type code, or a provider's text for it, into a plain word or two."""

from collections.abc import Iterable

# Each type, with its codes and a pattern for its names. Codes over 1000 are NOAA's, before 2018.
_TYPES: dict[str, tuple[Iterable[int], str]] = {
    "tanker": ([*range(80, 90), 1017, 1024], "tanker|tankship"),
    "passenger": ([*range(60, 70), *range(1012, 1016)], "passenger|ferry|cruise"),
    "cargo": ([*range(70, 80), 1003, 1004, 1016], "cargo|container|bulk|freight"),
    "fishing": ([30, 1001, 1002], "fishing|trawler"),
    "tug": ([52], "tug"),
    "towing": ([31, 32, 1025], "towing"),
    "dredger": ([33], "dredg"),
    "diving": ([34], "diving"),
    "military": ([35], "military"),
    "sailing": ([36], "sailing"),
    "pleasure craft": ([37, 1019], "pleasure"),
    "high-speed craft": (range(40, 50), "hsc|high.speed"),
    "pilot": ([50], "pilot"),
    "rescue": ([51], "^sar$|rescue"),
    "port tender": ([53], "port.tender"),
    "anti-pollution": ([54], "pollution"),
    "law enforcement": ([55], "enforcement"),
    "medical": ([58], "medical"),
    "other": ([*range(20, 30), 56, 57, 59, *range(90, 100)], "^(other|wig|wing|spare|not party)"),
}
_NO_TYPE = "^(un(known|defined|specified|available)|not.?avail|reserved|none|null|nan?$|n/a)"


def vessel_type_macro() -> str:
    """Returns SQL that defines `vessel_type(text)`. An unknown name keeps its first two words."""
    words = {code: word for word, (codes, _) in _TYPES.items() for code in codes}
    # As one string, a list of a thousand items is quicker for DuckDB to plan.
    by_code = ", ".join(words.get(code, "NULL") for code in range(1, max(words) + 1))
    by_name = " ".join(
        f"WHEN regexp_matches(text, '{pattern}') THEN '{word}'"
        for word, (_, pattern) in _TYPES.items()
    )
    return f"""
        CREATE MACRO named_type(text) AS CASE
            WHEN regexp_matches(text, '{_NO_TYPE}') THEN NULL {by_name}
            ELSE nullif(regexp_extract(replace(text, '_', ' '), '^\\pL[\\pL-]+( \\pL+)?'), '') END;
        CREATE MACRO vessel_type(text) AS CASE
            WHEN text IS NULL THEN NULL
            WHEN try_cast(text AS USMALLINT) NOT NULL
                THEN ('[{by_code}]'::VARCHAR[])[try_cast(text AS USMALLINT)]
            -- The lambda tidies the text once, where a macro would do so for each pattern.
            ELSE list_transform([lower(tidy(text))], lambda words: named_type(words))[1] END;
    """
