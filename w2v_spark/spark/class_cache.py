"""Java's archive of the classes that Spark loads, which nearly halves the time of its start."""

import hashlib
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pyspark


def class_cache_option(java: Path) -> str:
    """The JVM's option to use the archive, or to write it as it exits; or none.

    Writing slows a run, so only the second run does it. A container that runs once then never pays.
    """
    java = java.resolve()
    # The archive extends Java's own, which some builds lack.
    if not (java.parents[1] / "lib/server/classes.jsa").exists():
        return ""
    spark = os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent
    with suppress(OSError, RuntimeError):
        built = [(path, path.stat().st_mtime_ns) for path in (java, Path(spark, "jars"))]
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "w2v-spark")
        archive = folder / f"spark-{hashlib.sha256(repr(built).encode()).hexdigest()[:16]}.jsa"
        if archive.exists():
            if _is_sound(archive, java):
                return f'"-XX:SharedArchiveFile={archive}"'
            archive.with_suffix(".runs").unlink(missing_ok=True)
            archive.unlink()
        folder.mkdir(parents=True, exist_ok=True)
        with archive.with_suffix(".runs").open("ab") as runs:
            runs.write(b".")
            if runs.tell() == 2:
                return f'"-XX:ArchiveClassesAtExit={archive}"'
    return ""


def _is_sound(archive: Path, java: Path) -> bool:
    """A JVM that is killed as it writes leaves a part, on which every later one would crash.

    Java checks the archive once, and again only if the file has changed.
    """
    status, checked = archive.stat(), archive.with_suffix(".checked")
    stamp = f"{status.st_size} {status.st_mtime_ns}"
    if checked.exists() and checked.read_bytes() == stamp.encode():
        return True
    options = [f"-XX:SharedArchiveFile={archive}", "-XX:+VerifySharedSpaces", "-Xlog:cds"]
    # A crash is an answer here, and should leave no report behind.
    options += ["-XX:+SuppressFatalErrorMessage", "-XX:-CreateCoredumpOnCrash"]
    trial = subprocess.run([java, *options, "-version"], capture_output=True)
    if trial.returncode or b"checksum verification failed" in trial.stdout.lower():
        return False
    checked.write_text(stamp)
    return True
