"""Large states in seconds: the rows of a few real runs, copied in PostgreSQL.

The columns come from the database, and are treated by name, so a new one needs no change here.
"""

import sqlalchemy as sa

from benchmarks.rig.checks import require

MONTH = 30 * 24 * 3600 * 10**9


def clone_runs(contender, workflows, copies, spread=MONTH):
    """Add `copies` of each run of `workflows`, made earlier by up to `spread` nanoseconds.

    Copy number n has an id that ends in `-n`. Ids and uids fall at random, as real ones do.
    """
    with contender.connect() as connection:
        tables = sa.MetaData()
        tables.reflect(connection, only=lambda name, _: name.startswith("skipper_"))
        before = count_runs(contender, workflows)
        runs = tables.tables["skipper_runs"]
        query = sa.select(*runs.c["id", "uid"]).where(runs.c.workflow.in_(workflows))
        originals = connection.execute(query).mappings().all()
        for table in tables.sorted_tables:
            if (
                key := table.c.id if table.name == "skipper_tags" else table.c.get("uid")
            ) is not None:
                chosen = key.in_([run[key.name] for run in originals])
                connection.execute(_copies_of(table, chosen, copies, spread // copies))
        connection.exec_driver_sql("VACUUM ANALYZE")
        connection.exec_driver_sql("CHECKPOINT")  # Or the writing would go on during the rounds.
    expected = {status: count * (copies + 1) for status, count in before.items()}
    require(before and count_runs(contender, workflows) == expected, "Clones are missing.")


def count_runs(contender, workflows):
    """By status."""
    with contender.connect() as connection:
        query = "SELECT status, count(*) FROM skipper_runs WHERE workflow = ANY(:names) GROUP BY 1"
        return dict(connection.execute(sa.text(query), {"names": workflows}).all())


def ids_of(contender, workflow):
    with contender.connect() as connection:
        query = sa.text("SELECT id FROM skipper_runs WHERE workflow = :name ORDER BY id")
        return connection.execute(query, {"name": workflow}).scalars().all()


def _copies_of(table, chosen, copies, step):
    columns = [column for column in table.c if not column.computed and not column.identity]
    numbers = sa.func.generate_series(1, copies).table_valued("n").render_derived()
    rows = sa.select(*(_copied(column, numbers.c.n, step) for column in columns))
    rows = rows.select_from(numbers.join(table, chosen))
    return table.insert().from_select(columns, rows)


def _copied(column, number, step):
    scrambled = sa.func.md5(sa.func.concat(column, number))
    if column.name == "id":
        return sa.func.concat(scrambled, "-", number)
    if column.name == "uid":
        return sa.func.decode(scrambled, "hex")
    if column.name == "sent_at" and column.nullable:
        return sa.null()  # No message was sent for the copy.
    if column.name.endswith("_at"):
        return column - sa.cast(number, sa.BigInteger) * step
    return column
