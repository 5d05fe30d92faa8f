"""Merging the rows of a run's files, so that what several of them tell counts once."""

from collections import defaultdict
from typing import TypeAlias

from tracker.ingest.curves import curves_in, is_same_curve, opening_losses, share_a_loss
from tracker.ingest.precedence import strongest
from tracker.readers import Reading
from tracker.records import Row, Rows, RunRecord, as_dicts

# The files of one format, or of one trainer, which number epochs and steps alike.
Account: TypeAlias = list[Reading]

# Tables that several files may each give in full, and the column that tells their rows apart.
_KEYS = {"epochs": "epoch", "phases": "started_at", "logged_steps": "step"}


def merge_tables(record: RunRecord, readings: list[Reading]) -> None:
    """`readings` come strongest first."""
    for table in dict.fromkeys(name for reading in readings for name in reading.tables):
        givers = [reading for reading in readings if len(reading.tables.get(table, ()))]
        if table in _KEYS and len(givers) > 1:
            givers = _without_retellings(record, table, strongest(givers))
            merged: list[Rows] = [_one_row_per_key(record, table, givers)]
        elif table == "metrics":
            merged = _one_curve_per_name(_accounts(givers))
        else:
            merged = [giver.tables[table] for giver in givers]
        for rows in merged:
            record.add(table, rows)
    record.bulk += [file for reading in readings for file in reading.bulk]


def _accounts(readings: list[Reading]) -> list[Account]:
    """One that times its epochs leads, so that metrics carry the epoch numbers that are kept."""
    accounts = defaultdict(list)
    for reading in readings:
        accounts[reading.job or reading.format].append(reading)
    return sorted(accounts.values(), key=lambda account: -_count(account, "epochs")[0])


def _rows(account: Account, table: str) -> list[Row]:
    return [row for reading in account for row in as_dicts(reading.tables.get(table, []))]


def _count(account: Account, table: str) -> tuple[int, int]:
    """The timed rows, and all rows."""
    rows = _rows(account, table)
    return sum(row.get("duration_s") is not None for row in rows), len(rows)


def _without_retellings(record: RunRecord, table: str, givers: list[Reading]) -> list[Reading]:
    """One format tells each stretch of training: Keras prints from epoch 1 but saves from 0."""
    accounts = _accounts(givers)
    if len(accounts) == 1:
        return givers
    kept: list[Account] = []
    for account in sorted(accounts, key=lambda account: _count(account, table), reverse=True):
        fuller = next((other for other in kept if _tell_one_stretch(table, account, other)), None)
        if fuller is None:
            kept.append(account)
        elif table == "epochs" and _may_tell_more(account, fuller):
            record.warnings.append(
                f"The epochs of its {account[0].format} log are left out, since they overlap its "
                f"{fuller[0].format} log's, but may hold more. Ingest it alone to keep them."
            )
    chosen = {id(reading) for account in kept for reading in account}
    return [giver for giver in givers if id(giver) in chosen]


def _tell_one_stretch(table: str, *pair: Account) -> bool:
    keys = [{row.get(_KEYS[table]) for row in _rows(account, table)} for account in pair]
    return bool(keys[0] & keys[1]) or _have_a_loss_in_common(*pair)


def _may_tell_more(account: Account, kept: Account) -> bool:
    """Equal epoch numbers alone prove nothing: a job may have resumed there."""
    is_longer = len(_rows(account, "epochs")) > len(_rows(kept, "epochs"))
    return is_longer or not _have_a_loss_in_common(account, kept)


def _have_a_loss_in_common(*pair: Account) -> bool:
    losses = [opening_losses(r.tables.get("metrics", []) for r in account) for account in pair]
    return share_a_loss(*losses, values=1)


def _one_row_per_key(record: RunRecord, table: str, givers: list[Reading]) -> list[Row]:
    """A resumed job's logs add up. Where they overlap, the first or the lowest rank's counts."""
    rows: list[Row] = []
    in_file_order = givers[::-1]
    for giver in sorted(in_file_order, key=lambda giver: giver.rank or 0):
        taken = {row.get(_KEYS[table]): row for row in rows}
        for row in as_dicts(giver.tables[table]):
            earlier = taken.get(row.get(_KEYS[table]))
            if earlier is None and not (giver.rank and table == "phases" and taken):
                rows.append(row)
            elif earlier != row and table == "epochs" and giver.rank is None:
                record.warnings.append("Several logs give the same epochs. The first one's count.")
    return rows


def _one_curve_per_name(accounts: list[Account]) -> list[Rows]:
    """Of curves with one name and the same values, the longest stays."""
    tables = list(map(_metrics_of, accounts))
    if len(tables) == 1:
        return tables[0]
    curves = list(map(curves_in, tables))

    def is_retold(name: str, place: int) -> bool:
        own = curves[place][name]
        return any(
            (len(other[name]), -at) > (len(own), -place) and is_same_curve(own, other[name])
            for at, other in enumerate(curves)
            if name in other
        )

    merged: list[Rows] = []
    for place, table in enumerate(tables):
        retold = {name for name in curves[place] if is_retold(name, place)}
        for rows in table:
            merged.append(
                [r for r in as_dicts(rows) if r["name"] not in retold] if retold else rows
            )
    return merged


def _metrics_of(account: Account) -> list[Rows]:
    """A later checkpoint repeats the history of an earlier one."""
    if len({reading.rank for reading in account}) == len(account):
        return [reading.tables["metrics"] for reading in account]
    rows: list[Row] = []
    earlier: set[str] = set()
    for reading in account[::-1]:
        keyed = [(repr(sorted(row.items())), row) for row in as_dicts(reading.tables["metrics"])]
        rows += [row for key, row in keyed if key not in earlier]
        earlier.update(key for key, _ in keyed)
    return [rows]
