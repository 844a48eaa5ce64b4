"""Run in Airflow's environment: several DAG runs in one process, which saves its slow start.

Reads a JSON list of `[dag, logical date or null, the time of triggering]`.
"""

import json
import sys
from datetime import datetime

from airflow.dag_processing.dagbag import DagBag

if __name__ == "__main__":
    bag = DagBag()
    assert not bag.import_errors, bag.import_errors
    for number, (name, logical, triggered) in enumerate(json.loads(sys.argv[1])):
        bag.dags[name].test(
            logical_date=logical and datetime.fromisoformat(logical),
            # A manual run's id is this time, and no two may be alike.
            run_after=datetime.fromisoformat(triggered).replace(microsecond=number),
        )
