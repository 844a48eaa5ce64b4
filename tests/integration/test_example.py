import json
import os
import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "recommend.ipynb"


def test_the_example_notebook_runs_and_shows_its_progress_and_its_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", "--conf spark.ui.enabled=false pyspark-shell")
    notebook = nbformat.read(EXAMPLE, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    trained, tea, _, table = (
        json.dumps(cell.outputs) for cell in notebook.cells if cell.get("execution_count", 0) > 2
    )
    assert "round 1/" in trained and "<table>" in trained and "hit rate at 3: model" in trained
    assert sum(name in tea for name in ("Black tea", "Strainer", "Honey", "Cup")) == 3
    assert "recommended_name" in table and len(re.findall(r"S\d\d", table)) >= 12
