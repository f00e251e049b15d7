"""Finding the study's columns in a table's header."""

from causalrff.common.data.fields import Field, Role
from causalrff.common.data.table import Table
from causalrff.common.names import did_you_mean, fold, listed, tidy


def locate(table: Table, fields: list[Field]) -> tuple[dict[str, int], list[str]]:
    """The position of each of `fields` that `table` has exactly once, and the others' faults."""
    wanted = {fold(field.column): field.column for field in fields}
    spare = [tidy(name) for name in table.header if fold(name) not in wanted]
    if len(spare) == len(table.header) and len(wanted) > 1:
        raise table.error(
            f"has none of the study's columns ({listed(wanted.values())}). "
            f"What looks most like its header has {listed(table.header)}. Add a header, or "
            f'map each column: under {fields[0].mapping_table}, column = "its name".'
        )
    positions, faults = {}, {}
    for field in fields:
        found = table.positions(field.column)
        if len(found) == 1:
            positions[field.name] = found[0]
        else:
            faults[fold(field.name)] = _header_fault(field, found, spare)
    return positions, list(faults.values())


def _header_fault(field: Field, found: list[int], spare: list[str]) -> str:
    if found:
        places = " and ".join(str(position + 1) for position in found[:5])
        return f"{field.subject} is duplicated in the header, as columns {places}. Keep one."
    absent = ", or recorded = false if this site has none" * (field.role is Role.COVARIATE)
    hint = did_you_mean(field.column, spare, 0.5)
    if not hint and any(spare):
        hint = f" The file's other columns are {listed(filter(None, spare), most=6)}."
    return (
        f"{field.subject} is missing.{hint}\n      Rename it, "
        f'or under {field.mapping_table} write column = "its name here"{absent}.'
    )
