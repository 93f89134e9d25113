"""Runs SQL on Databend's embedded query engine.

Usage: engine.py CONFIG_FILE TENANT

Each line of standard input is a JSON array of statements. The response on file descriptor 3 is a JSON array with
one outcome per statement: its duration, and its rows or its error. The engine itself writes to standard output.
"""

import json
import sys
import time

import databend


def run_statement(session, statement):
    start_seconds = time.perf_counter()
    try:
        batches = session.sql(statement).to_py_arrow()
        duration_ms = (time.perf_counter() - start_seconds) * 1000
        rows = [list(row.values()) for batch in batches for row in batch.to_pylist()]
        return {"durationMs": duration_ms, "rows": rows}
    except BaseException as error:
        # If a connection breaks while the binding creates the query context, it panics instead of raising an error.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        return {"durationMs": (time.perf_counter() - start_seconds) * 1000, "error": str(error)}


def main():
    config_file, tenant = sys.argv[1:]
    databend.init_service(config=config_file)
    session = databend.SessionContext(tenant)
    with open(3, "w", encoding="utf-8", buffering=1) as responses:
        for line in sys.stdin:
            outcomes = [run_statement(session, statement) for statement in json.loads(line)]
            print(json.dumps(outcomes, default=str), file=responses)


main()
