import pytest

from tests.integration.processes import PROJECT, SPARK_HOME, run

SUBMIT = PROJECT / "tools/submit"


@pytest.mark.spark
def test_the_file_adds_to_the_sites_defaults_and_flags_win_over_both(tmp_path):
    site = "spark.io.encryption.enabled true\nspark.site.or.file site\n"
    (tmp_path / "spark-defaults.conf").write_text(site)
    lines = ["# A comment", "", "spark.site.or.file = file ", "spark.file.or.flag file"]
    lines += ["  spark.spaced\t$HOME * a#b=c"]
    (tmp_path / "my job.properties").write_text("\r\n".join(lines))

    # With --verbose, spark-submit lists its properties before it finds that there is no job.
    arguments = ["--conf=spark.file.or.flag=flag", "--master=local", "--verbose"]
    arguments += ["--class=Missing", "spark-internal"]
    said = run(
        *(SUBMIT, tmp_path / "my job.properties", *arguments),
        status=101,
        SPARK_HOME=SPARK_HOME,
        SPARK_CONF_DIR=tmp_path,
    )
    assert "(spark.io.encryption.enabled,true)" in said
    assert "(spark.site.or.file,file)" in said
    assert "(spark.file.or.flag,flag)" in said
    assert "(spark.spaced,$HOME * a#b=c)" in said


@pytest.mark.parametrize("line", ["spark.secret hunter2\\", "fs.s3a.secret.key=hunter2"])
def test_a_line_that_it_would_misread_is_refused_without_its_value(tmp_path, line):
    (tmp_path / "job.properties").write_text(f"spark.master local\n{line}\n")
    said = run(SUBMIT, tmp_path / "job.properties", "job.py", status=2)
    assert "line 2" in said and "hunter2" not in said
