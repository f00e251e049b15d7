"""Reading a TOML file that a person wrote into a validated model."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Strict, ValidationError
from pydantic_core import ErrorDetails

from causalrff.common.errors import InputError
from causalrff.common.names import did_you_mean, printable, quoted
from causalrff.common.study import limits

# Strict, so that neither `true` nor "1.000" passes for a number.
Number = Annotated[float, Strict()]
Whole = Annotated[int, Strict()]

_MOST_FAULTS = 30
# tomllib's memory grows with the square of a key's parts. Ours have 3, and an HL7 OID has about 12.
_MOST_DOTS = 16
_KEY_PART = r"""[A-Za-z0-9_-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{_MOST_DOTS + 1}}}")
_EXPECTED = {
    "model_type": "a table, such as { key = value }",
    "dict_type": "a table, such as { key = value }",
    "tuple_type": 'a list in square brackets, such as ["a", "b"]',
    "list_type": 'a list in square brackets, such as ["a", "b"]',
    "string_type": "text in quotes",
    "float_type": "a number without quotes",
    "int_type": "a whole number without quotes",
    "bool_type": "true or false, without quotes",
}


class Settings(BaseModel):
    """A table of a settings file: unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


SettingsT = TypeVar("SettingsT", bound=BaseModel)


def read_settings(path: Path, kind: type[SettingsT]) -> SettingsT:
    """The file at `path`, as a `kind`. The error lists each fault with its key and its mend."""
    return checked_settings(read_toml(Path(path)), kind, path)


def checked_settings(table: dict[str, Any], kind: type[SettingsT], path: Path | str) -> SettingsT:
    """A `table` as a `kind`. The error names the `path` that it came from."""
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        raise settings_error(path, explain_all(error.errors(), kind)) from None


def settings_error(path: Path | str, faults: Sequence[str]) -> InputError:
    """One error for all the `faults` of the file at `path`."""
    if len(faults) == 1:
        return InputError(f"{path}: {faults[0]}")
    lines = "".join(f"\n  - {fault}" for fault in faults[:_MOST_FAULTS])
    return InputError(f"{path} has {len(faults)} faults:{lines}")


def refuse(faults: Iterable[str]) -> None:
    """Raise a validator's `faults` together, if there are any."""
    if lines := "\n".join(faults):
        raise ValueError(lines)


def as_table(given: Mapping[str, Any], name: str) -> dict[str, Any]:
    """What was `given` in Python, just as a file would give it. An error calls it by `name`."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "tolist"):  # numpy's and pandas' numbers and arrays
            return value.tolist()
        raise TypeError(f"it holds a {type(value).__name__}")

    try:
        return dict(json.loads(_standard(json.dumps(given, ensure_ascii=False, default=plain))))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name}: {error}. Use only dicts, lists, text and numbers.") from None


def _standard(text: str) -> str:
    """How an editor stores an accent or a space must not change a plan's hash."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def read_toml(path: Path) -> dict[str, Any]:
    """The table in the file at `path`, with its keys in the order in which they are written."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limits.MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it with the encoding UTF-8. "
            "(PowerShell's > writes UTF-16: give `study draft` the option --out FILE instead.)"
        ) from None
    if len(text) > limits.MAX_SETTINGS_BYTES:
        raise InputError(f"{path} is past the limit of 1 MiB for settings. Is it a data file?")
    text = _standard(text)
    if deep := _DEEP_KEY.search(text):
        raise InputError(
            f"{path}, line {text.count(chr(10), 0, deep.start()) + 1}: a key has more than "
            f"{_MOST_DOTS} dots, and no setting lies so deep. Put a name with dots in quotes."
        )
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().split("\n")[-1]
        line = re.sub("://.*", "://...", line)  # a database's URI may hold a password
        raise InputError(
            f"{path} is not valid TOML: {printable(str(error))}\n    {printable(line[:200])}\n"
            'Write key = value, each key once, with text in straight quotes ("), decimal points, '
            "and quotes around any key that has spaces or accents."
        ) from None


def explain_all(errors: list[ErrorDetails], kind: type[BaseModel]) -> list[str]:
    """pydantic's `errors` for a `kind` of file, each as its key and its mend."""
    for error in errors:
        # A newer file's other faults would only be keys that this version has not heard of.
        if error["loc"] == ("format",) and type(error["input"]) is int and error["input"] > 1:
            return ["format: this file is for a newer version of CausalRFF. Upgrade to read it."]
    # A table that is only the start of a dotted name lacks its keys, which is no second fault.
    halves = {error["loc"][:-1] for error in errors if _dotted_name(error, kind)}
    return [
        f"{_key(error['loc'])}: {fault}" if error["loc"] else fault
        for error in errors
        if not (error["type"] == "missing" and error["loc"][:-1] in halves)
        for fault in _explain(error, kind).split("\n")
    ]


def _key(place: Sequence[int | str]) -> str:
    parts = (f" (item {part + 1})" if isinstance(part, int) else f".{part}" for part in place)
    return printable("".join(parts).removeprefix(".").removesuffix(".[key]"))


def _explain(error: ErrorDetails, kind: type[BaseModel]) -> str:
    given, context = error["input"], error.get("ctx", {})
    shown = quoted(given) if isinstance(given, str) else printable(_as_typed(given))
    if name := _dotted_name(error, kind):
        return f"a dot starts a table. If this is one name, put it in quotes: {quoted(name)}."
    match error["type"]:
        case "extra_forbidden":
            return _unknown_key(error["loc"], kind)
        case "model_type" if _is_stray_key(error["loc"], kind):
            return _unknown_key(error["loc"], kind)
        case "missing":
            return f"this is required. Add it{_choices(error['loc'], kind)}."
        case "value_error":
            return str(context["error"])
        case "literal_error":
            hint = did_you_mean(str(given), re.findall("'(.+?)'", context["expected"]))
            return f"{shown} is not allowed. Write {context['expected']}.{hint}".replace("'", '"')
        case "too_long":
            return f"there are {len(given):,}; the limit is {context['max_length']:,}. Remove some."
        case "too_short":
            return f"give at least {context['min_length']}."
        case "float_type" if isinstance(given, date):
            return "dates are not supported. Give bounds on a column of numbers, such as the year."
        case expected if expected in _EXPECTED:
            return f"write {_EXPECTED[expected]}, not {shown}."
        case _:
            return f"{error['msg'].replace('Input should', 'this must')}, not {shown}."


def _dotted_name(error: ErrorDetails, kind: type[BaseModel]) -> str | None:
    """The user's own name, such as Use.Tob, if TOML has taken it for tables within tables."""
    place, inner = error["loc"], error["input"]
    if not isinstance(inner, dict) or len(place) < 2:
        return None
    known = _table_at(place[:-1], kind).model_fields
    if error["type"] == "extra_forbidden" and not did_you_mean(str(place[-1]), known, 0.8):
        parts, owner = place[-2:], place[:-2]
    elif error["type"] == "string_type" and str(place[-1]) not in known:
        parts, owner = place[-1:], place[:-1]  # a code in a mapping's values
    else:
        return None
    if parts[0] in _table_at(owner, kind).model_fields:
        return None
    while isinstance(inner, dict) and len(inner) == 1 and not inner.keys() & known.keys():
        ((part, inner),) = inner.items()
        parts += (part,)
    return ".".join(map(str, parts))


def _as_typed(value: object) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and abs(value) > 2**64:
        return "so long a number"
    return str(value).lower()


def _is_stray_key(place: Sequence[int | str], kind: type[BaseModel]) -> bool:
    """Whether a plain key stands where the user's own tables are expected."""
    at_top = str(place[-1]) in kind.model_fields
    return at_top if len(place) > 1 else not at_top


def _unknown_key(place: Sequence[int | str], kind: type[BaseModel]) -> str:
    key, known = str(place[-1]), _table_at(place[:-1], kind).model_fields
    if len(place) > 1 and key in kind.model_fields:
        return "this key belongs at the top of the file, above the first [table]."
    if len(place) == 1 and kind.model_config.get("extra") == "allow":
        table = f" If it is a column, write it as a table: [{printable(key)}], then its keys."
        return f"unknown key.{did_you_mean(key, known)}{table}"
    return "unknown key." + (did_you_mean(key, known) or f" The keys here are {', '.join(known)}.")


def _choices(place: Sequence[int | str], kind: type[BaseModel]) -> str:
    field = _table_at(place[:-1], kind).model_fields.get(str(place[-1]))
    words = [word for word in get_args(field and field.annotation) if isinstance(word, str)]
    return f", as {' or '.join(map(quoted, words))}" if words else ""


def _table_at(place: Sequence[int | str], kind: type[BaseModel]) -> type[BaseModel]:
    """The model that holds the keys at this place."""
    parts = iter(place)
    for part in parts:
        field = kind.model_fields.get(str(part))
        hint = field.annotation if field else kind.__annotations__.get("__pydantic_extra__")
        if field and getattr(hint, "__origin__", None) in (dict, list, tuple):
            next(parts, None)  # the user's own name for one of its tables
        kind = next(_models_in(hint), kind)
    return kind


def _models_in(hint: object) -> Iterator[type[BaseModel]]:
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        yield hint
    for argument in get_args(hint):
        yield from _models_in(argument)
