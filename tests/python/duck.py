"""duck.py SQL: has DuckDB run the statements, and prints the last one's rows as lines of `a|b`."""

import sys

import duckdb

database = duckdb.connect(config={"autoinstall_known_extensions": False})
for row in database.execute("SET TimeZone = 'UTC'; " + sys.argv[1]).fetchall():
    print(*row, sep="|")
